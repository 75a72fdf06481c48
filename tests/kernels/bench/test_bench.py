import argparse
import json
import math
import sys

import pytest
import torch

from hybrid_kernels.attention import tiles
from hybrid_kernels.attention.tiles import Tile
from hybrid_kernels.bench import Record, attention, figure, harness, main, spans, tune
from hybrid_kernels.bench.command import settle_device
from hybrid_kernels.bench.harness import Case, Pass, Unsupported
from hybrid_kernels.bench.problem import Problem
from hybrid_kernels.spans import corrupt_spans

CPU = torch.device("cpu")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
SMALL = {
    "attention": ["--lengths", "96", "--tokens", "192", "--heads", "2", "--head-size", "16", "--document", "20"],
    "spans": ["--batch", "3"],
    "loss": ["--rows", "12", "--width", "8", "--vocabulary", "50"],
}


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch, tmp_path):
    monkeypatch.setattr(harness, "ROUND_MS", 1e-6)
    monkeypatch.setattr("hybrid_kernels.bench.command.peak_tflops", lambda device, dtype: 2.0)
    monkeypatch.chdir(tmp_path)


def bench(name, *options, skip=("--skip", "compiled")):
    main([name, *SMALL[name], "--rounds", "1", *skip, *options])
    return Record.load(f"benchmarks/{name}-{DEVICE.type}.json")


def test_answers_are_checked_first_and_then_contenders_take_turns():
    log = []

    def contender(name, error):
        return lambda: {"run": Pass(lambda: log.append(name), lambda: log.append(f"check {name}") or error)}

    def unable():
        raise Unsupported("has no dropout")

    contenders = {
        "a": contender("a", 0),
        "nan": contender("nan", math.nan),
        "unable": unable,
        "b": contender("b", 0.01),
    }
    contenders |= {"wrong": contender("wrong", 0.5), "broken": lambda: 1 / 0}
    rows = {row.contender: row for row in harness.measure(Case("case", 1, contenders, 0.1), CPU, 3, 1.0)}
    assert log[-7:] == ["check wrong", *"ababab"] and "wrong" not in log and "nan" not in log
    assert [name for name, row in rows.items() if row.ms] == ["a", "b"]
    assert rows["unable"].problem == "has no dropout"
    assert "wrong answer" in rows["wrong"].problem and "wrong answer" in rows["nan"].problem
    assert "ZeroDivisionError" in rows["broken"].problem


def test_peak_memory_counts_what_is_held_at_once():
    def run():
        torch.empty(30 << 20, dtype=torch.uint8, device=DEVICE)
        return [torch.empty(20 << 20, dtype=torch.uint8, device=DEVICE) for _ in range(2)]

    assert harness.peak_bytes(run, DEVICE) == pytest.approx(40 << 20, rel=0.06)


def test_attention_gives_a_table_a_record_and_a_plot(capsys, tmp_path):
    record = bench("attention", "--masks", "causal")
    [ours] = [row for row in record.rows if (row.contender, row.timed) == ("hybrid", "forward")]
    assert ours.tflops == pytest.approx(4 * 2 * 2 * (96 * 97 / 2) * 16 / ours.ms / 1e9)
    assert ours.share_of_peak == pytest.approx(ours.tflops / 2.0)
    assert record.machine["versions"]["torch"] == torch.__version__
    assert (tmp_path / f"benchmarks/attention-{DEVICE.type}.png").read_bytes().startswith(b"\x89PNG")
    assert ours.ms in [bar.get_height() for bar in figure(record).axes[0].patches]

    printed = capsys.readouterr().out
    assert ("No Triton kernel was timed" in printed) == (DEVICE == CPU)
    main(["show", f"benchmarks/attention-{DEVICE.type}.json"])
    assert capsys.readouterr().out == printed


@pytest.mark.parametrize("queries", [96, 5])
@pytest.mark.parametrize("name", ["none", "bias", "packed+causal+bias", "prefix+window", "padding+bias"])
def test_hybrid_and_the_dense_peers_solve_the_same_problem(name, queries):
    problem = Problem(name, (2, 2, queries, 96, 16), 20, torch.float32, CPU)
    peers = attention.peers(CPU)
    for way in (attention.ours, peers["eager"], peers["SDPA"]):
        passes = attention.passes(problem, way, dropout=0.1)
        assert passes["forward"].error() < 1e-5 and passes["forward+backward"].error() < 1e-5
        assert ("build the mask" in passes) == (name != "none")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["attention", "loss"])
