"""Checkpoints as other tools leave them: they give transformers' logits, or what is wrong is named."""

import json
import shutil

import peft
import pytest
import torch
import transformers as t
from safetensors.torch import load_file, save_file

import hybrid
from hybrid import HybridError
from hybrid.families.family import families
from hybrid.nn.rows import Rows
from hybrid.objectives import Example, pack

SOURCE, TARGET = list(range(20, 32)), list(range(70, 76))


@pytest.fixture
def copy_of(tiny, tmp_path):
    def copy(family, tensors=dict, **config):
        """The tiny model's folder, with its tensors and its config changed."""
        folder = shutil.copytree(tiny(family), tmp_path / "model")
        stored = {name: tensor.clone() for name, tensor in load_file(tiny(family) / "model.safetensors").items()}
        save_file(tensors(stored), folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | config))
        return folder

    return copy


def open_theirs(folder):
    return getattr(t, families()[t.AutoConfig.from_pretrained(folder).model_type].architecture).from_pretrained(folder)


@torch.no_grad()
def assert_same_logits(folder, theirs):
    bundle, source = hybrid.load(folder, "cpu").bundle, torch.tensor([SOURCE])
    network, labels = bundle.network, {"labels": torch.tensor([TARGET])} if bundle.cross_attends else {}
    if bundle.task:
        ours = network.logits(source[0], torch.tensor([len(SOURCE)])).squeeze(0)
    elif not bundle.writes:
        ours = network.head(network.encoder.read(Rows.padded([SOURCE], "cpu")).hidden)[0]
    else:
        example = Example(SOURCE, TARGET) if labels else Example(SOURCE[:1], [*SOURCE[1:], 0])
        ours = network.head(network.predict(**pack([example])))
    torch.testing.assert_close(ours, theirs.eval()(input_ids=source, **labels).logits[0], atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("family", ["bert", "roberta", "modernbert", "gpt2", "t5", "bart"])
def test_a_compiled_models_whole_state_dict_opens(family, copy_of):
    folder = copy_of(family)
    theirs = open_theirs(folder)
    (folder / "model.safetensors").unlink()
    tensors = theirs.state_dict() | dict(theirs.named_buffers()) if family == "bert" else theirs.state_dict()
    torch.save({f"module._orig_mod.{name}": each for name, each in tensors.items()}, folder / "pytorch_model.bin")
    assert_same_logits(folder, theirs)


def test_a_t5_1_1_from_transformers_5_opens(copy_of, tmp_path):
    folder = copy_of("t5")
    sizes = {"vocab_size": 604, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "decoder_start_token_id": 0}
    theirs = t.T5ForConditionalGeneration(
        t.T5Config(**sizes, feed_forward_proj="gated-gelu", tie_word_embeddings=False)
    )
    theirs.save_pretrained(folder)
    assert_same_logits(folder, theirs)
    hybrid.load(folder).save(tmp_path / "saved")
    assert_same_logits(folder, open_theirs(tmp_path / "saved"))


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_an_untied_output_layer_is_saved_as_transformers_reads_it(family, copy_of, tmp_path):
    folder = copy_of(family)
    theirs = t.AutoModelForMaskedLM.from_config(t.AutoConfig.from_pretrained(folder, tie_word_embeddings=False))
    torch.nn.init.normal_(theirs.get_output_embeddings().bias)
    theirs.save_pretrained(folder)
    assert_same_logits(folder, theirs)
    hybrid.load(folder).save(tmp_path / "saved")
    assert_same_logits(folder, open_theirs(tmp_path / "saved"))


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("bert", "bert.encoder.layer.0.attention.self.distance_embedding.weight"),
        ("bert", "classifier.weight"),
        ("llama", "model.layers.0.self_attn.q_proj.SCB"),
        ("llama", "model.layers.0.self_attn.q_proj.bias"),
        ("gpt2", "lm_head.bias"),
        ("t5", "encoder.block.1.layer.0.SelfAttention.relative_attention_bias.weight"),
    ],
)
def test_a_tensor_that_nothing_reads_is_named(family, name, copy_of):
    with pytest.raises(HybridError, match=f"{name} has no place"):
        hybrid.load(copy_of(family, lambda tensors: tensors | {name: torch.ones(3)}))


def test_integer_weights_are_refused(copy_of):
    name = "model.layers.0.mlp.down_proj.weight"
    with pytest.raises(HybridError, match=f"{name} is quantised to int8"):
        hybrid.load(copy_of("llama", lambda tensors: tensors | {name: tensors[name].to(torch.int8)}))


