"""Examples that a table gives ready-made, as the loop's documents."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hybrid.objectives import Example
from hybrid.training.checksums import short_digest


@dataclass(frozen=True)
class Item:
    example: Example
    tokens: int

    def __len__(self) -> int:
        return self.tokens


def examples_of(documents: Sequence[Any], *_: Any, **__: Any) -> list[Example]:
    """Their objective: there is nothing to corrupt."""
    return [item.example for item in documents]


def digest_of(items: Sequence[Item]) -> str:
    return short_digest(repr(item.example) for item in items)
