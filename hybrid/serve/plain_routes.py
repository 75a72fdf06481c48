"""/fill, /generate, /score, /embed and /predict. One text gives the record that `--json` prints, and a list a list."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse
from pydantic import AfterValidator, Field

from hybrid.api import Model
from hybrid.hosting import limits
from hybrid.hosting.seeds import visitors_seed
from hybrid.inference.generating import decoding
from hybrid.records import fill_record, score_record
from hybrid.requests.writing import FillRequest, GenerateRequest
from hybrid.serve import operations
from hybrid.serve.refusals import Refusal
from hybrid.serve.service import Body, Service, checked
from hybrid.writing.request import Draft

Count = Annotated[int, Field(ge=1, le=limits.CHOICES)]
FillTokens = Annotated[int, Field(ge=1, le=limits.FILL_TOKENS)]
NewTokens = Annotated[int, Field(ge=1, le=limits.NEW_TOKENS)]
Seed = Annotated[int, Field(ge=-1), AfterValidator(visitors_seed)]
Short = Annotated[str, Field(max_length=200)]
Shorts = Annotated[list[Short], Field(max_length=limits.CHOICES)]


class Texts(Body):
    text: str | list[str]


class Filling(Texts):
    length: str | int | list[str | int | None] | None = None
    top: Count | None = None
    beams: Count | None = None
    min_tokens: FillTokens | None = None
    max_tokens: FillTokens | None = None
    blank: Short | None = None
    choices: Shorts | list[Shorts | None] | None = None
    rescore: bool | None = None
    markers: bool | None = None
    window: int | None = None
    temperature: float | None = None
    seed: Seed | None = None


class Sampling(Body):
    max_tokens: NewTokens | None = None
    min_tokens: Annotated[int, Field(ge=0, le=limits.NEW_TOKENS)] | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float | None = None
    no_repeat_ngram: int | None = None
    stop: Short | Shorts | None = None
    seed: Seed | None = None


class Generating(Texts, Sampling):
    mode: Literal["continue", "answer"] | None = None
    beams: Count | None = None
    length_penalty: float | None = None
    samples: Count | None = None


class Scoring(Texts):
    given: str | None = None
    whole_words: bool | None = None


class Embedding(Texts):
    instruction: Annotated[str, Field(max_length=limits.TEXT)] | None = None
    prompt_name: Short | None = None


class Predicting(Texts):
    pair: str | list[str] | None = None  # a second text or a question's context: one for all, or one for each
    keep: Literal["start", "end"] | None = None
    max_length: int | None = None
    max_tokens: NewTokens | None = None
    beams: Count | None = None


def plain_routes(service: Service) -> APIRouter:
    router = APIRouter()

    @router.post("/fill")
    async def fill(body: Filling, request: Request) -> JSONResponse:
        """The best fills of each text's blanks."""
        texts = checked(body.text, "text")
        for text in texts:
            _check_blanks(Draft.parse(text, FillRequest.of(**body.settings("text"))), body)
        found = await service.results(request, operations.Fill(service.model(body.model), body.settings("text")), texts)
        return _answer(body, texts, [fill_record(fills) for fills in found])

    @router.post("/generate")
    async def generate(body: Generating, request: Request) -> JSONResponse:
        """What the model writes after each text, or in answer to it."""
        model, count = service.model(body.model), body.samples or 1
        texts, settings = checked(body.text, "text", results_each=count), body.settings("text", "seed", "samples")
        check_samples_differ(model, settings, count, "samples")
        inputs = operations.draws(texts, count, body.seed)
        written = [each.text for each in await service.results(request, operations.Generate(model, settings), inputs)]
        if body.samples is None:
            return _answer(body, texts, [{"text": each} for each in written])
        return _answer(body, texts, [{"texts": written[at : at + count]} for at in range(0, len(written), count)])

    @router.post("/score")
    async def score(body: Scoring, request: Request) -> JSONResponse:
        """Each text's pseudo-log-likelihood or, with `given`, its log-probability as the decoder's output."""
        texts = checked(body.text, "text", limits.SHORT_TEXT)
        if (size := sum(map(len, texts))) > limits.TEXT:
            message = f"The texts have {size:,} characters in all, and the limit is {limits.TEXT:,}. Send fewer."
            raise Refusal(message, param="text")
        if body.given:
            checked(body.given, "given")
        operation = operations.Score(service.model(body.model), body.settings("text"))
        return _answer(body, texts, [score_record(each) for each in await service.results(request, operation, texts)])

    @router.post("/embed")
    async def embed(body: Embedding, request: Request) -> JSONResponse:
        """A vector for each text."""
        texts = checked(body.text, "text")
        operation = operations.Embed(service.model(body.model), body.settings("text"))
        return _answer(body, texts, [{"embedding": each} for each in await service.results(request, operation, texts)])

    @router.post("/predict")
    async def predict(body: Predicting, request: Request) -> JSONResponse:
        """Whatever the model was fine-tuned for."""
        texts = checked(body.text, "text")
        inputs: Sequence[Any] = texts
        if body.pair is not None:
            pairs = checked(body.pair, "pair") * (len(texts) if isinstance(body.pair, str) else 1)
            if len(pairs) != len(texts):
                message = f"There are {len(texts)} texts and {len(pairs)} in pair. Give one, or one each."
                raise Refusal(message, param="pair")
            inputs = list(zip(texts, pairs, strict=True))
        operation = operations.Predict(service.model(body.model), body.settings("text", "pair"))
        return _answer(body, texts, await service.results(request, operation, inputs))

    return router


def check_samples_differ(model: Model, settings: dict[str, Any], count: int, param: str) -> None:
    if count > 1 and not decoding(model.bundle, GenerateRequest.of(**settings)).temperature:
        raise Refusal("With no temperature every sample would be the same. Give one above 0.", param=param)


def _check_blanks(draft: Draft, body: Filling) -> None:
    text = draft.text
    if draft.most_choices > limits.CHOICES:
        raise Refusal(
            f"A blank has {draft.most_choices} choices, and the limit here is {limits.CHOICES}.", param="text"
        )
    if text.count > limits.BLANKS:
        message = f"The text has {text.count} blanks, and the limit here is {limits.BLANKS}. Fill it in parts."
        raise Refusal(message, param="text")
    lengths = [blank.length for blank in draft.blanks if blank.length]
    if body.max_tokens is None and any(each.max_tokens > limits.FILL_TOKENS for each in lengths):
        raise Refusal(f"A fill here has at most {limits.FILL_TOKENS} tokens. Ask for fewer words.", param="length")


def _answer(body: Texts, texts: Sequence[str], results: Sequence[dict[str, Any]]) -> JSONResponse:
    records = [{"input": text, **result} for text, result in zip(texts, results, strict=True)]
    return JSONResponse(records[0] if isinstance(body.text, str) else records)
