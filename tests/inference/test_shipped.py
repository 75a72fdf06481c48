"""The shipped pairings: on their real halves, and with tiny ones in their place."""

import copy
import json
import os
import shutil
import subprocess
import sys

import pytest
import torch

import hybrid
from hybrid.families.keys import defaults_of
from hybrid.kinds.aligned import pairing
from hybrid.storage import shipped
from hybrid.storage.pairing import SAMPLING
from hybrid.training.trainer import Trainer

TEXT = "The name is bound to the object."
FILES = ["adapter.safetensors", "hybrid.json"]


def test_they_stay_under_25_megabytes_with_their_heads_and_prefixes():
    assert sum(file.stat().st_size for file in shipped.SHIPPED.rglob("*")) < 25e6


@pytest.mark.hub
def test_it_fills_blanks_of_several_words_and_writes_on():
    model = hybrid.load("shipped:small", device="cpu")
    assert model.bundle.defaults == SAMPLING
    fills = model.fill(
        ["The Statue of Liberty stands in ___ Harbor.", "___ was raining, so we stayed inside.", "It was un___able."],
        top=3,
    )
    assert [each[0].blanks for each in fills[:2]] == [["New York"], ["It"]]
    assert all(fill.blanks[0].isalpha() for fill in fills[2])
    assert model.generate("He was elected President of the", max_tokens=2, temperature=0) == " United States"


@pytest.mark.slow
@pytest.mark.parametrize("name", [None, "shipped:large"])
def test_a_guided_one_writes_sentences_items_and_endings(name):
    model = hybrid.load(name, device="cpu")
    assert (model.bundle.kind, model.bundle.writing_precision) == ("guided", "int8")
    assert model.fill("The Statue of Liberty stands in ___ Harbor.")[0].blanks == ["New York"]
    [sentence] = model.fill("Our revenue grew 12% last quarter. ___. As a result, we are lowering our guidance.")
    assert len(sentence.blanks[0].split()) >= 4
    [items] = model.fill("Packing list:\n- passport\n- phone charger\n- ___\n- sunscreen\n- ___")
    assert len({"passport", "phone charger", "sunscreen", *items.blanks}) == 5
    [action] = model.fill("If the request fails with a 429 status code, the client should ___ before retrying.")
    assert "retry" not in action.blanks[0]
    assert "\n" in model.generate("Thanks again for your help.\n\nBest regards,", seed=0, max_tokens=12)


