"""What a release stored still opens, scores the same and resumes. scripts/record_release.py writes the archives."""

import json
import re
import shutil
import tarfile
from functools import cache
from pathlib import Path

import pytest
import torch
from release_files import CORPUS, HUB, losses, outcome, run_command
from safetensors.torch import load_file

import hybrid
from hybrid import HybridError
from hybrid.training.comparing import held_out_texts
from hybrid.training.settings import Settings
from hybrid.training.trainer import Trainer

ARCHIVES = {file.parent.name: file for file in sorted(Path(__file__).parent.glob("*/files.tar.xz"))}
MISREAD = "runs/russian"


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


def assert_scores(version, folder, copy=None):
    model = hybrid.load(copy or folder, device="cpu", dtype="float32")
    for *call, result in expected(version)["models"][folder]:
        assert outcome(model, *call) == pytest.approx(result, abs=1e-4), call


@pytest.mark.parametrize(("version", "folder"), each("models"))
def test_a_model_gives_the_same_scores(version, folder):
    assert_scores(version, folder)


@pytest.mark.parametrize("version", ["0.1.0-06859fa"])
def test_a_guided_pairing_keeps_its_causal_lora_when_it_is_saved_again(version):
    model = hybrid.load("runs/guided", device="cpu")
    model.save("copy")
    assert_scores(version, "runs/guided", "copy")
    hybrid.load("runs/guided", device="cpu").save("runs/guided/model")
    assert_scores(version, "runs/guided")

    for name, weight in model.network.causal.named_parameters():
        if name.endswith("lora_up"):
            weight.data.zero_()
    model.save("without")
    with pytest.raises(AssertionError):
        assert_scores(version, "runs/guided", "without")


@pytest.mark.parametrize(("version", "folder"), [run for run in each("runs") if run != ("0.1.0-06859fa", MISREAD)])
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


@pytest.mark.parametrize("version", ["0.1.0-06859fa"])
def test_a_run_whose_corpus_was_misread_says_so_and_goes_on(version, monkeypatch, caplog):
    """That release read Russian in CP1251 as Windows-1252."""
    run, folder, real, steps = expected(version)["runs"][MISREAD], Path(MISREAD), Trainer.step, {}
    [file] = folder.glob("checkpoint-2/*.safetensors")
    stored, record = load_file(file), (folder / "run.json").read_bytes()

    def step(trainer, batch, number, lr):
        for name, weight in trainer.weights.items() if not steps else ():
            assert torch.equal(weight, stored[name])
            assert all(
                torch.equal(each, stored[f"{name}/{key}"]) for key, each in trainer.optimizer.state[weight].items()
            )
        steps[number] = "".join(map(trainer.bundle.tokenizer.decode, batch.documents))
        return real(trainer, batch, number, lr)

    monkeypatch.setattr(Trainer, "step", step)
    assert run_command(run["command"], MISREAD) == 0
    assert list(steps) == [3, 4] and all(re.search("[а-я]{3}", text) for text in steps.values())
    assert "cut its corpus differently" in caplog.text and (folder / "run.json").read_bytes() == record
    assert losses(MISREAD)[:2] == pytest.approx(run["losses"][:2])


@pytest.mark.parametrize("version", ARCHIVES)
def test_another_corpus_is_still_refused(version):
    Path(CORPUS).write_text("The owl sat on the barn.\n" * 80)
    with pytest.raises(HybridError, match="corpus was"):
        run_command(expected(version)["runs"]["runs/stopped"]["command"], "runs/stopped")


@pytest.mark.parametrize("version", ["0.1.0-06859fa"])
def test_a_stream_gives_what_it_held_out(version):
    held_out = held_out_texts(Path("runs/streamed"), CORPUS, Settings())
    assert held_out and Path(CORPUS).read_text("utf-8").replace("\n", "").startswith("".join(held_out))
