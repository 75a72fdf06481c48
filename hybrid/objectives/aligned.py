"""How blanks are spelled to the aligned decoder, and what it is trained on by default."""

from collections.abc import Sequence

from hybrid.model.aligned_decoder import HORIZON, MASKS
from hybrid.objectives.examples import Example
from hybrid.objectives.formats import BlankFormat, Runs
from hybrid.objectives.mixture import Mixture
from hybrid.objectives.span import Prefix, Span

# Mostly whole words, some spans that start or end inside a word, and continuations.
ALIGNED = Mixture((Span(whole_words=True), Span(mean_span=2.0), Prefix(max_tokens=32)), (0.6, 0.07, 0.33))


class Masks(BlankFormat):
    """The aligned decoder's: a blank is three masks, and its tokens are followed by END."""

    name = "masks"
    horizon = HORIZON

    @property
    def longest_document(self) -> int:
        return (self.max_length - 3) // 2  # every other token could become three masks

    def source(self, kept: Runs) -> list[int]:
        return self.masked(kept, MASKS)

    def continuation(self, text: Sequence[int], rest: Sequence[int] = ()) -> Example:
        source = self.source([text, []])
        return Example(source[: len(source) - len(self.tokenizer.closing)], list(rest))

    def answer(self, text: Sequence[int], rest: Sequence[int] = ()) -> Example:
        return Example(self.source([text, []]), list(rest))
