"""The app: its models, its routes and what stands before them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fastapi import FastAPI

from hybrid import __version__
from hybrid.errors import HybridError
from hybrid.hosting import limits
from hybrid.hosting.access import OtherSitesRefused, trusted_hosts
from hybrid.hosting.shelf import Shelf
from hybrid.serve.batching import BATCH_INPUTS
from hybrid.serve.guard import OPEN_ROUTE, Guard
from hybrid.serve.openai_routes import openai_routes
from hybrid.serve.plain_routes import plain_routes
from hybrid.serve.refusals import Refusal, add_handlers
from hybrid.serve.service import Service

LIMITS = {
    "request_bytes": limits.REQUEST_BYTES,
    "texts": BATCH_INPUTS,
    "text_characters": limits.TEXT,
    "score_characters": limits.SHORT_TEXT,
    "blanks": limits.BLANKS,
    "fill_tokens": limits.FILL_TOKENS,
    "new_tokens": limits.NEW_TOKENS,
    "waiting": limits.WAITING,
}


def build_app(
    models: Sequence[str | Path] = (), api_key: str | None = None, *, allowed_hosts: Sequence[str] = (), **options: Any
) -> FastAPI:
    """Load the models, with `options` as for `hybrid.load`. A request that names none gets the first.

    With no `api_key`, the app answers only to IP addresses, this machine's names and `allowed_hosts`.
    """
    hosts = trusted_hosts(allowed_hosts)
    if api_key is not None and not api_key.strip():
        raise HybridError("The API key is empty, so it would guard nothing. Give a key, or leave it out.")
    service = Service(Shelf(models, "", **options))
    for name in service.shelf.names:
        service.model(name)  # so that a fault shows now, and no request waits for a download

    # FastAPI's own pages would load their scripts from another site.
    app = FastAPI(title="Hybrid", version=__version__, docs_url=None, redoc_url=None)
    app.add_middleware(Guard, api_key=api_key)
    if api_key is None:  # another site's page has no key to send
        app.add_middleware(OtherSitesRefused, hosts=hosts, refusal=lambda *reason: Refusal(*reason).response())
    add_handlers(app)
    app.include_router(plain_routes(service))
    app.include_router(openai_routes(service))

    @app.get(OPEN_ROUTE)
    async def health() -> dict[str, Any]:
        """It needs no key, and answers at once however busy the models are."""
        return {"status": "ok", "waiting": service.batcher.waiting, "limits": LIMITS}

    return app
