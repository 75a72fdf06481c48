"""Opening models by name, from a cache laid out as the hub library's."""

import json
import shutil
from types import SimpleNamespace

import huggingface_hub
import peft
import pytest
import torch
import transformers

import hybrid
from hybrid import HybridError
from hybrid.nn.pooling import Normalise, Pooling
from hybrid.storage.hub import download_size

NAME, COMMIT = "some/model", "a" * 40


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    """Where NAME's files go. The hub can't be reached."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    (refs := tmp_path / "cache/models--some--model/refs").mkdir(parents=True)
    (refs / "main").write_text(COMMIT)
    return refs.parent / "snapshots" / COMMIT


@pytest.fixture
def published(open_tiny, tmp_path):
    """A sentence model's files, as the hub holds them."""
    model, folder = open_tiny("bert"), tmp_path / "published"
    model.bundle.pooling = Pooling(32, ["cls"], [Normalise()])
    model.save(folder)
    (folder / "hybrid.json").unlink()
    edit(folder / "config.json", architectures=["BertModel"])
    return folder


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_cached_model_opens_offline_and_half_of_one_does_not(snapshot, published, caplog):
    shutil.copytree(published, snapshot)
    assert torch.equal(hybrid.load(NAME, "cpu").embed("A name"), hybrid.load(published, "cpu").embed("A name"))
    assert not caplog.text
    shutil.rmtree(snapshot / "1_Pooling")
    with pytest.raises(HybridError, match="hub can't be reached"):
        hybrid.load(NAME)


def test_a_bare_bart_is_not_taken_for_a_sentence_model(snapshot, tiny, caplog):
    edit(shutil.copytree(tiny("bart"), snapshot) / "config.json", architectures=["BartModel"])
    assert hybrid.load(NAME).bundle.kind == "cross" and not caplog.text


def list_files(monkeypatch, sizes):
    siblings = [SimpleNamespace(rfilename=name, size=size) for name, size in sizes.items()]
    monkeypatch.setattr(huggingface_hub, "model_info", lambda *_, **__: SimpleNamespace(sha=COMMIT, siblings=siblings))


def test_only_one_copy_of_the_weights_is_downloaded_and_no_code(snapshot, monkeypatch):
    wanted = ["config.json", "model.safetensors", "2_Dense/config.json", "2_Dense/pytorch_model.bin"]
    unwanted = ["pytorch_model.bin", "modeling.py", "onnx/config.json", "checkpoint-5/model.safetensors"]
    list_files(monkeypatch, dict.fromkeys(wanted, 1) | dict.fromkeys(unwanted, 100))
    assert download_size(NAME) == len(wanted)


def serve(monkeypatch, folder, snapshot):
    """Publish a folder as NAME, and give the list of the files that have been fetched."""
    fetched = []

    def fetch(*_, allow_patterns, **__):
        for file in allow_patterns:
            (snapshot / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(folder / file, snapshot / file)
        fetched.extend(allow_patterns)
        return snapshot

    list_files(monkeypatch, {path.relative_to(folder).as_posix(): 1 for path in folder.rglob("*.*")})
    monkeypatch.setattr(huggingface_hub, "snapshot_download", fetch)
    return fetched


def with_slow_tokenizer(folder, name):
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": name}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda at: edit(at / "config.json", model_type="deberta-v2"), "'deberta-v2'. It runs encoders.*mpnet.*llama"),
        (lambda at: edit(at / "config.json", position_embedding_type="relative_key"), "relative_key"),
        (lambda at: edit(at / "config.json", quantization_config={"bits": 4}), "quantization_config"),
        (lambda at: edit(at / "config.json", architectures=["BertForMultipleChoice"]), "BertForMultipleChoice"),
        (lambda at: edit(at / "sentence_bert_config.json", query_length=32), "query_length=32"),
        (lambda at: with_slow_tokenizer(at, "ByT5Tokenizer"), "ByT5Tokenizer, which has no fast form"),
        (lambda at: with_slow_tokenizer(at, "PhobertTokenizer"), "PhobertTokenizer, which has no fast form"),
        (lambda at: (at / "config.json").unlink(), "has no config.json"),
    ],
)
def test_what_will_not_open_is_refused_before_its_weights_come(snapshot, published, monkeypatch, change, message):
    change(published)
    fetched = serve(monkeypatch, published, snapshot)
    with pytest.raises(HybridError, match=message):
        hybrid.load(NAME)
    assert "model.safetensors" not in fetched


def test_a_published_adapter_is_downloaded_once(snapshot, tiny, tmp_path, monkeypatch):
    base = transformers.AutoModelForMaskedLM.from_pretrained(tiny("bert"))
    peft.get_peft_model(base, peft.LoraConfig(init_lora_weights=False)).save_pretrained(tmp_path / "adapter")
    fetched = serve(monkeypatch, tmp_path / "adapter", snapshot)
    expected = hybrid.load(tmp_path / "adapter", "cpu").score("A name")
    assert hybrid.load(NAME, "cpu").score("A name") == hybrid.load(NAME, "cpu").score("A name") == expected
    assert fetched.count("adapter_model.safetensors") == 1


def test_code_that_a_folder_names_is_not_run(tiny, tmp_path):
    folder = shutil.copytree(tiny("bert"), tmp_path / "model")
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit(folder / "config.json", auto_map={"AutoConfig": "custom.Config", "AutoModel": "custom.Model"})
    edit(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": ["custom.Slow", "custom.Fast"]})
    assert hybrid.load(folder, "cpu").score("A name") == hybrid.load(tiny("bert"), "cpu").score("A name")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("share", [0, 0.001, 0.5])
@pytest.mark.parametrize(
    "file", ["pytorch_model.bin", "legacy/pytorch_model.bin", "model.safetensors.index.json", "tokenizer.json"]
)
def test_a_truncated_file_is_named_as_such(tiny, tmp_path, file, share):
    folder = shutil.copytree(tiny("bert"), tmp_path / "model")
    path = folder / file.removeprefix("legacy/")
    if file.endswith(".bin"):
        torch.save({"weight": torch.zeros(9000)}, path, _use_new_zipfile_serialization="legacy" not in file)
    elif "index" in file:
        path.write_text(json.dumps({"weight_map": {"weight": "model-1.safetensors"}}))
    if file != "tokenizer.json":
        (folder / "model.safetensors").unlink()
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(HybridError, match=f"{path.name} is .*cut short"):
        hybrid.load(folder)


def test_a_mistyped_run_is_told_as_a_folder_first(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    with pytest.raises(HybridError, match=r"^The folder runs has no mien\."):
        hybrid.load("runs/mien")
