"""Work in other processes: a contender that needs one to itself, or filling the compilers' caches from many."""

import math
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from hybrid_kernels.bench.harness import Contender, Unsupported, reason

Job = Callable[[], object]  # it must pickle, as a `partial` of a top-level function does
WORKER_BYTES = 3e9  # of the host's memory, and of the GPU's


class Worker:
    """A new process that runs one call at a time. Once a call has failed, every later one raises the same `error`."""

    def __init__(self) -> None:
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.pid = self.running = self.pool.submit(os.getpid)
        self.error: Exception | None = None

    def start(self, function: Any, *args: Any, seconds: float = math.inf) -> None:
        """Queue a call, and return at once."""
        if not self.error:
            self.deadline, self.running = time.monotonic() + seconds, self.pool.submit(function, *args)

    def finish(self) -> Any:
        """The result of the last call. One that outlasts its seconds is killed, and raises TimeoutError."""
        while not self.error and wait([self.running], timeout=0.1).not_done:
            self.watch()
            if time.monotonic() > self.deadline:
                self.kill()
                self.error = TimeoutError()
        if self.error:
            raise self.error
        try:
            return self.running.result()
        except Exception as error:
            self.error = error
            raise

    def call(self, function: Any, *args: Any, seconds: float = math.inf) -> Any:
        self.start(function, *args, seconds=seconds)
        return self.finish()

    def watch(self) -> None:
        """Called ten times a second while a call runs."""

    def kill(self) -> None:
        for child in multiprocessing.active_children():
            if child.pid == self.pid.result():
                child.kill()

    def close(self, wait: bool = False) -> None:
        """A process takes a second or two to exit."""
        if not self.error and not self.running.done():
            self.kill()
        self.pool.shutdown(wait)


def compile_ahead(jobs: Sequence[Job], seconds: float = math.inf, workers: int | None = None) -> list[bool]:
    """Run the jobs in worker processes, starting them in order. Says of each whether it ended, well or not, in time.

    A job that fails is reported and otherwise ignored, as the caller will meet the same failure. `workers` is by
    default as many as the cores and the memory allow. They have all exited when this returns.
    """
    if not jobs:
        return []
    # Unless this is set, Inductor moves Triton's cache at its first compile, and kernels are sought in the wrong place.
    os.environ.setdefault("TRITON_CACHE_DIR", str(Path(os.environ.get("TRITON_HOME", Path.home()), ".triton", "cache")))
    workers = min(workers or _most_workers(), len(jobs))
    print(f"Compiling {len(jobs)} job(s) in {workers} process(es)", file=sys.stderr, flush=True)
    threads = max(cores() // workers, cores() // 2, 1)  # more than a share, as the long jobs outlast the rest
    start, waiting, ended = time.monotonic(), enumerate(jobs), [False] * len(jobs)

    def take_jobs(lock: Path) -> None:
        worker = Worker()
        with suppress(TimeoutError, RuntimeError):  # once a kernel has crashed its process, the others take the jobs
            worker.call(_configure, lock, threads, seconds=seconds)
            for index, job in waiting:
                worker.call(_run_job, index, job, seconds=start + seconds - time.monotonic())
                ended[index] = True
        worker.close(wait=True)

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(workers) as pool:
        list(pool.map(take_jobs, [Path(folder, "gpu.lock")] * workers))
    print(f"{sum(ended)} of them ended, in {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)
    return ended


def rehearse(contender: Contender, check: bool = False) -> None:
    """A job that runs each of a contender's passes once, or with `check` their checks."""
    for timed in contender().values():
        with timed.setting():
            (timed.error if check and timed.error else timed.run)()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def host_memory() -> float:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf


def _most_workers() -> int:
    limits = [cores(), host_memory() / WORKER_BYTES - 1]
    if torch.cuda.is_available():
        limits.append(torch.cuda.mem_get_info()[0] / WORKER_BYTES)
    return max(int(min(limits)), 1)


def _configure(lock_file: Path, threads: int) -> None:
    """Let one worker at a time use Inductor's stopwatch. Its choices are cached, so a noisy one would slow a peer."""
    from filelock import FileLock
    from torch._inductor import config
    from torch._inductor.runtime.benchmarking import benchmarker

    config.compile_threads = threads
    lock, benchmark = FileLock(lock_file), benchmarker.benchmark_gpu

    def in_turn(*args: Any, **kwargs: Any) -> Any:
        with lock.acquire(poll_interval=0.005):
            return benchmark(*args, **kwargs)

    vars(benchmarker)["benchmark_gpu"] = in_turn


def _run_job(index: int, job: Job) -> None:
    try:
        job()
    except Unsupported:
        pass
    except Exception as error:
        print(f"Job {index + 1}: {reason(error)}", file=sys.stderr, flush=True)
    if torch.cuda.is_available():
        torch.compiler.reset()
        torch.cuda.empty_cache()
