"""Let Ctrl-C and SIGTERM wait for the end of the step, so that the run can save first."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def deferred() -> Iterator[list[int]]:
    """Gives the list in which signals collect. A second Ctrl-C isn't kept waiting."""
    received: list[int] = []

    def note(number: int, _: FrameType | None) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    # Python lets only the main thread handle signals.
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)


def stop(received: list[int]) -> BaseException:
    """What to raise now that the run is saved. The list is empty in a process that only heard from another."""
    return KeyboardInterrupt() if signal.SIGINT in received else SystemExit(128 + signal.SIGTERM)
