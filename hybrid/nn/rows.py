"""Documents laid out in rows: packed into one for training, or padded to a row each for decoding."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hybrid_kernels import Mask


def spans(*bounds: tuple[Tensor, Tensor]) -> Mask:
    """The mask in which each query sees the keys from start to end of each pair. The bounds broadcast to [B, L]."""
    flat = torch.broadcast_tensors(*(bound for pair in bounds for bound in pair))
    return Mask.unchecked(torch.stack(flat, -1).unflatten(-1, (-1, 2)).int())


@dataclass(frozen=True)
class Rows:
    """Each field is [B, L]. A token's document covers the columns from its `start` up to its `end`."""

    tokens: Tensor
    start: Tensor
    end: Tensor

    @classmethod
    def packed(cls, tokens: Tensor, lengths: Tensor) -> "Rows":
        ends = lengths.cumsum(0)
        start, end = torch.stack([ends - lengths, ends]).repeat_interleave(lengths, 1, output_size=len(tokens))
        return cls(tokens[None], start[None], end[None])

    @classmethod
    def joined(cls, documents: Sequence[Sequence[int]], device: torch.device) -> "Rows":
        tokens = torch.tensor([token for document in documents for token in document], device=device)
        return cls.packed(tokens, tokens.new_tensor(list(map(len, documents))))

    @classmethod
    def padded(cls, documents: Sequence[Sequence[int]], device: torch.device, left: bool = False) -> "Rows":
        width = max(map(len, documents))
        gaps = [[0] * (width - len(document)) for document in documents]
        rows = [[*gap, *text] if left else [*text, *gap] for gap, text in zip(gaps, documents, strict=True)]
        tokens = torch.tensor(rows, device=device)
        gap = torch.tensor([[len(gap)] for gap in gaps], device=device).expand_as(tokens)
        start = gap if left else torch.zeros_like(gap)
        return cls(tokens, start, start + width - gap)

    @property
    def columns(self) -> Tensor:
        return torch.arange(self.tokens.shape[1], device=self.tokens.device)[None]

    @property
    def positions(self) -> Tensor:
        return (self.columns - self.start).clamp(min=0)