@pytest.fixture
def hub_cache(tiny, tmp_path, monkeypatch):
    """Tiny shipped pairings, whose halves are in an offline hub cache."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(shipped, "SHIPPED", tmp_path / "shipped")
    for family in "modernbert", "llama":
        repository = tmp_path / "hub" / f"models--tiny--{family}"
        shutil.copytree(tiny(family), repository / "snapshots" / ("a" * 40))
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text("a" * 40)
    hybrid.pair("tiny/modernbert").save(tmp_path / "shipped/small")
    hybrid.pair("tiny/modernbert", "tiny/llama").save(tmp_path / "shipped/base")
    return tmp_path / "hub"


def test_the_default_writes_in_int8_and_reads_in_float32(hub_cache, monkeypatch):
    monkeypatch.setattr(pairing, "INT8_WIDTH", 32)
    model, exact, encoder = (
        hybrid.load(device="cpu"),
        hybrid.load(device="cpu", quantize=None),
        hybrid.load("tiny/modernbert"),
    )
    assert sorted(file.name for file in (shipped.SHIPPED / "base").iterdir() if file.suffix != ".md") == FILES
    assert model.score(TEXT) == encoder.score(TEXT) and torch.equal(model.embed(TEXT), encoder.embed(TEXT))
    assert model.score(" is", TEXT) == hybrid.load(quantize="int8").score(" is", TEXT) != exact.score(" is", TEXT)
    for other in exact, hybrid.load(dtype="float32"), hybrid.load(backend="sdpa"):
        assert other.bundle.writing_precision != "int8"


@pytest.mark.parametrize(
    ("name", "width", "precision"),
    [
        ("modernbert+llama", 32, "int8"),
        ("modernbert+aligned", 32, "int8"),
        ("modernbert+llama", 33, "float32"),
        ("bert+llama", 32, "float32"),
        ("modernbert+cross", 32, "float32"),
    ],
)
def test_a_saved_model_writes_in_int8_if_its_halves_are_like_a_shipped_pairings(
    name, width, precision, open_tiny, tmp_path, monkeypatch
):
    monkeypatch.setattr(pairing, "INT8_WIDTH", width)
    open_tiny(name).save(tmp_path / "mine")
    assert hybrid.load(tmp_path / "mine", "cpu").bundle.writing_precision == precision


def test_with_only_the_encoder_offline_the_default_is_refused_and_the_small_one_named(hub_cache):
    shutil.rmtree(hub_cache / "models--tiny--llama")
    for name in None, "shipped:base":
        with pytest.raises(hybrid.HybridError, match=r"tiny/llama.*can't be reached.*Or open shipped:small"):
            hybrid.load(name)
    assert hybrid.load("shipped:small").bundle.kind == "aligned"
    with pytest.raises(hybrid.HybridError, match="Choose shipped:small"):
        hybrid.load("shipped:tiny")


def test_both_downloads_are_announced_before_the_first(hub_cache, monkeypatch, caplog):
    shutil.rmtree(hub_cache)
    monkeypatch.setattr("hybrid.storage.hub.download_size", lambda *_: 600e6)
    with pytest.raises(hybrid.HybridError):
        hybrid.load()
    assert "tiny/modernbert and tiny/llama: 1,200 MB" in caplog.text


@pytest.mark.parametrize("change", [lambda weight: weight.data.mul_(1.5), lambda weight: weight[-1].zero_()])
def test_a_change_to_a_mapped_weight_is_noticed_and_stays_in_its_model(change, hub_cache):
    model = hybrid.load(device="cpu")
    before = model.score(" is", TEXT)
    with torch.no_grad():
        change(model.network.causal.decoder.blocks[0].mlp.down.weight)
    assert model.score(" is", TEXT) != before == hybrid.load(device="cpu").score(" is", TEXT)


def test_a_warm_start_imports_neither_transformers_nor_the_compiler(hub_cache):
    folder = shipped.SHIPPED / "base"
    defaults_of.cache_clear()  # an earlier test may have filled it from another cache folder
    expected = hybrid.load(folder, "cpu").fill("The ___ is bound.")[0].text
    code = "text = hybrid.load(sys.argv[1], 'cpu').fill('The ___ is bound.')[0].text; "
    code += "print(text, {'transformers', 'onnx', 'sympy'} & {*sys.modules})"
    environment = os.environ | {"HF_HUB_CACHE": str(hub_cache), "HF_HUB_OFFLINE": "1", "PYTHONUTF8": "1"}
    result = subprocess.run(
        [sys.executable, "-c", f"import hybrid, sys; {code}", folder], env=environment, capture_output=True
    )
    assert result.stdout.decode() == f"{expected} set()\n", result.stderr


@pytest.mark.parametrize("task", [None, "seq2seq"])
def test_a_run_from_the_first_releases_pairing_resumes_from_the_default(task, hub_cache, tmp_path, monkeypatch, caplog):
    def train(model, out):
        settings = {"out": tmp_path / out, "steps": 3, "save_every": 1, "batch_tokens": 32, "quiet": True}
        if task:
            return hybrid.finetune(model, [{"source": TEXT, "target": "A name"}] * 4, task, **settings)
        hybrid.pretrain(model, [TEXT] * 20, **settings)
        return model

    first, step = hybrid.load("shipped:small", "cpu"), Trainer.step
    first.bundle.name = "the shipped pairing"
    expected = train(copy.deepcopy(first), "whole").network.decoder.query
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "step", lambda self, batch, at, lr: step(self, batch, at, lr) if at < 3 else 1 / 0)
        train(first, "run")
    record = json.loads((tmp_path / "run/run.json").read_text())
    del record["start"], record["defaults"]  # as that release wrote it
    (tmp_path / "run/run.json").write_text(json.dumps(record | {"hybrid_run": 1}))

    resumed = train(hybrid.load(device="cpu"), "run")
    assert resumed.bundle.kind == "aligned" and "that Hybrid 0.1.0 shipped" in caplog.text
    torch.testing.assert_close(resumed.network.decoder.query, expected)


def test_a_run_from_the_large_pairing_goes_on_with_the_causal_half_that_it_had(
    hub_cache, tiny, tmp_path, monkeypatch, caplog
):
    def train(out, **settings):
        model = hybrid.load("shipped:large", "cpu")
        hybrid.pretrain(model, [TEXT] * 20, out=tmp_path / out, steps=3, batch_tokens=32, quiet=True, **settings)
        return model

    shutil.copytree(shipped.SHIPPED / "base", shipped.SHIPPED / "large")
    expected = train("whole").network.state_dict()
    train("run", callbacks=[lambda metrics: metrics["step"] == 1])
    shutil.rmtree(shipped.SHIPPED / "large")
    later = hybrid.pair("tiny/modernbert", tiny("gpt2"), guided=True)
    later.network.decoder.query.data += 1
    later.save(shipped.SHIPPED / "large")
    monkeypatch.setattr("hybrid.training.migration.EARLIER_CAUSAL", ("tiny/llama", "a" * 40))
    monkeypatch.setattr("hybrid.training.migration.EARLIER_WIDTH", 32)

    torch.testing.assert_close(train("run").network.state_dict(), expected)
    assert "began when shipped:large had tiny/llama" in caplog.text
