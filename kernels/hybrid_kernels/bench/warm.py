"""Fill the compilers' caches on disk from many processes, so that the one process that times has little to compile."""

import math
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from hybrid_kernels.bench.harness import Case, Unsupported, reason

Job = Callable[[], object]
WORKER_BYTES = 3e9  # of the host's memory, and of the GPU's


def warm(jobs: Sequence[Job], seconds: float = math.inf, workers: int | None = None) -> list[bool]:
    """Run the jobs in worker processes, starting them in order. Says of each whether it ended, well or not, in time.

    A job must pickle: a `partial` of a top-level function does. One that fails is reported and otherwise ignored, as
    the caller will meet the same failure. `workers` is by default as many as the cores and the memory allow.
    """
    if not jobs:
        return []
    # Unless this is set, Inductor moves Triton's cache at its first compile, and kernels are sought in the wrong place.
    os.environ.setdefault("TRITON_CACHE_DIR", str(Path(os.environ.get("TRITON_HOME", Path.home()), ".triton", "cache")))
    workers = min(workers or _most_workers(), len(jobs))
    print(f"Compiling {len(jobs)} job(s) in {workers} process(es)", file=sys.stderr, flush=True)
    context = multiprocessing.get_context("spawn")
    taken, ended = context.Value("i", 0), context.RawArray("b", len(jobs))
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        threads = max(cores() // workers, cores() // 2, 1)  # more than a share, as the long jobs outlast the rest
        arguments = list(jobs), taken, ended, threads, Path(folder, "gpu.lock")
        processes = [context.Process(target=_work, args=arguments) for _ in range(workers)]
        try:
            for process in processes:
                process.start()
            while time.monotonic() - start < seconds and any(process.is_alive() for process in processes):
                time.sleep(0.1)
        finally:
            for process in processes:
                if process.is_alive():
                    process.kill()
                    process.join()
    print(f"{sum(ended)} of them ended, in {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)
    return [bool(flag) for flag in ended]


def rehearse(make_case: Callable[[], Case], contender: str) -> None:
    """A job that runs each of one contender's passes once."""
    for timed in make_case().contenders[contender]().values():
        with timed.setting():
            (timed.sample or timed.run)()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _most_workers() -> int:
    limits = [float(cores())]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / WORKER_BYTES - 1)
    if torch.cuda.is_available():
        limits.append(torch.cuda.mem_get_info()[0] / WORKER_BYTES)
    return max(int(min(limits)), 1)


def _work(jobs: list[Job], taken: Any, ended: Any, threads: int, lock: Path) -> None:
    from torch._inductor import config

    config.compile_threads = threads  # its variable is read at import, which unpickling the jobs may have done
    if torch.cuda.is_available():
        _autotune_in_turns(lock)
    while True:
        with taken.get_lock():
            index = taken.value
            taken.value += 1
        if index >= len(jobs):
            return
        try:
            jobs[index]()
        except Unsupported:
            pass
        except Exception as error:
            print(f"Job {index + 1}: {reason(error)}", file=sys.stderr, flush=True)
        ended[index] = True
        if torch.cuda.is_available():
            torch.compiler.reset()
            torch.cuda.empty_cache()


def _autotune_in_turns(path: Path) -> None:
    """Let one worker at a time use Inductor's stopwatch. Its choices are cached, so a noisy one would slow a peer."""
    from filelock import FileLock
    from torch._inductor.runtime.benchmarking import benchmarker

    lock, benchmark = FileLock(path), benchmarker.benchmark_gpu

    def in_turn(*args: Any, **kwargs: Any) -> Any:
        with lock.acquire(poll_interval=0.005):
            return benchmark(*args, **kwargs)

    vars(benchmarker)["benchmark_gpu"] = in_turn
