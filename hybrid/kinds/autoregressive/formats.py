"""How blanks are spelled to a cross pairing, and what it is trained on by default."""

from collections.abc import Sequence
from dataclasses import dataclass

from hybrid.errors import HybridError
from hybrid.objectives import Example, Mixture, Phrases, Prefix, Span
from hybrid.objectives.formats import BlankFormat, Lengths, Runs, Sentinels
from hybrid.text.tokenizer import Tokenizer

MASKS = 2


class PairedSentinels(Sentinels):
    """A masked model's, which has learned its sentinels late."""

    # Mostly whole words, some spans that start or end inside a word, and continuations.
    objective = Mixture((Span(whole_words=True), Span(mean_span=2.0), Prefix(max_tokens=32)), (0.6, 0.07, 0.33))


@dataclass(frozen=True)
class TwoTokenizers(BlankFormat):
    """Texts come in the decoder's tokens, and a source is spelled again in the encoder's, with its sentinels.

    The decoder is a causal model, and gains no tokens: its end token stands around each blank's.
    """

    reader: Sentinels

    name = "translated"
    horizon = 64
    numbers_blanks = True
    # A causal decoder continues texts already, and needs only enough of that not to forget it.
    objective = Mixture((Phrases(), Span(whole_words=True), Span(mean_span=2.0), Prefix()), (0.75, 0.13, 0.05, 0.07))

    @property
    def source_tokenizer(self) -> Tokenizer:
        return self.reader.tokenizer

    @property
    def longest_document(self) -> int:
        return (self.max_length - 3) // 2  # the encoder may need more tokens for a text than the decoder does

    @property
    def max_blanks(self) -> int:
        return self.reader.max_blanks

    def source(self, kept: Runs) -> list[int]:
        """Masks follow each sentinel, or the encoder would expect a single token there."""
        reading = self.source_tokenizer
        masks = [] if reading.mask is None else [reading.mask] * MASKS
        later = (masks + reading.encode_piece(self.tokenizer.decode_piece(run)) for run in kept[1:])
        return self.reader.source([self._respelled(kept[0]), *later])

    def literals(self, kept: Runs) -> list[list[int]]:
        # The first one keeps a fill off the first position, which a causal model uses to park its attention.
        return [[self.end] for _ in kept]

    def example(self, kept: Runs, hidden: Runs, lengths: Lengths = ()) -> Example:
        example = super().example(kept, hidden, lengths)
        if len(example.source) > self.reader.max_length:
            raise HybridError(
                f"A document of {sum(map(len, [*kept, *hidden])):,} tokens is {len(example.source):,} in the encoder's "
                f"vocabulary, and the encoder reads at most {self.reader.max_length:,}. Lower max_length."
            )
        return example

    def continuation(self, text: Sequence[int], rest: Sequence[int] = ()) -> Example:
        """The decoder reads the text itself, as it was pretrained to, and the source is empty."""
        return Example(self.source([[], []]), [*text, *rest])

    def answer(self, text: Sequence[int], rest: Sequence[int] = ()) -> Example:
        return self.reader.answer(self._respelled(text), rest)

    def _respelled(self, text: Sequence[int]) -> list[int]:
        return self.source_tokenizer.encode([self.tokenizer.decode(text)])[0]
