"""What /v1/completions may be asked, and its three kinds of job: a continuation, one with logprobs, an insertion."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, cycle, islice
from typing import Any, ClassVar

from pydantic import model_validator

from hybrid import settings
from hybrid.api import Model
from hybrid.inference.generating import Completion, completions
from hybrid.inference.logprobs import TokenLogprob, token_logprobs
from hybrid.kinds.bundle import Bundle
from hybrid.requests.writing import FillRequest, GenerateRequest
from hybrid.serve import limits
from hybrid.serve.operations import FILL_BEAMS, Body, Call, check_cost, checked, generation, refuse_token_ids
from hybrid.serve.queue import Job, OnPiece
from hybrid.serve.refusals import Refusal
from hybrid.settings import option
from hybrid.writing import window
from hybrid.writing.editing import Insertion, insertions

MAX_TOKENS = 16  # OpenAI's default
COLD = 0.1  # up to this temperature a client wants the best insertion: Continue sends 0.01
# The value with which a setting asks for nothing. Clients send those values unasked.
NEUTRAL: dict[str, Any] = {"best_of": 1, "frequency_penalty": 0, "presence_penalty": 0, "logit_bias": {}, "echo": False}
NEUTRAL |= {"repetition_penalty": 1, "no_repeat_ngram": 0, "min_tokens": 0}
UNSUPPORTED = ("best_of", "frequency_penalty", "presence_penalty", "logit_bias", "samples")
WITH_SUFFIX = ("max_tokens", "temperature", "top_k", "top_p", "seed", "stop")  # those of `generate` that it honours


@dataclass(frozen=True)
class Choice:
    text: str
    tokens: int
    cut_off: bool  # by max_tokens
    logprobs: dict[str, list[Any]] | None = None  # in OpenAI's form


class StreamOptions(settings.Request):
    include_usage: bool = False
    include_obfuscation: bool = False


class CompletionsBody(GenerateRequest, Body):
    most_tokens: ClassVar[int | None] = None  # editors ask for thousands, and mean "no limit"

    prompt: str | tuple[str, ...]
    suffix: str | None = None
    max_tokens: int = option(MAX_TOKENS, "The most tokens to write.", ge=0)
    n: int = option(1, "How many completions each prompt gets.", ge=1)
    logprobs: int | None = option(None, "Give each token's log-probability, and this many likeliest.", ge=0, le=20)
    echo: bool = False
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    user: str | None = None  # a label for OpenAI's own logs, which changes no answer
    best_of: int | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    logit_bias: dict[str, float] | None = None

    @model_validator(mode="before")
    @classmethod
    def _is_text(cls, values: Any) -> Any:
        return refuse_token_ids(values, "prompt", "In lm-evaluation-harness, add tokenized_requests=False.")

    @property
    def prompts(self) -> Sequence[str]:
        return [self.prompt] if isinstance(self.prompt, str) else self.prompt

    def job(self, model: Model) -> Job:
        """Its results are the choices, `n` for each prompt. Each has `text`, `tokens` and `cut_off`."""
        self._refuse(UNSUPPORTED, "")
        if self.max_tokens == 0 and not (self.echo and self.logprobs is not None):
            raise Refusal("max_tokens is 0, which only scores a prompt. Add echo and logprobs.", param="max_tokens")
        if self.suffix:
            return self.insertion(model)
        texts = checked(self._read(model.bundle), "prompt", limits.PROMPT, self.n, limits.TEXTS * limits.TEXT)
        most = max(1, min(self.max_tokens, _room(model.bundle, texts)))
        request = self.settings(GenerateRequest, max_tokens=most, samples=self.n)
        job = generation(model, texts, request, "n")
        return job if self.logprobs is None else self._with_logprobs(model.bundle, job)

    def prompt_tokens(self, bundle: Bundle) -> int:
        """How many tokens the model is given, with its start token and any that close a text."""
        if self.suffix:
            sides = [prompt[-limits.WINDOW :] + self.suffix[: limits.WINDOW] for prompt in self.prompts]
            return sum(len(bundle.tokenizer.wrap(tokens)) for tokens in bundle.tokenizer.encode(sides))
        writer = _writer(bundle)
        return sum(len(writer.tokenizer.wrap(self._tokens(writer, prompt))) for prompt in self._read(bundle))

    def _read(self, bundle: Bundle) -> Sequence[str]:
        """An empty suffix is an editor's caret at the end of a page, of which the model reads the last part."""
        if self.suffix is None or self.echo:
            return self.prompts
        prompts = checked(self.prompt, "prompt", limits.REQUEST_BYTES, self.n)
        return [window.prompt(_writer(bundle), prompt, limits.TEXT // 2) for prompt in prompts]

    def _tokens(self, writer: Bundle, prompt: str) -> list[int]:
        """A client that scores its prompt counts on transformers' tokens, and spells its start token as text."""
        tokenizer = writer.tokenizer
        if writer.ends_continuations and (tokenizer.is_chat(prompt) or (self.echo and self.logprobs is not None)):
            return tokenizer.encode_chat(prompt)
        return tokenizer.encode([prompt])[0]

    def _with_logprobs(self, bundle: Bundle, job: Job) -> Job:
        writer, call, top = _writer(bundle), job.operation, self.logprobs or 0
        assert isinstance(call, Call) and isinstance(call.request, GenerateRequest)
        request = call.request
        if not writer.ends_continuations or self.mode == "answer":
            message = "Only a causal model's continuation has logprobs. Serve one, or a guided pairing, or use /score."
            raise Refusal(message, param="logprobs", code="unsupported_parameter")

        def choice(text: str, prompt: list[int], written: Completion) -> Choice:
            # A client that scores its prompt drops the last token, so one is listed even if the text ended at once.
            new = list(written.written) or [writer.format.end] * (self.max_tokens > 0)
            tokens = token_logprobs(writer, prompt + new, top, 0 if self.echo else len(prompt))
            if self.echo:
                tokens = _starting_as(text, tokens, writer)
            end = len(text) + len(written.text) if self.stops and not written.cut_off else None
            listed = _in_openais_form(tokens, 0 if self.echo else len(text), end)
            return Choice(written.text, written.tokens, written.cut_off, listed)

        def operation(inputs: list[Any], on_piece: OnPiece) -> list[Choice]:
            texts, seeds = zip(*inputs, strict=True)
            prompts = [self._tokens(writer, text) for text in texts]
            written = [Completion("", len(prompt), 0, cut_off=True) for prompt in prompts]
            if self.max_tokens:
                written = completions(bundle, texts, seeds, request, on_piece, prompts=prompts)
            return list(map(choice, texts, prompts, written))

        scoring = sum(len(text) for text, _ in job.inputs) // 4  # every token goes through the output layer
        return Job(operation, job.inputs, check_cost(job.cost + scoring))

    def insertion(self, model: Model) -> Job:
        """What to put between each prompt and the suffix. A fill takes no more than `limits.FILL_TOKENS`."""
        unhonoured = [name for name in GenerateRequest.model_fields if name not in WITH_SUFFIX]
        self._refuse([*unhonoured, "echo", "logprobs"], " with a suffix")
        if not model.bundle.fills:
            message = "This model reads only to the left, so it can't honour suffix. Serve a pairing, a T5 or a BART."
            raise Refusal(message, param="suffix", code="unsupported_parameter")
        prompts = checked(self.prompt, "prompt", limits.REQUEST_BYTES, self.n, may_be_empty=True)
        [suffix] = checked(self.suffix or "", "suffix", limits.REQUEST_BYTES, may_be_empty=True)
        most = min(self.max_tokens, limits.FILL_TOKENS) if "max_tokens" in self.model_fields_set else None
        # A fill's draws can't be narrowed, but the best insertions are within any top_k or top_p.
        draws = self.temperature > COLD and not self.top_k and self.top_p == 1
        request = FillRequest.of(
            top=self.n, max_tokens=most, temperature=self.temperature * draws, seed=self.seed, window=limits.WINDOW
        )
        gaps = [(prompt[-limits.DRAFT :], suffix[: limits.DRAFT]) for prompt in prompts for _ in range(self.n)]
        cost = len(prompts) * (most or limits.FILL_TOKENS) * max(FILL_BEAMS, self.n)
        return Job(partial(_insert, model.bundle, request, self.stops), gaps, check_cost(cost), typing=True)

    def _refuse(self, names: Sequence[str], when: str) -> None:
        for name, value in self.given_settings.items():
            if name in names and value != NEUTRAL.get(name):
                hint = ", or use repetition_penalty" if name in ("frequency_penalty", "presence_penalty") else ""
                message = f"This server can't honour {name}{when}. Leave it out{hint}."
                raise Refusal(message, param=name, code="unsupported_parameter")


def _writer(bundle: Bundle) -> Bundle:
    return bundle.causal_half() or bundle


def _room(bundle: Bundle, prompts: Sequence[str]) -> int:
    """The most tokens that can be written here. A pairing writes past its length, by reading the latest ones anew."""
    if bundle.paired:
        return limits.NEW_TOKENS
    read = max(map(len, bundle.tokenizer.encode(prompts))) if bundle.continues else 1
    return min(limits.NEW_TOKENS, bundle.max_length - read - len(bundle.tokenizer.opening))


def _insert(
    bundle: Bundle, request: FillRequest, stops: Sequence[str], inputs: list[tuple[str, str]], on_piece: OnPiece
) -> list[Choice]:
    """Each gap comes `top` times. If there are fewer ways to fill it, some come twice, as OpenAI's samples may."""
    gaps = [gap for gap in dict.fromkeys(inputs) if "".join(gap).strip()]  # an empty page gets nothing
    found = dict(zip(gaps, insertions(bundle, gaps, request), strict=True))
    choices = []
    for gap in inputs[:: request.top]:
        for insertion in islice(cycle(found.get(gap) or [Insertion("")]), request.top):
            text = insertion.text
            text = text[: min((text.index(stop) for stop in stops if stop in text), default=None)]
            choices.append(Choice(text, insertion.tokens, insertion.cut_off and text == insertion.text))
    for row, choice in enumerate(choices):
        on_piece(row, choice.text)
    return choices


def _starting_as(prompt: str, tokens: list[TokenLogprob], writer: Bundle) -> list[TokenLogprob]:
    """The tokens as they spell the prompt: with a start token that it names, and no space that SentencePiece adds."""
    names = writer.tokenizer.raw.convert_ids_to_tokens(writer.tokenizer.opening)
    if names and prompt.startswith(names[0]):
        return [TokenLogprob(names[0]), *tokens]
    return (
        tokens if prompt.startswith(" ") else [replace(tokens[0], text=tokens[0].text.removeprefix(" ")), *tokens[1:]]
    )


def _in_openais_form(tokens: list[TokenLogprob], start: int, end: int | None) -> dict[str, list[Any]]:
    """Offsets count from the prompt's start. The tokens from `end` on are those of a stop string, and are left out."""
    offsets = list(accumulate((len(token.text) for token in tokens), initial=start))[:-1]
    offsets = [offset for offset in offsets if end is None or offset < end]
    tokens = tokens[: len(offsets)]
    return {
        "tokens": [token.text for token in tokens],
        "token_logprobs": [token.logprob for token in tokens],
        "top_logprobs": [token.top for token in tokens],
        "text_offset": offsets,
    }