@pytest.mark.parametrize(
    ("family", "config", "message"),
    [
        ("gpt2", {"architectures": ["GPT2ForSequenceClassification"]}, "head of a GPT2ForSequenceClassification"),
        (
            "bart",
            {"architectures": ["BartForQuestionAnswering"]},
            "BartForQuestionAnswering.*ForSequenceClassification",
        ),
        ("t5", {"architectures": ["T5ForTokenClassification"]}, "head of a T5ForTokenClassification"),
        ("bart", {"normalize_embedding": False}, "normalize_embedding=false"),
        ("bert", {"pruned_heads": {"0": [1]}}, "pruned_heads"),
        ("distilbert", {"is_decoder": True}, "ignores is_decoder"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor=0.5"),
        ("bert", {"auto_map": {"AutoModel": "custom.Model"}, "feed_forward_type": "geglu"}, "feed_forward_type"),
    ],
)
def test_a_head_or_an_option_that_is_not_run_is_named(family, config, message, copy_of):
    with pytest.raises(HybridError, match=message):
        hybrid.load(copy_of(family, **config))


def test_a_key_that_transformers_does_not_know_is_named_and_passed_over(copy_of, caplog):
    folder = copy_of("bert", trained_by="someone", num_beams=4, position_embedding_type="absolute", pruned_heads={})
    assert_same_logits(folder, open_theirs(folder))
    assert "Neither transformers nor Hybrid reads trained_by in" in caplog.text


def test_mpnet_takes_a_cross_decoder_and_no_aligned_one(open_tiny):
    with pytest.raises(HybridError, match=r'relative positions.*decoder="cross"'):
        open_tiny("mpnet+aligned")
    model = open_tiny("mpnet+cross")
    session = model.bundle.start(model.bundle.runtime(), [SOURCE], [[]], 1, len(TARGET))
    with torch.inference_mode():
        stepped = [session.step(token and torch.tensor([token])).clone() for token in [None, *TARGET[:-1]]]
        forced = model.network.head(model.network.predict(**pack([Example(SOURCE, TARGET)])))
    torch.testing.assert_close(torch.cat(stepped), forced, atol=1e-3, rtol=1e-3)


def with_lora(base, **settings):
    """Every weight that PEFT would train is made random."""
    torch.manual_seed(0)
    model = peft.get_peft_model(base, peft.LoraConfig(r=4, lora_alpha=6, **settings))
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.1 * torch.randn_like(weight) * weight.requires_grad
    return model


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("bert", {"bias": "all", "target_modules": ["query", "dense", "word_embeddings"]}),
        ("modernbert", {"target_modules": "all-linear", "use_rslora": True}),
        ("gpt2", {"task_type": "CAUSAL_LM", "target_modules": ["c_attn", "c_proj", "lm_head"], "use_dora": True}),
        (
            "llama",
            {"task_type": "CAUSAL_LM", "rank_pattern": {"v_proj": 2}, "alpha_pattern": {"1.self_attn.q_proj": 1}},
        ),
        ("llama", {"target_modules": ["embed_tokens", "up_proj"], "use_dora": True, "modules_to_save": ["lm_head"]}),
        ("t5", {"task_type": "SEQ_2_SEQ_LM"}),
        ("bart", {"task_type": "SEQ_2_SEQ_LM", "layers_to_transform": [1]}),
    ],
)
def test_a_peft_adapter_gives_pefts_logits(family, settings, tiny, tmp_path):
    theirs = with_lora(open_theirs(tiny(family)), **settings)
    theirs.save_pretrained(tmp_path / "adapter")
    assert_same_logits(tmp_path / "adapter", theirs)
    hybrid.load(tmp_path / "adapter").save(tmp_path / "merged")
    assert_same_logits(tmp_path / "merged", theirs)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {"modules_to_save": ["embed_tokens", "lm_head"]}),
        ("llama", {"target_modules": ["embed_tokens", "lm_head", "q_proj"]}),
        ("gpt2", {"modules_to_save": ["wte", "lm_head"]}),
        ("gpt2", {"modules_to_save": ["wte"]}),
        ("gpt2", {"modules_to_save": ["lm_head"]}),
        ("bert", {"modules_to_save": ["word_embeddings", "decoder"]}),
        ("roberta", {}),
        ("t5", {"modules_to_save": ["shared", "lm_head"]}),
        ("bart", {}),
    ],
)
def test_an_adapter_that_was_trained_with_an_added_token_gives_pefts_logits(family, settings, tiny, tmp_path):
    base, tokenizer = open_theirs(tiny(family)), t.AutoTokenizer.from_pretrained(tiny(family))
    tokenizer.add_special_tokens({"pad_token": "[NEW_PAD]"})
    base.resize_token_embeddings(base.config.vocab_size + 1, mean_resizing=False)
    theirs = with_lora(base, **settings)
    for part in theirs, tokenizer:
        part.save_pretrained(tmp_path / "adapter")
    assert_same_logits(tmp_path / "adapter", theirs)
    hybrid.load(tmp_path / "adapter").save(tmp_path / "merged")
    assert_same_logits(tmp_path / "merged", theirs)


