"""What a repeated command does when files of its run are missing or damaged, or its folder is out of reach."""

import errno
import math
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch

import hybrid
from hybrid import HybridError


@pytest.fixture(autouse=True)
def no_plot(monkeypatch):
    monkeypatch.setattr("hybrid.training.loop.plot", lambda *_: None)  # it would take most of the time


@pytest.fixture
def stopped(train, before_step, tmp_path):
    """The folder of a run of four steps that was stopped after two."""
    before_step(2, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train()
    return tmp_path / "run"


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def zero_second_half(file):
    content = file.read_bytes()
    file.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("t5", {}),
        ("roberta+aligned", {}),
        ("roberta+shared", {"train": "lora"}),
        ("bert", {"objective": "rtd"}),
    ],
)
def test_a_finished_run_needs_no_checkpoint(train, open_tiny, before_step, name, settings):
    first, second, settings = open_tiny(name), open_tiny(name), {"steps": 1, "lr": 1e-2, **settings}
    run = train(first, **settings)
    shutil.rmtree(run.folder / "checkpoint-1")
    before = contents(run.folder)
    before_step(1, pytest.fail)
    assert train(second, **settings) == run
    assert contents(run.folder) == before
    torch.testing.assert_close(second.network.state_dict(), first.network.state_dict(), rtol=0, atol=0)


def test_a_stopped_run_without_its_checkpoint_keeps_its_model(train, stopped):
    shutil.rmtree(stopped / "checkpoint-2")
    (stopped / "metrics.jsonl").unlink()
    before = contents(stopped)
    with pytest.raises(HybridError, match="a model but no checkpoint"):
        train()
    assert contents(stopped) == before


def test_damage_to_any_file_of_a_checkpoint_is_noticed(train, stopped):
    files = list((stopped / "checkpoint-2").iterdir())
    assert len(files) == 4
    for file in files:
        intact = file.read_bytes()
        zero_second_half(file)
        before = contents(stopped)
        with pytest.raises(HybridError, match=r"checkpoint-2 is damaged.*hybrid\.load"):
            train()
        assert contents(stopped) == before
        file.write_bytes(intact)


def test_lost_metrics_come_back_from_the_checkpoint(train, stopped, caplog):
    unbroken = train(out="unbroken").losses
    for lose in Path.unlink, zero_second_half, Path.unlink:  # of the stopped run, and then of the finished one
        caplog.clear()
        lose(stopped / "metrics.jsonl")
        assert train().losses == unbroken
        assert "metrics.jsonl was missing or damaged" in caplog.text

    shutil.rmtree(stopped / "checkpoint-4")
    log = stopped / "metrics.jsonl"
    log.write_text("".join(log.read_text().splitlines(keepends=True)[1:]))
    losses = train().losses
    assert math.isnan(losses[0]) and losses[1:] == unbroken[1:]
    assert "has lost 1 of 4 steps" in caplog.text


def test_a_lost_model_comes_back_from_the_checkpoint(train):
    folder = train(steps=1).folder
    model, trained = folder / "model", contents(folder / "model")
    for damage in lambda: zero_second_half(model / "model.safetensors"), (model / "tokenizer.json").unlink:
        damage()
        before = contents(folder)
        with pytest.raises(HybridError, match=r"model is damaged, or has changed.*Move it away"):
            train(steps=1)
        assert contents(folder) == before

        shutil.rmtree(model)
        with pytest.raises(HybridError, match="has lost its model"):
            hybrid.load(folder)
        train(steps=1)
        assert contents(model) == trained

    for part in model, folder / "checkpoint-1":
        shutil.rmtree(part)
    with pytest.raises(HybridError, match="both gone"):
        train(steps=1)


@pytest.mark.skipif(os.name != "posix" or os.geteuid() == 0, reason="root enters every folder")
def test_a_folder_that_one_cannot_enter_is_a_message(train, open_tiny, tmp_path):
    closed = tmp_path / "closed"
    closed.mkdir(mode=0)
    for use in (
        lambda: train(out="closed/run"),
        lambda: train(cache=closed / "cache"),
        lambda: hybrid.load(closed / "run"),
        lambda: open_tiny("t5").save(closed / "model"),
    ):
        with pytest.raises(HybridError, match="Permission denied"):
            use()
    closed.chmod(0o700)


@pytest.mark.skipif(os.name != "posix", reason="Windows has other errors")
def test_a_folder_that_cannot_exist_is_a_message(train, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(HybridError, match=r"Not a directory\. Give the run a folder that you may"):
        train(out="file/run")
    for use in lambda name: train(out=name), hybrid.load:
        with pytest.raises(HybridError, match=os.strerror(errno.ENAMETOOLONG)):
            use(tmp_path / ("x" * 300))
