"""Objectives that hide runs of tokens behind blanks: T5's span corruption, and continuing a prefix."""

import random
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from hybrid.errors import HybridError
from hybrid.objectives.examples import Example, PerDocument, Sampler, cut_at
from hybrid.objectives.formats import BlankFormat
from hybrid.settings import check_fields
from hybrid_kernels.spans import span_counts

Density = Annotated[float, Field(gt=0, lt=1, description="the share to hide")]
WholeWords = Annotated[bool, Field(description="whether to count and hide words in place of tokens")]


@dataclass(frozen=True)
class Span:
    """Hide `density` of a document in spans of mean length `mean_span`, counted in tokens or in whole words."""

    density: Density = 0.15
    mean_span: Annotated[float, Field(ge=1, description="a span's mean length")] = 3.0
    whole_words: WholeWords = False

    formats: ClassVar = ("masks", "sentinels", "translated", "rewrite")

    def __post_init__(self) -> None:
        check_fields(Span, self)

    def check(self, format: BlankFormat, max_length: int) -> None:
        def spans(length: int) -> int:
            return span_counts(length, self.density, self.mean_span)[1]

        if format.numbers_blanks and spans(max_length) > format.max_blanks:
            fitting = bisect_right(range(max_length), format.max_blanks, key=spans) - 1
            raise HybridError(
                f"At density {self.density} and mean_span {self.mean_span}, a document of {max_length} tokens gets "
                f"{spans(max_length)} spans, and the model has {format.max_blanks} sentinels. "
                f"Lower max_length to {fitting}, lower density, or raise mean_span."
            )

    def __call__(
        self, documents: Sequence[Sequence[int]], seeds: Sequence[int], format: BlankFormat, sampler: Sampler
    ) -> list[Example]:
        units = [unit_starts(document, format, self.whole_words) for document in documents]
        drawn = sampler.spans(units, seeds, self.density, self.mean_span)
        edges = (np.flatnonzero(np.diff(hidden, prepend=False, append=False)) for hidden in drawn)
        return [format.example(*cut_at(document, each)) for document, each in zip(documents, edges, strict=True)]


@dataclass(frozen=True)
class Prefix(PerDocument):
    """Cut a document at a word, and predict what follows: up to `max_tokens` of it, or all."""

    max_tokens: Annotated[int | None, Field(ge=1, description="how much to predict after the cut, if not all")] = None

    formats: ClassVar = Span.formats

    def __post_init__(self) -> None:
        check_fields(Prefix, self)

    def corrupt(self, document: Sequence[int], seed: int, format: BlankFormat, sampler: Sampler) -> Example:
        cuts = np.flatnonzero(unit_starts(document, format, whole_words=True))[1:]
        # Leave room for a full-length target where the document has it.
        roomy = cuts[cuts <= max(len(document) - (self.max_tokens or 1), len(document) // 2)]
        cut = random.Random(seed).choice(roomy if len(roomy) else cuts)
        return format.continuation(document[:cut], document[cut:][: self.max_tokens])


def unit_starts(document: Sequence[int], format: BlankFormat, whole_words: bool) -> np.ndarray:
    """Where a span may start. A document of one word is cut between its tokens, so that it still teaches something."""
    if whole_words and (starts := format.tokenizer.word_starts(document)).sum() > 1:
        return starts
    return np.ones(len(document), dtype=bool)


def share_of(units: int, density: float, draw: np.random.Generator) -> int:
    """At least one unit. Rounding is by chance, so that short documents lose the stated share too."""
    return max(1, int(units * density + draw.random()))
