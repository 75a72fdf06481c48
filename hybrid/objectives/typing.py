"""A text as it stood while it was typed: cut at a caret, with all, some or none of what comes later."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple

import regex
from pydantic import Field

from hybrid.nn.network import IGNORED
from hybrid.objectives.examples import Example, PerDocument, Sampler
from hybrid.objectives.formats import BlankFormat
from hybrid.settings import check_fields

LETTERS = (0, 0, 1, 1, 2, 2, 2, 3, 4, 6)  # of a word that have been typed, each as often as it is listed
MOST_MISSING = 6  # words of a short gap

_ITEM = regex.compile(r"(?V1) ?([\p{L}\p{N}\p{M}]+(?:['’][\p{L}\p{N}\p{M}]+)*|\S)")
_NEW_SENTENCE = re.compile(r"(?<=[.!?])\s+(?=\S)")

Share = Annotated[float, Field(ge=0, le=1)]


class Keystroke(NamedTuple):
    before: str
    missing: str
    after: str


@dataclass(frozen=True)
class Typing(PerDocument):
    """Stop typing in a word, at the text's end or with some of its later text in place."""

    words: Annotated[int, Field(ge=1, description="how many words of a document `complete` learns from")] = 10
    at_end: Annotated[Share, Field(description="the share of carets with no text after them")] = 0.33
    adjoining: Annotated[Share, Field(description="the share of the others at which only one word is missing")] = 0.55

    teaches: ClassVar = "complete"

    def __post_init__(self) -> None:
        check_fields(Typing, self)

    def corrupt(self, document: Sequence[int], seed: int, format: BlankFormat, sampler: Sampler) -> Example:
        tokenizer = format.tokenizer
        text = tokenizer.decode(document)
        before, missing, after = (self.keystrokes(text, random.Random(seed), 1) or [Keystroke("", text, "")])[0]
        spaced = " " * before.endswith(" ")
        left, hidden = tokenizer.encode([before.removesuffix(" ")])[0], tokenizer.encode_piece(spaced + missing)
        right = tokenizer.encode_piece(after)
        if not hidden:  # the word was whole
            left, hidden = left[:-1], left[-1:]
        hidden = hidden[: max(1, format.longest_document - len(left) - len(right))]
        if not format.has_source:
            return format.continuation(left, hidden)
        if not format.in_place:
            return format.example([left, right], [hidden])
        source, start = format.masked([left, right], [len(hidden)]), len(tokenizer.opening) + len(left)
        return Example(source, [IGNORED] * start + hidden + [IGNORED] * (len(source) - start - len(hidden)))

    def keystrokes(self, text: str, rng: random.Random, words: int) -> list[Keystroke]:
        """Up to two in each of so many words and punctuation marks, in the text's order."""
        items, found = list(_ITEM.finditer(text)), []
        for at in sorted(rng.sample(range(len(items)), min(words, len(items)))):
            item = items[at]
            resumes, separator = self._resumption(text, items[at:], rng)
            # The space before a word may not be typed yet, and a mark is never half typed.
            carets = [item.start(), *(min(item.start(1) + typed, item.end()) for typed in LETTERS)]
            for caret in sorted(set(rng.sample(carets, 2))) if item[1][0].isalnum() else [item.start()]:
                found.append(Keystroke(text[:caret], text[caret:resumes], separator + text[resumes:]))
        return found

    def _resumption(self, text: str, items: Sequence[regex.Match[str]], rng: random.Random) -> tuple[int, str]:
        """Where the text after a caret in the first item starts, and any line ends that are put before it."""
        if rng.random() < self.at_end:
            return len(text), ""
        if rng.random() < self.adjoining:
            return items[0].end(), ""
        sentence = _NEW_SENTENCE.search(text, items[0].end())
        if not sentence or rng.random() < 0.4:
            return items[min(rng.randint(1, MOST_MISSING), len(items) - 1)].end(), ""
        return (sentence.start(), "") if rng.random() < 0.5 else (sentence.end(), "\n\n")
