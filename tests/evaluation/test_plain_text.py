"""Comparing models on plain text."""

import json
import math
import shlex

import numpy as np
import pytest
from typer.testing import CliRunner

import hybrid
from hybrid import HybridError
from hybrid.cli import app
from hybrid.evaluation import plain_text
from hybrid.evaluation.passages import halves, sample_passages
from hybrid.evaluation.verdict import compare, verdict
from hybrid.training.comparing import held_out_texts
from hybrid.training.corpus import python_docs
from hybrid.training.settings import Settings
from hybrid.training.trainer import Trainer

TEXTS = [" ".join(text.split()[:10]) for text in python_docs()[:200]]


def test_passages_are_the_texts_own_words_whatever_their_order():
    texts = [*python_docs()[:60], "too short", "___ , . ; : ! ? ( ) [ ]"]
    sample = sample_passages(texts, 30, seed=0)
    assert sample.passages == sample_passages([*reversed(texts), *texts], 30, seed=0).passages
    assert sample.passages != sample_passages(texts, 30, seed=1).passages and sample.unusable >= 2
    assert {len(each.answers[0].split()) for each in sample.passages} == {1, 2, 3, 4}
    for passage in sample.passages:
        whole, (before, after) = passage.text.join(passage.answers), passage.text.pieces
        assert any(whole in text for text in texts) and "".join(halves(passage)) == whole
        assert before.endswith(" ") and not after[0].isalnum() and passage.answers[0].replace(" ", "").isalnum()
    with pytest.raises(HybridError, match="None of the 2 texts has 8 words"):
        sample_passages(texts[-2:], 30, seed=0)


@pytest.mark.parametrize(
    "text", ["Die Straße führt über den Fluß, und hinauf zum Schloß.", "मछुआरों ने आज सुबह अपनी नौकाओं को किनारे लगाया"]
)
def test_other_languages_lose_whole_words(text):
    for seed in range(10):
        [passage] = sample_passages([text], 1, seed).passages
        assert set(passage.answers[0].split()) <= set(text.replace(",", "").split())


def test_a_text_with_no_spaces_loses_characters():
    [passage] = sample_passages(["今天早上渔民们把他们的小船都划到了岸边，然后回家吃饭去了。"], 1, 0).passages
    assert 1 <= len(passage.answers[0]) <= 4


def test_pairing_shows_a_small_steady_gain_and_noise_is_no_verdict():
    rng = np.random.default_rng(0)
    first = rng.normal(3, 1, 50)
    steady = compare("loss", list(first - 0.05 + rng.normal(0, 0.02, 50)), list(first))
    assert steady.outcome == "better" and steady.change_margin < abs(steady.change) < steady.margin
    figures = {"loss": [None, steady], "f1": [None, compare("f1", list(first - 1), list(first))]}
    size = f"{-steady.change / first.mean():.1%} ± {steady.change_margin / first.mean():.1%}"
    mixed = f"Mixed: B is better than A in loss on the blanks (by {size}), but worse in word F1 (by 1.0 ± 0.0 points)."
    assert verdict(["A", "B"], 50, figures) == mixed
    figures["everyday_continuation"] = [None, compare("everyday_continuation", [2.04] * 50, [2.0] * 50)]
    lost = " On everyday English its continuation loss is higher by 2.0% ± 0.0%."
    assert verdict(["A", "B"], 50, figures) == mixed + lost
    noisy = [compare("loss", list(first + rng.normal(0, 1, 50)), list(first)).outcome for _ in range(20)]
    assert noisy.count("no clear difference") >= 17
    assert compare("loss", [1.0] * 5, [2.0] * 5).outcome == "too few to tell"


def test_each_kind_of_model_gets_the_measures_that_it_can_have(open_tiny):
    pairing, causal = open_tiny("modernbert+aligned"), open_tiny("gpt2")
    result = hybrid.evaluate([pairing, pairing, open_tiny("bert"), causal], TEXTS, passages=3, quiet=True)
    measured = {name: [figure is not None for figure in row] for name, row in result.figures.items()}
    assert measured["loss"] == [True, True, False, False] and measured["f1"] == [True, True, True, False]
    assert measured["masked_loss"] == measured["f1"] and measured["continuation"] == [True, True, False, True]
    assert measured["completed_at_end"] == measured["continuation"]
    assert all(row[1].change == 0 for row in result.figures.values()) and "too few" in result.verdict
    assert len(set(result.models)) == 4 and result.examples[0].text.split()[0] in str(result)

    starts, rests = zip(*map(halves, sample_passages(TEXTS, 3, 0).passages), strict=True)
    bits = -sum(each.logprob for each in causal.score(rests, given=starts)) / math.log(2)
    assert result.figures["continuation"][3].mean == pytest.approx(bits / len("".join(rests).encode()))
    with pytest.raises(HybridError, match="without a language-model head"):
        hybrid.evaluate(open_tiny("t5-encoder"), TEXTS)