@pytest.mark.parametrize(
    ("family", "auto", "task_type"),
    [
        ("roberta", t.AutoModelForSequenceClassification, "SEQ_CLS"),
        ("bert", t.AutoModelForTokenClassification, "TOKEN_CLS"),
    ],
)
def test_an_adapter_brings_its_task_head(family, auto, task_type, tiny, tmp_path):
    theirs = with_lora(auto.from_pretrained(tiny(family), num_labels=3), task_type=task_type)
    theirs.save_pretrained(tmp_path / "adapter")
    assert_same_logits(tmp_path / "adapter", theirs)
    hybrid.load(tmp_path / "adapter").save(tmp_path / "merged")
    assert_same_logits(tmp_path / "adapter", auto.from_pretrained(tmp_path / "merged"))


def test_an_adapter_beside_its_base_is_used(copy_of):
    folder = copy_of("llama")
    theirs = with_lora(open_theirs(folder), task_type="CAUSAL_LM")
    theirs.save_pretrained(folder)
    assert_same_logits(folder, theirs)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"peft_type": "IA3"}, 'peft_type="IA3"'),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"layer_replication": [[0, 2]]}, "layer_replication"),
        ({"base_model_name_or_path": None}, "names no base model"),
        ({"base_model_name_or_path": "./moved"}, "is an adapter for ./moved, which can't be opened"),
        ({"base_model_name_or_path": "gpt2"}, r"q_proj\.lora_A\.weight has no place"),
    ],
)
def test_an_adapter_that_cannot_be_merged_is_refused(change, message, tiny, tmp_path):
    with_lora(open_theirs(tiny("llama")), task_type="CAUSAL_LM").save_pretrained(tmp_path)
    change = {key: str(tiny(value)) if value == "gpt2" else value for key, value in change.items()}
    file = tmp_path / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(HybridError, match=message):
        hybrid.load(tmp_path)


@pytest.mark.parametrize("family", ["t5", "bart"])
def test_a_checkpoints_own_markers_are_read_and_written(family, copy_of):
    folder = copy_of(family)
    raw, theirs = t.AutoTokenizer.from_pretrained(folder), open_theirs(folder)
    raw.add_tokens(["<hl>", "<sep>"], special_tokens=True)
    if family == "t5":
        raw.sep_token = "<sep>"
    theirs.resize_token_embeddings(len(raw), mean_resizing=False)
    theirs.generation_config.forced_bos_token_id = raw.convert_tokens_to_ids("<sep>")
    for part in raw, theirs:
        part.save_pretrained(folder)
    model, text = hybrid.load(folder, "cpu"), "The <hl> name <hl> is bound"
    tokenizer = model.bundle.tokenizer
    assert tokenizer.wrap(tokenizer.encode([text])[0]) == raw(text).input_ids
    assert model.generate(text, max_tokens=3).startswith("<sep>")
    assert not set(tokenizer.encode(["<mask> </s> <pad> <extra_id_0>"])[0]) & (tokenizer.special - {tokenizer.unk})


@pytest.mark.slow
@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    [
        "answerdotai/ModernBERT-base",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        "distilbert/distilbert-base-cased-distilled-squad",
        "distilbert/distilgpt2",
        "distilbert/distilroberta-base",
        "dslim/bert-base-NER",
        "facebook/bart-base",
        "facebook/bart-large-cnn",
        "google-bert/bert-base-multilingual-cased",
        "google-t5/t5-base",
        "google/flan-t5-small",
        "HuggingFaceTB/SmolLM2-135M",
        "intfloat/e5-small-v2",
        "openai-community/gpt2",
    ],
)
def test_a_published_model_opens_with_no_warning(name, caplog):
    assert hybrid.load(name, "cpu").embed("A name").isfinite().all()
    assert not [record for record in caplog.records if record.name.startswith("hybrid") and record.levelname != "INFO"]
