"""A causal model's objective: predict each token from those before it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

from pydantic import Field

from hybrid.objectives.examples import Example, Sampler
from hybrid.objectives.formats import BlankFormat
from hybrid.objectives.layout import ends_with_sentence


@dataclass(frozen=True)
class Clm:
    """The end token follows a document that ends a sentence or, with `always_end`, every document.

    Long texts are split into documents, and an end token after each would teach the model to stop in mid-sentence.
    """

    always_end: Annotated[bool, Field(description="whether the end token follows every document")] = False

    formats: ClassVar = ("plain",)

    def __call__(
        self, documents: Sequence[Sequence[int]], seeds: Sequence[int], format: BlankFormat, sampler: Sampler
    ) -> list[Example]:
        ends = (self.always_end or ends_with_sentence(document, format.tokenizer) for document in documents)
        return [Example([], [*document, *[format.end] * end]) for document, end in zip(documents, ends, strict=True)]
