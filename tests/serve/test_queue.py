"""The queue keeps its limits, and work ends when nobody waits for it."""

import asyncio
import threading
import time
from contextlib import AsyncExitStack, aclosing

import pytest

from hybrid import HybridError
from hybrid.decoding.pausing import pause
from hybrid.runtime.turns import device_turn
from hybrid.serve import limits
from hybrid.serve.models import ServedModels
from hybrid.serve.queue import Abandoned, Job, Pending, Piece, Queue
from hybrid.serve.refusals import Refusal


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


def endless(begun, **settings):
    """A job that goes on until it is ended."""

    def operation(inputs, on_piece):
        begun.append(inputs)
        on_piece(0, "begun")
        while True:
            time.sleep(0.005)
            pause()

    return Job(operation, [settings.get("client")], streamed=True, **settings)


def test_a_newer_job_ends_its_clients_older_one_and_nobody_elses():
    queue, begun = Queue(), []

    async def type_on():
        async with AsyncExitStack() as stack:

            def ask(client):
                events = queue.events(endless(begun, client=client, typing=True))
                stack.push_async_callback(events.aclose)
                return events

            running, other, waiting = ask("ann"), ask("bob"), ask("cy")
            await first_piece(running), await first_piece(other)
            assert await anext(waiting) == Pending(1)
            for client, older in ("cy", waiting), ("ann", running):
                await anext(newer := ask(client))
                with pytest.raises(Refusal, match="newer request") as refusal:
                    await first_piece(older)
                assert (refusal.value.status, refusal.value.code) == (409, "superseded")
            assert await anext(other) == Pending(0) and await anext(newer) == Pending(1)

    asyncio.run(type_on())
    assert begun[:3] == [["ann"], ["bob"], ["cy"]]


def test_typing_takes_neither_the_places_nor_the_turns_of_other_jobs():
    queue, begun, room = Queue(), [], limits.RUNNING_TYPING + limits.WAITING

    async def crowd():
        typists = [queue.events(endless(begun, typing=True)) for _ in range(room + 1)]
        try:
            for each in typists[: limits.RUNNING_TYPING]:
                await first_piece(each)
            *_, refusal = await asyncio.gather(*map(anext, typists), return_exceptions=True)
            assert refusal.code == "queue_full" and queue.waiting == limits.WAITING and not queue.full
            async with asyncio.timeout(60):
                return await queue.results(Job(lambda inputs, _: inputs, ["a fill"])), len(begun)
        finally:
            for each in reversed(typists):
                await each.aclose()

    assert asyncio.run(crowd()) == (["a fill"], limits.RUNNING_TYPING)


@pytest.mark.parametrize(("leaving", "batches"), [(1, ["abcd"]), (2, ["abcd", "cd"]), (3, ["abcd", "d"])])
def test_a_batch_that_half_of_its_clients_have_left_begins_again_without_them(leaving, batches):
    queue, begun, left, seen = Queue(), threading.Event(), threading.Event(), []

    def operation(inputs, _):
        seen.append("".join(inputs))
        begun.set()
        left.wait()
        pause()
        return [each.upper() for each in inputs]

    async def leave():
        with device_turn():  # so that all four are waiting when the batch is formed
            tasks = [asyncio.create_task(queue.results(Job(operation, [each]))) for each in "abcd"]
            await asyncio.sleep(0)
        await asyncio.to_thread(begun.wait)
        for task in tasks[:leaving]:
            task.cancel()
        await asyncio.wait(tasks[:leaving])
        left.set()
        return await asyncio.gather(*tasks[leaving:])

    assert asyncio.run(leave()) == [[each] for each in "ABCD"[leaving:]] and seen == batches
