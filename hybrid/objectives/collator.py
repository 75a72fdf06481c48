"""A `collate_fn` for a network of ours."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from hybrid.errors import HybridError
from hybrid.objectives.choosing import resolve_objective
from hybrid.objectives.examples import Example, Sampler, pack
from hybrid.objectives.formats import BlankFormat

Row = str | Mapping[str, Any]


class Collator:
    """Takes texts, or rows with a "text" or "input_ids". A long text is split into several documents.

    With no seed it draws from torch's generator, which a DataLoader seeds apart for each worker and epoch.
    """

    def __init__(
        self, format: BlankFormat, objective: Any = None, max_length: int | None = None, seed: int | None = None
    ) -> None:
        self.format, self.max_length = format, max_length or min(512, format.longest_document)
        if not 2 < self.max_length <= format.longest_document:
            raise HybridError(f"max_length is {max_length}. For this model use 3 to {format.longest_document}.")
        self.objective = resolve_objective(objective, format, self.max_length)
        self.rng = None if seed is None else random.Random(seed)

    def __call__(self, rows: Sequence[Row]) -> dict[str, Tensor]:
        return pack(self.examples(rows))

    def examples(self, rows: Sequence[Row]) -> list[Example]:
        documents = [part for row in rows for part in self.split(self.tokens(row))]
        if not documents:
            raise HybridError("The batch is empty. Give the collator at least one text.")
        drawn = int(torch.randint(1 << 62, ())) if self.rng is None or torch.utils.data.get_worker_info() else 0
        rng = random.Random(drawn + (self.rng.getrandbits(62) if self.rng else 0))
        return self.objective(documents, [rng.getrandbits(63) for _ in documents], self.format, Sampler())

    def tokens(self, row: Row) -> list[int]:
        tokenizer = self.format.tokenizer
        if isinstance(row, Mapping) and "input_ids" in row:
            special = tokenizer.special - {tokenizer.unk}
            tokens = [token for token in map(int, row["input_ids"]) if token not in special]
        else:
            tokens = tokenizer.encode([row.get("text", row) if isinstance(row, Mapping) else row])[0]
        if len(tokens) < 2:
            raise HybridError(f"{row!r} has under 2 tokens, too few to hide one. Filter out such rows.")
        return tokens

    def split(self, tokens: list[int]) -> list[list[int]]:
        parts = -(-len(tokens) // self.max_length)
        return [tokens[len(tokens) * part // parts : len(tokens) * (part + 1) // parts] for part in range(parts)]
