"""The one way into attention: check the arguments, then hand them to a backend."""

from torch import Tensor

from hybrid_kernels.attention.bias import RelativeBias
from hybrid_kernels.attention.mask import Mask
from hybrid_kernels.attention.reference import reference_attention
from hybrid_kernels.attention.sdpa import sdpa_attention
from hybrid_kernels.backends import resolve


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
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    run = reference_attention if resolve(backend, q.device) == "reference" else sdpa_attention
    return run(q, k, v, mask, bias, scale, dropout)
