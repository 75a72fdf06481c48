"""Who may reach the server: whoever has a key or, if it asks for none, this machine's programs and pages.

Any page in the user's browser can send requests to 127.0.0.1. Those name the page's site in `Origin` or, once its
owner has pointed its name at this machine (DNS rebinding), in `Host`.
"""

import hmac
import ipaddress
import re
import socket
from collections.abc import Sequence
from typing import Any

from starlette.datastructures import Headers
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hybrid.errors import HybridError
from hybrid.serve import limits
from hybrid.serve.refusals import Refusal

HOST_PATTERN = re.compile(r"\*|(\*\.)?[\w.-]+", re.ASCII)
ORIGIN_PATTERN = re.compile(r"[a-z][a-z\d+.-]*://([\w.-]+|\[[\da-f:]+\])(:\d+)?", re.ASCII)


class Guard:
    """ASGI middleware, which stands before every route. With `keys` it needs no `hosts`, as no other site has a key."""

    wrong_key = "The API key is missing or wrong. Send it in the header Authorization: Bearer KEY."

    def __init__(self, app: ASGIApp, keys: Sequence[str], hosts: Sequence[str], origins: Sequence[str] = ()) -> None:
        self.app = RequestBodyLimitMiddleware(app, limits.REQUEST_BYTES)
        self.keys, self.hosts, self.origins = keys, hosts, origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request, too_large = Request(scope), False
        try:
            await self.check(request)
        except Refusal as refusal:
            return await refusal.response()(scope, receive, send)

        async def send_with_reason(message: Message) -> None:
            """Starlette's refusal of a large body doesn't say what the limit is, so ours takes its place."""
            nonlocal too_large
            if message.get("status") == 413:
                too_large = True
                await self.too_large(request)(scope, receive, send)
            if not too_large:
                await send(message)

        return await self.app(scope, receive, send_with_reason)

    async def check(self, request: Request) -> None:
        if not self.keys:
            await self._check_site(request.headers)
        elif not (await self.needs_no_key(request) or self._has_key(request.headers)):
            raise Refusal(self.wrong_key, 401, code="invalid_api_key")

    async def needs_no_key(self, request: Request) -> bool:
        return route_path(request) == "health"  # a load balancer has none

    def too_large(self, request: Request) -> Response:
        message = f"The request is over the limit of {limits.REQUEST_BYTES:,} bytes. Send less text in each."
        return Refusal(message, 413).response()

    def _has_key(self, headers: Headers) -> bool:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        matches = (hmac.compare_digest(given.encode("latin-1"), key.encode()) for key in self.keys)
        return scheme.lower() == "bearer" and any(matches)

    async def _check_site(self, headers: Headers) -> None:
        host = headers.get("host", "")
        # An IP address can't be rebound, so a server on 0.0.0.0 answers at each of its own.
        if not (_ip_address(_without_port(host)) or await self._trusts(host)):
            raise Refusal(f"This server doesn't answer to the name {_without_port(host)!r}. {_cure(host)}")
        if headers.get("origin") in self.origins:
            return
        site = headers.get("origin", host).rpartition("://")[2]
        is_own_page = site == host or headers.get("sec-fetch-site") == "same-origin"  # a proxy may replace Host
        if not (is_own_page or is_loopback(_without_port(site)) or await self._trusts(site)):
            cure = f"{_cure(site)} For a page that another server sends, use hybrid serve --allow-origin."
            raise Refusal(f"This server doesn't answer pages from {_without_port(site)!r}. {cure}", 403)

    async def _trusts(self, host: str) -> bool:
        """Starlette decides. Its own refusal is dropped, since that gives no cure."""
        passed = False

        async def accept(*_: object) -> None:
            nonlocal passed
            passed = True

        async def ignore(*_: object) -> Any:
            pass

        scope = {"type": "http", "headers": [(b"host", host.encode("latin-1"))]}
        await TrustedHostMiddleware(accept, self.hosts, www_redirect=False)(scope, ignore, ignore)
        return passed


def route_path(request: Request) -> str:
    """The path within the app, which may be mounted in another or stand behind a proxy. It has no leading slash."""
    root = request.scope.get("root_path", "")
    return f"{request.scope['path']}/".removeprefix(f"{root}/").strip("/")


def is_loopback(host: str) -> bool:
    """Whether only this machine can reach a server that listens there."""
    address = _ip_address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def trusted_hosts(allowed: Sequence[str]) -> list[str]:
    """This machine's own names, and the `allowed` ones. IP addresses need no listing."""
    names = [allowed] if isinstance(allowed, str) else list(allowed)
    for name in names:
        if not (HOST_PATTERN.fullmatch(name) or _ip_address(name)):
            raise HybridError(
                f"{name!r} isn't a host's name. Give one with no scheme or port, such as demo.example.com or "
                "*.example.com."
            )
    return ["localhost", "*.localhost", socket.gethostname(), *names]


def trusted_origins(allowed: Sequence[str], has_key: bool) -> list[str]:
    """As a browser spells them in the header Origin, which is in lower case and leaves out a scheme's usual port."""
    origins = [origin.lower().removesuffix("/") for origin in ([allowed] if isinstance(allowed, str) else allowed)]
    if "*" in origins and not has_key:
        raise HybridError(
            "With the origin * and no key, any page that you visit could use the models. Name the origins, or set "
            "HYBRID_API_KEY."
        )
    for origin in origins:
        if not (origin == "*" or ORIGIN_PATTERN.fullmatch(origin)):
            raise HybridError(
                f"{origin!r} isn't an origin. Give a scheme, a host and any port, with no path, such as "
                "https://notes.example.com or http://localhost:5173."
            )
    return [re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin) for origin in origins]


def _cure(host: str) -> str:
    name = _without_port(host)
    return f"If that is yours, start the server with --allow-host {name}, or in Python with allowed_hosts=[{name!r}]."


def _without_port(host: str) -> str:
    return re.sub(r":\d+$", "", host)


def _ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host.removeprefix("[").removesuffix("]"))
    except ValueError:
        return None
