import json
import math
import os
import pickle
import re
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from hybrid_kernels.attention import tiles
from hybrid_kernels.attention.tiles import Tile
from hybrid_kernels.bench import Record, attention, figure, harness, loss, main, spans, table, tune
from hybrid_kernels.bench.command import choose_device
from hybrid_kernels.bench.harness import Case, Pass, Unsupported
from hybrid_kernels.bench.problem import Problem
from hybrid_kernels.bench.records import Row
from hybrid_kernels.bench.workers import Worker, compile_ahead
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
    monkeypatch.setattr("hybrid_kernels.bench.command.figure", Mock())  # a plot takes longer than a tiny benchmark
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def plots(monkeypatch):
    monkeypatch.setattr("hybrid_kernels.bench.command.figure", figure)


def bench(name, *options, skip=("--skip", "compiled")):
    main([name, *SMALL[name], "--rounds", "1", *skip, *options])
    return Record.load(f"benchmarks/{name}-{DEVICE.type}.json")


def measure(contenders, rounds=3, tolerance=0, device=CPU):
    saved = []
    harness.measure(Case("case", 1, contenders, tolerance), device, rounds, 1.0, saved.append)
    return saved[-1]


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
    rows = {row.contender: row for row in measure(contenders, tolerance=0.1)}
    assert log[-7:] == ["check wrong", *"ababab"] and "wrong" not in log and "nan" not in log
    assert [name for name, row in rows.items() if row.ms] == ["a", "b"]
    assert rows["unable"].problem == "has no dropout"
    assert "wrong answer" in rows["wrong"].problem and "wrong answer" in rows["nan"].problem
    assert "ZeroDivisionError" in rows["broken"].problem


def test_rows_are_saved_after_every_contender():
    def interrupt():
        raise KeyboardInterrupt

    saved = []
    case = Case("case", 1, {"a": lambda: {"run": Pass(lambda: None)}, "b": interrupt}, 0)
    with pytest.raises(KeyboardInterrupt):
        harness.measure(case, CPU, 3, 1.0, saved.append)
    [[row]] = saved
    assert row.contender == "a" and row.ms and "cut short" in row.note


def test_a_contender_that_fails_in_a_later_round_loses_only_its_own_figures():
    def failing(rounds):
        return lambda: {"run": Pass(([2.0] * rounds).pop, times_itself=True)}

    short, full = measure({"short": failing(2), "full": failing(4)})
    assert short.ms is None and "IndexError" in short.problem
    assert (full.ms, full.spread, full.note) == (2.0, 0, None)