def test_the_compiled_peers_run(name):
    rows = [row for row in bench(name, skip=["--only", "compiled"]).rows if row.timed == "forward" or name == "loss"]
    assert rows and all(row.ms for row in rows), rows


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("attention", "attention(*args, **options)", "attention(*args, **options | {'bias': None})"),
        ("spans", "corrupt_spans(*args)", "corrupt_spans(*args, density=0.1)"),
        ("loss", "denoising_loss(*args)", "denoising_loss(*args, label_smoothing=0.5)"),
    ],
)
def test_a_users_kernel_is_timed_only_if_it_is_right(name, right, wrong, tmp_path):
    lines = [f"{label} = lambda *args, **options: {call}" for label, call in (("right", right), ("wrong", wrong))]
    (tmp_path / f"my_{name}.py").write_text("\n".join(["from hybrid_kernels import *", *lines]))
    options = ["--against", f"my_{name}:right", "--against", f"my_{name}:wrong"]
    record = bench(name, *options, *(["--masks", "packed+bias"] if name == "attention" else []))
    rows = {row.contender: row for row in reversed(record.rows)}
    assert all(
        rows[label].ms for label in ("hybrid", f"my_{name}:right", "NumPy collator" if name == "spans" else "eager")
    )
    assert rows[f"my_{name}:wrong"].ms is None and "wrong answer" in rows[f"my_{name}:wrong"].problem


def test_swapped_tokens_are_a_wrong_corruption():
    tokens = torch.arange(2, 142).view(2, 70)
    inputs, targets, *_ = corrupt_spans(tokens, torch.tensor([70, 70]))
    targets[0, 1] += 1
    assert spans.share_wrong(tokens, inputs, targets) == 0.5


def test_a_failure_of_our_own_fails_the_command(monkeypatch, tmp_path):
    monkeypatch.setattr("hybrid_kernels.bench.loss.denoising_loss", lambda h, w, t, backend: (h @ w.T).mean())
    with pytest.raises(SystemExit, match="hybrid itself failed"):
        bench("loss")
    assert "wrong answer" in json.loads(next(tmp_path.glob("*/*.json")).read_text())["rows"][0]["problem"]


def test_the_interpreter_is_never_timed(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert harness.ours_backend(CPU) == "sdpa"
    with pytest.raises(ValueError, match="TRITON_INTERPRET"):
        settle_device(argparse.Namespace(device=None, dtype=None))


def test_without_matplotlib_the_record_is_still_written(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert bench("spans").rows
    assert "no plot" in capsys.readouterr().err


def test_tuning_finds_the_fastest_tiles_that_are_right(monkeypatch):
    """On a made-up GPU, where the fastest tiles of all give wrong answers and five stages don't fit."""
    q = torch.empty(1, 1, 64, 64, dtype=torch.bfloat16)
    entries = [tiles.entry(kernel, q.device, q.dtype, 64) for kernel in ("forward", "dq", "dkv")]

    def current():
        return [Tile(*tiles.lookup(entry)) for entry in entries]

    def milliseconds(run, device):
        if any(tile.stages == 5 for tile in current()):
            raise MemoryError
        return sum(
            9 + abs(math.log2(t.queries / 32)) - math.log2(t.keys) + t.warps / 2 - t.stages / 2 for t in current()
        )

    monkeypatch.setattr(tune, "milliseconds", milliseconds)
    timed = Pass(lambda: None, lambda: float(any(tile.keys == 256 for tile in current())))
    best = tune.tune([{"forward": timed, "forward+backward": timed}], q, seconds=math.inf)
    assert best == dict.fromkeys(entries, Tile(32, 128, 2, 4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["attention", "--masks", "packed+casual"], "packed+casual"),
        (["attention", "--lengths", "0"], "--lengths"),
        (["attention", "--lengths", "8", "--queries", "9"], "--queries"),
        (["attention", "--device", "cpu", "--tune"], "needs a GPU"),
        (["loss", "--against", "torch:no_such_loss"], "--against torch:no_such_loss"),
        (["spans", "--out", "record.png"], "--out"),
        (["spans", "--only", "nobody"], "NumPy collator"),
        (["show", "missing.json"], "missing.json"),
    ],
)
def test_wrong_options_get_one_message(options, message, capsys):
    with pytest.raises(SystemExit) as stop:
        main(options)
    assert stop.value.code == 2 and message in capsys.readouterr().err
