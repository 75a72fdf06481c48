"""llama.cpp's /infill, which llama.vim calls. It is /v1/completions with a suffix, under other names."""

import json
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response
from fastapi.sse import format_sse_event

from hybrid.api import Model
from hybrid.serve.completions import Choice, CompletionsBody
from hybrid.serve.models import ServedModels
from hybrid.serve.operations import Body
from hybrid.serve.queue import Job, Queue, unless_hung_up
from hybrid.settings import option

SHARED = {"stop", "temperature", "top_k", "top_p", "seed"}  # with /v1/completions


class InfillBody(Body):
    input_prefix: str = option("", "The text before the caret's line.")
    prompt: str = option("", "The caret's line, up to the caret.")
    input_suffix: str = option("", "The text after the caret.")
    n_predict: int = option(-1, "The most tokens to write. -1 sets no limit, and 0 writes nothing.", ge=-1)
    n_cmpl: int = option(1, "How many insertions to give. Several come as a list.", ge=1)
    stop: tuple[str, ...] = ()
    temperature: float = option(0.0, "0 gives the best insertions.", ge=0)
    top_k: int = 0
    top_p: float = 1.0
    seed: int | None = None
    stream: bool = False
    response_fields: tuple[str, ...] | None = option(None, "The fields to answer with.", shown="all")
    # Editors send these unasked. They are about other files, llama.cpp's cache and its sampler, and insertions of
    # several lines, none of which there are here.
    input_extra: tuple[Any, ...] = ()
    id_slot: int = -1
    cache_prompt: bool = True
    samplers: tuple[str, ...] = ()
    n_indent: int = 0
    t_max_prompt_ms: int = 0
    t_max_predict_ms: int = 0

    def job(self, model: Model) -> Job:
        shared = {name: value for name, value in self.given_settings.items() if name in SHARED}
        most = self.n_predict if self.n_predict > 0 else None
        before, after = self.input_prefix + self.prompt, self.input_suffix
        return CompletionsBody.of(prompt=before, suffix=after, max_tokens=most, n=self.n_cmpl, **shared).insertion(
            model
        )

    def record(self, index: int, choice: Choice, model: str) -> dict[str, Any]:
        record = {"index": index, "content": choice.text, "model": model, "tokens_predicted": choice.tokens}
        record |= {"stop": True, "stop_type": "limit" if choice.cut_off else "eos"}
        return {name: value for name, value in record.items() if name in (self.response_fields or record)}


def infill_routes(models: ServedModels, queue: Queue) -> APIRouter:
    router = APIRouter()

    @router.post("/infill")
    async def infill(body: InfillBody, request: Request) -> Response:
        """What to insert between `input_prefix` with `prompt`, and `input_suffix`."""
        choices = [Choice("", 0, cut_off=True)]  # llama.vim asks for 0 tokens to warm llama.cpp's cache
        if body.n_predict:
            job = body.queued(await models.loaded(body.model), request)
            choices = await unless_hung_up(request, queue.results(job))
        records = [body.record(index, choice, models.chosen(body.model)) for index, choice in enumerate(choices)]
        if body.stream:
            events = (format_sse_event(data_str=json.dumps(record)) for record in records)
            return Response(b"".join(events), media_type="text/event-stream")
        return JSONResponse(records if body.n_cmpl > 1 else records[0])

    return router
