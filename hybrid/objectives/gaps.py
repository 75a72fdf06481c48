"""The objective that teaches `fill` how long a blank is, and how to rank what the search finds for it."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

from pydantic import Field

from hybrid.objectives.blanks import Blanks, Run
from hybrid.objectives.examples import Example, PerDocument, Sampler, cut_at
from hybrid.objectives.formats import BlankFormat
from hybrid.objectives.layout import layout
from hybrid.objectives.span import Span
from hybrid.settings import check_fields
from hybrid.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Gaps(PerDocument):
    """Hide one blank of any length, and give no hint of it."""

    labelled: Annotated[bool, Field(description="whether the corpus is a table of good and bad sentences")] = False

    teaches: ClassVar = "fill"
    formats: ClassVar = Span.formats

    def __post_init__(self) -> None:
        check_fields(Gaps, self)

    @property
    def columns(self) -> tuple[str, ...]:
        return ("before", "after", "good", "bad") if self.labelled else ()

    def runs(self, document: Sequence[int], tokenizer: Tokenizer, rng: random.Random) -> list[Run]:
        """Blanks of the kinds that `Blanks` hides, in a random order. Each is meant to be hidden alone."""
        runs = Blanks(density=0.4).draw(layout(document, tokenizer), len(document), rng)
        return rng.sample(runs, len(runs))

    def corrupt(self, document: Sequence[int], seed: int, format: BlankFormat, sampler: Sampler) -> Example:
        runs = self.runs(document, format.tokenizer, random.Random(seed))
        return format.example(*cut_at(document, runs[0] if runs else (len(document) - 1, len(document))))
