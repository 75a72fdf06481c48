"""One worker runs the models. Requests that wait for it, and ask for the same thing, run together as one batch.

A CPU spends most of a decoding step reading weights, and reads them once for all the rows of a batch.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

from hybrid.hosting import limits
from hybrid.runtime.turns import device_turn
from hybrid.serve.refusals import Refusal

BATCH_INPUTS = 64
# After a batch, the worker waits this share of its time, up to so many seconds, for its clients' next requests.
# Otherwise the first to return would run alone, and all the rest would wait for it.
LINGER_SHARE, LINGER_SECONDS = 0.1, 0.05

OnPiece = Callable[[int, str], None]  # takes an input's index, and the next piece of its text


class Operation(Hashable, Protocol):
    """A model's method with its settings. Requests whose operations are equal may share a batch."""

    def __call__(self, inputs: list[Any], on_piece: OnPiece, /) -> Sequence[Any]: ...


class Piece(NamedTuple):
    of: int  # the input's index in its request
    text: str


class Abandoned(Exception):
    """Raised inside the model when nobody waits for the batch any more."""


class Job:
    """One request. Its events are any pieces, and then the list of its results."""

    def __init__(self, operation: Operation, inputs: Sequence[Any], streamed: bool = False) -> None:
        self.operation, self.inputs, self.streamed = operation, inputs, streamed
        self.abandoned = self.has_streamed = False
        self._loop, self._events = asyncio.get_running_loop(), asyncio.Queue[Any]()

    async def next_event(self) -> Any:
        event = await self._events.get()
        if isinstance(event, Exception):
            raise event
        return event

    def tell(self, event: Piece | Sequence[Any] | Exception) -> None:
        """For the worker's thread."""
        if not self.abandoned:
            self._loop.call_soon_threadsafe(self._events.put_nowait, event)


class Batcher:
    def __init__(self) -> None:
        self._waiting: list[Job] = []
        self._changed = threading.Condition()
        self._worker = ThreadPoolExecutor(1, "models")

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def submit(self, job: Job) -> None:
        with self._changed:
            if len(self._waiting) >= limits.WAITING:
                message = f"The queue is full, with {limits.WAITING} requests waiting. Try again in a moment."
                raise Refusal(message, 429, code="queue_full")
            self._waiting.append(job)
            self._changed.notify()
        self._worker.submit(self._run_next_batch)

    def withdraw(self, job: Job) -> None:
        """Its client has its answer, or has gone."""
        with self._changed:
            job.abandoned = True
            self._waiting = [each for each in self._waiting if each is not job]

    def _run_next_batch(self) -> None:
        if not (jobs := self._take()):  # they ran with an earlier batch
            return
        with device_turn():
            began = time.monotonic()
            _run(jobs)
        with self._changed:
            expected, linger = len(self._waiting) + len(jobs), LINGER_SHARE * (time.monotonic() - began)
            self._changed.wait_for(lambda: len(self._waiting) >= expected, min(linger, LINGER_SECONDS))

    def _take(self) -> list[Job]:
        """The oldest job, so that none starves, and those like it."""
        with self._changed:
            jobs, room = self._waiting[:1], BATCH_INPUTS
            for job in self._waiting:
                if job.operation == jobs[0].operation and (room := room - len(job.inputs)) >= 0 and job is not jobs[0]:
                    jobs.append(job)
            self._waiting = [job for job in self._waiting if job not in jobs]
        return jobs


def _run(jobs: list[Job]) -> None:
    """If a batch fails, each of its jobs runs alone, so that one client's bad text is no other's error."""
    owners = [(job, index) for job in jobs for index in range(len(job.inputs))]

    def on_piece(row: int, text: str) -> None:
        if all(job.abandoned for job in jobs):
            raise Abandoned
        job, index = owners[row]
        if job.streamed and text:
            job.has_streamed = True
            job.tell(Piece(index, text))

    try:
        results = iter(jobs[0].operation([job.inputs[index] for job, index in owners], on_piece))
    except Exception as error:
        for job in jobs:
            if len(jobs) == 1 or job.has_streamed:
                job.tell(error)
            elif not job.abandoned:
                _run([job])
        return
    for job in jobs:
        job.tell([next(results) for _ in job.inputs])