@pytest.mark.parametrize("stream", [False, True])
def test_a_run_prints_a_command_that_shows_its_gain_on_text_that_it_never_read(tiny, tmp_path, monkeypatch, stream):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("hybrid.training.loop.plot", lambda *_: None)
    texts = [f"Note {n} says that the name is bound to the object" for n in range(500)]
    (tmp_path / "my notes.jsonl").write_text("".join(json.dumps({"id": "x", "note": text}) + "\n" for text in texts))
    model, trained, step = hybrid.load(tiny("gpt2"), "cpu"), set(), Trainer.step
    decode = model.bundle.tokenizer.decode
    monkeypatch.setattr(Trainer, "step", lambda *it: trained.update(map(decode, it[1].documents)) or step(*it))
    settings = {"column": "note", "steps": 8, "lr": 0.01, "batch_tokens": 256, "eval_tokens": 600, "stream": stream}
    run = hybrid.pretrain(model, "my notes.jsonl", out="run", **settings)
    assert not (run.folder / "start").exists() and f"--model {tiny('gpt2')} --model run" in run.compare_command

    held_out = held_out_texts(run.folder, "my notes.jsonl", Settings(column="note"))
    assert set(held_out) <= set(texts) - trained
    printed = CliRunner().invoke(app, [*shlex.split(run.compare_command)[1:], "--json"], catch_exceptions=False)
    result = json.loads(printed.stdout)
    assert result["passages"] == len(held_out) and result["verdict"].startswith("run is better than")
    assert "On everyday English its continuation loss is" in result["verdict"]
    with pytest.raises(HybridError, match="isn't the corpus of the run"):
        hybrid.evaluate(model, texts[1:], held_out="run")


def test_a_starting_model_with_no_name_is_kept_in_the_run(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("hybrid.training.loop.plot", lambda *_: None)
    model = hybrid.pair(tiny("modernbert"), device="cpu")
    before = model.score(" it", given="A").logprob
    run = hybrid.pretrain(model, TEXTS, out=tmp_path / "run", steps=1, batch_tokens=64)
    assert capsys.readouterr().err.endswith(
        f"--model shipped:base --model {run.folder / 'start'} --model {run.folder}\n"
    )
    assert hybrid.load(run.folder / "start", "cpu").score(" it", given="A").logprob == before


@pytest.mark.parametrize(("eval_tokens", "capped"), [(8000, True), (100, False)])
def test_a_run_says_when_it_holds_out_less_than_was_asked(eval_tokens, capped, open_tiny, tmp_path, capsys):
    texts = [f"The name number {number} is bound to the object." for number in range(300)]
    hybrid.pretrain(open_tiny("gpt2"), texts, out=tmp_path / "run", steps=1, batch_tokens=64, eval_tokens=eval_tokens)
    printed = "".join(capsys.readouterr())
    assert "Held out: " in printed and ("At most 5% is held out" in printed) == capped


def test_models_of_different_precisions_are_compared_in_one(tiny):
    full, rounded = (hybrid.load(tiny("gpt2"), device="cpu", dtype=dtype) for dtype in ("float32", "bfloat16"))
    first, second = hybrid.evaluate([full, rounded], TEXTS, passages=4, quiet=True).figures["continuation"]
    assert first.mean == second.mean and rounded.bundle.precision == "bfloat16"


def test_the_last_of_three_models_is_also_compared_with_the_one_before_it(open_tiny, monkeypatch):
    own = iter([1.0, 3.0, 2.0])  # the last beats its start, and loses to the first
    monkeypatch.setattr(plain_text, "_measure", lambda *_: ({"continuation": [next(own)] * 20}, []))
    monkeypatch.setattr(plain_text, "_losses", lambda *_: {})
    result = hybrid.evaluate([open_tiny("gpt2")] * 3, TEXTS, passages=20, quiet=True)
    (first, start, last), lines = result.models, result.verdict.splitlines()
    assert lines[1] == f"{last} is worse than {first} in continuation loss (by 100.0% ± 0.0%)."
    assert lines[2] == f"{last} is better than {start} in continuation loss (by 33.3% ± 0.0%)."
