"""A `collate_fn` for a network of ours, and one for a model of transformers'."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from hybrid.errors import HybridError
from hybrid.nn.network import IGNORED
from hybrid.objectives.choosing import Spec, format_for, resolve_objective
from hybrid.objectives.examples import Example, Sampler, pack
from hybrid.objectives.formats import BlankFormat, Detection
from hybrid.objectives.masking import Rtd
from hybrid.runtime.seeds import seeded
from hybrid.text.tokenizer import Tokenizer
from hybrid.text.unspellable import Unspellable

log = logging.getLogger("hybrid")

Row = str | Mapping[str, Any] | Example


class Collator:
    """Takes texts, or rows with a "text" or "input_ids". A long text is split into several documents.

    A row of under two tokens has nothing to hide, and is counted in `skipped`.
    With no seed it draws from torch's generator, which a DataLoader seeds apart for each worker and epoch.
    """

    def __init__(
        self, format: BlankFormat, objective: Spec | None = None, max_length: int | None = None, seed: int | None = None
    ) -> None:
        self.format, self.max_length = format, min(512, format.longest_document) if max_length is None else max_length
        if not (isinstance(self.max_length, int) and 2 < self.max_length <= format.longest_document):
            raise HybridError(f"max_length is {max_length!r}. For this model use 3 to {format.longest_document}.")
        self.objective = resolve_objective(objective, format, self.max_length)
        if isinstance(self.objective, Rtd) and not isinstance(format, Detection):
            raise HybridError("rtd needs a generator, which this model hasn't got. hybrid.pretrain adds one.")
        self.rng = None if seed is None else seeded(seed)
        self.skipped, self.device = 0, torch.device("cpu")
        self.unspellable = Unspellable(format.tokenizer, "The tokenizer")

    def __call__(self, rows: Sequence[Row]) -> dict[str, Tensor]:
        device = "cpu" if torch.utils.data.get_worker_info() else self.device
        return {name: tensor.to(device) for name, tensor in pack(self.examples(rows)).items()}

    def fixed(self, rows: Iterable[Row], seed: int = 0) -> list[Example]:
        """The rows with their blanks drawn once, for an `eval_dataset`. The collator passes these on as they are."""
        return self.examples(rows if isinstance(rows, str | Mapping) else list(rows), seed)

    def examples(self, rows: Sequence[Row] | Mapping[str, Any], seed: int | None = None) -> list[Example]:
        if isinstance(rows, str | Mapping):
            raise HybridError(f"A batch is a list of texts or rows, not a {type(rows).__name__}. Put it in a list.")
        if fixed := [row for row in rows if isinstance(row, Example)]:
            others = [row for row in rows if not isinstance(row, Example)]
            return fixed + self.examples(others, seed) if others else fixed
        warned = self.unspellable.count > 0
        usable = [tokens for tokens in map(self.tokens, rows) if len(tokens) >= 2]
        if not warned:
            self.unspellable.warn()
        if not usable:
            raise HybridError("The batch has no text of 2 tokens or more, so nothing to hide. Filter out such rows.")
        if len(usable) < len(rows) and not self.skipped:
            log.warning("Skipping rows of under 2 tokens, which have nothing to hide. `skipped` counts them.")
        self.skipped += len(rows) - len(usable)

        documents = [part for tokens in usable for part in self.split(tokens)]
        if seed is None:
            drawn = int(torch.randint(1 << 62, ())) if self.rng is None or torch.utils.data.get_worker_info() else 0
            seed = drawn + (self.rng.getrandbits(62) if self.rng else 0)
        rng = seeded(seed)
        return self.objective(documents, [rng.getrandbits(63) for _ in documents], self.format, Sampler())

    def tokens(self, row: Any) -> list[int]:
        tokenizer = self.format.tokenizer
        if not isinstance(row, Mapping) or ("text" in row and "input_ids" not in row):
            text = row["text"] if isinstance(row, Mapping) else row
            [tokens] = tokenizer.encode([text])
            self.unspellable.note(text, tokens)
            return tokens
        if "input_ids" not in row:
            raise HybridError(
                f"A row has the keys {list(row)}, and needs 'text' or 'input_ids'. transformers' Trainer drops "
                "'text' unless remove_unused_columns is False."
            )
        ids = torch.as_tensor(row["input_ids"])
        if ids.dim() != 1 or not ((ids >= 0) & (ids < tokenizer.size)).all():
            raise HybridError(f"input_ids must be one flat list of this tokenizer's ids, 0 to {tokenizer.size - 1:,}.")
        return [token for token in ids.tolist() if token not in tokenizer.special or token == tokenizer.unk]

    def split(self, tokens: list[int]) -> list[list[int]]:
        parts = math.ceil(len(tokens) / self.max_length)
        return [tokens[len(tokens) * part // parts : len(tokens) * (part + 1) // parts] for part in range(parts)]


class Denoiser(Collator):
    """A `collate_fn` that gives `input_ids`, `attention_mask` and `labels`, padded on the right.

    The labels aren't shifted, because transformers' models do that themselves. `max_length` is the most tokens of a
    document before it is corrupted: 512 by default, or what the tokenizer's model has room for.
    """

    def __init__(
        self, tokenizer: Any, objective: Spec = "span", max_length: int | None = None, seed: int | None = None
    ) -> None:
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise HybridError(
                f"Denoiser takes a tokenizer, not a {type(tokenizer).__name__}. "
                "Get one from transformers.AutoTokenizer.from_pretrained."
            )
        ours = Tokenizer(tokenizer)
        # A model with sentinels has relative positions, so the length that its tokenizer states is no limit.
        room = 1 << 30 if ours.sentinels and ours.mask is None else ours.max_length
        super().__init__(format_for(objective, ours, room), objective, max_length, seed)

    def __call__(self, rows: Sequence[Row]) -> dict[str, Tensor]:
        tokenizer = self.format.tokenizer
        sources, targets = zip(*self.examples(rows), strict=True)
        if not self.format.has_source:
            sources = targets = tuple([*tokenizer.opening, *target] for target in targets)
        return {
            "input_ids": _padded(sources, tokenizer.pad),
            "attention_mask": _padded([[1] * len(source) for source in sources], 0),
            "labels": _padded(targets, IGNORED),
        }


def _padded(rows: Sequence[Sequence[int]], filler: int) -> Tensor:
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=filler)
