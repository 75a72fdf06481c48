"""Which attention weights dropout keeps, in a form that every backend can compute for any tile.

Each query and each key of each head draws one odd 32-bit number, and a weight is kept if the wrapped product of its
two numbers is over a threshold. Odd numbers form a group under that product, so products are uniform and any two are
independent. A weight costs one multiply and one compare, and backward repeats the draw from Lq + Lk numbers.
"""

import torch
from torch import Tensor


def draw_factors(q: Tensor, k: Tensor) -> Tensor:
    """Int32 `[B, H, Lq + Lk]` from torch's generator: the queries' numbers, then the keys'."""
    shape = (q.shape[0], q.shape[1], q.shape[2] + k.shape[2])
    return torch.randint(-(2**31), 2**31, shape, dtype=torch.int32, device=q.device) | 1


def threshold(dropout: float) -> int:
    return int(dropout * 2**32) - 2**31


def kept(query_factors: Tensor, key_factors: Tensor, dropout: float) -> Tensor:
    """Int32 `[B, H, Lq, Lk]`: 1 for a weight that stays, else 0. (A CPU is slow at making and applying bools.)"""
    return (query_factors[..., None] * key_factors[..., None, :]).gt_(threshold(dropout))
