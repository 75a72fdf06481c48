"""What a release stored still opens, scores the same and resumes. scripts/record_release.py writes the archives."""

import hashlib
import json
import shutil
import tarfile
from functools import cache
from pathlib import Path

import pytest
from release_files import CACHE, CORPUS, HUB, MAX_LENGTH, PIECES, losses, outcome, run_command

import hybrid
from hybrid import HybridError
from hybrid.text.vocabulary import learn_pieces
from hybrid.training import prepare
from hybrid.training.trainer import Trainer

ARCHIVES = {file.parent.name: file for file in sorted(Path(__file__).parent.glob("*/files.tar.xz"))}


@cache
def files_of(version):
    with tarfile.open(ARCHIVES[version]) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def expected(version):
    return json.loads(files_of(version)["expected.json"])


def each(part):
    return [(version, name) for version in ARCHIVES for name in expected(version)[part]]


@pytest.fixture(autouse=True)
def unpacked(version, tmp_path, monkeypatch):
    """A run knows its model by a name relative to the working directory."""
    for name, content in files_of(version).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / HUB))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("hybrid.training.loop.plot", lambda *_: None)  # it would take most of the time


def assert_scores(version, folder):
    model = hybrid.load(folder, device="cpu", dtype="float32")
    for *call, result in expected(version)["models"][folder]:
        assert outcome(model, *call) == pytest.approx(result, abs=1e-4), call


@pytest.mark.parametrize(("version", "folder"), each("models"))
def test_a_model_gives_the_same_scores(version, folder):
    assert_scores(version, folder)


@pytest.mark.parametrize(("version", "folder"), each("runs"))
def test_a_run_resumes_to_the_same_losses(version, folder, monkeypatch):
    run, real, steps = expected(version)["runs"][folder], Trainer.step, []
    monkeypatch.setattr(Trainer, "step", lambda *arguments: steps.append(1) or real(*arguments))
    assert run_command(run["command"], folder) == 0
    assert len(steps) == run["steps_left"]
    assert losses(folder) == pytest.approx(run["losses"], abs=1e-4)


@pytest.mark.parametrize("version", ["0.1.0"])
def test_a_run_with_no_checksums_loses_nothing_with_its_files(version, caplog):
    run, folder = expected(version)["runs"]["runs/finished"], Path("runs/finished")
    Path(folder, "checkpoint-4").rename("kept")
    with pytest.raises(HybridError, match="a model but no checkpoint"):
        run_command(run["command"], str(folder))
    assert_scores(version, "runs/finished")

    Path("kept").rename(folder / "checkpoint-4")
    shutil.rmtree(folder / "model")
    (folder / "metrics.jsonl").unlink()
    assert run_command(run["command"], str(folder)) == 0
    assert "has lost 4 of 4 steps" in caplog.text
    assert_scores(version, "runs/finished")


@pytest.mark.parametrize("version", ARCHIVES)
def test_caches_are_used_and_not_made_again(version, monkeypatch, caplog):
    caches, texts = expected(version)["caches"], Path(CORPUS).read_text("utf-8").splitlines()
    bundle, stored = hybrid.load("models/gpt2", device="cpu").bundle, Path(CACHE, caches["tokens"])
    settings = {"cache": CACHE, "max_length": MAX_LENGTH, "quiet": True}
    monkeypatch.delattr("hybrid.text.vocabulary._learn")
    assert learn_pieces(texts, PIECES, Path(CACHE)) == [tuple(piece) for piece in caches["pieces"]]
    assert prepare(bundle, texts, **settings) == stored

    # A file's cache is named after its path and time, so it is put where the release would have put it on this machine.
    status, reading = Path(CORPUS).stat(), (None, None, "line", False, MAX_LENGTH)
    key = ascii((1, ([(Path(CORPUS).resolve(), status.st_size, status.st_mtime_ns)], reading, caches["tokenizer"])))
    stored = stored.rename(stored.with_name(hashlib.sha256(key.encode()).hexdigest()[:24]))
    assert prepare(bundle, CORPUS, **settings) == stored
    assert "damaged" not in caplog.text

    tokens = (stored / "tokens.bin").read_bytes()
    (stored / "tokens.bin").write_bytes(tokens[: len(tokens) // 2].ljust(len(tokens), b"\0"))
    assert (prepare(bundle, CORPUS, **settings) / "tokens.bin").read_bytes() == tokens
