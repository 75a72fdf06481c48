"""Models made from scratch: they train, and leave for transformers with the same tokens and logits."""

import json
import math

import pytest
import torch
import transformers as t
from typer.testing import CliRunner

import hybrid
from hybrid import HybridError
from hybrid.cli import app
from hybrid.kinds.building import empty_bundle
from hybrid.objectives import Example, pack
from hybrid.requests.toml_files import presets, read_toml
from hybrid.settings import build
from hybrid.storage.weights import fingerprint
from hybrid.training.corpus import python_docs
from hybrid.training.settings import Settings

STOCK = {
    "t5-tiny": t.AutoModelForSeq2SeqLM,
    "bart-tiny": t.AutoModelForSeq2SeqLM,
    "encoder-tiny": t.AutoModelForMaskedLM,
    "gpt-tiny": t.AutoModelForCausalLM,
}
TEXTS = ["The name is bound to the object. It is not copied.", "  Café ▁ <0x41>\n\t😀 and a class."]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    (folder / "docs.txt").write_text("\n".join(python_docs()[:100]), encoding="utf-8")
    return folder / "docs.txt"


@pytest.fixture(scope="module", params=STOCK)
def trained(request, corpus, tmp_path_factory):
    """A briefly trained preset, its run, and transformers' model and tokenizer from the run's folder."""
    model = hybrid.create(request.param, corpus, vocabulary=600, device="cpu")
    settings = {"steps": 12, "batch_tokens": 256, "max_length": 48, "eval_tokens": 400, "quiet": True}
    run = hybrid.pretrain(model, corpus, out=tmp_path_factory.mktemp("run"), **settings)
    theirs, report = STOCK[request.param].from_pretrained(run.folder / "model", output_loading_info=True)
    assert not any(report.values())
    return model, run, theirs, t.AutoTokenizer.from_pretrained(run.folder / "model")


def test_a_preset_starts_near_chance_and_learns(trained):
    _, run, _, _ = trained
    assert run.held_out[0] == pytest.approx(math.log(600), abs=0.6) and run.held_out[12] < math.log(600) - 0.4


@torch.no_grad()
def test_transformers_has_the_same_tokens_and_logits(trained):
    model, _, theirs, tokenizer = trained
    network, ours = model.network, model.bundle.tokenizer
    for text in TEXTS:
        inputs = tokenizer(text, return_tensors="pt")
        tokens = inputs.input_ids[0].tolist()
        assert tokens == ours.wrap(ours.encode([text])[0])
        assert tokenizer.decode(tokens, skip_special_tokens=True) == text
        if model.bundle.kind == "causal":
            example, expected = Example([], [*tokens[1:], 0]), theirs(**inputs).logits
        else:
            example, expected = Example(tokens, tokens), theirs(**inputs, labels=inputs.input_ids).logits
        torch.testing.assert_close(network.head(network.predict(**pack([example]))), expected[0], atol=1e-4, rtol=0)


@torch.no_grad()
def test_the_denoiser_gives_transformers_the_loss_that_training_has(trained):
    model, _, theirs, tokenizer = trained
    collator = model.collator(seed=0)
    expected = theirs(**hybrid.Denoiser(tokenizer, collator.objective, seed=0)(TEXTS)).loss
    torch.testing.assert_close(model.network(**collator(TEXTS)).loss, expected)


@torch.no_grad()
def test_search_starts_where_training_does(trained):
    model, _, theirs, tokenizer = trained
    network, format = model.network, model.bundle.format
    prompt, word = format.tokenizer.encode(["The name is", " a"])
    if model.bundle.kind == "encoder":
        blank = tokenizer("The name is <mask>.").input_ids
        assert blank == format.source([prompt, format.tokenizer.encode(["."])[0]])
        return
    source, prefix = format.continuation(prompt)
    searched = (
        model.bundle.start(model.bundle.runtime(), [source], [prefix], 1, 1).step(None)[0].log_softmax(0)[word[0]]
    )
    torch.testing.assert_close(searched, network.logprobs(**pack([format.continuation(prompt, word[:1])]))[-1])

    written = theirs.generate(**tokenizer(TEXTS[0], return_tensors="pt"), max_new_tokens=4, min_new_tokens=4)
    expected = tokenizer.decode(written[0, -4:], skip_special_tokens=True)
    if format.name != "rewrite":  # there transformers forces the last token to be the end
        assert model.generate(TEXTS[0], max_tokens=4, min_tokens=4) == expected


def test_tied_weights_are_saved_once_and_stay_tied(trained):
    _, run, theirs, _ = trained
    network = hybrid.load(run.folder, device="cpu").network
    assert all(stack.tokens.weight is network.head.out.weight for stack in network.stacks)
    assert theirs.get_output_embeddings().weight is theirs.get_input_embeddings().weight
    assert (
        sum(weight.numel() for weight in network.parameters()) * 4 + 20_000
        > (run.folder / "model" / "model.safetensors").stat().st_size
    )


