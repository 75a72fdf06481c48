"""Hide what people leave blank: a few whole words, well apart from the next few."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from hybrid.objectives.examples import Example, PerDocument, Sampler, cut_at
from hybrid.objectives.formats import BlankFormat
from hybrid.objectives.span import Density, Span
from hybrid.settings import check_fields
from hybrid.text.segmentation import starts_unspaced_word

APART = 4  # words


@dataclass(frozen=True)
class Phrases(PerDocument):
    """Hide about `density` of a document in runs of 1 to `max_words` words, each length as often, with no punctuation.

    Span corruption's lengths are geometric, and a model that learns them fills short.
    """

    density: Density = 0.18
    max_words: Annotated[int, Field(ge=1, description="the length of the longest phrase")] = 4

    formats: ClassVar = Span.formats

    def __post_init__(self) -> None:
        check_fields(Phrases, self)

    @property
    def span(self) -> Span:
        """The nearest span corruption, for a document that has no room for a phrase."""
        return Span(self.density, (1 + self.max_words) / 2, whole_words=True)

    def check(self, format: BlankFormat, max_length: int) -> None:
        self.span.check(format, max_length)

    def corrupt(self, document: Sequence[int], seed: int, format: BlankFormat, sampler: Sampler) -> Example:
        if edges := self.draw(document, format, random.Random(seed)):
            return format.example(*cut_at(document, edges))
        return self.span([document], [seed], format, sampler)[0]

    def draw(self, document: Sequence[int], format: BlankFormat, rng: random.Random) -> list[int]:
        """Where the phrases start and end."""
        tokenizer = format.tokenizer
        starts = [*np.flatnonzero(tokenizer.word_starts(document)).tolist(), len(document)]
        texts = tokenizer.texts_of(document)
        pieces = [texts[start] for start in starts[:-1]]
        free = [piece[1:2].isalnum() if piece[:1] == " " else not at for at, piece in enumerate(pieces)]
        free = [spaced or starts_unspaced_word(piece) for spaced, piece in zip(free, pieces, strict=True)]
        edges = []
        for _ in range(max(1, round(len(free) * self.density / self.span.mean_span))):
            size = rng.randint(1, self.max_words)
            places = [at for at in range(len(free) - size + 1) if all(free[at : at + size])]
            if places and size < len(free):
                at = rng.choice(places)
                edges += [starts[at], starts[at + size]]
                near = slice(max(0, at - APART), at + size + APART)
                free[near] = [False] * len(free[near])
        return sorted(edges)
