"""The routes that the page's scripts use: their own files, and one stream of updates for each request.

These are no public interface. They stand outside Gradio's events, whose client reloads the page when a connection
drops, and can't tell a result from the inputs that it has outlived.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, closing
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.sse import EventSourceResponse
from pydantic import ConfigDict, ValidationError, validate_call
from starlette.concurrency import iterate_in_threadpool
from starlette.staticfiles import StaticFiles

from hybrid.demo import benchmarks, compare, denoise, editor, kernels, models, score, snippets
from hybrid.demo.markup import ASSETS, Updates
from hybrid.demo.page import Page
from hybrid.errors import HybridError
from hybrid.serve.queue import Job, OnPiece, Pending, Piece, Queue
from hybrid.serve.refusals import as_refusal

MISUNDERSTOOD = "The server doesn't understand this request. Reload the page: your draft is kept."
# These run no model, so they needn't wait for others' writing.
AT_ONCE = ("models", "size", "peer", "tiles", "record", "snippets")


def page_routes(page: Page) -> APIRouter:
    router = APIRouter(prefix="/hybrid", include_in_schema=False)

    @router.get("/assets/{path:path}")  # a Mount finds no file behind a proxy that strips GRADIO_ROOT_PATH
    async def asset(path: str, request: Request) -> Response:
        """A browser must ask whether its copy is current, or after an upgrade it would run the old scripts."""
        response = await StaticFiles(directory=ASSETS).get_response(path, request.scope)
        response.headers["Cache-Control"] = "no-cache"
        return response

    # FastAPI reads a body only if its type is JSON, which another site's page can't send without the server's consent.
    @router.post("/{action}", response_class=EventSourceResponse)
    async def respond(action: str, inputs: dict[str, Any]) -> Any:  # a stated type would refuse a lone surrogate
        """The last event has `done` or `error`, so a stream that ends without one was cut off.

        A request that follows the typing names its `sender`. It gives way to other work, and to that sender's next.
        """
        try:
            sender = str(inputs.pop("sender", ""))
            if "model" in inputs:  # outside the queue, so that a download holds up nobody's writing
                async for status in iterate_in_threadpool(page.models.loading(inputs["model"])):
                    yield {"status": status}
            if action != "load":
                work = _work(page, action, inputs)
                queued = _runs_a_model(action, inputs)
                updates = _queued(page.jobs, work, sender) if queued else iterate_in_threadpool(work)
                async with aclosing(updates):  # type: ignore[type-var]
                    async for update in updates:
                        yield update
            yield {"done": True}
        except Exception as error:
            yield {"error": str(as_refusal(error))}

    return router


def _work(page: Page, action: str, inputs: dict[str, Any]) -> Updates:
    """The handler's generator, not yet started. Its annotations check and convert the request's values."""
    handlers: dict[str, Callable[..., Updates]] = {
        "fill": editor.fill,
        "weigh": editor.weigh,
        "another": editor.another,
        "write": editor.write,
        "complete": editor.complete,
        "rephrase": editor.rephrase,
        "proofread": editor.proofread,
        "models": models.on_request,
        "size": models.size,
        "snippets": snippets.snippets,
        "compare": compare.compare,
        "peer": compare.offer_peer,
        "score": score.score,
        "denoise": denoise.denoise,
        "tiles": kernels.tiles,
        "record": benchmarks.draw,
    }
    if action not in handlers:
        raise HybridError(MISUNDERSTOOD)
    context = {"tiles": (), "snippets": (), "record": (page.records,)}.get(action, (page.models,))
    try:
        return validate_call(config=ConfigDict(arbitrary_types_allowed=True))(handlers[action])(*context, **inputs)
    except ValidationError:
        raise HybridError(MISUNDERSTOOD) from None


def _runs_a_model(action: str, inputs: dict[str, Any]) -> bool:
    if action == "denoise":
        return bool(inputs.get("mend")) or inputs.get("objective") == "rtd"
    return action not in AT_ONCE


async def _queued(queue: Queue, work: Updates, sender: str) -> AsyncIterator[dict[str, Any]]:
    """An empty update tells the page that the connection is alive."""

    def operation(_: list[None], on_piece: OnPiece) -> list[None]:
        with closing(work):  # here, since its clean-up may use the device too
            for update in work:
                on_piece(0, update)
        return [None]

    job = Job(operation, [None], streamed=True, client=sender or None, typing=bool(sender))
    async with aclosing(queue.events(job)) as events:
        async for event in events:
            if isinstance(event, Piece):
                yield event.value
            elif isinstance(event, Pending):
                status = f"The server is busy. You are number {event.place} in the queue…"
                yield {"status": status} if event.place else {}
