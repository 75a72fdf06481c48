"""Continue texts, or answer them."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch

from hybrid.decoding.beams import search
from hybrid.decoding.rules import Hypothesis, Rules
from hybrid.decoding.sampling import sample
from hybrid.decoding.settings import Decoding
from hybrid.errors import HybridError
from hybrid.families.keys import quoted
from hybrid.inference.detokenizing import LOOKBACK, Detokenizer
from hybrid.inference.healing import LastWord, stem_of
from hybrid.inference.running import check_cache, check_fit, check_texts, in_batches, warn_of_unknowns
from hybrid.kinds.bundle import Bundle
from hybrid.objectives import Example
from hybrid.requests.writing import GenerateRequest
from hybrid.runtime.seeds import sample_seeds, seeded

NEAR_THE_LIMIT = 2 / 3  # past this share of max_tokens, a continuation stops at the end of a sentence
SENTENCE_END = re.compile(r"(\w{3}|[^\w\s.])[.!?][\"'”’)]?$")
ABBREVIATION = re.compile(r"\b(Mrs|Prof|Fig|etc)\.$|\d\.$")


def generate(bundle: Bundle, texts: Sequence[str], request: GenerateRequest) -> list[str]:
    return [first for first, *_ in generate_samples(bundle, texts, request)]


def generate_samples(bundle: Bundle, texts: Sequence[str], request: GenerateRequest) -> list[list[str]]:
    """The request's `samples` for each text. With a seed, the first is what that seed gives alone."""
    seeds = sample_seeds(request.seed, request.samples or 1)
    repeated = [text for text in texts for _ in seeds]
    written = [each.text for each in completions(bundle, repeated, seeds * len(texts), request)]
    return [written[start : start + len(seeds)] for start in range(0, len(written), len(seeds))]


@dataclass(frozen=True)
class Completion:
    text: str
    prompt_tokens: int
    tokens: int
    cut_off: bool  # by max_tokens
    written: tuple[int, ...] = ()  # the ids of those tokens


def completions(
    bundle: Bundle,
    texts: Sequence[str],
    seeds: Sequence[int | None],
    request: GenerateRequest,
    on_piece: Callable[[int, str], object] | None = None,
    prompts: Sequence[Sequence[int]] | None = None,
) -> list[Completion]:
    """Each text has its own seed, in place of the request's.

    `on_piece` gets a text's index with each new piece, and ends that text by returning True. `prompts` are the texts'
    tokens, to be read exactly as they are given.
    """
    bundle, settings = writer_for(bundle, request)
    exact: Sequence[Sequence[int] | None] = prompts or [None for _ in texts]
    given = zip(texts, seeds, exact, strict=True)
    writers = [_Writer(bundle, text, settings, seed, bundle.paired, tokens) for text, seed, tokens in given]
    warn_of_unknowns(bundle, dict.fromkeys(texts))

    def run(rows: list[int]) -> list[Completion]:
        for _ in _write(bundle, [writers[row] for row in rows], settings):
            if on_piece:
                for row in rows:
                    writers[row].hypothesis.done |= on_piece(row, writers[row].new_piece()) is True
        return [writers[row].completion() for row in rows]

    def size(row: int) -> int:
        return len(writers[row].prompt) + settings.max_tokens

    return in_batches(range(len(writers)), size, run, slots=lambda row: writers[row].slots)


def stream(bundle: Bundle, text: str, request: GenerateRequest, heal: bool | None = None) -> Iterator[str]:
    """What `generate` gives, in pieces. Mistakes in the arguments are raised at once, not at the first piece.

    `heal` is whether to finish a half-typed last word. By default only a pairing does, as transformers doesn't.
    """
    bundle, settings = writer_for(bundle, request)
    if settings.samples:
        raise HybridError("A stream is one text. Leave out samples, or use generate.")
    writer = _Writer(bundle, text, settings, settings.seed, bundle.paired if heal is None else heal)
    warn_of_unknowns(bundle, [text])

    def pieces() -> Iterator[str]:
        for _ in _write(bundle, [writer], settings):
            if piece := writer.new_piece():
                yield piece

    return pieces()


def writer_for(bundle: Bundle, request: GenerateRequest) -> tuple[Bundle, Decoding]:
    """The model that writes, and its settings. A guided pairing's causal model continues a text alone."""
    settings = decoding(bundle, request)
    chosen = request.model_fields_set & {"temperature", "beams"}
    if bundle.unapplied_generation and not (chosen or bundle.paired or "mode" in bundle.defaults):
        raise HybridError(
            f"{bundle.name} asks to generate with {quoted(bundle.unapplied_generation)}, which Hybrid doesn't apply, "
            "so its text would differ from transformers'. To write without that, choose the search yourself: give a "
            "temperature (0 is greedy) or beams."
        )
    return (settings.mode == "continue" and bundle.causal_half()) or bundle, settings


