"""The queue in which requests wait for a worker thread."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

from hybrid.errors import HybridError
from hybrid.hosting import limits
from hybrid.hosting.stopping import stopped_by
from hybrid.runtime.turns import device_turn

T = TypeVar("T")

HEARTBEAT = 0.5  # seconds
FULL = "The server's queue is full. Try again in a moment."
_END = object()


@dataclass(frozen=True)
class Pending:
    """A job has had nothing new to say for a heartbeat."""

    place: int  # among those that wait, from 1; 0 once it runs


class JobQueue:
    """Runs `limits.RUNNING` jobs at once, in the order of their arrival, and lets `limits.WAITING` more wait.

    Jobs that are `on_device` take turns at it, from one of their updates to the next.
    """

    def __init__(self, on_device: bool = False) -> None:
        self._turn = device_turn if on_device else nullcontext
        self._workers = ThreadPoolExecutor(limits.RUNNING)
        self._jobs: list[Future[None]] = []
        self._lock = threading.Lock()

    @property
    def full(self) -> bool:
        return len(self._unfinished()) >= limits.RUNNING + limits.WAITING

    async def run(self, work: Generator[T, None, None]) -> AsyncGenerator[T | Pending, None]:
        """What `work` yields in a worker. Closing this ends the job, at the latest at the model's next step."""
        loop, stop, outbox = asyncio.get_running_loop(), threading.Event(), asyncio.Queue[Any]()

        def advance() -> object:
            with self._turn():
                item = _END if stop.is_set() else next(work, _END)
                if stop.is_set():
                    work.close()  # its clean-up may use the device too
                    return _END
                return item

        def drain() -> None:
            with stopped_by(stop):
                for item in iter(advance, _END):
                    loop.call_soon_threadsafe(outbox.put_nowait, item)

        with self._lock:
            if self.full:
                raise HybridError(FULL)
            job = self._workers.submit(drain)
            self._jobs = [*self._unfinished(), job]
        job.add_done_callback(lambda _: stop.is_set() or loop.call_soon_threadsafe(outbox.put_nowait, _END))
        try:
            while True:
                try:
                    async with asyncio.timeout(HEARTBEAT):
                        item = await outbox.get()
                except TimeoutError:
                    item = Pending(self._place(job))
                if item is _END:
                    job.result()  # raises what the work raised
                    return
                yield item
        finally:
            stop.set()
            job.cancel()

    def _unfinished(self) -> list[Future[None]]:
        return [job for job in self._jobs if not job.done()]

    def _place(self, job: Future[None]) -> int:
        waiting = [each for each in self._unfinished() if not each.running()]
        return waiting.index(job) + 1 if job in waiting else 0
