"""Threads take turns at the device. Two that use MPS at once kill the process, and on CUDA one can spoil the other's
capture of a graph. On a CPU each already has all the cores, so the rule is the same everywhere.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_device = threading.Lock()
_next_in_line = threading.Lock()  # a waiting thread holds it, so that the one before can't take two turns in a row
_local = threading.local()


@contextmanager
def device_turn() -> Iterator[None]:
    """Wait until no other thread has the device, and have it meanwhile."""
    if _has_turn():
        yield
        return
    _take()
    try:
        yield
    finally:
        _give_up()


@contextmanager
def turn_given_up() -> Iterator[None]:
    """For a wait on another thread, which may need the device itself."""
    if not _has_turn():
        yield
        return
    _give_up()
    try:
        yield
    finally:
        _take()


def _has_turn() -> bool:
    return getattr(_local, "has_turn", False)


def _take() -> None:
    with _next_in_line:
        _device.acquire()
    _local.has_turn = True


def _give_up() -> None:
    _local.has_turn = False
    _device.release()
