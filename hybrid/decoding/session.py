"""All that search needs of a model."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor


class Session(Protocol):
    """Decoding in progress, with its KV cache. A source's beams are neighbouring rows."""

    def step(self, tokens: Tensor | None) -> Tensor:
        """Write a token in each row (None at the first step), and give the next one's logits: [B·K] → [B·K, V]."""

    def select(self, rows: Sequence[int]) -> None:
        """Go on with these rows: K of them, in any order, for each source that stays."""
