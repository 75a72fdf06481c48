"""Continue texts, or answer them."""

import random
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from hybrid.checkpoints import Bundle
from hybrid.decoding.beams import search
from hybrid.decoding.rules import Draft, Rules
from hybrid.decoding.sampling import sample
from hybrid.decoding.settings import Decoding
from hybrid.errors import HybridError
from hybrid.inference.detokenizing import LOOKBACK, Detokenizer
from hybrid.inference.running import check_cache, check_fit, check_texts, in_batches, ready, warn_of_unknowns
from hybrid.model.cross import Cross
from hybrid.objectives import Example
from hybrid.settings import build

CONTEXT = 160  # the latest tokens that a long continuation encodes anew, so that its speed holds
NEAR_THE_LIMIT = 2 / 3  # past this share of max_tokens, a continuation stops at the end of a sentence
SENTENCE_END = re.compile(r"(\w{3}|[^\w\s.])[.!?][\"'”’)]?$")
ABBREVIATION = re.compile(r"\b(Mrs|Prof|Fig|etc)\.$|\d\.$")


def generate(bundle: Bundle, texts: Sequence[str], **options: Any) -> list[str]:
    settings = decoding(bundle, options)
    writers = [_Writer(bundle, text, settings) for text in texts]

    def run(batch: list[_Writer]) -> list[str]:
        for _ in _write(bundle, batch, settings):
            pass
        return [writer.output().text for writer in batch]

    return in_batches(
        writers, lambda writer: len(writer.prompt) + settings.max_tokens, run, slots=lambda writer: writer.slots
    )


def stream(bundle: Bundle, text: str, **options: Any) -> Iterator[str]:
    """What `generate` gives, in pieces. Mistakes in the arguments are raised at once, not at the first piece."""
    settings = decoding(bundle, options)
    writer = _Writer(bundle, text, settings)

    def pieces() -> Iterator[str]:
        for _ in _write(bundle, [writer], settings):
            if piece := writer.output().take(last=writer.draft.done):
                yield piece

    return pieces()


def decoding(bundle: Bundle, options: dict[str, Any]) -> Decoding:
    """The caller's settings over the checkpoint's own, less those of its own that they rule out."""
    given = {name: value for name, value in options.items() if value is not None}
    build(Decoding, {"max_tokens": 1 << 30} | given, "generate")  # the rest may then compare their values
    own = dict(bundle.defaults)
    mode = given.get("mode") or own.get("mode") or ("continue" if bundle.continues else "answer")
    if mode == "continue" and not bundle.continues:
        own = {"no_repeat_ngram": 3}  # its own settings are for answers
    if given.get("beams", 1) > 1:
        own.pop("temperature", None)
    elif "temperature" in given:
        own.pop("beams", None)
    elif ("top_k" in given or "top_p" in given) and not own.get("temperature"):
        own |= {"temperature": 1.0, "beams": 1}
    if "max_tokens" in given:
        own["min_tokens"] = min(own.get("min_tokens", 0), given["max_tokens"])
    else:
        own["max_tokens"] = max(own.get("max_tokens", Decoding.max_tokens), given.get("min_tokens", 0))
    return build(Decoding, own | given | {"mode": mode}, "generate")


def continuation(
    bundle: Bundle, prompt: list[int], written: list[int], max_tokens: int, rest: Sequence[int] = ()
) -> Example:
    """What the model reads to go on with `rest`: at first the whole prompt, and later only the latest tokens."""
    format, context = bundle.format, prompt
    pose = format.continuation if bundle.continues else format.midway
    if written:
        horizon = min(max_tokens, format.horizon or max_tokens)
        room = max(1, min(CONTEXT, bundle.max_length - horizon - len(pose([]).source)))
        context = (prompt[-room:] + written[-room:])[-room:]
    return pose(context, rest)


