import importlib.util
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from hybrid_kernels.bench import Record, attention, harness, host, main, report, write_report
from hybrid_kernels.bench.command import Benchmark
from hybrid_kernels.bench.records import Row, describe_machine
from hybrid_kernels.bench.verdict import compare, verdict

needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs triton")
SMALL = {
    "attention": ["--tokens", "1", "--heads", "1", "--head-size", "8", "--only", "hybrid", "SDPA", "Flex"],
    "spans": ["--batch", "2"],
    "loss": ["--rows", "4", "--width", "8", "--vocabulary", "50"],
}


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch, tmp_path):
    monkeypatch.setattr(harness, "ROUND_MS", 1e-6)
    monkeypatch.setattr("hybrid_kernels.bench.command.peak_tflops", lambda device, dtype: 2.0)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small(monkeypatch):
    """Small cases, on a machine that has no triton and compiles nothing in time."""
    with_flags = Benchmark.with_flags.__func__

    def smaller(benchmark, *flags):
        return with_flags(benchmark, *flags, *SMALL[benchmark.__name__.lower()], "--rounds", "1")

    monkeypatch.setattr(Benchmark, "with_flags", classmethod(smaller))
    monkeypatch.setattr(report, "compile_ahead", lambda jobs, seconds: [False] * len(jobs))
    monkeypatch.setattr(host, "obstacle", lambda: "no triton")


def test_a_report_is_one_page_that_says_what_it_left_out(small, tmp_path):
    page = write_report(tmp_path / "out", device="cpu").read_text()
    opening = page.splitlines()[2]
    assert "self-checks weren't run" in opening and "best peer in 6 cases" in opening
    assert "Host time: no triton" in page and re.search("“compiled” in loss, .*: it wasn't compiled in time", page)
    links = re.findall(r"\]\((.*?)\)", page)
    assert len(links) == 6 and all((tmp_path / "out" / link).is_file() for link in links)
    assert not any(str(tmp_path) in file.read_text(errors="ignore") for file in (tmp_path / "out").iterdir())
    rows = Record.load(tmp_path / "out/report-attention.json").rows
    assert list(dict.fromkeys(row.size for row in rows if row.case == "none")) == [512, 2048]
    assert not any("Flex" in row.contender for row in rows)


def test_a_report_with_no_time_replaces_no_earlier_one(small, tmp_path):
    (tmp_path / "report.md").write_text("earlier")
    path = write_report(tmp_path, minutes=1e-9, device="cpu")
    assert path.name == "report-2.md" and (tmp_path / "report.md").read_text() == "earlier"
    assert re.search("lack of time.*spans, [^;]*; loss", path.read_text()) and "No case was timed" in path.read_text()


def test_a_slow_benchmark_leaves_the_remaining_time_to_quick_ones(small, monkeypatch):
    seconds = []
    monkeypatch.setattr(report, "time", SimpleNamespace(monotonic=lambda: sum(seconds)))
    cost = {"attention": 20, "spans": 20, "loss": 200}
    monkeypatch.setattr(report.Report, "_measure", lambda self, benchmark, case: seconds.append(cost[benchmark.name]))
    page = write_report(device="cpu").read_text()
    assert "lack of time, which `--minutes` gives: attention, none, length 512." in page


def test_our_own_failure_opens_the_page_and_fails_the_command(small, monkeypatch):
    def broken(*_, **__):
        raise OSError(f"can't open {Path.home() / 'kernel.so'}")

    monkeypatch.setattr("hybrid_kernels.bench.loss.denoising_loss", broken)
    monkeypatch.setattr(attention.Attention, "add_case", broken)
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(SystemExit, match="hybrid itself failed"):
        main(["report", "--device", "cpu"])
    page = Path("hybrid-report/report.md").read_text()
    assert "Hybrid failed a case" in page.splitlines()[2] and "The plots:" in page
    assert "Attention, none, length 512: failed with OSError: can't open ~/kernel.so" in page


def row(contender, ms, spread=0.01, graph_ms=None):
    return Row("none", 512, "forward+backward", contender, ms, spread, graph_ms=graph_ms)


@pytest.mark.parametrize(
    ("ms", "spread", "phrase"),
    [
        (2.0, 0.01, "2.00× faster than the best peer (best)"),
        (0.8, 0.01, "1.25× slower than"),
        (1.02, 0.01, "level with"),
        (1.1, 0.15, "level with"),
        (1.3, 0.5, "too noisy to say"),
        (3.0, 0.5, "roughly 3.0× faster"),
    ],
)
def test_a_gap_counts_only_if_it_is_wider_than_the_noise(ms, spread, phrase):
    rows = [row("hybrid", 1.0), row("slow", 9.0), row("best", ms, spread), row("hybrid's PyTorch path", 0.1)]
    assert compare(rows[0], rows)[1].startswith(phrase)


def test_a_gpus_verdict_gives_the_self_checks_and_both_clocks():
    machine = describe_machine(torch.device("cpu"), None) | {"gpu": "a GPU"}
    rows = [row("hybrid", 2.0, graph_ms=0.5), row("a", 1.0, graph_ms=0.9), row("b", 3.0, graph_ms=0.75)]
    records = [Record("attention", "length", {}, machine, rows)]
    opening, _, bullet = verdict({"attention": None}, records)
    assert "passed their self-checks" in opening and "slower in 1" in opening and "PyTorch path" not in opening
    assert re.search(r"2.00× slower .*\(a\) with launches; as CUDA graphs, 1.50× faster .*\(b\)", bullet)
    machine["without_kernels"] = "the GPU is sm_75"
    opening, _, failure, _ = verdict({"attention": None, "loss": "failed with ValueError"}, records)
    assert "Self-checks failed: loss" in opening and "sm_75" in opening and "ValueError" in failure


@needs_triton
@pytest.mark.slow
def test_host_time_is_taken_beside_another_checkout_even_a_broken_one(tmp_path):
    (tmp_path / "old/hybrid_kernels").mkdir(parents=True)
    (tmp_path / "old/hybrid_kernels/__init__.py").write_text("raise ImportError('too old')")
    main(["host", "--beside", str(tmp_path / "old"), "--rounds", "2"])
    *ours, other = Record.load("benchmarks/host-cpu.json").rows
    assert len(ours) == 4 and all(row.ms and row.contender == "hybrid" for row in ours)
    assert "too old" in other.problem and str(tmp_path) not in Path("benchmarks/host-cpu.json").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        pytest.param(["host", "--beside", "nowhere"], "nowhere", marks=needs_triton),
        (["report", "--minutes", "0"], "minutes"),
        (["report", "--minutes", "nan"], "minutes"),
        (["report", "--out", __file__], "exists"),
    ],
)
def test_wrong_options_get_one_message(options, message, capsys):
    with pytest.raises(SystemExit) as stop:
        main(options)
    assert stop.value.code == 2 and message in capsys.readouterr().err
