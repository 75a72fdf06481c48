"""/v1/completions, /v1/embeddings and /v1/models, as OpenAI's clients call them."""

import base64
import json
import logging
import time
import uuid
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any, Literal

import numpy as np
from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse
from pydantic import BaseModel, ConfigDict

from hybrid.hosting import limits
from hybrid.inference.generating import Completion
from hybrid.serve import operations
from hybrid.serve.batching import Job, Piece
from hybrid.serve.infilling import Infill
from hybrid.serve.plain_routes import Count, Sampling, check_samples_differ
from hybrid.serve.refusals import Refusal, as_refusal
from hybrid.serve.service import Body, Service, checked

log = logging.getLogger("hybrid")

MAX_TOKENS = 16  # OpenAI's default
# What Hybrid can't do, and the value that asks for nothing. Clients send those values unasked.
UNSUPPORTED: dict[str, Any] = {
    "best_of": 1,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "logit_bias": {},
    "logprobs": None,
}
UNSUPPORTED_WITH_SUFFIX: dict[str, Any] = {
    "top_p": 1,
    "top_k": 0,
    "repetition_penalty": 1,
    "no_repeat_ngram": 0,
    "min_tokens": 0,
    "echo": False,
}


class StreamOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    include_usage: bool = False


class Completing(Sampling):
    prompt: str | list[str]
    suffix: str | None = None
    n: Count | None = None
    echo: bool | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    user: str | None = None  # a label for OpenAI's own logs, which changes no answer
    best_of: int | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    logit_bias: dict[str, float] | None = None
    logprobs: int | None = None


class Embeddings(Body):
    input: str | list[str]
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = None
    user: str | None = None


def openai_routes(service: Service) -> APIRouter:
    router, started = APIRouter(prefix="/v1"), int(time.time())

    def described(name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": started, "owned_by": "hybrid"}

    @router.get("/models")
    async def models() -> JSONResponse:
        return JSONResponse({"object": "list", "data": [described(name) for name in service.shelf.names]})

    @router.get("/models/{name:path}")
    async def model(name: str) -> JSONResponse:
        return JSONResponse(described(service.name(name)))

    @router.post("/completions")
    async def completions(body: Completing, request: Request) -> Response:
        """Continue each prompt or, with a `suffix`, write what stands between the two."""
        job, count = _job(service, body), body.n or 1
        head = {"id": f"cmpl-{uuid.uuid4().hex}", "object": "text_completion", "created": int(time.time())}
        head["model"] = service.name(body.model)
        echoes = [prompt if body.echo else "" for prompt, _ in job.inputs]
        first = await service.first_event(request, job)  # so that a refusal has its status even in a stream
        if not body.stream:
            choices = [_choice(at, echoes[at] + each.text, each) for at, each in enumerate(first)]
            return JSONResponse(head | {"choices": choices, "usage": _usage(first, count)})

        async def events() -> AsyncIterator[str]:
            event, unsent = first, dict(enumerate(echoes))
            try:
                while isinstance(event, Piece):
                    yield _event(head | {"choices": [_choice(event.of, unsent.pop(event.of, "") + event.text)]})
                    event = await job.next_event()
                for at, each in enumerate(event):
                    yield _event(head | {"choices": [_choice(at, unsent.pop(at, ""), each)]})
                if body.stream_options and body.stream_options.include_usage:
                    yield _event(head | {"choices": [], "usage": _usage(event, count)})
                yield "data: [DONE]\n\n"
            except Exception as error:  # the status has been sent
                log.exception("A stream failed.")
                yield _event(as_refusal(error).body)
            finally:
                service.batcher.withdraw(job)

        return StreamingResponse(events(), media_type="text/event-stream", headers={"Cache-Control": "no-cache"})

    @router.post("/embeddings")
    async def embeddings(body: Embeddings, request: Request) -> JSONResponse:
        """The vectors of `Model.embed`, which only some models normalise."""
        texts, model = checked(body.input, "input"), service.model(body.model)
        vectors = await service.results(request, operations.Embed(model), texts)
        if body.dimensions not in (None, len(vectors[0])):
            message = f"This model's vectors have {len(vectors[0])} dimensions, and can't be resized. Leave that out."
            raise Refusal(message, param="dimensions", code="unsupported_parameter")
        if body.encoding_format == "base64":
            vectors = [base64.b64encode(np.array(vector, "<f4").tobytes()).decode() for vector in vectors]
        data = [{"object": "embedding", "index": at, "embedding": vector} for at, vector in enumerate(vectors)]
        tokens = sum(map(len, model.bundle.format.source_tokenizer.encode(texts)))
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return JSONResponse({"object": "list", "data": data, "model": service.name(body.model), "usage": usage})

    @router.post("/chat/completions", include_in_schema=False)
    async def chat() -> None:
        raise Refusal("These models don't chat. Send a prompt to /v1/completions.", 404)

    return router


def _job(service: Service, body: Completing) -> Job:
    _refuse_unsupported(body, UNSUPPORTED, "")
    model, count = service.model(body.model), body.n or 1
    if not body.suffix:
        prompts = checked(body.prompt, "prompt", results_each=count)
        settings = {"max_tokens": MAX_TOKENS} | body.settings(*_not_sampling(), "seed")
        if body.temperature is None:  # OpenAI's default samples, and this model's may not
            check_samples_differ(model, settings, count, "n")
        return Job(operations.Generate(model, settings), operations.draws(prompts, count, body.seed), bool(body.stream))

    _refuse_unsupported(body, UNSUPPORTED_WITH_SUFFIX, " with a suffix")
    if not model.bundle.fills:
        message = "This model reads only to the left, so it can't honour suffix. Serve a pairing, a T5 or a BART."
        raise Refusal(message, param="suffix", code="unsupported_parameter")
    prompts = [body.prompt] if isinstance(body.prompt, str) else body.prompt
    checked([prompt + body.suffix for prompt in prompts], "prompt", results_each=count)
    settings = body.settings(*_not_sampling(), *UNSUPPORTED_WITH_SUFFIX)
    if body.max_tokens:  # only a ceiling, so a lower one honours it too
        settings["max_tokens"] = min(body.max_tokens, limits.FILL_TOKENS)
    inputs = [(prompt, (body.suffix, rank)) for prompt in prompts for rank in range(count)]
    return Job(Infill(model, settings | {"top": count}), inputs, bool(body.stream))


def _not_sampling() -> Iterable[str]:
    return Completing.model_fields.keys() - Sampling.model_fields.keys()


def _refuse_unsupported(body: Completing, neutral: dict[str, Any], when: str) -> None:
    for name, nothing in neutral.items():
        if getattr(body, name) not in (None, nothing):
            hint = ", or use repetition_penalty" if name in ("frequency_penalty", "presence_penalty") else ""
            message = f"This server can't honour {name}{when}. Leave it out{hint}."
            raise Refusal(message, param=name, code="unsupported_parameter")


def _choice(index: int, text: str, completion: Completion | None = None) -> dict[str, Any]:
    reason = completion and ("length" if completion.cut_off else "stop")
    return {"index": index, "text": text, "logprobs": None, "finish_reason": reason}


def _usage(completions: Sequence[Completion], samples: int) -> dict[str, int]:
    prompt = sum(each.prompt_tokens for each in completions[::samples])
    written = sum(each.tokens for each in completions)
    return {"prompt_tokens": prompt, "completion_tokens": written, "total_tokens": prompt + written}


def _event(data: dict[str, Any]) -> str:
    return f"data: {json.dumps(data)}\n\n"
