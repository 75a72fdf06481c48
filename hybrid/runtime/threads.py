"""How many threads compute, and keeping PyTorch's out of the engine's way.

PyTorch's threads spin for some milliseconds after each operation, on the cores that the engine's threads need next. A
search goes back and forth between the two, and its own operations are small, so it runs them on the calling thread.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import joblib
import psutil
import torch

_local = threading.local()  # as OpenMP's limit is


@cache
def fit_threads_to_quota() -> None:
    """Lower PyTorch's default count to the CPUs that the cgroup's quota and the affinity allow. The engine follows it.

    It acts once in a process, so any later `torch.set_num_threads` stands.
    """
    allowed = joblib.cpu_count()
    if allowed < torch.get_num_threads() and not _user_set_a_count():
        torch.set_num_threads(allowed)


def _user_set_a_count() -> bool:
    """PyTorch doesn't say whether its count was set. Unset, it is all the cores of the machine or of the affinity."""
    if os.environ.get("OMP_NUM_THREADS") or os.environ.get("MKL_NUM_THREADS"):
        return True
    logical = os.cpu_count() or 1
    physical = psutil.cpu_count(logical=False) or logical
    in_affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else logical
    return torch.get_num_threads() not in (logical, physical, in_affinity, in_affinity * physical // logical)


def thread_count() -> int:
    """PyTorch's count, even inside `left_to_engine`."""
    fit_threads_to_quota()
    return getattr(_local, "count", 0) or torch.get_num_threads()


@contextmanager
def left_to_engine(on_engine: bool) -> Iterator[None]:
    if not on_engine or torch.get_num_threads() == 1:
        yield
        return
    _local.count = torch.get_num_threads()
    try:
        with _openmp().limit(limits=1):
            yield
    finally:
        _local.count = 0


def all_threads() -> AbstractContextManager[Any]:
    """For heavy work in PyTorch, which may fall inside `left_to_engine`."""
    return nullcontext() if thread_count() == torch.get_num_threads() else _openmp().limit(limits=thread_count())


@cache
def _openmp() -> Any:
    """`torch.set_num_threads` would also reach the threads that start meanwhile."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="openmp")
