"""The queue keeps its limits, and work ends when nobody waits for it."""

import asyncio
import threading

import pytest

from hybrid import HybridError
from hybrid.demo import Shelf
from hybrid.demo.jobs import JobQueue, Pending
from hybrid.hosting import limits
from hybrid.hosting.stopping import Stopped


async def results(updates):
    return [update async for update in updates if not isinstance(update, Pending)]


@pytest.mark.parametrize("method", ["fill", "score"])
@pytest.mark.parametrize("stage", range(3), ids=["encoder", "aligned", "guided"])
def test_work_ends_when_nobody_waits_for_it(guided, until, method, stage):
    shelf, queue = Shelf([guided], "", device="cpu"), JobQueue()
    call = getattr(shelf.stages(guided)[stage], method)
    left, outcomes = threading.Event(), []

    def work():
        yield "begun"
        left.wait()
        try:
            outcomes.append(call("It is ___."))
        except Stopped:
            outcomes.append("stopped")

    async def leave():
        updates = queue.run(work())
        while await anext(updates) != "begun":
            pass
        await updates.aclose()

    asyncio.run(leave())
    left.set()
    until(lambda: outcomes)
    assert outcomes == ["stopped"]

    asyncio.run(results(queue.run(work())))
    assert outcomes[1] == call("It is ___.")


def test_jobs_know_their_places_and_one_that_leaves_gives_up_its_own():
    queue, release, begun = JobQueue(), threading.Event(), []
    room = limits.RUNNING + limits.WAITING

    def work(index):
        begun.append(index)
        yield index
        release.wait()

    async def crowd():
        jobs = [queue.run(work(index)) for index in range(room + 1)]
        for index, job in enumerate(jobs[: limits.RUNNING]):
            while await anext(job) != index:
                pass
        *places, refusal = await asyncio.gather(*map(anext, jobs[limits.RUNNING :]), return_exceptions=True)
        assert places == [Pending(place + 1) for place in range(limits.WAITING)]
        assert isinstance(refusal, HybridError) and "queue is full" in str(refusal)

        await jobs[limits.RUNNING].aclose()
        assert not queue.full and await anext(jobs[room - 1]) == Pending(limits.WAITING - 1)
        release.set()
        await asyncio.gather(*map(results, jobs[:room]))

    try:
        asyncio.run(crowd())
    finally:
        release.set()
    assert set(range(room)) - set(begun) == {limits.RUNNING}
