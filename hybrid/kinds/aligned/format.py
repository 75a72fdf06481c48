"""How blanks are spelled to the aligned decoder, and what it is trained on by default."""

from collections.abc import Sequence

from hybrid.kinds.aligned.decoder import CONTINUATION_MASKS, HORIZON, MASKS, masks_for
from hybrid.objectives.blanks import Blanks
from hybrid.objectives.examples import Example
from hybrid.objectives.formats import BlankFormat, Lengths, Runs
from hybrid.objectives.mixture import Mixture
from hybrid.objectives.phrases import Phrases
from hybrid.objectives.span import Prefix, Span


class AlignedFormat(BlankFormat):
    """The aligned decoder's: a blank is a run of masks, and its tokens are followed by END."""

    name = "masks"
    horizon = HORIZON
    # Blanks of every length, more short ones, some that start or end inside a word, and continuations.
    objective = Mixture(
        (Blanks(), Phrases(), Span(whole_words=True), Span(mean_span=1.5), Prefix(max_tokens=HORIZON)),
        (0.56, 0.15, 0.03, 0.03, 0.23),
    )

    @property
    def longest_document(self) -> int:
        return (self.max_length - 3) // 2  # every other token could become three masks

    def stretch(self, prompt: int, written: int) -> int:
        """A quarter of the text: the encoder reads better than the decoder, and a short text is cheap to encode anew.

        The prompt's length is rounded up, so that prompts of like length stay in one batch.
        """
        return min(max(8, (prompt + -prompt % 16 + written) // 4), HORIZON)

    def source(self, kept: Runs) -> list[int]:
        return self.masked(kept, [MASKS] * (len(kept) - 1))

    def sized_source(self, kept: Runs, lengths: Lengths) -> list[int]:
        """Blanks that touch are told no length, as their masks would run together."""
        masks = [MASKS] * (len(kept) - 1)
        for at, length in enumerate(lengths):
            touches = (at > 0 and not kept[at]) or (at < len(masks) - 1 and not kept[at + 1])
            if length is not None and not touches:
                masks[at] = masks_for(length)
        return self.masked(kept, masks)

    def continuation(self, text: Sequence[int], rest: Sequence[int] = ()) -> Example:
        """An ellipsis tells the encoder that the text goes on past the masks. With no separator, it reads far worse."""
        return Example(self.masked([text, self.tokenizer.encode_piece(" ...")], [CONTINUATION_MASKS]), list(rest))

    def answer(self, text: Sequence[int], rest: Sequence[int] = ()) -> Example:
        return Example(self.source([text, []]), list(rest))

    def encode_answer(self, text: str) -> list[int]:
        return self.tokenizer.encode_piece(f" {text}")  # it follows the source, after a space

    def decode_answer(self, tokens: Sequence[int]) -> str:
        return super().decode_answer(tokens).removeprefix(" ")
