"""Lets a visitor stop a fill or a score, which has no pieces between which Gradio could end it."""

import threading
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

from hybrid.api import Model
from hybrid.demo import limits

R = TypeVar("R")
S = TypeVar("S")

BEAT = 0.5  # seconds

_worker = threading.local()


class Stopped(Exception):
    """Ends work that nobody waits for."""


def make_stoppable(model: Model) -> Model:
    """Every step of a search, and every batch of a score, passes through the head."""
    if model.bundle.has_lm_head:
        model.network.get_submodule("head").register_forward_pre_hook(_check)
    return model


def stoppable(work: Callable[[], R], meanwhile: S) -> Generator[S, None, R]:
    """Yields `meanwhile` now and then, and returns the result. Closing it ends the work at the model's next step."""
    stop = threading.Event()

    def run() -> R:
        _worker.stop = stop
        return work()

    future = _workers().submit(run)
    try:
        yield meanwhile
        while not wait([future], BEAT).done:
            yield meanwhile
        return future.result()
    finally:
        stop.set()


@cache
def _workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(limits.RUNNING)


def _check(*_: object) -> None:
    if hasattr(_worker, "stop") and _worker.stop.is_set():
        raise Stopped
