"""A causal model's objective: predict each token from those before it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

from pydantic import Field

from hybrid.objectives.examples import Example, PerDocument, Sampler
from hybrid.objectives.formats import BlankFormat
from hybrid.objectives.layout import ends_with_sentence


@dataclass(frozen=True)
class Clm(PerDocument):
    """The end token follows a document that ends a sentence or, with `always_end`, every document.

    Long texts are split into documents, and an end token after each would teach the model to stop in mid-sentence.
    """

    always_end: Annotated[bool, Field(description="whether the end token follows every document")] = False

    formats: ClassVar = ("plain",)

    def corrupt(self, document: Sequence[int], seed: int, format: BlankFormat, sampler: Sampler) -> Example:
        ends = self.always_end or ends_with_sentence(document, format.tokenizer)
        return Example([], [*document, *[format.end] * ends])
