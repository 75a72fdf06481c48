"""Attention written plainly. It builds the whole score matrix, and defines what the other backends must give."""

import torch
from torch import Tensor

from hybrid_kernels.attention.bias import RelativeBias
from hybrid_kernels.attention.dropout import draw_factors, kept
from hybrid_kernels.attention.mask import Mask


def reference_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Mask | None, bias: RelativeBias | None, scale: float, dropout: float
) -> Tensor:
    queries, keys = q.shape[2], k.shape[2]
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    precise = torch.promote_types(q.dtype, torch.float32)
    scores = q.to(precise) @ k.to(precise).mT * scale
    if bias is not None:
        scores = scores + bias.dense(queries, keys).to(precise)
    if mask is None:
        weights = scores.softmax(-1)
    else:
        hidden = ~mask.dense(keys)[:, None]
        weights = scores.masked_fill(hidden, torch.finfo(precise).min).softmax(-1).masked_fill(hidden, 0)
    if dropout:
        query_factors, key_factors = draw_factors(q, k).split([queries, keys], 2)
        weights = weights * kept(query_factors, key_factors, dropout) / (1 - dropout)
    return (weights @ v.to(precise)).to(q.dtype)
