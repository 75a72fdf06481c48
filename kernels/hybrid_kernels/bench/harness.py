"""Check each contender's answer, then time them in turns, so that a machine's drift falls on all alike."""

import gc
import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from hybrid_kernels.bench.records import Row

FORWARD, TRAINING = "forward", "forward+backward"
TOLERANCES = {torch.float32: 3e-3, torch.float16: 1e-2, torch.bfloat16: 5e-2}  # fp32's leaves room for tf32
ROUND_MS = 50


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
    note: Callable[[], str] | None = None  # asked after the timing


Contender = Callable[[], Mapping[str, Pass]]
"""Sets a contender up, and gives its passes by name."""


@dataclass(frozen=True)
class Case:
    """One problem at one size. `flops` is by pass. With `wall_clock` the host's share of the work counts in full."""

    name: str
    size: int
    contenders: Mapping[str, Contender]
    tolerance: float
    flops: Mapping[str, float] = field(default_factory=dict)
    wall_clock: bool = False

    def among(self, only: Sequence[str], skip: Sequence[str]) -> "Case":
        """The case for the contenders whose names have one of the words in `only`, if any, and none in `skip`."""

        def has(name: str, words: Sequence[str]) -> bool:
            return any(word.lower() in name.lower() for word in words)

        kept = [name for name in self.contenders if (has(name, only) or not only) and not has(name, skip)]
        if not kept:
            raise ValueError(f"--only and --skip leave none of the contenders: {'; '.join(self.contenders)}")
        return replace(self, contenders={name: self.contenders[name] for name in kept})


def ours_backend(device: torch.device) -> str:
    """Never "auto", which could time PyTorch under the kernels' name."""
    return "triton" if device.type == "cuda" else "sdpa"


def relative_error(got: Iterable[Tensor], expected: Iterable[Tensor]) -> float:
    """The largest ‖got − expected‖ / ‖expected‖, or NaN if any is."""
    pairs = zip(got, expected, strict=True)
    return torch.stack([(a.detach().double() - b).norm() / b.norm().clamp(min=1e-9) for a, b in pairs]).max().item()


def milliseconds(run: Callable[[], object], device: torch.device, wall_clock: bool = False) -> float:
    """One round: the median of as many runs as fit in it."""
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
    return 2 * side**3 / min(milliseconds(lambda: a @ b.T, device) for _ in range(3)) / 1e9


def _reason(error: Exception) -> str:
    if isinstance(error, Unsupported):
        return str(error)
    if isinstance(error, torch.OutOfMemoryError):
        return "out of memory"
    first_line = next(iter(str(error).strip().splitlines()), "")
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
        row.memory_mb = peak_bytes(run, device) / 1e6 or None


def measure(case: Case, device: torch.device, rounds: int, peak: float) -> list[Row]:
    """A row for each pass of each contender, grouped by pass. Whoever fails is given a reason and no figures."""
    torch.compiler.reset()  # or the compiled contenders would reach the limit on recompiling, and run uncompiled
    gc.collect()
    rows, qualified = [], []
    for name, contender in case.contenders.items():
        try:
            passes = contender()
        except Exception as error:
            rows.append(Row(case.name, case.size, "all", name, problem=_reason(error)))
            continue
        for label, timed in passes.items():
            rows.append(row := Row(case.name, case.size, label, name))
            try:
                _qualify(row, timed, case, device)
                qualified.append((row, timed))
            except Exception as error:
                row.problem = _reason(error)

    samples: list[list[float]] = [[] for _ in qualified]
    for _ in range(rounds):
        for (_, timed), times in zip(qualified, samples, strict=True):
            with timed.setting():
                times.append(milliseconds(timed.run, device, case.wall_clock))

    for (row, timed), times in zip(qualified, samples, strict=True):
        row.ms = statistics.median(times)
        row.spread = (max(times) - min(times)) / row.ms
        row.note = timed.note() if timed.note else None
        if timed.tokens:
            row.tokens_per_second = 1e3 * timed.tokens / row.ms
        if row.timed in case.flops:
            row.tflops = case.flops[row.timed] / row.ms / 1e9
            row.share_of_peak = row.tflops / peak
    order = list(dict.fromkeys(row.timed for row in rows))
    return sorted(rows, key=lambda row: order.index(row.timed))
