import copy

import pytest
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

from hybrid_kernels import patch, unpatch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
families = pytest.mark.parametrize("family", ["t5", "bart"])


def stock(family):
    torch.manual_seed(0)
    if family == "t5":
        sizes = {"d_kv": 16, "d_ff": 16, "num_layers": 2, "num_heads": 1, "dropout_rate": 0.0}
        config = transformers.T5Config(vocab_size=40, d_model=16, decoder_start_token_id=0, **sizes)
    else:
        sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 16}
        sizes = {f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in sizes.items()}
        config = transformers.BartConfig(vocab_size=40, d_model=16, max_position_embeddings=64, dropout=0.0, **sizes)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config, attn_implementation="eager")
    with torch.no_grad():  # so that attention, and with it the mask, matters to the output
        for weight in model.parameters():
            weight += 0.4 * torch.randn_like(weight)
    return model.to(DEVICE)


def pair(family, backend="auto"):
    model = stock(family)
    return model, patch(copy.deepcopy(model), backend)


def batch():
    """Two rows, padded on the right and on the left."""
    generator = torch.Generator().manual_seed(0)
    mask, labels = torch.ones(2, 19, dtype=torch.long), torch.randint(3, 40, (2, 7), generator=generator)
    mask[0, 12:] = mask[1, :4] = 0
    labels[0, 5:] = -100
    tensors = {
        "input_ids": torch.randint(3, 40, (2, 19), generator=generator),
        "attention_mask": mask,
        "labels": labels,
    }
    return {name: x.to(DEVICE) for name, x in {**tensors, "decoder_attention_mask": (labels >= 0).long()}.items()}


def loss_and_gradients(model, inputs):
    loss = model.train()(**inputs).loss
    loss.backward()
    return {"loss": loss, **{name: weight.grad for name, weight in model.named_parameters()}}


def assert_same_training(original, patched, inputs):
    torch.testing.assert_close(*(loss_and_gradients(m, inputs) for m in (patched, original)), atol=2e-4, rtol=1e-3)


@families
@pytest.mark.parametrize("backend", ["triton", "sdpa"])
def test_loss_and_gradients_on_a_padded_batch(family, backend):
    assert_same_training(*pair(family, backend), batch())


@families
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(family, reentrant):
    original, patched = pair(family)
    patched.gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert_same_training(original, patched, batch())


@families
def test_trainer(family, tmp_path):
    pytest.importorskip("accelerate")
    rows = [{name: x[row].cpu() for name, x in batch().items()} for row in range(2)]
    settings = {"max_steps": 2, "optim": "sgd", "learning_rate": 0.1, "save_strategy": "no", "report_to": []}
    models = pair(family)
    for model in models:
        args = transformers.TrainingArguments(tmp_path, dataloader_pin_memory=False, disable_tqdm=True, **settings)
        transformers.Trainer(model, args, train_dataset=rows).train()
    torch.testing.assert_close(*(model.state_dict() for model in models), atol=1e-4, rtol=1e-4)


@families
@pytest.mark.parametrize(
    "search", [{}, {"num_beams": 2}, {"use_cache": False}, {"cache_implementation": "static", "disable_compile": True}]
)
def test_generate(family, search):
    inputs = {name: batch()[name] for name in ("input_ids", "attention_mask")}
    settings = {"min_new_tokens": 6, "max_new_tokens": 6, "output_logits": True, "return_dict_in_generate": True}
    expected, ours = (model.eval().generate(**inputs, **settings, **search) for model in pair(family))
    assert torch.equal(ours.sequences, expected.sequences)
    torch.testing.assert_close(ours.logits, expected.logits, atol=1e-3, rtol=1e-3)


def test_no_dense_bias_or_mask_is_built():
    shapes = set()

    class Shapes(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            shapes.add(tuple(result.shape[-2:]) if torch.is_tensor(result) else ())
            return result

    model = patch(stock("t5"), "triton")
    with torch.no_grad(), Shapes():
        model(**batch())
    assert (19, 16) in shapes
    assert not shapes & {(19, 19), (7, 7), (7, 19)}


def test_holes_and_masks_of_four_dimensions():
    original, patched = pair("t5")
    inputs = batch()
    inputs["attention_mask"][0, [2, 6]] = 0
    assert_same_training(original, patched, inputs)
    window = torch.ones(2, 1, 7, 7, device=DEVICE).tril().triu(-2)
    inputs["decoder_attention_mask"] = (1 - window) * torch.finfo(torch.float32).min
    assert_same_training(original, patched, inputs)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"attention_mask": torch.arange(38, device=DEVICE).view(2, 19) % 2}, "more than 3 intervals"),
        ({"decoder_attention_mask": torch.full((2, 1, 7, 7), -0.5, device=DEVICE)}, "only show or hide"),
        ({"output_attentions": True}, "output_attentions"),
    ],
)
def test_what_cannot_be_done_is_refused(wrong, message):
    with pytest.raises(ValueError, match=message):
        patch(stock("t5"))(**{**batch(), **wrong})


def test_other_models_and_backends_are_refused():
    config = transformers.BertConfig(vocab_size=9, hidden_size=4, num_hidden_layers=1, num_attention_heads=1)
    with pytest.raises(ValueError, match="T5 or a BART"):
        patch(transformers.BertModel(config))
    with pytest.raises(ValueError, match="backend"):
        patch(stock("t5"), "flash")


@families
def test_a_patch_leaves_no_trace_in_files_or_other_models_and_can_be_undone(family, tmp_path):
    model = stock(family).eval()
    config, expected = model.config, model(**batch()).logits
    patch(patch(model)).save_pretrained(tmp_path)
    assert config._attn_implementation == "eager"
    assert "hybrid" not in (tmp_path / "config.json").read_text()
    torch.testing.assert_close(copy.deepcopy(model)(**batch()).logits, expected, atol=1e-4, rtol=1e-4)
    unpatch(model, "eager")
    assert torch.equal(model(**batch()).logits, expected)


def test_a_patched_model_compiles_whole():
    original, patched = pair("t5")
    torch.compiler.reset()
    patched.compile(fullgraph=True, backend="eager")
    assert_same_training(original, patched, {**batch(), "use_cache": False})
