"""The queue keeps its limits, and work ends when nobody waits for it."""

import asyncio
import threading
from contextlib import aclosing

import pytest

from hybrid import HybridError
from hybrid.serve import limits
from hybrid.serve.models import ServedModels
from hybrid.serve.queue import Abandoned, Job, Pending, Piece, Queue


async def first_piece(events):
    while not isinstance(event := await anext(events), Piece):
        pass
    return event.value


@pytest.mark.parametrize("method", ["fill", "score"])
@pytest.mark.parametrize("stage", range(3), ids=["encoder", "aligned", "guided"])
def test_work_ends_when_nobody_waits_for_it(served, method, stage):
    guided, queue = served.names.guided, Queue()
    call = getattr(ServedModels([guided], "", device="cpu").stages(guided)[stage], method)
    begun, left, ended, outcomes = threading.Event(), threading.Event(), threading.Event(), []

    def operation(texts, _):
        begun.set()
        left.wait()
        try:
            outcomes.append(call(*texts))
        except Abandoned:
            outcomes.append("stopped")
        ended.set()
        return outcomes[-1:]

    async def leave():
        waiting = asyncio.create_task(queue.results(Job(operation, ["It is ___."])))
        await asyncio.to_thread(begun.wait)
        waiting.cancel()

    asyncio.run(leave())
    left.set()
    assert ended.wait(120) and outcomes == ["stopped"]
    assert asyncio.run(queue.results(Job(operation, ["It is ___."]))) == [call("It is ___.")]


def test_jobs_know_their_places_and_one_that_leaves_gives_up_its_own():
    queue, release, begun = Queue(), threading.Event(), []
    room = limits.RUNNING + limits.WAITING

    def job(index):
        def operation(inputs, on_piece):
            begun.append(index)
            on_piece(0, "begun")
            while not release.wait(0.01):
                on_piece(0, "")
            return inputs

        return queue.events(Job(operation, [index], streamed=True))

    async def last(events):
        async with aclosing(events):
            return [event async for event in events][-1:]

    async def crowd():
        jobs = [job(index) for index in range(room + 1)]
        for each in jobs[: limits.RUNNING]:
            await first_piece(each)
        *places, refusal = await asyncio.gather(*map(anext, jobs[limits.RUNNING :]), return_exceptions=True)
        assert places == [Pending(place + 1) for place in range(limits.WAITING)]
        assert isinstance(refusal, HybridError) and "queue is full" in str(refusal)

        await jobs.pop(limits.RUNNING).aclose()
        assert not queue.full and await anext(jobs[-2]) == Pending(limits.WAITING - 1)
        release.set()
        return await asyncio.gather(*map(last, jobs[:-1]))

    try:
        results = asyncio.run(crowd())
    finally:
        release.set()
    served = [index for index in range(room) if index != limits.RUNNING]
    assert begun == served and results == [[[index]] for index in served]
