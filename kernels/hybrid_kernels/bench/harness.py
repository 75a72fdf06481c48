"""Check each contender's answer, then time them in turns, so that a machine's drift falls on all alike."""

import gc
import itertools
import math
import os
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor

from hybrid_kernels.backends import obstacle
from hybrid_kernels.bench.records import Row
from hybrid_kernels.bench.replay import as_graph, side_stream

FORWARD, TRAINING = "forward", "forward+backward"
TOLERANCES = {torch.float32: 3e-3, torch.float16: 1e-2, torch.bfloat16: 5e-2}  # fp32's leaves room for tf32
ROUND_MS = 20
LONG_MS = 500  # a first round this long is no warm-up, and counts


class Unsupported(Exception):
    """A contender can't do a case. The message says why."""


@dataclass(frozen=True)
class Pass:
    """One thing to time."""

    run: Callable[[], object]
    error: Callable[[], float] | None = None  # how far its answer is from the right one
    setting: Callable[[], AbstractContextManager] = nullcontext  # entered outside the timing
    tokens: int | None = None  # real tokens in one run
    sample: Callable[[], object] | None = None  # a long run's hungriest part: enough to warm up and to take memory
    note: Callable[[], str | None] | None = None  # asked after the timing
    capturable: bool = True  # whether to time it as a CUDA graph too
    clock: Callable[[], float] | None = None  # one round's milliseconds, for work that another process times
    memory: Callable[[], int] | None = None  # that process's peak bytes, asked after the timing


Contender = Callable[[], Mapping[str, Pass]]
"""Sets a contender up, and gives its passes by name."""


@dataclass(frozen=True)
class Case:
    """One problem at one size. `flops` is by pass. With `wall_clock` each run is waited for, and none is captured."""

    name: str
    size: int
    contenders: Mapping[str, Contender]
    tolerance: float
    flops: Mapping[str, float] = field(default_factory=dict)
    wall_clock: bool = False

    def among(self, only: Sequence[str], skip: Sequence[str]) -> "Case":
        """The case for the contenders whose names have one of the words in `only`, if any, and none in `skip`."""

        kept = chosen(self.contenders, only, skip)
        if not kept:
            raise ValueError(f"--only and --skip leave none of the contenders: {'; '.join(self.contenders)}")
        return replace(self, contenders={name: self.contenders[name] for name in kept})


def chosen(names: Iterable[str], only: Sequence[str], skip: Sequence[str]) -> list[str]:
    def has(name: str, words: Sequence[str]) -> bool:
        return any(word.lower() in name.lower() for word in words)

    return [name for name in names if (has(name, only) or not only) and not has(name, skip)]


def ours_backend(device: torch.device) -> str:
    """Never "auto", which could time PyTorch under the kernels' name. A record says when it is "sdpa"."""
    return "triton" if device.type == "cuda" and not obstacle(device) else "sdpa"


def relative_error(got: Iterable[Tensor], expected: Iterable[Tensor]) -> float:
    """The largest ‖got − expected‖ / ‖expected‖, or NaN if any is."""
    pairs = zip(got, expected, strict=True)
    return torch.stack([(a.detach().double() - b).norm() / b.norm().clamp(min=1e-9) for a, b in pairs]).max().item()


def milliseconds(run: Callable[[], object], device: torch.device, wall_clock: bool = False) -> float:
    """One round: the median of as many runs as fit in it. On a GPU, launches count only with `wall_clock`."""
    if device.type == "cuda" and not wall_clock:
        from triton.testing import do_bench  # times with events, and empties the L2 cache between runs

        return do_bench(run, warmup=10, rep=ROUND_MS, return_mode="median")
    times: list[float] = []
    while sum(times) < ROUND_MS:
        _wait(device)
        start = time.perf_counter()
        run()
        _wait(device)
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times)


def back_to_back(run: Callable[[], object], device: torch.device) -> float:
    """One round with launches: milliseconds a run, by the wall clock, of many runs between two waits for the device.

    That is the host's time or the GPU's, whichever is longer, as in a model whose layers queue their work.
    """

    def mean(count: int) -> float:
        _wait(device)
        start = time.perf_counter()
        for _ in range(count):
            run()
        _wait(device)
        return 1e3 * (time.perf_counter() - start) / count

    collecting = gc.isenabled()
    gc.disable()  # as `timeit` does: one collection takes longer than a round
    try:
        alone = mean(1)
        return alone if alone >= ROUND_MS else mean(math.ceil(ROUND_MS / alone))
    finally:
        if collecting:
            gc.enable()


