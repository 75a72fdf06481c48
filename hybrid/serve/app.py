"""The app: its routes, and what stands before them."""

from collections.abc import Sequence
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.middleware.cors import CORSMiddleware

from hybrid import __version__
from hybrid.errors import HybridError
from hybrid.serve import limits
from hybrid.serve.guard import Guard, trusted_hosts, trusted_origins
from hybrid.serve.infill import infill_routes
from hybrid.serve.models import ServedModels
from hybrid.serve.openai_routes import openai_routes
from hybrid.serve.operations import EmbedBody, FillBody, GenerateBody, PredictBody, ScoreBody, Texts
from hybrid.serve.queue import Queue, unless_hung_up
from hybrid.serve.refusals import add_handlers
from hybrid.serve.writer_operations import CompleteBody, ProofreadBody, RephraseBody

BODIES: dict[str, type[Texts]] = {
    "/fill": FillBody,
    "/complete": CompleteBody,
    "/rephrase": RephraseBody,
    "/proofread": ProofreadBody,
    "/generate": GenerateBody,
    "/score": ScoreBody,
    "/embed": EmbedBody,
    "/predict": PredictBody,
}
STUCK_SECONDS = 300  # far longer than any one step of a model
LIMITS = {
    "request_bytes": limits.REQUEST_BYTES,
    "texts": limits.TEXTS,
    "text_characters": limits.TEXT,
    "prompt_characters": limits.PROMPT,
    "fill_characters": limits.DRAFT,
    "score_characters": limits.SHORT_TEXT,
    "blanks": limits.BLANKS,
    "fill_tokens": limits.FILL_TOKENS,
    "new_tokens": limits.NEW_TOKENS,
    "cost": limits.COST,
    "waiting": limits.WAITING,
}


def build_app(
    models: Sequence[str | Path] = (),
    api_key: str | None = None,
    *,
    allowed_hosts: Sequence[str] = (),
    allowed_origins: Sequence[str] = (),
    device: str = "auto",
    dtype: str = "auto",
    backend: str = "auto",
    quantize: str | None = "auto",
) -> FastAPI:
    """Load the models, with the settings of `hybrid.load`. A request that names none gets the first.

    With no `api_key`, the app answers only to IP addresses, this machine's names and `allowed_hosts`. Pages from
    `allowed_origins` may call it from a browser, and need the key like anyone else.
    """
    hosts, origins = trusted_hosts(allowed_hosts), trusted_origins(allowed_origins, has_key=api_key is not None)
    if api_key is not None and not api_key.strip():
        raise HybridError("The API key is empty, so it would guard nothing. Give a key, or leave it out.")
    served = ServedModels(models, "", device=device, dtype=dtype, backend=backend, quantize=quantize)
    for name in served.names:
        served[name]  # so that a fault shows now, and no request waits for a download
    app = unguarded_app(served, Queue())
    app.add_middleware(Guard, keys=[api_key] if api_key else [], hosts=hosts, origins=origins)
    if origins:  # outside the guard, since a browser's preflight has no key, and a page should see why it is refused
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=("GET", "POST"),
            allow_headers=("*",),
            allow_private_network=True,
            expose_headers=("Retry-After",),
        )
    return app


def unguarded_app(models: ServedModels, queue: Queue) -> FastAPI:
    """The routes, to which the caller adds a `Guard`."""
    # FastAPI's own pages would load their scripts from another site.
    app = FastAPI(title="Hybrid", version=__version__, docs_url=None, redoc_url=None)
    app.state.queue = queue
    add_handlers(app)

    def add_route(path: str, kind: type[Texts]) -> None:
        @app.post(path, name=path[1:], description=kind.__doc__)
        async def answer(body: kind, request: Request) -> JSONResponse:  # type: ignore[valid-type]
            asked: Texts = body
            job = asked.queued(await models.loaded(asked.model), request)
            return JSONResponse(asked.answer(await unless_hung_up(request, queue.results(job))))

    for path, kind in BODIES.items():
        add_route(path, kind)
    app.include_router(openai_routes(models, queue))
    app.include_router(infill_routes(models, queue))

    @app.get("/health")
    async def health() -> JSONResponse:
        """It answers at once however busy the models are, and with 503 unless a request would be served."""
        status = _status(models, queue)
        report = {"status": status, "running": queue.running, "waiting": queue.waiting, "limits": LIMITS}
        return JSONResponse(report, 200 if status == "ok" else 503)

    return app


def _status(models: ServedModels, queue: Queue) -> str:
    if not models.is_loaded(models.names[0]):
        return "loading" if models.is_loading(models.names[0]) else "failed"
    if queue.seconds_without_progress > STUCK_SECONDS:
        return "stuck"
    return "full" if queue.full else "ok"