class _Writer:
    """One text's prompt and draft, and how they turn into requests and into text."""

    def __init__(self, bundle: Bundle, text: str, settings: Decoding) -> None:
        check_texts(bundle, [text])
        self.bundle, self.settings, self.continuing = bundle, settings, settings.mode == "continue"
        # As in a blank, the model sees a last space as part of its first token.
        self.spaced = self.continuing and text.endswith(" ")
        self.prompt = bundle.tokenizer.encode([text.removesuffix(" ") if self.spaced else text])[0]
        warn_of_unknowns(bundle, self.prompt)
        first = [bundle.network.first] if isinstance(bundle.network, Cross) else []
        self.draft = Draft(self.prompt if self.continuing else first, random.Random(settings.seed))
        self.detokenizer = Detokenizer(bundle.tokenizer, self.decode_start, settings.stops)
        source, prefix = self.request()
        if not text.strip():
            raise HybridError("The text is empty. Give the model some words to start from.")
        check_fit(bundle, len(source), self.horizon if bundle.kind == "aligned" else 0)
        check_fit(bundle, len(prefix), self.horizon)
        self.slots = self.cache_slots(source, prefix)
        if self.continuing and len(self.stretch) < settings.max_tokens:  # a later request may be the larger
            written = self.prompt[-1:] * min(settings.max_tokens, CONTEXT)
            latest = continuation(bundle, self.prompt, written, settings.max_tokens)
            self.slots = max(self.slots, self.cache_slots(*latest))
        check_cache(bundle, self.slots, "Lower beams or max_tokens, or shorten the text.")

    def cache_slots(self, source: list[int], prefix: list[int]) -> int:
        return self.bundle.network.cache_slots(len(source), len(prefix), self.settings.beams, self.horizon)

    @property
    def horizon(self) -> int:
        """The most tokens that are written from one encoding."""
        limit = self.settings.max_tokens
        return min(limit, self.bundle.format.horizon or limit) if self.continuing else limit

    @property
    def stretch(self) -> range:
        """The tokens that are written from the next one."""
        written = len(self.draft.tokens)
        size = self.bundle.format.stretch(len(self.prompt), written) if self.continuing else None
        return range(written, min(written + (size or self.horizon), self.settings.max_tokens))

    def request(self) -> Example:
        if not self.continuing:
            return self.bundle.format.answer(self.prompt)
        return continuation(self.bundle, self.prompt, self.draft.tokens, self.settings.max_tokens)

    def decode_start(self, tokens: list[int]) -> str:
        tokenizer = self.bundle.tokenizer
        if not self.continuing:
            return tokenizer.decode(tokens).removeprefix(" " if self.bundle.kind == "aligned" else "")
        return tokenizer.decode_piece(tokens, self.prompt[-LOOKBACK:]).removeprefix(" " if self.spaced else "")

    def output(self) -> Detokenizer:
        self.detokenizer.update(self.draft.tokens)
        return self.detokenizer

    def finished(self) -> bool:
        settings, count = self.settings, len(self.draft.tokens)
        if count >= settings.max_tokens or (settings.stops and self.output().stopped):
            return True
        endless = self.continuing and self.bundle.kind != "causal"
        if not endless or count < max(settings.min_tokens, NEAR_THE_LIMIT * settings.max_tokens):
            return False
        ending = self.bundle.tokenizer.decode_piece(self.draft.tokens[-8:])
        return bool(SENTENCE_END.search(ending)) and not ABBREVIATION.search(ending)


@torch.inference_mode()
def _write(bundle: Bundle, writers: list[_Writer], settings: Decoding) -> Iterator[None]:
    """Write until all are done, pausing whenever the drafts have grown."""
    network, rules = ready(bundle), _rules(bundle, settings)
    extend = search if settings.beams > 1 else sample
    while live := [writer for writer in writers if not writer.draft.done]:
        steps, live = len(live[0].stretch), [writer for writer in live if writer.stretch == live[0].stretch]
        sources, prefixes = zip(*(writer.request() for writer in live), strict=True)
        drafts = [writer.draft for writer in live]
        for draft in drafts:
            draft.settle(settings.no_repeat_ngram)
        # The session has no name here, so that it is gone, and its workspace free, before the next one starts.
        for _ in extend(network.start(sources, prefixes, settings.beams, steps), drafts, rules, steps):
            for writer in live:
                writer.draft.done = writer.draft.done or writer.finished()
            yield


def _rules(bundle: Bundle, settings: Decoding) -> Rules:
    """A checkpoint that answers may write any token, as in transformers. Otherwise only text is written."""
    size, end = bundle.network.config.vocabulary, bundle.format.end
    banned = torch.ones(size, dtype=torch.bool)
    banned[: bundle.tokenizer.size] = False
    if bundle.kind == "causal" or (settings.mode == "answer" and not bundle.paired):
        return Rules(settings, end, banned.nonzero()[:, 0].to(bundle.device))
    banned[: bundle.tokenizer.size] = torch.from_numpy(~bundle.tokenizer.writable)
    if settings.mode == "answer":
        banned[end : end + 1] = False
    return Rules(settings, end if settings.mode == "answer" else None, banned.nonzero()[:, 0].to(bundle.device))
