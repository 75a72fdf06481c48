"""Refuse a request that lacks the API key, or is too large, before its body is read."""

import hmac

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hybrid.hosting import limits
from hybrid.serve.refusals import Refusal

OPEN_ROUTE = "/health"  # a load balancer has no key


class Guard:
    """ASGI middleware."""

    def __init__(self, app: ASGIApp, api_key: str | None) -> None:
        self.app, self.api_key = app, api_key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers = Headers(scope=scope)
        if scope["path"] != OPEN_ROUTE and not self._has_key(headers):
            message = "The API key is missing or wrong. Send it in the header Authorization: Bearer KEY."
            return await Refusal(message, 401, code="invalid_api_key").response()(scope, receive, send)
        if int(headers.get("content-length", 0)) > limits.REQUEST_BYTES:
            return await _too_large().response()(scope, receive, send)

        size = 0

        async def receive_counted() -> Message:
            """A chunked body states no length."""
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > limits.REQUEST_BYTES:
                raise _too_large()
            return message

        return await self.app(scope, receive_counted, send)

    def _has_key(self, headers: Headers) -> bool:
        if self.api_key is None:
            return True
        scheme, _, key = headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(key.encode("latin-1"), self.api_key.encode())


def _too_large() -> Refusal:
    return Refusal(f"The request is over the limit of {limits.REQUEST_BYTES:,} bytes. Send fewer texts in each.", 413)
