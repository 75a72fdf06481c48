"""Attention through PyTorch's own kernels."""

import torch
from torch import Tensor

from hybrid_kernels.attention.bias import RelativeBias
from hybrid_kernels.attention.mask import Mask


def sdpa_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Mask | None, bias: RelativeBias | None, scale: float, dropout: float
) -> Tensor:
    queries, keys = q.shape[2], k.shape[2]
    added = None if bias is None else bias.dense(queries, keys).to(q.dtype)
    if mask is not None:
        visible = mask.derived(("dense", keys), lambda: mask.dense(keys)[:, None])
        added = visible if added is None else added.where(visible, -torch.inf)
    return torch.nn.functional.scaled_dot_product_attention(
        q, k, v, added, dropout, scale=scale, enable_gqa=q.shape[1] != k.shape[1]
    )
