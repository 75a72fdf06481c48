"""A guided pairing's causal model as a writer of its own. On a plain continuation the encoder adds nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from hybrid.kinds.autoregressive.models import CausalLM
from hybrid.kinds.bundle import Bundle
from hybrid.objectives import Example
from hybrid.objectives.formats import Plain
from hybrid.runtime.runtime import Runtime


class Windowed(Plain):
    """It can write past its model's length, by reading the latest tokens anew."""

    context = 512

    @property
    def horizon(self) -> int:  # type: ignore[override]
        return min(self.context, self.max_length // 8)

    def continuation(self, text: Sequence[int], rest: Sequence[int] = ()) -> Example:
        """A lone token follows the end token, since the model predicts badly at its very first position in int8."""
        return super().continuation([self.end, *text] if len(text) < 2 and not self.tokenizer.opening else text, rest)


@dataclass
class CausalHalf(CausalLM):
    """It runs in its pairing's runtime, so that fills and continuations share one engine and one prompt cache."""

    pairing: Bundle | None = field(default=None, repr=False, compare=False)

    paired = True

    def runtime(self, writing: bool = False) -> Runtime[Any]:
        assert self.pairing is not None
        return self.pairing.runtime(writing).part("causal")
