"""/v1/completions, /v1/embeddings and /v1/models, as OpenAI's clients call them."""

import base64
import json
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from typing import Any, Literal

import numpy as np
from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response
from fastapi.sse import EventSourceResponse, format_sse_event
from pydantic import model_validator

from hybrid.api import Model
from hybrid.inference.generating import Completion
from hybrid.requests.writing import EmbedRequest
from hybrid.serve import limits
from hybrid.serve.completions import Choice, CompletionsBody
from hybrid.serve.models import ServedModels
from hybrid.serve.operations import Body, checked, embedding, refuse_token_ids
from hybrid.serve.queue import Event, Job, Pending, Piece, Queue, unless_hung_up
from hybrid.serve.refusals import Refusal, as_refusal

PADDING = 64  # with include_obfuscation, an event's size is a multiple of this, and so doesn't give its text away


class EmbeddingsBody(Body):
    input: str | tuple[str, ...]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None
    user: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _is_text(cls, values: Any) -> Any:
        return refuse_token_ids(values, "input", "In LangChain, add check_embedding_ctx_length=False.")

    def job(self, model: Model) -> Job:
        return embedding(model, checked(self.input, "input", most=limits.EMBEDDINGS), EmbedRequest())


def openai_routes(models: ServedModels, queue: Queue) -> APIRouter:
    router, started = APIRouter(prefix="/v1"), int(time.time())

    def described(name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": started, "owned_by": "hybrid"}

    @router.get("/models")
    async def list_models() -> JSONResponse:
        return JSONResponse({"object": "list", "data": [described(name) for name in models.names]})

    @router.get("/models/{name:path}")
    async def model(name: str) -> JSONResponse:
        return JSONResponse(described(models.chosen(name)))

    @router.post("/completions")
    async def completions(body: CompletionsBody, request: Request) -> Response:
        """Continue each prompt or, with a `suffix`, write what stands between the two."""
        model = await models.loaded(body.model)
        job = body.queued(model, request)
        head = {"id": f"cmpl-{uuid.uuid4().hex}", "object": "text_completion", "created": int(time.time())}
        head["model"] = models.chosen(body.model)
        echoes = [prompt if body.echo else "" for prompt, *_ in job.inputs]
        read = body.prompt_tokens(model.bundle)
        if not body.stream:
            results = await unless_hung_up(request, queue.results(job))
            choices = [_choice(at, echoes[at] + each.text, each) for at, each in enumerate(results)]
            return JSONResponse(head | {"choices": choices, "usage": _usage(read, results)})

        job.streamed = True
        events = queue.events(job)
        first = await unless_hung_up(request, _next_news(events))  # so that a refusal has its status

        def chunk(**fields: Any) -> bytes:
            return _event(head | fields, padded=body.stream_options.include_obfuscation)

        async def chunks() -> AsyncIterator[bytes]:
            event, unsent = first, dict(enumerate(echoes))
            async with aclosing(events):
                try:
                    while isinstance(event, Piece):
                        yield chunk(choices=[_choice(event.of, unsent.pop(event.of, "") + event.value)])
                        event = await _next_news(events)
                except Exception as error:  # the status has been sent
                    yield _event(as_refusal(error).body)
                    return
            for at, each in enumerate(event):
                yield chunk(choices=[_choice(at, unsent.pop(at, ""), each)])
            if body.stream_options.include_usage:
                yield chunk(choices=[], usage=_usage(read, event))
            yield format_sse_event(data_str="[DONE]")

        return EventSourceResponse(chunks(), headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"})

    @router.post("/embeddings")
    async def embeddings(body: EmbeddingsBody, request: Request) -> JSONResponse:
        """The vectors of `Model.embed`, which only some models normalise."""
        model = await models.loaded(body.model)
        job, tokenizer = body.queued(model, request), model.bundle.format.source_tokenizer
        vectors = await unless_hung_up(request, queue.results(job))
        if body.dimensions not in (None, len(vectors[0])):
            message = f"This model's vectors have {len(vectors[0])} dimensions, and can't be resized. Leave that out."
            raise Refusal(message, param="dimensions", code="unsupported_parameter")
        if body.encoding_format == "base64":
            vectors = [base64.b64encode(np.array(vector, "<f4").tobytes()).decode() for vector in vectors]
        data = [{"object": "embedding", "index": at, "embedding": vector} for at, vector in enumerate(vectors)]
        tokens = sum(len(tokenizer.wrap(each)) for each in tokenizer.encode(job.inputs))
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return JSONResponse({"object": "list", "data": data, "model": models.chosen(body.model), "usage": usage})

    @router.post("/chat/completions", include_in_schema=False)
    async def chat() -> None:
        raise Refusal("These models don't chat. Send a prompt to /v1/completions.", 404)

    return router


async def _next_news(events: AsyncGenerator[Event, None]) -> Piece | list[Any]:
    while isinstance(event := await anext(events), Pending):
        pass
    return event


def _choice(index: int, text: str, finished: Choice | Completion | None = None) -> dict[str, Any]:
    reason = finished and ("length" if finished.cut_off else "stop")
    logprobs = finished.logprobs if isinstance(finished, Choice) else None
    return {"index": index, "text": text, "logprobs": logprobs, "finish_reason": reason}


def _usage(read: int, choices: Sequence[Choice | Completion]) -> dict[str, int]:
    written = sum(each.tokens for each in choices)
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _event(data: dict[str, Any], padded: bool = False) -> bytes:
    if padded:
        data = data | {"obfuscation": "x" * (-len(json.dumps(data)) % PADDING)}
    return format_sse_event(data_str=json.dumps(data))