def test_time_with_launches_is_the_hosts_or_the_devices_whichever_is_longer(monkeypatch):
    """On a made-up clock, with a device that works through a queue."""
    clock = SimpleNamespace(now=0.0, idle_at=0.0)

    def launch(host_ms, device_ms):
        clock.now += host_ms / 1e3
        clock.idle_at = max(clock.idle_at, clock.now) + device_ms / 1e3

    monkeypatch.setattr(harness, "ROUND_MS", 20)
    monkeypatch.setattr(harness, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(harness, "_wait", lambda device: setattr(clock, "now", max(clock.now, clock.idle_at)))
    assert harness.back_to_back(lambda: launch(0.3, 0.1), CPU) == pytest.approx(0.3, rel=0.02)
    assert harness.back_to_back(lambda: launch(0.1, 0.5), CPU) == pytest.approx(0.5, rel=0.02)


def test_a_pass_that_cannot_be_captured_gets_a_note(monkeypatch):
    monkeypatch.setattr(harness, "as_graph", lambda run, device: run() or run)
    runs = {"good": lambda: None, "bad": lambda: 1 / 0}
    good, bad = rows = [Row("case", 1, "run", name, ms=1.0) for name in runs]
    harness._time_graphs([harness._Entry(row, Pass(runs[row.contender]), []) for row in rows], CPU, 2)
    assert good.graph_ms and not good.note
    assert bad.ms and not bad.graph_ms and not bad.problem and "no CUDA graph" in bad.note


@pytest.mark.skipif(DEVICE == CPU, reason="needs a GPU")
def test_backward_passes_are_captured_and_a_pass_that_waits_is_not():
    x = torch.ones(8, device=DEVICE, requires_grad=True)
    passes = {"waits": Pass(lambda: x.sum().item()), "trains": Pass(lambda: torch.autograd.grad((x * x).sum(), x))}
    waits, trains = measure({"a": lambda: passes}, rounds=1, device=DEVICE)
    assert waits.ms and "no CUDA graph" in waits.note and trains.graph_ms
    torch.randn(1, device=DEVICE)


def test_only_a_record_that_out_names_is_replaced(tmp_path):
    first = bench("spans")
    (tmp_path / f"benchmarks/spans-{DEVICE.type}-2.png").write_text("a plot without its record")
    assert bench("spans", "--batch", "2") == first
    third = f"benchmarks/spans-{DEVICE.type}-3.json"
    assert Record.load(third).settings["batch"] == 2
    bench("spans", "--batch", "4", "--out", third)
    assert Record.load(third).settings["batch"] == 4


def test_noise_is_marked_and_every_column_is_explained():
    record = bench("spans")
    record.rows = [
        Row("case", 1, "run", "hybrid", ms=1.0, spread=0.01, graph_ms=0.5, graph_spread=0.01, tokens_per_second=10),
        Row("case", 1, "run", "peer", ms=2.0, spread=2.0, graph_ms=2.0, graph_spread=0.01, tokens_per_second=2),
    ]
    text = table(record)
    heading, _, ours, peer = ([cell.strip() for cell in line.split("|")[3:-1]] for line in re.findall(r"\|.*", text))
    assert peer[:3] == ["5.00×?", "4.00×", "2?"] and "?" not in "".join(ours)
    assert all(f"- `{column}`: " in text for column in [*heading, "?"])
    assert "by the token" in text and "TFLOP" not in text
    assert [[bool(bar.get_hatch()) for bar in axes.patches] for axes in figure(record).axes] == [[0, 1], [0, 0]]


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[3].glob("benchmarks/*-cpu.json")), ids=lambda p: p.stem)
def test_committed_records_load(path):
    assert "Legend" in table(Record.load(path))


def test_dropout_in_a_cases_name_rules_out_the_peers_that_have_none():
    problem = Problem("packed+dropout", (1, 2, 32, 32, 16), 20, torch.float32, CPU)
    forward = attention.passes(problem, attention.ours, dropout=0.0)["forward"]
    assert not torch.equal(*forward.run(), *forward.run()) and forward.error() < 1e-5
    with pytest.raises(Unsupported, match="no dropout"):
        attention.passes(problem, attention.peers(CPU)["FlexAttention, compiled"], dropout=0.0)


def test_the_loss_takes_several_vocabularies():
    rows = bench("loss", "--vocabulary", "50", "57").rows
    assert [row.case[-2:] for row in rows if row.contender == "hybrid" and row.ms] == ["50", "57"]


