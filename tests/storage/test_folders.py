"""Saving, opening, and what is said when a model can't be opened."""

import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save_file

import hybrid
from hybrid import HybridError
from hybrid.nn.lora import add_lora
from hybrid.storage import loading

TEXT = "The ___ is bound to ___."


@pytest.fixture
def copied(tiny, tmp_path):
    return Path(shutil.copytree(tiny("bert"), tmp_path / "model"))


@pytest.mark.parametrize("name", ["modernbert+aligned", "modernbert+cross", "bert+cross", "flan", "bart", "roberta"])
def test_a_saved_model_opens_the_same(name, open_tiny, tmp_path):
    model = open_tiny(name)
    model.save(tmp_path / "saved")
    opened = hybrid.load(tmp_path / "saved", device="cpu")
    assert opened.fill(TEXT, top=2, max_tokens=3) == model.fill(TEXT, top=2, max_tokens=3)
    assert opened.bundle.defaults == model.bundle.defaults
    # Tied weights are listed once, so equal lists mean equal ties.
    assert list(dict(opened.network.named_parameters())) == list(dict(model.network.named_parameters()))


def test_a_lora_is_saved_folded_in(open_tiny, tmp_path):
    model = open_tiny("t5")
    before = model.score("a name", given="The").logprob
    add_lora(model.network, 2)
    with torch.no_grad():
        model.network.decoder.blocks[0].attention.qkv.lora_up.normal_()
    model.save(tmp_path)
    after = model.score("a name", given="The").logprob
    assert before != pytest.approx(after)
    assert hybrid.load(tmp_path, device="cpu").score("a name", given="The").logprob == pytest.approx(after, abs=1e-3)


def test_a_hub_encoder_is_saved_by_name_until_it_changes(copied, tmp_path, monkeypatch):
    for finding in "download", "cached_folder":
        monkeypatch.setattr(loading, finding, lambda name, revision=None: copied)
    model, folder = hybrid.pair("some/encoder", device="cpu"), tmp_path / "pairing"
    model.save(folder)
    assert {file.name for file in folder.iterdir()} == {"hybrid.json", "adapter.safetensors", "README.md"}
    assert hybrid.load(folder, device="cpu").fill(TEXT) == model.fill(TEXT)

    model.save(tmp_path / "standalone", standalone=True)
    model.network.encoder.tokens.weight[7, 3] += 1e-3
    model.save(tmp_path / "changed")
    assert all((tmp_path / name / "encoder/model.safetensors").exists() for name in ("standalone", "changed"))

    shutil.copy(tmp_path / "changed/encoder/model.safetensors", copied)
    with pytest.raises(HybridError, match="trained on other weights"):
        hybrid.load(folder)


def test_saving_keeps_other_files_and_refuses_another_folder(open_tiny, tmp_path):
    model = open_tiny("t5")
    model.save(tmp_path / "model")
    (tmp_path / "model/notes.md").write_text("mine")
    open_tiny("bart").save(tmp_path / "model")
    assert (tmp_path / "model/notes.md").read_text() == "mine"
    with pytest.raises(HybridError, match="something other than a model"):
        model.save(tmp_path)


