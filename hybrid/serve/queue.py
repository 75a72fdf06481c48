"""The one queue for the models. It batches like requests, takes turns between batches, and stops abandoned ones.

A CPU spends most of a decoding step reading weights, and reads them once for all the rows of a batch. So requests that
ask for the same thing run together. Each batch has a thread, in which its search can pause between two tokens while
another batch has the device.
"""

import asyncio
import threading
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from starlette.requests import Request

from hybrid.decoding.pausing import between_steps
from hybrid.runtime.turns import device_turn, turn_given_up
from hybrid.serve import limits
from hybrid.serve.refusals import Refusal

T = TypeVar("T")

HEARTBEAT_SECONDS = 0.5
TURN_SECONDS = 0.1  # for each request of a batch, so that all requests get the same share of the device
# How long a request lets a like batch run, in order to share the next one with that batch's clients.
PATIENCE_SECONDS = 5
# After a batch, the queue waits this share of its time, up to so many seconds, for its clients' next requests.
# Otherwise the first to return would run alone, and all the rest would wait for it.
LINGER_SHARE, LINGER_SECONDS = 0.1, 0.05
FULL = "The server's queue is full. Try again in a moment."
SUPERSEDED = "A newer request from the same client has taken this one's place."

# Takes an input's index and the next piece of its result. Says whether that input's client has gone.
OnPiece = Callable[[int, Any], bool]
Operation = Callable[[list[Any], OnPiece], Sequence[Any]]  # gives a result for each input


class Pending(NamedTuple):
    """The event of a job that has had nothing new to say for a heartbeat."""

    place: int  # among those that wait, from 1; 0 once it runs


class Piece(NamedTuple):
    of: int  # the input's index in its job
    value: Any


Event = Pending | Piece | list[Any]


class Abandoned(Exception):
    """Raised inside the model when nobody waits for its batch any more, or for most of it."""


@dataclass(eq=False)
class Job:
    """One request. Jobs whose operations are equal may share a batch."""

    operation: Operation
    inputs: Sequence[Any]
    cost: int = 0  # as `limits.COST` counts it
    streamed: bool = False
    client: Hashable | None = None  # a newer job with the same value ends this one
    typing: bool = False  # whether a keystroke asked for it, as for a suggestion. It then gives way to other work
    drops_rows: bool = False  # whether the operation stops working on an input when `on_piece` says it has been left
    abandoned: bool = False
    has_streamed: bool = False
    tell: Callable[[Event | Exception], object] = field(init=False)  # passes an event to its client, from any thread

    @property
    def is_long(self) -> bool:
        return self.cost > limits.SHORT_COST

    @property
    def gives_way(self) -> bool:
        return self.is_long or self.typing

    def is_like(self, other: "Job") -> bool:
        return self.operation == other.operation and not (self.gives_way or other.gives_way)


@dataclass(eq=False)
class _Batch:
    jobs: list[Job]
    began: float = field(default_factory=time.monotonic)