def decoding(bundle: Bundle, request: GenerateRequest) -> Decoding:
    """The caller's settings over the checkpoint's own, less those of its own that they rule out."""
    given, own = request.given_settings, dict(bundle.defaults)
    mode = given.get("mode") or own.get("mode") or ("continue" if bundle.continues else "answer")
    if mode == "continue" and not bundle.continues:
        own = {"no_repeat_ngram": 3}  # its own settings are for answers
    if request.beams > 1:
        own.pop("temperature", None)
    elif "temperature" in given:
        own.pop("beams", None)
    elif ("top_k" in given or "top_p" in given) and not own.get("temperature"):
        own |= {"temperature": 1.0, "beams": 1}
    if "max_tokens" in given:
        own["min_tokens"] = min(own.get("min_tokens", 0), given["max_tokens"])
    else:
        own["max_tokens"] = max(own.get("max_tokens", request.max_tokens), request.min_tokens)
    settings = Decoding.model_validate(own | given | {"mode": mode})
    if (settings.samples or 1) > 1 and not settings.temperature:
        raise HybridError("With no temperature every sample would be the same. Give one above 0, and no beams.")
    return settings


class _Writer:
    """One text's prompt and hypothesis, and how they turn into requests and into text."""

    def __init__(
        self,
        bundle: Bundle,
        text: str,
        settings: Decoding,
        seed: int | None,
        heals: bool,
        tokens: Sequence[int] | None = None,
    ) -> None:
        check_texts(bundle, [text])
        self.bundle, self.text, self.settings, self.continuing = bundle, text, settings, settings.mode == "continue"
        as_text = self.continuing and tokens is None
        self.stem = stem_of(text) if heals and as_text else ""
        self.typed = " " * (as_text and text.endswith(" "))  # what the first new token spells of the text itself
        self.healed = 0  # 1 if that token was chosen by `heal`, and is read as a part of the prompt
        if tokens is None:
            tokens = bundle.encode_prompt(text) if self.continuing else bundle.tokenizer.encode([text])[0]
        self.prompt, self.prompt_tokens = list(tokens), len(tokens)
        self.hypothesis = Hypothesis(self.prompt if self.continuing else bundle.decoder_start, seeded(seed))
        clean_up = bundle.tokenizer.cleans_up_spaces and not bundle.paired  # a pairing writes its own spaces
        self.detokenizer = Detokenizer(bundle.tokenizer, self.decode_start, settings.stops, clean_up)
        source, prefix = self.request()
        if not text.strip():
            raise HybridError("The text is empty. Give the model some words to start from.")
        check_fit(bundle, len(source))
        check_fit(bundle, *bundle.positions(len(source), len(prefix), self.horizon))
        self.slots = self.cache_slots(source, prefix)
        if self.continuing and len(self.stretch) < settings.max_tokens:  # a later request may be the larger
            written = self.prompt[-1:] * min(settings.max_tokens, bundle.format.context)
            latest = bundle.continuation(self.prompt, written, settings.max_tokens)
            self.slots = max(self.slots, self.cache_slots(*latest))
        check_cache(bundle, self.slots, "Lower beams or max_tokens, or shorten the text.")

    def heal(self, rules: Rules) -> None:
        """If the last word is half typed, write the likeliest token that finishes it or goes on with it."""
        if not (self.stem and self.prompt):
            return
        word = LastWord(self.bundle, self.prompt, self.stem)
        if path := word.healed({*self.settings.begin_suppress_tokens, *rules.never.tolist()}):
            self.typed = self.bundle.tokenizer.decode_piece(word.tokens[len(path) - 1 :])
            self.prompt, self.healed = [*word.context, *path[:-1]], 1
            self.hypothesis = Hypothesis(self.prompt, self.hypothesis.rng, [path[-1]])
            self.hypothesis.done = self.finished()

    def cache_slots(self, source: list[int], prefix: list[int]) -> int:
        return self.bundle.cache_slots(len(source), len(prefix), self.settings.beams, self.horizon)

    @property
    def horizon(self) -> int:
        """The most tokens that are written from one encoding."""
        limit = self.settings.max_tokens
        return min(limit, self.bundle.format.horizon or limit) if self.continuing else limit

    @property
    def stretch(self) -> range:
        """The indices of the tokens that the next encoding of the text will serve, before it is encoded anew."""
        written = len(self.hypothesis.tokens)
        read, format = len(self.prompt) + self.healed, self.bundle.format
        size = format.stretch(read, written - self.healed) if self.continuing else None
        return range(written, min(written + (size or self.horizon), self.settings.max_tokens))

    def request(self) -> Example:
        if not self.continuing:
            return self.bundle.format.answer(self.prompt)
        healed, written = self.hypothesis.tokens[: self.healed], self.hypothesis.tokens[self.healed :]
        return self.bundle.continuation(self.prompt + healed, written, self.settings.max_tokens)

    def decode_start(self, tokens: list[int]) -> str:
        tokenizer = self.bundle.tokenizer
        if not self.continuing:
            return self.bundle.format.decode_answer(tokens)
        return tokenizer.decode_piece(tokens, self.prompt[-LOOKBACK:]).removeprefix(self.typed)

    def output(self) -> Detokenizer:
        self.detokenizer.update(self.hypothesis.tokens)
        return self.detokenizer

    def new_piece(self) -> str:
        return self.output().take(last=self.hypothesis.done)

    def completion(self) -> Completion:
        output, tokens = self.output(), len(self.hypothesis.tokens)
        cut_off = tokens >= self.settings.max_tokens and not output.stopped
        return Completion(output.text, self.prompt_tokens, tokens, cut_off, tuple(self.hypothesis.tokens))

    def finished(self) -> bool:
        settings, count = self.settings, len(self.hypothesis.tokens)
        if count >= settings.max_tokens or (settings.stops and self.output().stopped):
            return True
        endless = self.continuing and (self.bundle.paired or not self.bundle.ends_continuations)
        if not endless or count < max(settings.min_tokens, NEAR_THE_LIMIT * settings.max_tokens):
            return False
        ending = self.bundle.tokenizer.decode_piece(self.hypothesis.tokens[-8:])
        return bool(SENTENCE_END.search(ending)) and not ABBREVIATION.search(ending)


