"""BART's objective: damage a document in several ways, and predict the whole of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from hybrid.errors import HybridError
from hybrid.objectives.examples import Example, PerDocument, Sampler
from hybrid.objectives.formats import BlankFormat
from hybrid.objectives.layout import sentences
from hybrid.objectives.span import WholeWords, share_of, unit_starts
from hybrid.settings import check_fields


@dataclass(frozen=True)
class Bart(PerDocument):
    """Shuffle the sentences, delete `deletion` of the tokens, and infill `density` of the rest (Lewis et al. 2020).

    Infilling puts one mask for each span. Lengths are Poisson with mean `mean_span`, and a length of 0 adds a mask.
    """

    density: Annotated[float, Field(ge=0, lt=1, description="the share to hide")] = 0.3
    mean_span: Annotated[float, Field(ge=1, le=1e6, description="the mean of the spans' Poisson lengths")] = 3.0
    shuffle: Annotated[bool, Field(description="whether to put the sentences in a random order")] = True
    deletion: Annotated[float, Field(ge=0, lt=1, description="the share dropped with no mask, before infilling")] = 0.0
    whole_words: WholeWords = False

    formats: ClassVar = ("rewrite",)

    def __post_init__(self) -> None:
        check_fields(Bart, self)
        if not (self.density or self.deletion or self.shuffle):
            raise HybridError("These settings leave the text as it is. Set density, deletion or shuffle.")

    def corrupt(self, document: Sequence[int], seed: int, format: BlankFormat, sampler: Sampler) -> Example:
        return Example(self._damage(document, np.random.default_rng(seed), format), format.literals([document])[0])

    def _damage(self, document: Sequence[int], draw: np.random.Generator, format: BlankFormat) -> list[int]:
        if self.shuffle:
            parts = sentences(document, format.tokenizer)
            document = [token for index in draw.permutation(len(parts)) for token in parts[index]]
        edges = [*np.flatnonzero(unit_starts(document, format, self.whole_words)).tolist(), len(document)]
        units = [document[start:end] for start, end in pairwise(edges)]
        if self.deletion:
            stays = draw.permutation(len(units)) >= min(share_of(len(units), self.deletion, draw), len(units) - 1)
            units = [unit for unit, staying in zip(units, stays, strict=True) if staying]

        kept, start = [], 0
        for first, length in self._spans(len(units), format.longest_document - len(document), draw):
            kept.append(list(chain.from_iterable(units[start:first])))
            start = first + length
        return format.source([*kept, list(chain.from_iterable(units[start:]))])

    def _spans(self, units: int, room: int, draw: np.random.Generator) -> list[tuple[int, int]]:
        """Each span's first unit and length, in order. None touch, and masks lengthen the text by `room` at most."""
        if not self.density:
            return []
        hidden, lengths = share_of(units, self.density, draw), list[int]()
        while (left := hidden - sum(lengths)) > 0:
            lengths.append(min(int(draw.poisson(self.mean_span)), left))
        # Each span needs a gap of its own among the kept units, and its mask needs a position in the model.
        gaps = units - hidden + 1
        while len(lengths) > min(gaps, hidden + room):
            lengths.sort()
            lengths[:2] = [lengths[0] + lengths[1]]
        ordered = draw.permutation(lengths)  # or the one that was cut short would always come last
        firsts = np.sort(draw.choice(gaps, len(ordered), replace=False)) + ordered.cumsum() - ordered
        return list(zip(firsts.tolist(), ordered.tolist(), strict=True))
