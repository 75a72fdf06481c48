"""What a repeated command does when files of its run are missing or damaged."""

import shutil

import pytest

from hybrid import HybridError


@pytest.fixture(autouse=True)
def no_plot(monkeypatch):
    monkeypatch.setattr("hybrid.training.loop.plot", lambda *_: None)  # it would take most of the time


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_run_without_its_checkpoint_keeps_its_model(train):
    folder = train().folder
    shutil.rmtree(folder / "checkpoint-4")
    before = contents(folder)
    with pytest.raises(HybridError, match="a model but no checkpoint"):
        train()
    assert contents(folder) == before
