"""What Gradio adds to the server's guard: a login in place of a key, and routes to keep closed.

With or without a file component, Gradio stores a visitor's files and fetches addresses for one: through its file
routes, and for any argument that is shaped like a file.
"""

import json
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

from fastapi import HTTPException, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp

from hybrid.serve import limits
from hybrid.serve.guard import Guard, route_path
from hybrid.serve.queue import FULL, Queue
from hybrid.serve.refusals import Refusal

API = "gradio_api/"
# What the page and the clients use under /gradio_api/. A route that a later Gradio adds is closed too.
OPEN_ROUTES = {"queue", "call", "cancel", "reset", "heartbeat", "info", "openapi.json", "app_id", "login_check", "user"}
# What a visitor needs in order to log in. At / and /config, Gradio gives a stranger only its login form.
LOGIN_ROUTES = {"", "config", "login", "logout", "theme.css", "favicon.ico", "manifest.json"}
STATIC_FILES = ("assets/", "static/", "svelte/", "hybrid/assets/")


class PageGuard(Guard):
    """`keys` are the logins as USER:PASSWORD, for programs that keep no cookie."""

    wrong_key = "The login is missing or wrong. Log in, or send the header Authorization: Bearer USER:PASSWORD."

    def __init__(
        self,
        app: ASGIApp,
        keys: Sequence[str],
        hosts: Sequence[str],
        is_logged_in: Callable[[Request], Awaitable[bool]],
    ) -> None:
        super().__init__(app, keys, hosts)
        self.is_logged_in = is_logged_in

    async def check(self, request: Request) -> None:
        await super().check(request)
        _, in_api, route = request.scope["path"].partition(f"/{API}")
        if in_api and route.split("/")[0] not in OPEN_ROUTES:
            raise Refusal("This server has no such route.", 404)

    async def needs_no_key(self, request: Request) -> bool:
        path = route_path(request)
        return path in LOGIN_ROUTES or path.startswith(STATIC_FILES) or await self.is_logged_in(request)

    def too_large(self, request: Request) -> Response:
        if not route_path(request).startswith(API):
            return super().too_large(request)
        message = f"The request is too large. A text here has at most {limits.TEXT:,} characters, or {limits.DRAFT:,} "
        return JSONResponse({"detail": _verdict(f"{message}to fill.")}, 422)


def call_checker(queue: Queue) -> Callable[[Request], Awaitable[None]]:
    """A dependency of Gradio's routes. It refuses in Gradio's own manner, which `gradio_client` understands."""

    async def check_call(request: Request) -> None:
        _, in_api, route = request.scope["path"].partition(f"/{API}")
        if not (in_api and request.method == "POST"):
            return
        objects: list[dict[str, Any]] = []
        with suppress(ValueError):  # Gradio refuses what isn't JSON
            json.loads(await request.body(), object_hook=objects.append)
        if any("path" in each for each in objects):
            raise HTTPException(422, _verdict("This server takes texts, not files or addresses."))
        if route.startswith(("queue/join", "call/")) and queue.full:
            raise HTTPException(503, FULL)

    return check_call


def _verdict(message: str) -> list[dict[str, Any]]:
    """In the form of a validator's, whose message `gradio_client` passes on."""
    return [{"__type__": "validate", "is_valid": False, "parameter_name": "text", "message": message}]
