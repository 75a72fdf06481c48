import os
import time
from concurrent.futures import Executor, Future
from contextlib import ExitStack, nullcontext, suppress
from functools import cache
from unittest.mock import Mock

import psutil
import pytest

from hybrid.bench import decode, decode_contenders, main, random_models
from hybrid.bench.watched import WatchedWorker
from hybrid_kernels.bench import workers
from hybrid_kernels.bench.records import CPU, Record

QUICK = ["--batches", "2", "--beams", "1", "--tokens", "3", "--rounds", "1", "--threads", "1", "--device", "cpu"]


class Inline(Executor):
    """Stands in for a process, which takes seconds to start."""

    def submit(self, function, *arguments):
        future = Future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future


@pytest.fixture(scope="module")
def checkpoints():
    """Each random model is made once."""
    with ExitStack() as cleanup:
        make = cache(lambda name, *texts: cleanup.enter_context(random_models.random_checkpoint(name, CPU, texts)))
        yield lambda name, device, texts: nullcontext(make(name, *decode._sources(name, 3)))


@pytest.fixture
def bench(tmp_path, monkeypatch, checkpoints):
    """Gives the rows of whole texts by contender."""
    monkeypatch.setattr(workers, "ProcessPoolExecutor", lambda *_: Inline())
    monkeypatch.setitem(random_models.SIZES, "t5-tiny", (32, 1))
    monkeypatch.setattr(decode, "random_checkpoint", checkpoints)
    monkeypatch.setattr(decode, "SETTLE", 0)
    decode_contenders._open.cache_clear()  # as in a new process

    def run(model, *options):
        out = tmp_path / "decode.json"
        main(["decode", "--models", model, *QUICK, "--out", str(out), *options])
        return {row.contender: row for row in Record.load(out).rows if row.timed == "3 tokens"}

    return run


@pytest.mark.parametrize("family", ["t5", "bart", "gpt2"])
def test_random_models_decode_as_transformers_does(family, bench):
    rows = bench(f"random:{family}-tiny", "--variants", "first", "--skip", "int8", "ctranslate2", "compiled")
    assert set(rows) == {"hybrid", "transformers", "transformers with eager attention"}
    assert all(row.ms and not row.note and not row.problem for row in rows.values())
    assert rows["hybrid"].error < 1e-4


def test_one_text_is_timed_whole_and_to_its_first_token_beside_the_limit(bench, tmp_path):
    rows = bench("random:t5-tiny", "--batches", "1", "--only", "hybrid", "limit", "--skip", "int8")
    assert list(rows) == ["hybrid", "memory's limit"]
    assert all(row.tokens_per_second == pytest.approx(3e3 / row.ms) for row in rows.values())
    assert rows["hybrid"].memory_mb > 10
    first = Record.load(tmp_path / "decode.json").rows[-1]
    assert (first.timed, first.contender, first.tokens_per_second) == ("first token", "hybrid", None) and first.ms


def test_texts_that_differ_from_transformers_are_counted(bench, monkeypatch):
    monkeypatch.setattr(decode_contenders, "_ours", lambda entry: lambda texts, beams, tokens: texts)
    rows = bench("random:t5-tiny", "--skip", "int8", "ctranslate2")
    assert rows["hybrid"].note == "2 of 2 texts differ from transformers'"


def test_a_contender_that_fails_while_timed_is_left_out_of_later_cases(bench, monkeypatch, tmp_path):
    def run(entry, *arguments):
        if entry.library == "transformers":
            raise RuntimeError("no memory")
        return decode_contenders.run(entry, *arguments)

    monkeypatch.setattr(decode, "run", run)
    rows = bench("random:t5-tiny", "--batches", "2", "3", "--skip", "int8", "ctranslate2")
    assert (rows["transformers"].size, rows["hybrid"].size) == (2, 3)
    assert "no memory" in rows["transformers"].problem and rows["hybrid"].ms


def test_a_failure_and_a_wrong_answer_are_reported(bench, monkeypatch, tmp_path):
    def broken(entry):
        raise RuntimeError("no compiler")

    forced = decode._forced_logits
    monkeypatch.setattr(decode_contenders, "_transformers", broken)
    monkeypatch.setattr(decode, "_forced_logits", lambda *arguments: forced(*arguments).flip(0))
    with pytest.raises(SystemExit, match="hybrid itself failed"):
        bench("random:t5-tiny", "--variants", "all", "--only", "hybrid", "compiled", "--skip", "int8")
    rows = {row.contender: row for row in Record.load(tmp_path / "decode.json").rows}
    assert "no compiler" in rows["transformers compiled"].problem
    assert "wrong answer" in rows["hybrid"].problem


def test_an_interrupted_run_keeps_every_turn_that_was_timed(bench, monkeypatch, tmp_path):
    def run(entry, *arguments):
        if entry.library == "transformers" and entry.model != first.setdefault("model", entry.model):
            raise KeyboardInterrupt
        return decode_contenders.run(entry, *arguments)

    first, models = {}, ["random:t5-tiny", "random:gpt2-tiny"]
    monkeypatch.setattr(decode, "run", run)
    with pytest.raises(KeyboardInterrupt):
        bench("", "--models", *models, "--jobs", "2", "--skip", "int8", "ctranslate2")
    rows = [row for row in Record.load(tmp_path / "decode.json").rows if row.tokens_per_second]
    assert [(row.case, row.contender) for row in rows] == [
        ("random:t5-tiny, greedy", "hybrid"),
        ("random:t5-tiny, greedy", "transformers"),
        ("random:gpt2-tiny, greedy", "hybrid"),
    ]


def test_a_call_that_takes_too_long_is_stopped_with_its_helpers():
    worker = WatchedWorker(lambda process: process.memory_info().rss)
    helper = psutil.Process(worker.call(os.spawnlp, os.P_NOWAIT, "sleep", "sleep", "600"))
    processes = [psutil.Process(worker.pid.result()), helper]
    with pytest.raises(TimeoutError):
        worker.call(time.sleep, 600, seconds=0)
    worker.close(wait=True)
    assert worker.peak > 1e6
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            assert process.status() == psutil.STATUS_ZOMBIE


def test_a_contender_that_takes_too_long_is_pointed_to_patience(bench, monkeypatch):
    monkeypatch.setattr(decode, "warm_up", Mock(side_effect=TimeoutError))
    rows = bench("random:t5-tiny", "--only", "transformers")
    assert "--patience" in rows["transformers"].problem


def test_an_unknown_random_model_is_refused(bench, capsys):
    with pytest.raises(SystemExit):
        bench("random:t5-huge")
    assert "random:t5-base" in capsys.readouterr().err
