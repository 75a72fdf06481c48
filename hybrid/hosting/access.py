"""Who may reach a server that asks for no key or login: this machine's programs, and no other site's page.

Any page in the user's browser can send requests to 127.0.0.1. Those name the page's site in `Origin` or, once its
owner has pointed its name at this machine (DNS rebinding), in `Host`.
"""

import ipaddress
import re
import socket
from collections.abc import Callable, Sequence
from typing import Any

from starlette.datastructures import Headers
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from hybrid.errors import HybridError

HOST_PATTERN = re.compile(r"\*|(\*\.)?[\w.-]+", re.ASCII)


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


class OtherSitesRefused:
    """ASGI middleware. `refusal` makes the response, from a message and a status."""

    def __init__(self, app: ASGIApp, hosts: Sequence[str], refusal: Callable[[str, int], Response]) -> None:
        self.app, self.hosts, self.refusal = app, hosts, refusal

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        # An IP address can't be rebound, so a server on 0.0.0.0 answers at each of its own.
        if not (_ip_address(_without_port(host)) or await self._trusts(host)):
            message = f"This server doesn't answer to the name {_without_port(host)!r}. {_cure(host)}"
            return await self.refusal(message, 400)(scope, receive, send)

        site = headers.get("origin", host).rpartition("://")[2]
        is_own_page = site == host or headers.get("sec-fetch-site") == "same-origin"  # a proxy may replace Host
        if not (is_own_page or is_loopback(_without_port(site)) or await self._trusts(site)):
            message = f"This server doesn't answer pages from {_without_port(site)!r}. {_cure(site)}"
            return await self.refusal(message, 403)(scope, receive, send)
        return await self.app(scope, receive, send)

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
