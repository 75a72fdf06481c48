"""Keep PyTorch's threads out of the engine's way.

They spin for some milliseconds after each operation, on the cores that the engine's threads need next. A search goes
back and forth between the two, and its own operations are small, so it runs them on the calling thread alone.
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import torch

_local = threading.local()  # as OpenMP's limit is


def thread_count() -> int:
    """What the user set with `torch.set_num_threads`, even inside `left_to_engine`."""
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
