import json
import random
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import hybrid
from hybrid import HybridError
from hybrid.objectives import Example, pack
from hybrid.objectives.preview import preview

TEXT = "The name ___ is bound to ___ object."
SOURCES = ["A class has a name.", "It is not the value of an expression, as in 2,5."]
KINDS = ["cross", "shared", "gpt2"]


def logits(model, source, target):
    with torch.no_grad():
        return model.network.head(model.network.predict(**pack([Example(source, target)])))


def assert_same_as_theirs(model, theirs):
    for text in SOURCES:
        tokens = model.bundle.tokenizer.encode([text])[0]
        source, target = model.bundle.format.answer(tokens, tokens)
        shifted = torch.tensor([[model.network.first, *target[:-1]]])
        expected = theirs.eval()(torch.tensor([source]), decoder_input_ids=shifted).logits[0]
        torch.testing.assert_close(logits(model, source, target), expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize("family", ["bert", "modernbert", "t5-encoder"])
def test_untrained_a_gpt2_pairing_is_gpt2(family, tiny):
    model = hybrid.pair(tiny(family), tiny("gpt2"), device="cpu")
    theirs = transformers.GPT2LMHeadModel.from_pretrained(tiny("gpt2")).eval()
    prompt, rest = model.bundle.tokenizer.encode(["The name", " is bound"])
    tokens = torch.tensor([[model.network.first, *prompt, *rest]])
    expected = theirs(tokens).logits[0, :-1]
    source = model.bundle.format.source([prompt, rest])
    torch.testing.assert_close(logits(model, source, prompt + rest), expected, atol=1e-4, rtol=0)
    scores = expected.log_softmax(1).gather(1, tokens[0, 1:, None])[len(prompt) :]
    assert model.score(" is bound", given="The name").logprob == pytest.approx(scores.sum().item(), abs=1e-3)
    assert torch.equal(model.embed(SOURCES), hybrid.load(tiny(family), device="cpu").embed(SOURCES))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("family", ["bert", "roberta", "xlmr", "modernbert", "distilbert", "electra"])
def test_a_pairing_writes_saves_and_opens_in_transformers(family, kind, open_tiny, tmp_path):
    model = open_tiny(f"{family}+{kind}")
    model.save(tmp_path)
    opened = hybrid.load(tmp_path, device="cpu")
    # Shared weights are listed once, so equal lists mean equal sharing.
    assert list(dict(opened.network.named_parameters())) == list(dict(model.network.named_parameters()))
    assert opened.fill(TEXT, max_tokens=2, beams=2) == model.fill(TEXT, max_tokens=2, beams=2)
    assert opened.generate("A name", max_tokens=4, seed=0) == model.generate("A name", max_tokens=4, seed=0) != ""
    if kind == "gpt2" or family not in ("modernbert", "distilbert"):
        assert_same_as_theirs(model, transformers.EncoderDecoderModel.from_pretrained(tmp_path))


def test_shared_layers_part_once_they_differ(open_tiny, tmp_path):
    model = open_tiny("roberta+shared")
    assert model.network.decoder.blocks[1].mlp.up.weight is model.network.encoder.blocks[1].mlp.up.weight
    model.save(tmp_path)
    weights = {name: weight.clone() for name, weight in load_file(tmp_path / "model.safetensors").items()}
    weights["decoder.roberta.encoder.layer.1.intermediate.dense.weight"] *= 2
    save_file(weights, tmp_path / "changed", {"format": "pt"})
    (tmp_path / "changed").replace(tmp_path / "model.safetensors")
    theirs = transformers.EncoderDecoderModel.from_pretrained(tmp_path)
    assert_same_as_theirs(hybrid.load(tmp_path, device="cpu"), theirs)


def test_their_pairing_with_a_narrower_gpt2_opens_and_ours_does_there(tiny, tmp_path):
    narrow = shutil.copytree(tiny("gpt2"), tmp_path / "narrow")
    transformers.GPT2LMHeadModel(transformers.GPT2Config.from_pretrained(narrow, n_embd=16)).save_pretrained(narrow)
    theirs = transformers.EncoderDecoderModel.from_encoder_decoder_pretrained(str(tiny("bert")), str(narrow))
    for part in theirs, transformers.AutoTokenizer.from_pretrained(tiny("bert")):
        part.save_pretrained(tmp_path / "theirs")
    assert_same_as_theirs(hybrid.load(tmp_path / "theirs", device="cpu"), theirs)

    model = hybrid.pair(tiny("bert"), hybrid.load(narrow, device="cpu"), device="cpu")
    torch.nn.init.normal_(model.network.decoder.blocks[0].cross.out.weight)
    model.save(tmp_path / "ours")
    assert_same_as_theirs(model, transformers.EncoderDecoderModel.from_pretrained(tmp_path / "ours"))

    shutil.rmtree(narrow)
    with pytest.raises(HybridError, match="into the subfolder decoder_tokenizer"):
        hybrid.load(tmp_path / "theirs")


def copying(tokens, rng, format):
    return format.answer(tokens, [*tokens, format.end])


@pytest.mark.parametrize("kind", KINDS)
def test_trained_to_copy_it_reproduces_unseen_sources(kind, tiny, tmp_path, caplog):
    words, rng = ["the", "is", "of", "a", "in", "to", "and", "for"], random.Random(0)
    texts = list(dict.fromkeys(" ".join(["it", *rng.choices(words, k=3)]) for _ in range(2000)))
    unseen, seen = texts[:20], texts[20:]
    model = hybrid.pair(tiny("bert"), tiny(kind) if kind == "gpt2" else kind, device="cpu")
    settings = {"steps": 200, "batch_tokens": 128, "lr": 5e-3, "dropout": 0.0, "eval_corpus": unseen, "quiet": True}
    run = hybrid.pretrain(model, seen, out=tmp_path, objective=copying, **settings)
    copies = model.generate(unseen, mode="answer", temperature=0, repetition_penalty=1.0, no_repeat_ngram=0)
    assert sum(copy == text for copy, text in zip(copies, unseen, strict=True)) >= 19
    assert run.held_out_shuffled[200] > run.held_out[200] + 1
    assert "doesn't use the encoder" not in caplog.text


def test_each_half_reads_its_own_tokens(open_tiny):
    format = open_tiny("bert+gpt2").bundle.format
    before, hidden, after = format.tokenizer.encode(["The name", " is not", " bound."])
    source, target = format.example([before, after], [hidden])
    assert source == format.source_tokenizer.raw("The name <extra_id_0> [MASK] [MASK] bound.").input_ids
    assert format.tokenizer.raw.decode(target) == "</s> is not</s>"

    shown = preview(SOURCES[1], format, "span:whole_words=true")
    assert shown.blanked("{}").format(*shown.hidden) == SOURCES[1]
    assert [piece.label for piece in shown.source].count("blank") == len(shown.hidden) > 0
    with pytest.raises(HybridError, match=r"in the encoder's vocabulary.*Lower max_length"):
        format.example([before * 150, after], [hidden])


def test_only_a_pairing_that_writes_uncased_tokens_warns(tiny, tmp_path, caplog):
    folder = shutil.copytree(tiny("bert"), tmp_path / "uncased")
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"do_lower_case": True}))
    hybrid.pair(folder, tiny("gpt2"), device="cpu")
    assert "lower case" not in caplog.text
    hybrid.pair(folder, "shared", device="cpu")
    assert "will write in lower case" in caplog.text


def test_what_cannot_be_paired_is_refused_with_the_choices(tiny, tmp_path):
    for decoder in tiny("t5"), tiny("bert"), tmp_path / "missing", None:
        with pytest.raises(HybridError, match="Choose 'aligned', 'cross', 'shared', or a causal model"):
            hybrid.pair(tiny("bert"), decoder)
    with pytest.raises(HybridError, match="or a GPT-2"):
        hybrid.pair(tiny("t5-encoder"), "cross")
    with pytest.raises(HybridError, match="Use ddp"):
        hybrid.pretrain(hybrid.pair(tiny("bert"), "shared"), SOURCES, out=tmp_path, parallel="fsdp")
