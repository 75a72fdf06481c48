"""What every route does: find its model, check its texts, and wait for the worker."""

import asyncio
from collections.abc import Sequence
from typing import Any

from fastapi import Request
from pydantic import BaseModel, ConfigDict

from hybrid.api import Model
from hybrid.errors import HybridError
from hybrid.hosting import limits
from hybrid.hosting.shelf import Shelf
from hybrid.serve.batching import BATCH_INPUTS, Batcher, Job, Operation
from hybrid.serve.refusals import Refusal


class Body(BaseModel):
    """A parameter that a route doesn't declare is refused, never ignored."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    model: str | None = None  # by default, the first that is served

    def settings(self, *apart_from: str) -> dict[str, Any]:
        return self.model_dump(exclude={"model", *apart_from}, exclude_none=True)


class Service:
    def __init__(self, shelf: Shelf) -> None:
        self.shelf, self.batcher = shelf, Batcher()

    def name(self, asked: str | None) -> str:
        if asked is not None and asked not in self.shelf.names:
            served = ", ".join(map(repr, self.shelf.names))
            raise Refusal(f"That model isn't served here. Choose from {served}.", 404, "model", "model_not_found")
        return self.shelf.names[0] if asked is None else asked

    def model(self, asked: str | None) -> Model:
        return self.shelf[self.name(asked)]

    async def results(self, request: Request, operation: Operation, inputs: Sequence[Any]) -> list[Any]:
        job = Job(operation, inputs)
        results: list[Any] = await self.first_event(request, job)
        return results

    async def first_event(self, request: Request, job: Job) -> Any:
        """Queue the job. If its client hangs up meanwhile, it leaves the queue."""
        self.batcher.submit(job)
        # The body has been read, so the next message is the disconnection.
        event, hung_up = asyncio.ensure_future(job.next_event()), asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([event, hung_up], return_when=asyncio.FIRST_COMPLETED)
            if not event.done():
                raise Refusal("The client has gone.", 499)
            return event.result()
        except BaseException:
            self.batcher.withdraw(job)
            raise
        finally:
            event.cancel()
            hung_up.cancel()


def checked(text: str | list[str], param: str, limit: int = limits.TEXT, results_each: int = 1) -> list[str]:
    """One text or several as a list, if they are within the limits."""
    texts = [text] if isinstance(text, str) else text
    if not 0 < len(texts) * results_each <= BATCH_INPUTS:
        raise Refusal(
            f"The request asks for {len(texts) * results_each:,} results. Ask for 1 to {BATCH_INPUTS} in each.",
            param=param,
        )
    for index, each in enumerate(texts):
        try:
            limits.check(each, limit)
        except HybridError as error:
            raise Refusal(f"{param if isinstance(text, str) else f'{param}[{index}]'}: {error}", param=param) from None
    return texts
