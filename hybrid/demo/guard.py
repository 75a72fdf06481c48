"""Keeps the server from storing a visitor's files, or fetching an address for one.

Gradio does both for any app, with or without a file component: through its file routes, and for any argument that is
shaped like a file. The guard also turns an endpoint's request away, in Gradio's own manner, while the queue is full.
"""

import json
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hybrid.demo.jobs import FULL
from hybrid.hosting import limits

# What the page and the clients use under /gradio_api/. A route that a later Gradio adds is closed too.
OPEN_ROUTES = {
    *("queue", "call", "cancel", "reset", "heartbeat", "info", "openapi.json"),
    *("startup-events", "app_id", "login_check", "user", "token", "dev"),
}


class Guard:
    """ASGI middleware."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        _, in_api, route = scope["path"].partition("/gradio_api/")
        if in_api and route.split("/")[0] not in OPEN_ROUTES:
            return await JSONResponse({"detail": "Not Found"}, 404)(scope, receive, send)
        if scope["method"] != "POST":
            return await self.app(scope, receive, send)

        try:
            body = await _read(Request(scope, receive))
        except ClientDisconnect:
            return None
        if body is None:
            limit = limits.TEXT if in_api else limits.DRAFT
            refusal = _refusal(f"The request is too large. The limit here is {limit:,} characters of text.")
        elif in_api and _names_a_file(body):
            refusal = _refusal("This server takes texts, not files or addresses.")
        elif route.startswith(("queue/join", "call/")) and scope["app"].get_blocks().model_jobs.full:
            refusal = JSONResponse({"detail": FULL}, 503)
        else:
            return await self.app(scope, _replaying(body, receive), send)
        return await refusal(scope, receive, send)


async def _read(request: Request) -> bytes | None:
    """None if it is over the limit. The rest is still read, and dropped, or the client would miss the answer."""
    body = b""
    async for chunk in request.stream():
        if len(body) <= limits.REQUEST_BYTES:
            body += chunk
    return body if len(body) <= limits.REQUEST_BYTES else None


def _names_a_file(body: bytes) -> bool:
    objects: list[dict[str, Any]] = []
    try:
        json.loads(body, object_hook=objects.append)
    except ValueError:
        return False  # Gradio refuses it
    return any("path" in each for each in objects)


def _refusal(message: str) -> JSONResponse:
    """In the form of a validator's verdict, whose message `gradio_client` passes on."""
    verdict = {"__type__": "validate", "is_valid": False, "parameter_name": "text", "message": message}
    return JSONResponse({"detail": [verdict]}, 422)


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