def test_the_corpus_and_the_seed_alone_decide_the_model(corpus, tmp_path):
    def made(source, **settings):
        bundle = hybrid.create("gpt-tiny", source, vocabulary=500, **settings).bundle
        return bundle.tokenizer.fingerprint, fingerprint(bundle.network)

    first = made(corpus)
    state = torch.manual_seed(123).get_state()
    assert made(iter(python_docs()[:100])) == first and torch.equal(state, torch.get_rng_state())
    assert made(corpus, seed=1)[0] == first[0] and made(corpus, seed=1)[1] != first[1]


def test_a_saved_new_model_is_still_new_and_keeps_its_presets_settings(corpus, tmp_path):
    hybrid.create("electra-tiny", corpus, vocabulary=500, architecture={"num_hidden_layers": 1}).save(tmp_path / "new")
    model = hybrid.load(tmp_path / "new")
    assert model.bundle.fresh and model.network.config.layers == 1
    run = hybrid.pretrain(model, corpus, out=tmp_path / "run", steps=1, batch_tokens=64, quiet=True)
    assert json.loads((run.folder / "model" / "config.json").read_text())["architectures"] == ["ElectraForPreTraining"]


@pytest.mark.parametrize("family", ["bert", "roberta"])
@torch.no_grad()
def test_a_users_own_preset_opens_in_transformers(corpus, tmp_path, family):
    preset = tmp_path / "own.toml"
    sizes = "hidden_size = 32\nnum_hidden_layers = 1\nnum_attention_heads = 2\nintermediate_size = 32\n"
    preset.write_text(f'vocabulary = 500\n[architecture]\nmodel_type = "{family}"\n{sizes}')
    model = hybrid.create(preset, corpus, device="cpu")
    model.save(tmp_path / "own")
    batch = hybrid.Denoiser(t.AutoTokenizer.from_pretrained(tmp_path / "own"), "mlm", seed=0)(TEXTS)
    expected = t.AutoModelForMaskedLM.from_pretrained(tmp_path / "own")(**batch).loss
    torch.testing.assert_close(model.network(**model.collator(seed=0)(TEXTS)).loss, expected)

    preset.write_text(preset.read_text() + "[pretraining]\nsteps = 5")
    with pytest.raises(HybridError, match="Move steps"):
        hybrid.create(preset, corpus)


@pytest.mark.parametrize("name", [name for name, path in presets().items() if path.parent.name == "models"])
def test_every_preset_has_the_size_that_transformers_counts(open_tiny, name):
    preset = read_toml(name)
    config = preset["architecture"] | {"vocab_size": preset["vocabulary"], "pad_token_id": 0}
    bundle = empty_bundle(name, config, open_tiny("roberta").bundle.tokenizer)
    network, format = bundle.network, bundle.format
    assert build(Settings, preset["pretraining"], name).max_length <= format.longest_document
    with torch.device("meta"):
        theirs = getattr(t, bundle.architecture.transformers_class)(t.AutoConfig.for_model(**config))
    buffers = sum(each.numel() for key, each in theirs.named_buffers() if key == "final_logits_bias")
    assert sum(weight.numel() for weight in network.parameters()) == theirs.num_parameters() + buffers


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize("start", [("--preset", "t5-tiny", "--config", "ul2"), ("--config", "story")])
def test_the_commands_go_from_a_table_to_a_fill_and_the_same_again_resumes(corpus, tmp_path, start):
    table = tmp_path / "table.jsonl"
    table.write_text("\n".join(json.dumps({"a": "x", "b": text}) for text in python_docs()[:30]) + "\n{")
    command = "pretrain", table, *start, "--column", "b", "--skip-broken", "--out", tmp_path / "run"
    first, again = (run(*command, "--steps", 2, "--batch-tokens", 128) for _ in range(2))
    assert "already finished" in again.stderr and first.stdout == again.stdout
    assert "The value of " in run("fill", "The value of ___ is it.", "--model", tmp_path / "run").stdout


@pytest.mark.parametrize(
    ("preset", "settings", "message"),
    [
        ("t5-tony", {}, "Did you mean 't5-tiny'"),
        ("story", {}, "neither a model preset"),
        (["some text"], {}, "name first"),
        ("t5-tiny", {"vocabulary": 300}, "Use 458 or more"),
        ("t5-tiny", {"seed": -1}, "seed is -1"),
        ("t5-tiny", {"vocab_size": 900}, "no setting 'vocab_size'"),
        ("t5-tiny", {"architecture": {"d_modle": 64}}, "Did you mean 'd_model'"),
        ("t5-tiny", {"architecture": {"num_layers": 0}}, "above 0"),
        ("t5-tiny", {"architecture": {"vocab_size": 900}}, "set vocabulary"),
        ("t5-tiny", {"architecture": {"model_type": "mamba"}}, "Choose from bart, .* t5"),
        ("t5-tiny", {"architecture": {"feed_forward_proj": 3}}, "Correct the architecture"),
        ("gpt-tiny", {"architecture": {"n_head": 3}}, "doesn't divide"),
        ("encoder-tiny", {"architecture": {"hidden_size": 100}}, "even"),
    ],
)
def test_a_slip_is_refused_before_the_corpus_is_read(preset, settings, message):
    with pytest.raises(HybridError, match=message):
        hybrid.create(preset, "no-such-file.txt", **settings)
