"""What an objective is, and what it makes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from hybrid_kernels.spans import draw_spans

if TYPE_CHECKING:
    from hybrid.objectives.formats import BlankFormat


class Example(NamedTuple):
    source: list[int]
    target: list[int]


@dataclass(frozen=True)
class Sampler:
    """Where spans are drawn. Every device and backend draws the same ones."""

    device: torch.device | str = "cpu"
    backend: str = "auto"

    def spans(
        self, word_starts: Sequence[np.ndarray], seeds: Sequence[int], density: float, mean_span: float
    ) -> list[np.ndarray]:
        """For each document, which of its tokens are hidden."""
        lengths = [len(starts) for starts in word_starts]
        starts = pad_sequence([torch.from_numpy(each) for each in word_starts], batch_first=True).to(self.device)
        counts, keys = torch.tensor([lengths, seeds], device=self.device)
        drawn = draw_spans(counts, keys, max(lengths), density, mean_span, starts, backend=self.backend)
        return [row[:length] for row, length in zip((drawn > 0).cpu().numpy(), lengths, strict=True)]


class Objective(Protocol):
    """Makes one example of each document, from that document and its seed alone."""

    def __call__(
        self, documents: Sequence[Sequence[int]], seeds: Sequence[int], format: BlankFormat, sampler: Sampler
    ) -> list[Example]: ...


class PerDocument:
    """An objective that gains nothing by taking its documents together."""

    def __call__(
        self, documents: Sequence[Sequence[int]], seeds: Sequence[int], format: BlankFormat, sampler: Sampler
    ) -> list[Example]:
        return [self.corrupt(document, seed, format, sampler) for document, seed in zip(documents, seeds, strict=True)]

    def corrupt(self, document: Sequence[int], seed: int, format: BlankFormat, sampler: Sampler) -> Example:
        raise NotImplementedError


def cut_at(document: Sequence[int], edges: Iterable[int]) -> tuple[list[Sequence[int]], list[Sequence[int]]]:
    """The kept runs and the hidden ones. `edges` are where each hidden run starts and ends."""
    runs = [document[start:end] for start, end in pairwise([0, *edges, len(document)])]
    return runs[::2], runs[1::2]


def pack(examples: Sequence[Example]) -> dict[str, Tensor]:
    """The arguments of a network's forward pass: the examples end to end, with no padding."""
    batch = {}
    for side, runs in zip(Example._fields, zip(*examples, strict=True), strict=True):
        values = [token for run in runs for token in run]
        batch[side] = torch.tensor(values, dtype=None if values and isinstance(values[0], float) else torch.long)
        batch[f"{side}_lengths"] = torch.tensor([len(run) for run in runs])
    return batch