def test_workers_run_every_job_though_one_fails(tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", os.environ.get("TRITON_CACHE_DIR", str(tmp_path)))
    [rehearsal] = loss.Loss.with_flags(*SMALL["loss"], "--device", "cpu", "--only", "hybrid").rehearsals()
    jobs = [partial(int, "x"), rehearsal, (tmp_path / "ran").touch]
    assert compile_ahead(jobs, workers=1) == [True] * 3 and (tmp_path / "ran").exists()
    assert re.findall(r"Job \d", capfd.readouterr().err) == ["Job 1"]
    assert compile_ahead([partial(time.sleep, 600)], seconds=0) == [False]


@pytest.mark.slow
def test_a_crash_costs_only_its_own_job(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    assert compile_ahead([partial(os._exit, 1), int, int], workers=2) == [False, True, True]


@pytest.mark.parametrize("name", SMALL)
def test_what_is_compiled_ahead_can_be_sent_to_a_worker(name):
    benchmark = {"attention": attention.Attention, "spans": spans.Spans, "loss": loss.Loss}[name]
    jobs = benchmark.with_flags(*SMALL[name], "--device", "cpu").rehearsals()
    assert len(jobs) == {"attention": 4, "spans": 1, "loss": 2}[name]
    pickle.loads(pickle.dumps(jobs))[-1]()  # ours, which a CPU needn't compile


def test_a_worker_keeps_its_state_and_then_its_first_error(tmp_path):
    with closing(Worker()) as worker:
        worker.call(os.chdir, tmp_path.parent)
        assert worker.call(os.getcwd) == str(tmp_path.parent)
        for function, argument in (int, "x"), (str, "y"):
            with pytest.raises(ValueError, match="'x'"):
                worker.call(function, argument)


def test_a_default_follows_the_device_and_the_help_shows_both(monkeypatch, capsys):
    monkeypatch.setattr("hybrid_kernels.bench.command.choose_device", lambda name: name)
    on_gpu, on_cpu = (loss.Loss.with_flags("--device", name, "--width", "8").args for name in ("cuda", "cpu"))
    assert (on_gpu.rows, on_gpu.dtype, on_gpu.width) == ([32768], "bfloat16", 8)
    assert (on_cpu.rows, on_cpu.dtype, on_cpu.width) == ([2048], "float32", 8)
    with pytest.raises(SystemExit):
        main(["loss", "--help"])
    assert "D (default: 768 on a GPU, 256 on a CPU)" in " ".join(capsys.readouterr().out.split())


def test_peak_memory_counts_what_is_held_at_once():
    def run():
        torch.empty(30 << 20, dtype=torch.uint8, device=DEVICE)
        return [torch.empty(20 << 20, dtype=torch.uint8, device=DEVICE) for _ in range(2)]

    assert harness.peak_bytes(run, DEVICE) == pytest.approx(40 << 20, rel=0.06)


def test_attention_gives_a_table_a_record_and_a_plot(plots, capsys, tmp_path):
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
@pytest.mark.parametrize(
    "name", ["none", "bias", "packed+causal+bias", "prefix+window", "padding+bias", "packed+frozen"]
)
def test_hybrid_and_the_dense_peers_solve_the_same_problem(name, queries):
    problem = Problem(name, (2, 2, queries, 96, 16), 20, torch.float32, CPU)
    peers = attention.peers(CPU)
    for way in (attention.ours, peers["eager"], peers["SDPA"]):
        passes = attention.passes(problem, way, dropout=0.1)
        assert passes["forward"].error() < 1e-5 and passes["forward+backward"].error() < 1e-5
        assert (attention.NEW_MASK in passes) == (name != "none")
        assert len(passes["forward+backward"].run()) == (5 if "bias" in name else 4)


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
        choose_device(None)


def test_tuning_keeps_masked_calls_apart_and_saves_the_sizes(monkeypatch, tmp_path):
    """The search stands in for a GPU's, and runs what its workers would be sent."""

    def search(problems, q, seconds, masked, makers):
        assert len(problems) == len(makers) == 1 + masked and q.shape[2] == 2048
        assert all("forward+backward" in make() for make in pickle.loads(pickle.dumps(makers)))
        return {tiles.entry("forward", q.device, q.dtype, 16, masked): Tile(32, 64 << masked, 4, 2)}

    flags = ["--masks", "none", "causal", "packed+bias", "--heads", "1", "--head-size", "16", "--device", "cpu"]
    benchmark = attention.Attention.with_flags(*flags, "--tune")
    benchmark.args.device = "cuda"
    monkeypatch.setattr(attention, "tune", search)
    benchmark.run()
    assert [tile["keys"] for tile in json.loads((tmp_path / "tiles.json").read_text()).values()] == [64, 128]


def test_without_matplotlib_the_record_is_still_written(plots, monkeypatch, capsys):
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
