"""Ends a fill or a score that nobody waits for. Unlike a stream, it has no pieces between which to stop."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from hybrid.api import Model

_stop: ContextVar[threading.Event | None] = ContextVar("stop", default=None)


class Stopped(Exception):
    """Raised inside the model, to unwind it."""


def make_stoppable(model: Model) -> Model:
    """Every step of a search, and every batch of a score, passes through the head."""
    if model.bundle.has_lm_head:
        model.network.get_submodule("head").register_forward_pre_hook(_check)
    return model


@contextmanager
def stopped_by(event: threading.Event) -> Iterator[None]:
    """Once the event is set, a stoppable model raises `Stopped` at its next step in this thread."""
    token = _stop.set(event)
    try:
        yield
    finally:
        _stop.reset(token)


def _check(*_: object) -> None:
    if (event := _stop.get()) and event.is_set():
        raise Stopped
