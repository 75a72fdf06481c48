"""The loss as two `torch.library` ops, each three matrix products or four in training.

`loss_terms` gives every row's terms and projects again in backward, unless the logits were few enough to keep.
`loss_sum` is told the terms' weights ahead, so it makes its gradients in the forward pass and never projects again.
"""

from typing import Any

import torch
from torch import Tensor

from hybrid_kernels.loss import chunks
from hybrid_kernels.loss.reference import IGNORED, wide_dtype


def _reducer(backend: str) -> chunks.ReduceRows:
    if backend != "triton":
        return chunks.reduce_rows
    from hybrid_kernels.loss import kernels

    return kernels.reduce_rows


def check_tokens(tokens: Tensor, vocabulary: int) -> None:
    """Reading a GPU's values would stall the host, so there a token out of range gives NaN instead."""
    if tokens.is_cpu and (wrong := tokens[(tokens != IGNORED) & ((tokens < 0) | (tokens >= vocabulary))]).numel():
        raise ValueError(f"targets and tokens must be {IGNORED} or 0 to {vocabulary - 1}, but one is {int(wrong[0])}")


@torch.library.custom_op("hybrid_kernels::loss_terms", mutates_args=())
def loss_terms(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, tokens: Tensor, smooth: bool, keep: bool, backend: str
) -> tuple[Tensor, Tensor]:
    """The terms [N, K + 2], and the logits if `keep`, which needs them to fit in one chunk."""
    check_tokens(tokens, len(weight))
    terms, logits = chunks.terms(hidden, weight, bias, tokens, smooth, _reducer(backend))
    return terms, logits.contiguous() if keep else logits.new_empty(0, len(weight))


@loss_terms.register_fake
def _terms_shapes(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, tokens: Tensor, smooth: bool, keep: bool, backend: str
) -> tuple[Tensor, Tensor]:
    terms = hidden.new_empty(hidden.shape[0], tokens.shape[1] + 2, dtype=wide_dtype(hidden.dtype))
    return terms, hidden.new_empty(hidden.shape[0] if keep else 0, weight.shape[0])


def _save_for_terms(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.smooth, keep, ctx.backend = inputs
    ctx.save_for_backward(*tensors, output[1] if keep else None)
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _terms_backward(ctx: Any, upstream: Tensor | None, _: Tensor | None) -> tuple[Tensor | None, ...]:
    if upstream is None:
        return (None,) * 7
    hidden, weight, bias, tokens, kept = ctx.saved_tensors
    wanted = list(ctx.needs_input_grad[:3])
    gradients = loss_sum(hidden, weight, bias, tokens, upstream, kept, ctx.smooth, wanted, ctx.backend)[1:]
    return *(g.to(hidden.dtype) if want else None for g, want in zip(gradients, wanted, strict=True)), *(None,) * 4


loss_terms.register_autograd(_terms_backward, setup_context=_save_for_terms)


@torch.library.custom_op("hybrid_kernels::loss_sum", mutates_args=())
def loss_sum(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    tokens: Tensor,
    upstream: Tensor,
    kept: Tensor | None,
    smooth: bool,
    wanted: list[bool],
    backend: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The sum of `upstream` times the terms, and its `wanted` gradients for hidden, weight and bias."""
    check_tokens(tokens, len(weight))
    reduce = _reducer(backend)
    # A CPU can count the ignored rows without waiting for anything, and so leave them out of the products.
    if not hidden.is_cpu or kept is not None or (live := (tokens != IGNORED).any(1)).all():
        return chunks.weighted_sum(hidden, weight, bias, tokens, upstream, kept, smooth, wanted, reduce)
    total, of_live, of_weight, of_bias = chunks.weighted_sum(
        hidden[live], weight, bias, tokens[live], upstream[live], None, smooth, wanted, reduce
    )
    of_hidden = hidden.new_zeros(hidden.shape).index_put_((live,), of_live) if wanted[0] else of_live
    return total, of_hidden, of_weight, of_bias


@loss_sum.register_fake
def _sum_shapes(hidden: Tensor, weight: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    wanted, wide = rest[-2], wide_dtype(hidden.dtype)
    return (
        hidden.new_empty((), dtype=wide),
        hidden.new_empty(hidden.shape[0] if wanted[0] else 0, hidden.shape[1]),
        weight.new_empty(weight.shape[0] if wanted[1] else 0, weight.shape[1], dtype=wide),
        weight.new_empty(weight.shape[0] if wanted[2] else 0, dtype=wide),
    )


def _save_for_sum(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.wanted = inputs[-2]
    ctx.save_for_backward(*output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _sum_backward(ctx: Any, scale: Tensor | None, *_: Tensor | None) -> tuple[Tensor | None, ...]:
    if scale is None:
        return (None,) * 9
    # One dimension makes the product fp32: a loss scale would overflow fp16, and 1 / N would round in bf16.
    dtype, scale = ctx.saved_tensors[0].dtype, scale[None]
    pairs = zip(ctx.saved_tensors, ctx.wanted, strict=True)
    return *(_scaled(gradient, scale, dtype) if want else None for gradient, want in pairs), *(None,) * 6


def _scaled(gradient: Tensor, scale: Tensor, dtype: torch.dtype) -> Tensor:
    """In one pass, with no fp32 copy between. A compiler's tensors are fused anyway, and autograd refuses `out`."""
    if type(gradient) is not Tensor or torch.is_grad_enabled():
        return (gradient * scale).to(dtype)
    return torch.mul(gradient, scale, out=torch.empty_like(gradient, dtype=dtype))


loss_sum.register_autograd(_sum_backward, setup_context=_save_for_sum)