def _write(bundle: Bundle, writers: list[_Writer], settings: Decoding) -> Iterator[None]:
    """Write until all are done, pausing whenever the hypotheses have grown. A pause is outside the search's context."""
    steps = _steps(bundle, writers, settings)
    while True:
        with bundle.searching():
            if not next(steps, False):
                return
        yield


@torch.inference_mode()
def _steps(bundle: Bundle, writers: list[_Writer], settings: Decoding) -> Iterator[bool]:
    runtime, rules = bundle.runtime(writing=True), _rules(bundle, settings)
    extend = search if settings.beams > 1 else sample
    for writer in writers:
        writer.heal(rules)
    if any(writer.healed for writer in writers):
        yield True
    while live := [writer for writer in writers if not writer.hypothesis.done]:
        requests = {writer: writer.request() for writer in live if writer.stretch == live[0].stretch}
        steps = len(live[0].stretch)
        keys = {
            writer: bundle.batch_key(len(each.source), len(each.target), steps) for writer, each in requests.items()
        }
        live = [writer for writer in requests if keys[writer] == keys[live[0]]]
        sources, prefixes = zip(*(requests[writer] for writer in live), strict=True)
        hypotheses = [writer.hypothesis for writer in live]
        for hypothesis in hypotheses:
            hypothesis.settle(settings.no_repeat_ngram)
        # The session has no name here, so that it is gone, and its workspace free, before the next one starts.
        for _ in extend(bundle.start(runtime, sources, prefixes, settings.beams, steps), hypotheses, rules, steps):
            for writer in live:
                writer.hypothesis.done = writer.hypothesis.done or writer.finished()
            yield True


def _rules(bundle: Bundle, settings: Decoding) -> Rules:
    """A checkpoint that answers may write any token, as in transformers. Otherwise only text is written."""
    size, end = bundle.network.config.vocabulary, bundle.format.end
    banned = torch.ones(size, dtype=torch.bool)
    banned[: bundle.tokenizer.size] = False
    can_end = bundle.ends_continuations or settings.mode == "answer"
    if can_end and not bundle.paired:
        return Rules(settings, end, banned.nonzero()[:, 0].to(bundle.device))
    banned[: bundle.tokenizer.size] = torch.from_numpy(~bundle.tokenizer.writable)
    if can_end:
        banned[end : end + 1] = False
    return Rules(settings, end if can_end else None, banned.nonzero()[:, 0].to(bundle.device))
