"""The routes that the page's scripts use: their own files, and one stream of updates for each request.

These are no public interface. They stand outside Gradio's events, whose client reloads the page when a connection
drops, and can't tell a result from the inputs that it has outlived.
"""

import json
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from functools import partial
from typing import Any, NamedTuple

from pydantic import ConfigDict, ValidationError, validate_call
from starlette.concurrency import iterate_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import BaseRoute, Route
from starlette.staticfiles import StaticFiles

from hybrid.demo import benchmarks, compare, denoise, editor, kernels, score
from hybrid.demo.jobs import JobQueue, Pending
from hybrid.demo.markup import ASSETS, Updates
from hybrid.demo.page import Page
from hybrid.errors import HybridError

log = logging.getLogger("hybrid")

UNBUFFERED = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
MISUNDERSTOOD = "The server doesn't understand this request. Reload the page: your draft is kept."


class Action(NamedTuple):
    handler: Callable[..., Updates]
    context: tuple[Any, ...]  # its first arguments; the request gives the rest
    queue: JobQueue


def routes() -> list[BaseRoute]:
    """The assets have a Route, since a Mount finds no file behind a proxy that strips GRADIO_ROOT_PATH."""
    return [Route("/hybrid/assets/{path:path}", _asset), Route("/hybrid/{action}", _respond, methods=["POST"])]


async def _asset(request: Request) -> Response:
    """A browser must ask whether its copy is current, or after an upgrade it would run the old scripts."""
    response = await StaticFiles(directory=ASSETS).get_response(request.path_params["path"], request.scope)
    response.headers["Cache-Control"] = "no-cache"
    return response


def _action(page: Page, name: str, inputs: dict[str, Any]) -> Action:
    slow = partial(Action, context=(page.shelf,), queue=page.model_jobs)
    quick = partial(Action, context=(page.shelf,), queue=page.quick_jobs)
    actions = {
        "fill": slow(editor.fill),
        "weigh": slow(editor.weigh),
        "another": slow(editor.another),
        "write": slow(editor.write),
        "compare": slow(compare.compare),
        "peer": quick(compare.offer_peer),
        "score": slow(score.score),
        "denoise": (slow if inputs.get("mend") or inputs.get("objective") == "rtd" else quick)(denoise.denoise),
        "tiles": quick(kernels.tiles, context=()),
        "record": quick(benchmarks.draw, context=(page.records,)),
    }
    if name not in actions:
        raise HybridError(MISUNDERSTOOD)
    return actions[name]


async def _respond(request: Request) -> Response:
    if not await request.app.is_authenticated(request):
        return JSONResponse({"detail": "Not authenticated"}, 401)
    try:
        inputs = await request.json()
    except ValueError:
        inputs = None
    # Another site's page can't send this type of content unless the server has agreed to it first.
    if not isinstance(inputs, dict) or request.headers.get("content-type") != "application/json":
        return JSONResponse({"detail": "Send a JSON object."}, 400)
    events = _events(request.app.get_blocks(), request.path_params["action"], inputs)
    return StreamingResponse(events, headers=UNBUFFERED, media_type="text/event-stream")


async def _events(page: Page, name: str, inputs: dict[str, Any]) -> AsyncIterator[str]:
    """Server-sent events. The last has `done` or `error`, so a stream that ends without one was cut off."""

    def event(update: dict[str, Any]) -> str:
        return f"data: {json.dumps(update)}\n\n"

    try:
        if "model" in inputs:  # outside the queue, so that a download holds up nobody's writing
            async for status in iterate_in_threadpool(page.shelf.loading(inputs["model"])):
                yield event({"status": status})
        if name != "load":
            action = _action(page, name, inputs)
            async with aclosing(action.queue.run(_work(action, inputs))) as updates:
                async for update in updates:
                    yield event(_waiting(update.place) if isinstance(update, Pending) else update)
        yield event({"done": True})
    except HybridError as error:
        yield event({"error": str(error)})
    except Exception as error:
        log.exception("The demo failed on a request to %s.", name)
        yield event({"error": f"The server failed on this request ({type(error).__name__}). Its log has the details."})


def _work(action: Action, inputs: dict[str, Any]) -> Updates:
    """The handler's generator, not yet started. Its annotations check and convert the request's values."""
    checked = validate_call(config=ConfigDict(arbitrary_types_allowed=True))(action.handler)
    try:
        return checked(*action.context, **inputs)
    except ValidationError:
        raise HybridError(MISUNDERSTOOD) from None


def _waiting(place: int) -> dict[str, Any]:
    """An empty update tells the page that the connection is alive."""
    return {"status": f"The server is busy. You are number {place} in the queue…"} if place else {}
