"""The one way into attention: check the arguments, then hand them to a backend."""

import math

import torch
from torch import Tensor

from hybrid_kernels.attention.bias import RelativeBias
from hybrid_kernels.attention.mask import Mask
from hybrid_kernels.attention.reference import reference_attention
from hybrid_kernels.attention.sdpa import sdpa_attention
from hybrid_kernels.backends import resolve, warn_fallback

DTYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Mask | None = None,
    bias: RelativeBias | None = None,
    scale: float | None = None,
    dropout: float = 0.0,
    backend: str = "auto",
) -> Tensor:
    """`dropout(softmax(scale · q kᵀ + bias)) v` over the keys that `mask` shows; zeros for a query that sees none.

    `q` and the result are `[B, H, Lq, D]`; `k` and `v` are `[B, Hk, Lk, D]`, where Hk divides H. Any strides will do.
    `scale` is 1/√D by default; T5 uses 1. Dropout applies whenever it is above zero, so pass 0 to evaluate.
    """
    if not (isinstance(q, Tensor) and isinstance(k, Tensor) and isinstance(v, Tensor)):
        raise ValueError(f"q, k and v must be tensors; got {', '.join(type(x).__name__ for x in (q, k, v))}")
    device = q.device
    kind = "cpu" if q.is_cpu else device.type  # reading `device.type` takes a microsecond
    if kind != "meta" and torch.is_autocast_enabled(kind):
        dtype = torch.get_autocast_dtype(kind)
        q, k, v = (x.to(dtype) if x.is_floating_point() and x.dtype != torch.float64 else x for x in (q, k, v))
        with torch.autocast(kind, enabled=False):
            return attention(q, k, v, mask, bias, scale, dropout, backend)

    batch, heads, queries, keys, size = _check_tensors(q, k, v, device)
    if mask is not None:
        _check_mask(mask, batch, queries, device)
    if bias is not None:
        _check_bias(bias, batch, heads, device)
    if not 0 <= dropout < 1:
        raise ValueError(f"dropout must be at least 0 and under 1; got {dropout}")
    if scale is None:
        scale = 1 / math.sqrt(size)
    elif not -math.inf < scale < math.inf:
        raise ValueError(f"scale must be finite; got {scale}")

    chosen = resolve(backend, device)
    if chosen == "reference" or batch * queries * keys == 0:
        return reference_attention(q, k, v, mask, bias, scale, dropout)
    if chosen == "triton":
        from hybrid_kernels.attention.fused import triton_attention, unsupported

        if not (reason := unsupported(q.dtype, size)):
            return triton_attention(q, k, v, mask, bias, scale, dropout)
        if backend == "triton":
            raise ValueError(reason)
        warn_fallback(device, reason)
    return sdpa_attention(q, k, v, mask, bias, scale, dropout)


def _check_tensors(q: Tensor, k: Tensor, v: Tensor, device: torch.device) -> tuple[int, int, int, int, int]:
    """B, H, Lq, Lk and D."""
    q_shape, k_shape, dtype = q.shape, k.shape, q.dtype
    if len(q_shape) != 4 or q_shape[1] == 0 or q_shape[3] == 0:
        raise ValueError(f"q must be [B, H, Lq, D] with H and D above 0; got {list(q_shape)}")
    batch, heads, queries, size = q_shape
    if len(k_shape) != 4 or k_shape[0] != batch or k_shape[3] != size or k_shape[1] == 0 or heads % k_shape[1]:
        raise ValueError(f"k must be [{batch}, Hk, Lk, {size}] with Hk dividing q's {heads} heads; got {list(k_shape)}")
    if v.shape != k_shape:
        raise ValueError(f"v must have the shape of k, {list(k_shape)}; got {list(v.shape)}")
    if dtype not in DTYPES:
        raise ValueError(f"q must be float16, bfloat16, float32 or float64; got dtype {dtype}")
    if k.dtype != dtype or v.dtype != dtype:
        raise ValueError(f"k and v must have the dtype of q, {dtype}; got {k.dtype} and {v.dtype}")
    if k.device != device or v.device != device:
        raise ValueError(f"k and v must be on the device of q, {device}; got {k.device} and {v.device}")
    return batch, heads, queries, k_shape[2], size


def _check_mask(mask: Mask, batch: int, queries: int, device: torch.device) -> None:
    if not isinstance(mask, Mask):
        raise ValueError(f"mask must be a Mask, such as Mask.padding(lengths); got {type(mask).__name__}")
    shape = mask.intervals.shape
    if (shape[0] != batch and shape[0] != 1) or (shape[1] != queries and shape[1] != 1):
        raise ValueError(f"mask must be for {batch} rows of {queries} queries, or for 1 of either; got {mask}")
    if mask.intervals.device != device:
        raise ValueError(f"mask must be on the device of q, {device}; got {mask}. Move it with mask.to(q.device).")


def _check_bias(bias: RelativeBias, batch: int, heads: int, device: torch.device) -> None:
    if not isinstance(bias, RelativeBias):
        raise ValueError(f"bias must be a RelativeBias; got {type(bias).__name__}")
    table, offset = bias.table, bias.query_offset
    if table.shape[1] != heads:
        raise ValueError(f"bias.table must be [buckets, {heads}], a column for each head; got {list(table.shape)}")
    if table.device != device:
        raise ValueError(f"bias.table must be on the device of q, {device}; got {table.device}")
    if isinstance(offset, Tensor) and offset.numel() not in (1, batch):
        raise ValueError(f"bias.query_offset must hold 1 value or {batch}, one for each row; got {offset.numel()}")
