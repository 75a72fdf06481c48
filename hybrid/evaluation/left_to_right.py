"""A causal model alone as a filler of blanks: the peer that shows what a pairing's encoder adds."""

from typing import Self

from hybrid.kinds.autoregressive.models import CausalLM
from hybrid.kinds.bundle import Bundle
from hybrid.objectives.formats import Plain, Runs


class LeftToRight(Plain):
    """It reads the text before a blank, and closes the blank by writing the one token that follows."""

    def source(self, kept: Runs) -> list[int]:
        return []

    def literals(self, kept: Runs) -> list[list[int]]:
        closing = kept[-1][:1] or self.tokenizer.encode_piece("\n") or [self.end]
        return [[self.end, *kept[0]], *map(list, kept[1:-1]), list(closing)]


class LeftToRightFiller(CausalLM):
    fills = True

    def causal_half(self) -> Self:
        """Re-scoring then ranks its fills by how the text reads after them."""
        return self


def able_to_fill(bundle: Bundle) -> Bundle:
    if bundle.fills:
        return bundle
    return bundle.into(LeftToRightFiller, format=LeftToRight(bundle.tokenizer, bundle.max_length, bundle.format.end))