class Queue:
    def __init__(self) -> None:
        self._waiting: list[Job] = []
        self._batches: list[_Batch] = []
        self._starting = False  # whether a thread is waiting for the device, to begin the next batch
        self._turn_began = time.monotonic()
        self._long_turn = 0.0  # a step of a job that gives way may take seconds, and the next batch then gets as many
        self._changed = threading.Condition()  # guards all of the above
        self._threads = ThreadPoolExecutor(limits.RUNNING, "batch")

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def running(self) -> int:
        return sum(len(batch.jobs) for batch in self._batches)

    @property
    def full(self) -> bool:
        return self._is_full(typing=False)

    @property
    def seconds_without_progress(self) -> float:
        """How long it is since a running batch last paused between two steps."""
        return time.monotonic() - self._turn_began if self._batches else 0

    async def events(self, job: Job) -> AsyncGenerator[Event, None]:
        """Queue the job, and give its events. The last is the list of its results.

        Closing this is the one way to cancel: the job leaves the queue, or stops at its next token.
        """
        loop, events = asyncio.get_running_loop(), asyncio.Queue[Event | Exception]()
        job.tell = lambda event: job.abandoned or loop.call_soon_threadsafe(events.put_nowait, event)
        self._add(job)
        try:
            while True:
                try:
                    async with asyncio.timeout(HEARTBEAT_SECONDS):
                        event = await events.get()
                except TimeoutError:
                    event = Pending(self._place(job))
                if isinstance(event, Exception):
                    raise event
                yield event
                if isinstance(event, list):
                    return
        finally:
            self._withdraw(job)

    async def results(self, job: Job) -> list[Any]:
        async with aclosing(self.events(job)) as events:
            [results] = [event async for event in events if isinstance(event, list)]
        return results

    def refuse_all(self, message: str) -> None:
        """End every job, as the server is stopping."""
        with self._changed:
            for job in self._jobs():
                self._refuse(job, Refusal(message, 503))

    def _jobs(self) -> list[Job]:
        return [*self._waiting, *(job for batch in self._batches for job in batch.jobs)]

    def _is_full(self, typing: bool) -> bool:
        """Typing has places of its own, so that it can't take those of other requests."""
        return sum(job.typing == typing for job in self._waiting) >= limits.WAITING

    def _add(self, job: Job) -> None:
        with self._changed:
            for older in self._jobs():
                if job.client is not None and older.client == job.client:
                    self._refuse(older, Refusal(SUPERSEDED, 409, code="superseded"))
            if self._is_full(job.typing):
                raise Refusal(FULL, 429, code="queue_full")
            self._waiting.append(job)
            self._changed.notify()
            self._start_if_ready()

    def _refuse(self, job: Job, refusal: Refusal) -> None:
        job.tell(refusal)
        self._withdraw(job)

    def _withdraw(self, job: Job) -> None:
        with self._changed:
            job.abandoned = True
            self._waiting = [each for each in self._waiting if each is not job]

    def _place(self, job: Job) -> int:
        with self._changed:
            return self._waiting.index(job) + 1 if job in self._waiting else 0

    def _may_start(self, job: Job) -> bool:
        if job.typing and sum(batch.jobs[0].typing for batch in self._batches) >= limits.RUNNING_TYPING:
            return False
        if job.is_long:
            return not any(batch.jobs[0].is_long for batch in self._batches)
        recent = (batch for batch in self._batches if time.monotonic() - batch.began < PATIENCE_SECONDS)
        return not any(job.is_like(batch.jobs[0]) for batch in recent)

    def _start_if_ready(self) -> None:
        with self._changed:
            has_room = not self._starting and len(self._batches) < limits.RUNNING
            if has_room and any(map(self._may_start, self._waiting)):
                self._starting = True
                self._threads.submit(self._run_next_batch)

    def _take_batch(self) -> _Batch | None:
        """The oldest job that may start, so that none starves, with those like it."""
        with self._changed:
            self._starting = False
            if not (first := next(filter(self._may_start, self._waiting), None)):  # its client has gone
                return None
            batch, room = _Batch([first]), limits.TEXTS - len(first.inputs)
            for job in self._waiting:
                if job is not first and job.is_like(first) and len(job.inputs) <= room:
                    batch.jobs.append(job)
                    room -= len(job.inputs)
            self._waiting = [job for job in self._waiting if job not in batch.jobs]
            self._batches = [*self._batches, batch]
            self._turn_began = batch.began
            self._start_if_ready()
            return batch

    def _run_next_batch(self) -> None:
        """The batch is formed only once it has the device, so that it holds all who came meanwhile."""
        with device_turn():
            if not (batch := self._take_batch()):
                return
            self._run(batch.jobs)
            with self._changed:
                expected, linger = self.waiting + len(batch.jobs), LINGER_SHARE * (time.monotonic() - batch.began)
                self._batches = [each for each in self._batches if each is not batch]
                self._changed.wait_for(lambda: self.waiting >= expected, min(linger, LINGER_SECONDS))
        self._start_if_ready()

    def _run(self, jobs: list[Job]) -> None:
        """If a batch fails, each of its jobs runs alone, so that one client's bad text is no other's error."""
        owners = [(job, index) for job in jobs for index in range(len(job.inputs))]

        def on_piece(row: int, value: Any) -> bool:
            job, index = owners[row]
            if job.streamed and value:
                job.has_streamed = True
                job.tell(Piece(index, value))
            self._pause(jobs)
            return job.abandoned

        try:
            with between_steps(lambda: self._pause(jobs)):
                results = iter(jobs[0].operation([job.inputs[index] for job, index in owners], on_piece))
        except Abandoned:
            if wanted := [job for job in jobs if not job.abandoned]:
                self._run(wanted)
            return
        except Exception as error:
            for job in jobs:
                if len(jobs) == 1 or job.has_streamed:
                    job.tell(error)
                elif not job.abandoned:
                    self._run([job])
            return
        for job in jobs:
            job.tell([next(results) for _ in job.inputs])

    def _pause(self, jobs: list[Job]) -> None:
        """Between a batch's steps: give up the device if its turn is over, and stop if its clients have gone."""
        taken, gives_way = time.monotonic() - self._turn_began, jobs[0].gives_way
        if taken >= max(TURN_SECONDS * len(jobs), 0 if gives_way else self._long_turn):
            self._long_turn = taken if gives_way else 0
            with turn_given_up():
                self._start_if_ready()
            self._turn_began = time.monotonic()
        if _is_mostly_abandoned(jobs):
            raise Abandoned


def _is_mostly_abandoned(jobs: list[Job]) -> bool:
    """Whether a batch should stop, and begin again with the jobs that are still wanted.

    That loses their work so far, so it is done only if it halves the batch. All the new starts together then cost no
    more than the first.
    """
    wanted = [job for job in jobs if not job.abandoned]
    if any(job.drops_rows or job.has_streamed for job in wanted):
        return False
    return 2 * sum(len(job.inputs) for job in wanted) <= sum(len(job.inputs) for job in jobs)


async def unless_hung_up(request: Request, waiting: Awaitable[T]) -> T:
    """Starlette cancels a response whose client has gone, but not a route that is still waiting for its job."""
    # The body has been read, so the next message is the disconnection.
    answer, hung_up = asyncio.ensure_future(waiting), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([answer, hung_up], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise Refusal("The client has gone.", 499)
        return answer.result()
    finally:
        answer.cancel()
        hung_up.cancel()
