"""A user's own objective, written as a function of one document."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from hybrid.errors import HybridError
from hybrid.nn.network import IGNORED
from hybrid.objectives.examples import Example, PerDocument, Sampler
from hybrid.objectives.formats import BlankFormat


@dataclass(frozen=True)
class Custom(PerDocument):
    """Makes an objective of `function(tokens, rng, format)`, which gives a source and a target.

    Draw from `rng` alone, so that a resumed run repeats the unbroken one.
    """

    function: Callable[[list[int], random.Random, BlankFormat], tuple[Sequence[int], Sequence[int]]]

    def __repr__(self) -> str:
        """A run records this, so it holds no address."""
        return f"Custom({getattr(self.function, '__qualname__', type(self.function).__qualname__)})"

    def corrupt(self, document: Sequence[int], seed: int, format: BlankFormat, sampler: Sampler) -> Example:
        made = self.function(list(document), random.Random(seed), format)
        if fault := _fault(made, format):
            raise HybridError(f"The objective {self} {fault}.")
        return Example(*map(list, made))


def _fault(made: Any, format: BlankFormat) -> str | None:
    """What would otherwise surface as a shape or index error deep in the network."""
    if not (isinstance(made, tuple) and len(made) == 2 and all(isinstance(side, Sequence) for side in made)):
        return f"gave a {type(made).__name__}. Return two lists of tokens, as `format.example(kept, hidden)` does"
    source, target = made
    in_place = format.in_place
    written = [token for token in target if token != (IGNORED if in_place else format.end)]
    for side, size in (source, format.source_tokenizer.size), (written, format.tokenizer.size):
        for token in side:
            if not (isinstance(token, Integral) and 0 <= int(token) < size):
                return f"gave {token!r} as a token. Use whole numbers from 0 to {size - 1:,}"
    if not target or bool(source) != format.has_source:
        return "gave an empty side, or a source to a causal model. Give a target, and a source if there is an encoder"
    if in_place and len(source) != len(target):
        return f"gave an encoder {len(source)} tokens and {len(target)} targets. Give one each, {IGNORED} for none"
    if (longest := max(len(source), len(target))) > format.max_length:
        return f"gave {longest:,} tokens, and the model has room for {format.max_length:,}. Lower max_length"
    return None
