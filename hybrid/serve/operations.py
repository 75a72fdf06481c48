"""What a client may ask of a model. Each operation is a body, which adds texts and limits to its request model.

A body makes the job for the queue, and then the answer from its results. The plain routes, OpenAI's and the demo's
endpoints all come here. A text that a model would cut is refused, since a client sees no warning.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

from pydantic import ConfigDict, model_validator
from starlette.requests import Request as HttpRequest

from hybrid import inference
from hybrid.api import Model
from hybrid.errors import HybridError
from hybrid.finetuning.predicting import Predictor, task_of
from hybrid.inference.embedding import embedder_for
from hybrid.inference.generating import Completion, completions, decoding
from hybrid.kinds.bundle import Bundle
from hybrid.records import fill_record, prediction_record, score_record
from hybrid.requests.encoders import PredictRequest
from hybrid.requests.writing import EmbedRequest, FillRequest, GenerateRequest, ScoreRequest
from hybrid.runtime.seeds import sample_seeds
from hybrid.serve import limits
from hybrid.serve.queue import Job, OnPiece
from hybrid.serve.refusals import NOT_AN_OBJECT, Refusal
from hybrid.settings import Request, option, suggest
from hybrid.text.lengths import SENTENCE
from hybrid.writing import pipeline
from hybrid.writing.request import Draft

R = TypeVar("R", bound=Request)

COUNTS = ("top", "beams", "samples", "n", "n_cmpl")
# Texts, which have limits of their own.
LONG_SETTINGS = {"text", "after", "words", "ignore", "given", "instruction", "pair", "prompt", "suffix", "input"}
LONG_SETTINGS |= {"input_prefix", "input_suffix", "input_extra"}
FILL_BEAMS = 8  # the most that a fill takes unasked


@dataclass(frozen=True)
class Call:
    """An operation for the queue: equal calls may share a batch."""

    function: Callable[[Bundle, Any, list[Any], OnPiece], Sequence[Any]]
    model: Model
    request: Request

    def __call__(self, inputs: list[Any], on_piece: OnPiece) -> Sequence[Any]:
        return self.function(self.model.bundle, self.request, inputs, on_piece)


class Body(Request):
    """A parameter that a route doesn't declare is refused, never ignored."""

    model_config = ConfigDict(defer_build=False)  # FastAPI needs it built
    most_tokens: ClassVar[int | None] = limits.NEW_TOKENS  # with None, a larger max_tokens is lowered

    model: str | None = option(None, "A served model's name.", shown="the first")

    @model_validator(mode="before")
    @classmethod
    def _known(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            raise Refusal(NOT_AN_OBJECT)
        for name in values.keys() - cls.model_fields.keys():
            message = f"This route has no parameter '{name}'. {suggest(name, cls.model_fields)}"
            raise Refusal(message, param=name, code="unknown_parameter")
        # llama.cpp's clients, and people who are used to them, ask for fresh draws with -1.
        return {name: value for name, value in values.items() if (name, value) != ("seed", -1)}

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        most = dict.fromkeys(COUNTS, limits.CHOICES) | {"min_tokens": self.most_tokens or limits.NEW_TOKENS}
        most |= {"max_tokens": self.most_tokens} if self.most_tokens else {}
        for name, value in self.given_settings.items():
            if name in most and value > most[name]:
                raise Refusal(f"{name} is {value}, and the limit here is {most[name]}.", param=name)
            if name not in (*LONG_SETTINGS, "model"):
                limits.check_size(name, value)
        return self

    def settings(self, kind: type[R], **changes: Any) -> R:
        """The request of that kind, from the settings that it has too."""
        return kind.of(
            **{name: value for name, value in self.given_settings.items() if name in kind.model_fields} | changes
        )

    def job(self, model: Model) -> Job:
        raise NotImplementedError

    def queued(self, model: Model, request: HttpRequest) -> Job:
        """Its job, which takes the place of the last one on that route with the same header X-Client-Id."""
        job = self.job(model)
        if client := request.headers.get("x-client-id"):
            job.client = request.url.path, client
        return job


class Texts(Body):
    """One text gives the record that `--json` prints, and a list gives a list."""

    text: str | tuple[str, ...] = option(..., "One text, or a list.")

    def records(self, results: list[Any]) -> list[dict[str, Any]]:
        return results

    def answer(self, results: list[Any]) -> Any:
        texts = [self.text] if isinstance(self.text, str) else self.text
        records = [{"input": text, **record} for text, record in zip(texts, self.records(results), strict=True)]
        return records[0] if isinstance(self.text, str) else records


class FillBody(FillRequest, Texts):
    """The best fills of each text's blanks."""

    most_tokens: ClassVar[int | None] = limits.FILL_TOKENS

    @model_validator(mode="before")
    @classmethod
    def _bound_patterns(cls, values: Any) -> Any:
        """Before `FillRequest` compiles them."""
        patterns = values.get("pattern") if isinstance(values, Mapping) else None
        limits.check_size("pattern", patterns)
        for pattern in patterns if isinstance(patterns, list | tuple) else [patterns]:
            if isinstance(pattern, str):
                limits.check_pattern(pattern)
        return values

    def job(self, model: Model) -> Job:
        """A text within `limits.TEXT` is read whole, and of a longer one as much is read on each side of a blank."""
        request = self.settings(FillRequest, window=min(self.window or limits.TEXT, limits.TEXT))
        texts = checked(self.text, "text", limits.DRAFT, in_all=limits.TEXTS * limits.TEXT)
        drafts = [Draft.parse(text, request) for text in texts]
        return Job(Call(_fill, model, request), drafts, check_cost(sum(_fill_cost(draft, request) for draft in drafts)))


def _fill(bundle: Bundle, request: FillRequest, drafts: list[Draft], _: OnPiece) -> list[dict[str, Any]]:
    return [fill_record(fills) for fills in pipeline.fill(bundle, drafts, request)]


def _fill_cost(draft: Draft, request: FillRequest) -> int:
    """Refuses a draft that is over a limit. A blank of no stated length may turn out to need a sentence."""
    limits.check_blanks(draft)
    tokens = [request.longest(blank.length or SENTENCE) for blank in draft.blanks]
    if max(tokens) > limits.FILL_TOKENS:
        cure = "Ask for fewer words, or give max_tokens."
        raise Refusal(f"A fill here has at most {limits.FILL_TOKENS} tokens. {cure}", param="length")
    return sum(tokens) * max(request.beams or FILL_BEAMS, request.top or 1, draft.most_choices)


class GenerateBody(GenerateRequest, Texts):
    """What the model writes after each text, or in answer to it."""

    def job(self, model: Model) -> Job:
        texts = checked(self.text, "text", results_each=self.samples or 1)
        return generation(model, texts, self.settings(GenerateRequest), "samples")

    def records(self, results: list[Completion]) -> list[dict[str, Any]]:
        written = [each.text for each in results]
        if self.samples is None:
            return [{"text": each} for each in written]
        return [{"texts": written[at : at + self.samples]} for at in range(0, len(written), self.samples)]


def generation(model: Model, texts: Sequence[str], request: GenerateRequest, counted_by: str) -> Job:
    """An input is a text with the seed of one sample, so that requests with different seeds share a batch."""
    shared = GenerateRequest.of(**request.given_settings | {"seed": None, "samples": None})
    settings, samples = decoding(model.bundle, shared), request.samples or 1
    if samples > 1 and not settings.temperature:
        raise Refusal("With no temperature every sample would be the same. Give one above 0.", param=counted_by)
    inputs = [(text, seed) for text in texts for seed in sample_seeds(request.seed, samples)]
    cost = check_cost(len(inputs) * settings.max_tokens * settings.beams)
    return Job(Call(_generate, model, shared), inputs, cost, drops_rows=settings.beams == 1)


def _generate(bundle: Bundle, request: GenerateRequest, inputs: list[Any], on_piece: OnPiece) -> list[Completion]:
    texts, seeds = zip(*inputs, strict=True)
    return completions(bundle, texts, seeds, request, on_piece)


class ScoreBody(ScoreRequest, Texts):
    """Each text's pseudo-log-likelihood or, with `given`, its log-probability as the decoder's output."""

    def job(self, model: Model) -> Job:
        texts = checked(self.text, "text", limits.SHORT_TEXT, in_all=limits.TEXT)
        inputs = paired(texts, self.given, "given") if self.given else [(text, self.given) for text in texts]
        cost = sum(len(text) // 4 * _reading_cost([text]) for text in texts)  # a text is read once for each token
        # Each text brings its own source, so a batch's request says only whether there are any.
        return Job(Call(_score, model, self.settings(ScoreRequest, given=self.given and "")), inputs, cost)


def _score(bundle: Bundle, request: ScoreRequest, inputs: list[Any], _: OnPiece) -> list[dict[str, Any]]:
    texts, sources = zip(*inputs, strict=True)
    request = request if request.given is None else ScoreRequest(given=sources)
    return [score_record(each) for each in inference.score(bundle, texts, request)]


class EmbedBody(EmbedRequest, Texts):
    """A vector for each text."""

    def job(self, model: Model) -> Job:
        if self.instruction:
            checked(self.instruction, "instruction")
        return embedding(model, checked(self.text, "text"), self.settings(EmbedRequest))

    def records(self, results: list[list[float]]) -> list[dict[str, Any]]:
        return [{"embedding": vector} for vector in results]


def embedding(model: Model, texts: Sequence[str], request: EmbedRequest) -> Job:
    return Job(Call(_embed, model, request), texts, _reading_cost(texts))


def _embed(bundle: Bundle, request: EmbedRequest, texts: list[str], _: OnPiece) -> list[list[float]]:
    embedder = embedder_for(bundle, request)
    vectors = embedder(texts)
    if embedder.cut:
        raise HybridError(f"A text is over the {embedder.max_length:,} tokens that this model reads. Split it.")
    return [vector.tolist() for vector in vectors]


class PredictBody(PredictRequest, Texts):
    """Whatever the model was fine-tuned for."""

    pair: str | tuple[str, ...] | None = option(None, "A second text or a question's context: one, or one each.")

    def job(self, model: Model) -> Job:
        texts = checked(self.text, "text")
        inputs: Sequence[Any] = texts if self.pair is None else paired(texts, self.pair, "pair")
        cost = _reading_cost(texts)
        if task_of(model.bundle) == "seq2seq":
            settings = decoding(model.bundle, self.settings(GenerateRequest, mode="answer"))
            cost = check_cost(len(texts) * settings.max_tokens * settings.beams)
        return Job(Call(_predict, model, self.settings(PredictRequest)), inputs, cost)


def _predict(bundle: Bundle, request: PredictRequest, inputs: list[Any], _: OnPiece) -> list[dict[str, Any]]:
    predictor = Predictor(bundle, request)
    results = predictor(inputs)
    if predictor.reader.overlong and not request.keep:
        raise HybridError(
            f"A text is over the {predictor.reader.max_length:,} tokens that this model reads. Shorten it, or say "
            "which end to read with keep: start or end."
        )
    return [prediction_record(predictor.task, result) for result in results]


def checked(
    text: str | Sequence[str],
    param: str,
    limit: int = limits.TEXT,
    results_each: int = 1,
    in_all: int | None = None,
    *,
    most: int = limits.TEXTS,
    may_be_empty: bool = False,
) -> Sequence[str]:
    """One text or several as a list, if each is within `limit` characters and together they are within `in_all`."""
    texts = [text] if isinstance(text, str) else text
    if not 0 < (results := len(texts) * results_each) <= most:
        raise Refusal(f"The request asks for {results:,} results. Ask for 1 to {most:,} in each.", param=param)
    for index, each in enumerate(texts):
        try:
            limits.check(each, limit, may_be_empty)
        except HybridError as error:
            raise Refusal(f"{param if isinstance(text, str) else f'{param}[{index}]'}: {error}", param=param) from None
    if in_all and (size := sum(map(len, texts))) > in_all:
        raise Refusal(
            f"The texts have {size:,} characters in all, and the limit is {in_all:,}. Send fewer.", param=param
        )
    return texts


def refuse_token_ids(values: Any, param: str, cure: str) -> Any:
    """Some clients tokenise a text themselves. Nothing says with which vocabulary, so no id is ever read."""
    given = values.get(param) if isinstance(values, Mapping) else None
    if isinstance(given, list | tuple) and any(isinstance(each, int | list | tuple) for each in given):
        message = f"{param} holds token ids, which may be another model's. Send the text itself. {cure}"
        raise Refusal(message, param=param, code="unsupported_parameter")
    return values


def check_cost(cost: int) -> int:
    if cost > limits.COST:
        raise Refusal(
            f"Over all its texts and beams, this request could write {cost:,} tokens, and the limit here is "
            f"{limits.COST:,}. Send fewer texts in each, or lower max_tokens, top or beams.",
            code="too_costly",
        )
    return cost


def _reading_cost(texts: Sequence[str]) -> int:
    """Reading is far quicker than writing, so forty characters count as one token."""
    return sum(map(len, texts)) // 40


def paired(
    texts: Sequence[str], second: str | Sequence[str], param: str, limit: int = limits.TEXT, may_be_empty: bool = False
) -> list[tuple[str, Any]]:
    seconds = list(checked(second, param, limit, may_be_empty=may_be_empty)) * (
        len(texts) if isinstance(second, str) else 1
    )
    if len(seconds) != len(texts):
        raise Refusal(
            f"There are {len(texts)} texts and {len(seconds)} in {param}. Give one, or one each.", param=param
        )
    return list(zip(texts, seconds, strict=True))
