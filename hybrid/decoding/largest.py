"""The largest of a vocabulary's scores. PyTorch's CPU kernels for that look at one score at a time."""

import torch
from torch import Tensor

FEW = 4  # rows, below which one slow operation is quicker than several quick ones
RUN = 64  # neighbouring scores, whose maximum is found with vector instructions


def argmax(scores: Tensor) -> Tensor:
    """[B, V] → [B]"""
    return torch.from_numpy(scores.float().numpy().argmax(1)) if scores.is_cpu else scores.argmax(1)


def topk(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Up to k of each row of [B, V]. They lie in the k runs with the largest maxima, or after the last run."""
    rows, size = scores.shape
    if not scores.is_cpu or rows < FEW or 4 * k * RUN > size:
        return scores.topk(min(k, size))
    whole = size - size % RUN
    runs = scores[:, :whole].unflatten(1, (-1, RUN)).amax(2).topk(k, sorted=False).indices
    places = (runs[..., None] * RUN + torch.arange(RUN)).flatten(1)
    places = torch.cat([places, torch.arange(whole, size).expand(rows, -1)], 1)
    values, picks = scores.gather(1, places).topk(k)
    return values, places.gather(1, picks)
