"""Check each contender's answer, then time them in turns, so that a machine's drift falls on all alike."""

import gc
import itertools
import math
import os
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hybrid_kernels.backends import obstacle
from hybrid_kernels.bench.records import Row
from hybrid_kernels.bench.replay import as_graph, side_stream
from hybrid_kernels.garbage import no_collection

FORWARD, TRAINING = "forward", "forward+backward"
TOLERANCES = {torch.float32: 3e-3, torch.float16: 1e-2, torch.bfloat16: 5e-2}  # fp32's leaves room for tf32
ROUND_MS = 20
LONG_MS = 500  # a first round this long is no warm-up, and counts


class Unsupported(Exception):
    """A contender can't do a case. The message says why."""


@dataclass(frozen=True)
class Pass:
    """One thing to time."""

    run: Callable[[], Any]
    error: Callable[[], float] | None = None  # how far its answer is from the right one
    setting: Callable[[], AbstractContextManager] = nullcontext  # entered outside the timing
    tokens: int | None = None  # real tokens in one run
    flops: float | None = None  # the operations that the problem needs
    sample: Callable[[], object] | None = None  # a long run's hungriest part: enough to warm up and to take memory
    note: Callable[[], str | None] | None = None  # asked after the timing
    capturable: bool = True  # whether to time it as a CUDA graph too
    times_itself: bool = False  # `run` is then a round, most often in another process, and gives its milliseconds
    memory: Callable[[], int] | None = None  # its peak bytes, if the allocator here can't tell; asked after the timing


Contender = Callable[[], Mapping[str, Pass]]
"""Sets a contender up, and gives its passes by name."""


@dataclass(frozen=True)
class Case:
    """One problem at one size. With `wall_clock` each run is waited for, and none is captured."""

    name: str
    size: int
    contenders: Mapping[str, Contender]
    tolerance: float = 0
    wall_clock: bool = False

    def among(self, keep: Callable[[str], bool]) -> "Case":
        return replace(self, contenders={name: each for name, each in self.contenders.items() if keep(name)})


def ours_backend(device: torch.device) -> str:
    """Never "auto", which could time PyTorch under the kernels' name. A record says when it is "sdpa"."""
    return "triton" if device.type == "cuda" and not obstacle(device) else "sdpa"


def relative_error(got: Iterable[Tensor], expected: Iterable[Tensor]) -> float:
    """The largest ‖got − expected‖ / ‖expected‖, or NaN if any is."""
    pairs = zip(got, expected, strict=True)
    return torch.stack([(a.detach().double() - b).norm() / b.norm().clamp(min=1e-9) for a, b in pairs]).max().item()


def milliseconds(run: Callable[[], object], device: torch.device, wall_clock: bool = False) -> float:
    """One round: the median of as many runs as fit in it. A GPU's runs are queued back to back, unless `wall_clock`."""
    if device.type == "cuda" and not wall_clock:
        return back_to_back(run, device)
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

    with no_collection():  # as `timeit` does: one collection takes longer than a round
        alone = mean(1)
        return alone if alone >= ROUND_MS else mean(math.ceil(ROUND_MS / alone))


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


@dataclass
class _Entry:
    """A pass that gave the right answer, and its rounds so far."""

    row: Row
    timed: Pass
    times: list[float]


def measure(
    case: Case, device: torch.device, rounds: int, peak: float | None, save: Callable[[list[Row]], object]
) -> None:
    """Make a row for each pass of each contender. Whoever fails is given a reason and no figures.

    `save` is given the rows so far, grouped by pass, after each contender. A run that is cut short keeps what it has.
    """
    torch.compiler.reset()  # or the compiled contenders would reach the limit on recompiling, and run uncompiled
    gc.collect()
    rows: list[Row] = []
    entries: list[_Entry] = []

    def publish() -> None:
        order = list(dict.fromkeys(row.timed for row in rows))
        save(sorted(rows, key=lambda row: order.index(row.timed)))

    with nullcontext() if case.wall_clock else side_stream(device):
        for name in case.contenders:
            entries += _enter(case, name, device, rows)
            publish()
        for turn, entry in itertools.product(range(rounds), entries):
            if len(entry.times) == turn:
                with _excusing(entry.row):
                    entry.times.append(_round(entry.timed, case, device))
        entries = [entry for entry in entries if not entry.row.problem]
        for entry in entries:
            _summarise(entry, peak)
        publish()
        if device.type == "cuda" and not case.wall_clock:
            _time_graphs([entry for entry in entries if entry.timed.capturable], device, rounds)
            publish()


@contextmanager
def _excusing(row: Row) -> Iterator[None]:
    """A contender that fails loses its own figures, and the others go on."""
    try:
        yield
    except Exception as error:
        row.ms = row.tokens_per_second = row.note = None
        row.problem = reason(error)


def _enter(case: Case, name: str, device: torch.device, rows: list[Row]) -> list[_Entry]:
    """Set one contender up, check it, warm it up, and add its rows with the time of a first round."""
    try:
        passes = case.contenders[name]()
    except Exception as error:
        rows.append(Row(case.name, case.size, "all", name, problem=reason(error)))
        return []
    entries = []
    for label, timed in passes.items():
        rows.append(row := Row(case.name, case.size, label, name))
        with _excusing(row):
            with timed.setting():
                error_found = timed.error() if timed.error else None
                if error_found is not None and not error_found <= case.tolerance:  # so that NaN is wrong too
                    raise Unsupported(f"wrong answer, off by {error_found:.1e} where {case.tolerance:.0e} is allowed")
                row.error = error_found
                if not timed.times_itself:
                    run = timed.sample or timed.run
                    run()
                    row.memory_mb = peak_bytes(run, device) / 1e6 or None
            row.ms, row.note = _round(timed, case, device), "a first round only, as the run was cut short"
            row.tokens_per_second = 1e3 * timed.tokens / row.ms if timed.tokens else None
            entries.append(_Entry(row, timed, [row.ms] if row.ms > LONG_MS else []))
    return entries


def _round(timed: Pass, case: Case, device: torch.device) -> float:
    with timed.setting():
        return timed.run() if timed.times_itself else milliseconds(timed.run, device, case.wall_clock)


def _median_and_spread(times: Sequence[float]) -> tuple[float, float]:
    median = statistics.median(times)
    return median, (max(times) - min(times)) / median


def _summarise(entry: _Entry, peak: float | None) -> None:
    row, timed = entry.row, entry.timed
    row.ms, row.spread = _median_and_spread(entry.times)
    row.note = timed.note() if timed.note else None
    if timed.memory:
        row.memory_mb = timed.memory() / 1e6
    if timed.tokens:
        row.tokens_per_second = 1e3 * timed.tokens / row.ms
    if timed.flops and peak:
        row.tflops = timed.flops / row.ms / 1e9
        row.share_of_peak = row.tflops / peak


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