def test_a_failed_or_killed_save_leaves_the_old_model(open_tiny, tmp_path, monkeypatch):
    model, folder = open_tiny("t5"), tmp_path / "saved"
    model.save(folder)

    def full(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(HybridError, match="No space left"):
        patch.setattr("hybrid.storage.saving.write_json", full)
        open_tiny("bart").save(folder)
    folder.rename(tmp_path / ".saved.old")  # as a kill between the two renames leaves it
    assert hybrid.load(folder, device="cpu").fill(TEXT) == model.fill(TEXT)
    model.save(folder)
    assert [path.name for path in tmp_path.iterdir()] == ["saved"]


def test_a_save_that_cannot_finish_or_meets_another_leaves_the_old_model(open_tiny, tmp_path, monkeypatch):
    model, folder, rename = open_tiny("t5"), tmp_path / "saved", os.rename
    model.save(folder)

    def busy(source, target):
        if Path(source).name == ".saved.new":
            raise PermissionError("The folder is in use")
        rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(HybridError, match="in use"):
        patch.setattr(os, "rename", busy)
        open_tiny("bart").save(folder)
    with monkeypatch.context() as patch, pytest.raises(HybridError, match="Another process is saving"):
        patch.setattr("hybrid.storage.saving.write_json", lambda *_: model.save(folder))
        open_tiny("bart").save(folder)
    assert [path.name for path in tmp_path.iterdir()] == ["saved"]
    assert hybrid.load(folder, device="cpu").fill(TEXT) == model.fill(TEXT)


def test_an_old_bert_folder_opens(copied):
    model = hybrid.load(copied, device="cpu")
    old = {
        name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta"): weight
        for name, weight in load_file(copied / "model.safetensors").items()
    }
    torch.save(old, copied / "pytorch_model.bin")
    vocabulary = model.bundle.tokenizer.raw.get_vocab()
    (copied / "vocab.txt").write_text("\n".join(sorted(vocabulary, key=vocabulary.get)), encoding="utf-8")
    for name in "model.safetensors", "tokenizer.json", "tokenizer_config.json":
        (copied / name).unlink()
    assert hybrid.load(copied, device="cpu").fill("a ___ b") == model.fill("a ___ b")


def test_an_encoder_without_its_head_embeds_and_says_what_it_cannot_do(copied):
    weights = load_file(copied / "model.safetensors")
    kept = {name.removeprefix("bert."): weight.clone() for name, weight in weights.items() if name.startswith("bert.")}
    expected = hybrid.load(copied, device="cpu").embed("A name")
    save_file(kept, copied / "headless.safetensors")
    (copied / "headless.safetensors").replace(copied / "model.safetensors")
    model = hybrid.load(copied, device="cpu")
    assert torch.equal(model.embed("A name"), expected)
    with pytest.raises(HybridError, match="without a language-model head"):
        model.fill(TEXT)
    with pytest.raises(HybridError, match='decoder="cross"'):
        hybrid.pair(model)
    assert hybrid.pair(model, "cross", device="cpu").fill(TEXT)


class Code:
    def __reduce__(self):
        return print, ("ran",)


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


def pickle_code(folder):
    (folder / "model.safetensors").unlink()
    torch.save({"weight": Code()}, folder / "pytorch_model.bin")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "config.json").unlink(), "isn't a model"),
        (lambda folder: (folder / "config.json").write_text("{"), "cut short"),
        (lambda folder: (folder / "model.safetensors").unlink(), "no weights"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"\x10" + bytes(9)), "cut short"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "no tokenizer"),
        (lambda folder: (folder / "hybrid.json").write_text('{"format": 3}'), "Upgrade Hybrid"),
        (lambda folder: edit_config(folder, model_type="mamba"), "can't run models of type 'mamba'"),
        (lambda folder: edit_config(folder, num_hidden_layers=3), "layer.2.* is missing"),
        (lambda folder: edit_config(folder, num_hidden_layers=1), "layer.1.* has no place"),
        (pickle_code, "runs no checkpoint's code"),
        (shutil.rmtree, "There is no folder"),
    ],
)
def test_a_damaged_folder_is_named_as_such(copied, damage, message):
    damage(copied)
    with pytest.raises(HybridError, match=message):
        hybrid.load(copied)


def test_an_unknown_name_and_an_unreachable_hub_are_told_apart(monkeypatch):
    class NotFound(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), NotFound) as server:
        api = huggingface_hub.HfApi(endpoint=f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(huggingface_hub, "model_info", api.model_info)
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(HybridError, match="Check the spelling"):
            hybrid.load("nobody/nothing")
    with pytest.raises(HybridError, match="hub can't be reached"):
        hybrid.load("nobody/nothing")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "float16"}, "overflow float16"),
        ({"dtype": "float8"}, "dtype must be one of 'auto', 'float32'"),
        ({"device": "cuda:99"}, "finds no cuda:99"),
        ({"device": "gpu"}, "There is no device"),
        ({"backend": "flash"}, "must be one of"),
        ({"quantize": "int4"}, "quantize must be one of 'auto', 'int8'"),
    ],
)
def test_a_wrong_option_is_named(tiny, options, message):
    with pytest.raises(HybridError, match=message):
        hybrid.load(tiny("t5"), **options)