def _wait(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def peak_bytes(run: Callable[[], object], device: torch.device) -> int:
    """The most that PyTorch's allocator holds during a run, beyond what it held before."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        run()
        return torch.cuda.max_memory_allocated(device) - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler logs its every start and stop
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        run()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    return max(itertools.accumulate(changes, initial=0))


def peak_tflops(device: torch.device, dtype: torch.dtype) -> float:
    """The ceiling, measured rather than read from a data sheet: the rate of a large matrix product."""
    side = 8192 if device.type == "cuda" else 1024
    a, b = torch.randn(2, side, side, device=device, dtype=dtype)
    return 2 * side**3 / min(back_to_back(lambda: a @ b.T, device) for _ in range(4)) / 1e9


def reason(error: Exception) -> str:
    """Why there is no figure, in one line that is fit to share."""
    if isinstance(error, Unsupported):
        return str(error)
    if isinstance(error, torch.OutOfMemoryError):
        return "out of memory"
    first_line = next(iter(str(error).strip().splitlines()), "").replace(f"{Path.home()}{os.sep}", f"~{os.sep}")
    return f"failed with {type(error).__name__}: {first_line[:200]}"


def _qualify(row: Row, timed: Pass, case: Case, device: torch.device) -> None:
    """Check the answer, warm up, and take the peak memory."""
    with timed.setting():
        if timed.error:
            row.error = timed.error()
            if not row.error <= case.tolerance:
                error, row.error = row.error, None  # JSON has no NaN
                raise Unsupported(f"wrong answer, off by {error:.1e} where {case.tolerance:.0e} is allowed")
        run = timed.sample or timed.run
        run()
        if not timed.clock:
            row.memory_mb = peak_bytes(run, device) / 1e6 or None


@dataclass
class _Entry:
    """A pass that gave the right answer, and its rounds so far."""

    row: Row
    timed: Pass
    times: list[float] = field(default_factory=list)


def measure(
    case: Case, device: torch.device, rounds: int, peak: float | None, save: Callable[[list[Row]], object] | None = None
) -> list[Row]:
    """A row for each pass of each contender, grouped by pass. Whoever fails is given a reason and no figures.

    `save` is given the rows so far after each contender, so that a run which is cut short keeps what it has.
    """
    torch.compiler.reset()  # or the compiled contenders would reach the limit on recompiling, and run uncompiled
    gc.collect()
    rows: list[Row] = []
    entries: list[_Entry] = []

    def publish() -> list[Row]:
        order = list(dict.fromkeys(row.timed for row in rows))
        grouped = sorted(rows, key=lambda row: order.index(row.timed))
        if save:
            save(grouped)
        return grouped

    with nullcontext() if case.wall_clock else side_stream(device):
        for name in case.contenders:
            entries += _enter(case, name, device, rows)
            publish()
        for turn in range(rounds):
            for entry in entries:
                if len(entry.times) == turn:
                    _take_turn(entry, case, device)
        entries = [entry for entry in entries if not entry.row.problem]
        for entry in entries:
            _summarise(entry, case, peak)
        if device.type == "cuda" and not case.wall_clock:
            publish()
            _time_graphs([entry for entry in entries if entry.timed.capturable], device, rounds)
        return publish()


def _enter(case: Case, name: str, device: torch.device, rows: list[Row]) -> list[_Entry]:
    """Set one contender up, check it, and add its rows with the time of a first round."""
    try:
        passes = case.contenders[name]()
    except Exception as error:
        rows.append(Row(case.name, case.size, "all", name, problem=reason(error)))
        return []
    entries = []
    for label, timed in passes.items():
        rows.append(row := Row(case.name, case.size, label, name))
        try:
            _qualify(row, timed, case, device)
            ms = _round(timed, case, device)
        except Exception as error:
            row.problem = reason(error)
            continue
        row.ms, row.note = ms, "a first round only, as the run was cut short"
        row.tokens_per_second = 1e3 * timed.tokens / ms if timed.tokens else None
        entries.append(_Entry(row, timed, [ms] if ms > LONG_MS else []))
    return entries


def _round(timed: Pass, case: Case, device: torch.device) -> float:
    if timed.clock:
        return timed.clock()
    with timed.setting():
        if device.type == "cuda" and not case.wall_clock:
            return back_to_back(timed.run, device)
        return milliseconds(timed.run, device, wall_clock=True)


def _take_turn(entry: _Entry, case: Case, device: torch.device) -> None:
    try:
        entry.times.append(_round(entry.timed, case, device))
    except Exception as error:
        entry.row.ms = entry.row.tokens_per_second = entry.row.note = None
        entry.row.problem = reason(error)


def _median_and_spread(times: Sequence[float]) -> tuple[float, float]:
    median = statistics.median(times)
    return median, (max(times) - min(times)) / median


def _summarise(entry: _Entry, case: Case, peak: float | None) -> None:
    row, timed = entry.row, entry.timed
    row.ms, row.spread = _median_and_spread(entry.times)
    row.note = timed.note() if timed.note else None
    if timed.memory:
        row.memory_mb = timed.memory() / 1e6
    if timed.tokens:
        row.tokens_per_second = 1e3 * timed.tokens / row.ms
    if row.timed in case.flops:
        row.tflops = case.flops[row.timed] / row.ms / 1e9
        row.share_of_peak = row.tflops / peak if peak else None


def _time_graphs(entries: Sequence[_Entry], device: torch.device, rounds: int) -> None:
    """After the other timing, so that neither the graphs' memory nor a capture that fails can disturb it."""
    graphs: list[tuple[Row, Callable[[], object], list[float]]] = []
    for entry in entries:
        row = entry.row
        try:
            with entry.timed.setting():
                replay = as_graph(entry.timed.run, device)
            back_to_back(replay, device)  # the first replay uploads the graph
            graphs.append((row, replay, []))
        except Exception as error:
            row.note = "; ".join(filter(None, [row.note, f"no CUDA graph: {reason(error)}"]))
    for _ in range(rounds):
        for _, replay, times in graphs:
            times.append(back_to_back(replay, device))
    for row, _, times in graphs:
        row.graph_ms, row.graph_spread = _median_and_spread(times)
