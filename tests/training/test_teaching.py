"""Runs whose objective trains an operation's heads."""

import json
import random

import pytest
import torch

import hybrid
from hybrid.objectives.slips import Slips
from hybrid.training.heads import load_questions
from hybrid.training.teachers import filling, proofreading
from hybrid.writing.proofreading.features import SUSPECT

pytestmark = pytest.mark.usefixtures("no_plot")

SENTENCES = [
    {"before": f"The {thing} is bound. ", "after": " It is used.", "good": ["It is in the list."], "bad": [bad]}
    for thing in ("name", "class", "value", "object", "module")
    for bad in ("It is in 1 or 2 of 3.", "There are 40 or 50 of it.")
]


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


def test_labelled_sentences_train_the_ranker_and_nothing_else(open_tiny, tmp_path):
    model = open_tiny("modernbert+llama")
    weights = {name: weight.clone() for name, weight in model.network.state_dict().items()}
    run = hybrid.pretrain(model, SENTENCES, out=tmp_path / "run", objective="gaps:labelled=true")
    assert run.held_out[10] < run.held_out[0] and "10 steps" in str(run)
    assert model.bundle.heads["fill.drawn.numbers"] < 0
    assert same(weights, model.network.state_dict())
    assert same(hybrid.load(tmp_path / "run").bundle.heads, model.bundle.heads)
    assert "the heads of fill" in (tmp_path / "run" / "model" / "README.md").read_text()

    again = open_tiny("modernbert+llama")
    assert (
        hybrid.pretrain(again, SENTENCES, out=tmp_path / "run", objective="gaps:labelled=true").held_out == run.held_out
    )
    assert same(again.bundle.heads, model.bundle.heads)


def test_a_run_that_was_stopped_asks_each_question_once(train, tmp_path, monkeypatch):
    train("t5", "whole", objective="gaps", steps=6)
    real, calls = filling.questions, []

    def stopping(*given):
        calls.append(given)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return real(*given)

    monkeypatch.setattr(filling, "questions", stopping)
    with pytest.raises(KeyboardInterrupt):
        train("t5", objective="gaps", steps=6)
    train("t5", objective="gaps", steps=6)
    assert len(calls) == 7
    assert load_questions(tmp_path / "run") == load_questions(tmp_path / "whole") != []
    with pytest.raises(hybrid.HybridError, match="seed was 0"):
        train("t5", objective="gaps", steps=6, seed=1)


def test_a_run_is_not_resumed_with_another_adapter(open_tiny, tmp_path):
    hybrid.pretrain(open_tiny("modernbert+llama"), SENTENCES, out=tmp_path / "run", objective="gaps:labelled=true")
    other = open_tiny("modernbert+llama")
    other.network.decoder.query.data += 0.1
    with pytest.raises(hybrid.HybridError, match="other weights"):
        hybrid.pretrain(other, SENTENCES, out=tmp_path / "run", objective="gaps:labelled=true")


def test_marked_slips_are_taught_where_they_stand(open_tiny, tmp_path):
    """Only the word that is marked has a candidate as its answer. Of one that stands twice, nothing is asked."""
    rows = [{"text": "It is taller then me.", "wrong": "then", "right": "than"}]
    rows += [{"text": "then then", "wrong": "then", "right": "than"}, {"text": "It is taller than me."}]
    bundle, objective = open_tiny("modernbert+aligned").bundle, Slips(times=1e-9, labelled=True)
    asked = [proofreading.questions(bundle, objective, row, random.Random(0)) for row in rows]
    wrong = [[each for each in own if each.head is SUSPECT and not each.labels[0]] for own in asked]
    assert list(map(len, wrong)) == [1, 0, 0]
    assert wrong[0][0].rows[wrong[0][0].labels.index(1)]["known, often_confused"] == 1


def test_heads_outlast_a_run_that_trains_the_adapter(open_tiny, train, tmp_path):
    model = open_tiny("modernbert+aligned")
    heads = model.bundle.heads = {"fill.length.ending": torch.tensor(1.0), "proofread.suspect.state": torch.ones(4)}
    train(model, steps=1)
    assert same(hybrid.load(tmp_path / "run").bundle.heads, heads)


def test_a_model_whose_heads_are_gone_is_refused(open_tiny, tmp_path):
    model = open_tiny("t5")
    model.bundle.heads = {"fill.length.ending": torch.tensor(1.0)}
    model.save(tmp_path / "model")
    assert "heads" in json.loads((tmp_path / "model" / "hybrid.json").read_text())["files"]
    (tmp_path / "model" / "heads" / "fill.safetensors").unlink()
    with pytest.raises(hybrid.HybridError, match="missing or empty"):
        hybrid.load(tmp_path / "model")


@pytest.mark.parametrize(
    ("corpus", "settings", "message"),
    [
        (["A name is bound."], {"objective": "gaps", "stream": True, "steps": 1}, "in one process"),
        (["A name is bound."], {"objective": {"mix": ["gaps", "span"]}}, "can't be mixed"),
        (None, {"objective": "gaps:labelled=true"}, "a table of before, after, good, bad"),
        (
            [*SENTENCES, SENTENCES[0] | {"good": {}}],
            {"objective": "gaps:labelled=true"},
            "Row 11 has a dict as its good",
        ),
        ([{"text": "It is.", "wrong": "was", "right": "is"}], {"objective": "slips:labelled=true"}, "has no 'was'"),
        (SENTENCES[:1], {"objective": "gaps:labelled=true"}, "too few"),
    ],
)
def test_a_slip_is_named(open_tiny, tmp_path, corpus, settings, message):
    with pytest.raises(hybrid.HybridError, match=message):
        hybrid.pretrain(open_tiny("t5"), corpus, out=tmp_path / "run", **settings)
