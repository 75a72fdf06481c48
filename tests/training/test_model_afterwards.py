"""A run changes a model's weights and nothing else, and a refused one changes nothing."""

import copy

import pytest
import torch

import hybrid

TEXTS = [f"The name {index} is bound to the object, and the object is not copied." for index in range(30)]
BRIEF = {"steps": 1, "batch_tokens": 32, "quiet": True}


def training_loss(model):
    torch.manual_seed(0)
    return model.network.train()(**model.collator(seed=0)(TEXTS[:4])).loss.item()


@pytest.mark.parametrize("settings", [{"objective": "rtd"}, {"train": "lora"}, {"dropout": 0.4, "lr": 0.1}])
def test_a_refused_run_changes_nothing(settings, open_tiny, tmp_path):
    hybrid.pretrain(open_tiny("roberta"), TEXTS, out=tmp_path / "run", **BRIEF)
    model = open_tiny("roberta")
    network, before = model.network, copy.deepcopy(model)
    with pytest.raises(hybrid.HybridError, match="holds a run"):
        hybrid.pretrain(model, TEXTS, out=tmp_path / "run", **BRIEF, **settings)
    assert model.network is network
    torch.testing.assert_close(network.state_dict(), before.network.state_dict(), rtol=0, atol=0)
    assert model.fill("The ___ is bound.") == before.fill("The ___ is bound.")
    assert training_loss(model) == training_loss(before)


@pytest.mark.parametrize("name", ["roberta", "t5"])
def test_a_model_has_its_own_dropout_again(name, open_tiny, tmp_path):
    model = open_tiny(name)
    hybrid.pretrain(model, TEXTS, out=tmp_path / "run", dropout=0.4, activation_checkpointing=True, **BRIEF)
    assert training_loss(model) == training_loss(hybrid.load(tmp_path / "run", device="cpu"))
    assert not any(stack.checkpointing for stack in model.network.stacks)


def test_an_interrupted_rtd_run_leaves_the_model_that_it_was_training(open_tiny, tmp_path, monkeypatch):
    def interrupt(report, state, metrics):
        raise KeyboardInterrupt

    monkeypatch.setattr("hybrid.training.report.Report.step", interrupt)
    model = open_tiny("roberta")
    with pytest.raises(KeyboardInterrupt):
        hybrid.pretrain(model, TEXTS, out=tmp_path / "run", objective="rtd", **BRIEF)
    assert model.bundle.task == "detect", "its old head no longer fits its encoder"
