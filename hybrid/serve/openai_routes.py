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

from hybrid import settings
from hybrid.api import Model
from hybrid.errors import HybridError
from hybrid.inference.generating import Completion
from hybrid.kinds.bundle import Bundle
from hybrid.requests.writing import EmbedRequest, FillRequest, GenerateRequest
from hybrid.serve import limits
from hybrid.serve.models import ServedModels
from hybrid.serve.operations import FILL_BEAMS, Body, Call, check_cost, checked, embedding, generation
from hybrid.serve.queue import Event, Job, OnPiece, Pending, Piece, Queue, unless_hung_up
from hybrid.serve.refusals import Refusal, as_refusal
from hybrid.settings import option
from hybrid.writing.editing import insertions

MAX_TOKENS = 16  # OpenAI's default
# The value with which a setting asks for nothing. Clients send those values unasked.
NEUTRAL: dict[str, Any] = {"best_of": 1, "frequency_penalty": 0, "presence_penalty": 0, "logit_bias": {}, "echo": False}
NEUTRAL |= {"top_p": 1, "top_k": 0, "repetition_penalty": 1, "no_repeat_ngram": 0, "min_tokens": 0}
UNSUPPORTED = ("best_of", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs", "samples")
WITH_SUFFIX = ("max_tokens", "temperature", "seed", "stop")  # those of `generate` that a fill honours


class StreamOptions(settings.Request):
    include_usage: bool = False


class CompletionsBody(GenerateRequest, Body):
    prompt: str | tuple[str, ...]
    suffix: str | None = None
    n: int = option(1, "How many completions each prompt gets.", ge=1)
    echo: bool = False
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    user: str | None = None  # a label for OpenAI's own logs, which changes no answer
    best_of: int | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    logit_bias: dict[str, float] | None = None
    logprobs: int | None = None

    def job(self, model: Model) -> Job:
        self._refuse(UNSUPPORTED, "")
        if self.suffix:
            return self._infilling(model, self.suffix)
        max_tokens = self.given_settings.get("max_tokens", MAX_TOKENS)
        request = self.settings(GenerateRequest, max_tokens=max_tokens, samples=self.n)
        return generation(model, checked(self.prompt, "prompt", results_each=self.n), request, "n")

    def _infilling(self, model: Model, suffix: str) -> Job:
        unhonoured = [name for name in GenerateRequest.model_fields if name not in WITH_SUFFIX]
        self._refuse([*unhonoured, "echo"], " with a suffix")
        if not model.bundle.fills:
            message = "This model reads only to the left, so it can't honour suffix. Serve a pairing, a T5 or a BART."
            raise Refusal(message, param="suffix", code="unsupported_parameter")
        prompts = [self.prompt] if isinstance(self.prompt, str) else self.prompt
        checked([prompt + suffix for prompt in prompts], "prompt", limits.DRAFT, self.n, limits.TEXTS * limits.TEXT)
        given = self.given_settings
        max_tokens = min(given["max_tokens"], limits.FILL_TOKENS) if "max_tokens" in given else None  # only a ceiling
        request = self.settings(FillRequest, top=self.n, min_tokens=None, max_tokens=max_tokens, window=limits.TEXT)
        inputs = [(prompt, suffix, rank, self.stops) for prompt in prompts for rank in range(self.n)]
        cost = len(prompts) * (max_tokens or limits.FILL_TOKENS) * max(FILL_BEAMS, self.n)
        return Job(Call(_infill, model, request), inputs, check_cost(cost))

    def _refuse(self, names: Sequence[str], when: str) -> None:
        for name, value in self.given_settings.items():
            if name in names and value != NEUTRAL.get(name):
                hint = ", or use repetition_penalty" if name in ("frequency_penalty", "presence_penalty") else ""
                message = f"This server can't honour {name}{when}. Leave it out{hint}."
                raise Refusal(message, param=name, code="unsupported_parameter")


def _infill(bundle: Bundle, request: FillRequest, inputs: list[Any], on_piece: OnPiece) -> list[Completion]:
    """An input is a prompt, its suffix, the rank of the fill that is wanted, and stop strings. A fill is one piece."""
    gaps = list(dict.fromkeys((prompt, suffix) for prompt, suffix, _, _ in inputs))
    found, completions = dict(zip(gaps, insertions(bundle, gaps, request), strict=True)), []
    for prompt, suffix, rank, stops in inputs:
        if rank >= len(texts := found[prompt, suffix]):
            raise HybridError(f"Only {len(texts)} different fills were found. Lower n.")
        text = texts[rank].text
        for stop in stops:
            text = text.partition(stop)[0]
        read, written = bundle.tokenizer.encode([prompt + suffix])[0], bundle.tokenizer.encode_piece(text.rstrip(" "))
        completions.append(Completion(text, len(read), len(written), cut_off=False))
    for row, completion in enumerate(completions):
        on_piece(row, completion.text)
    return completions


class EmbeddingsBody(Body):
    input: str | tuple[str, ...]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None
    user: str | None = None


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
        job = body.job(await models.loaded(body.model))
        head = {"id": f"cmpl-{uuid.uuid4().hex}", "object": "text_completion", "created": int(time.time())}
        head["model"] = models.chosen(body.model)
        echoes = [prompt if body.echo else "" for prompt, *_ in job.inputs]
        if not body.stream:
            results = await unless_hung_up(request, queue.results(job))
            choices = [_choice(at, echoes[at] + each.text, each) for at, each in enumerate(results)]
            return JSONResponse(head | {"choices": choices, "usage": _usage(results, body.n)})

        job.streamed = True
        events = queue.events(job)
        first = await unless_hung_up(request, _next_news(events))  # so that a refusal has its status

        async def chunks() -> AsyncIterator[bytes]:
            event, unsent = first, dict(enumerate(echoes))
            async with aclosing(events):
                try:
                    while isinstance(event, Piece):
                        yield _event(head | {"choices": [_choice(event.of, unsent.pop(event.of, "") + event.value)]})
                        event = await _next_news(events)
                except Exception as error:  # the status has been sent
                    yield _event(as_refusal(error).body)
                    return
            for at, each in enumerate(event):
                yield _event(head | {"choices": [_choice(at, unsent.pop(at, ""), each)]})
            if body.stream_options.include_usage:
                yield _event(head | {"choices": [], "usage": _usage(event, body.n)})
            yield format_sse_event(data_str="[DONE]")

        return EventSourceResponse(chunks(), headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"})

    @router.post("/embeddings")
    async def embeddings(body: EmbeddingsBody, request: Request) -> JSONResponse:
        """The vectors of `Model.embed`, which only some models normalise."""
        texts, model = checked(body.input, "input"), await models.loaded(body.model)
        vectors = await unless_hung_up(request, queue.results(embedding(model, texts, EmbedRequest())))
        if body.dimensions not in (None, len(vectors[0])):
            message = f"This model's vectors have {len(vectors[0])} dimensions, and can't be resized. Leave that out."
            raise Refusal(message, param="dimensions", code="unsupported_parameter")
        if body.encoding_format == "base64":
            vectors = [base64.b64encode(np.array(vector, "<f4").tobytes()).decode() for vector in vectors]
        data = [{"object": "embedding", "index": at, "embedding": vector} for at, vector in enumerate(vectors)]
        tokens = sum(map(len, model.bundle.format.source_tokenizer.encode(texts)))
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


def _choice(index: int, text: str, completion: Completion | None = None) -> dict[str, Any]:
    reason = completion and ("length" if completion.cut_off else "stop")
    return {"index": index, "text": text, "logprobs": None, "finish_reason": reason}


def _usage(completions: Sequence[Completion], samples: int) -> dict[str, int]:
    prompt = sum(each.prompt_tokens for each in completions[::samples])
    written = sum(each.tokens for each in completions)
    return {"prompt_tokens": prompt, "completion_tokens": written, "total_tokens": prompt + written}


def _event(data: dict[str, Any]) -> bytes:
    return format_sse_event(data_str=json.dumps(data))
