"""How a server stops or pauses a model's work at its next token, without each function passing a callback down."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_callback: ContextVar[Callable[[], None] | None] = ContextVar("between_steps", default=None)


@contextmanager
def between_steps(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` before each decoding step and each batch in this thread. It may wait, or raise."""
    token = _callback.set(callback)
    try:
        yield
    finally:
        _callback.reset(token)


def pause() -> None:
    if callback := _callback.get():
        callback()
