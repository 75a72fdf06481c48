"""Attention through PyTorch's own kernels, block by block, so that cost follows the mask."""

from __future__ import annotations  # evaluating those of the nested functions costs microseconds a call

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from hybrid_kernels.attention.bias import RelativeBias
from hybrid_kernels.attention.blocks import Block, Plan, plan_blocks, plan_whole
from hybrid_kernels.attention.dropout import draw_factors, kept
from hybrid_kernels.attention.mask import Mask, merge

# A problem with so few queries, or so few pairs, is done sooner than planned.
FEW_QUERIES, FEW_PAIRS = 16, 128 * 128
# What is added to the scores is kept for all layers, unless queries see over MANY_KEYS on average. Inference then makes
# it for CHUNK queries at a time, so that its memory is linear in the length.
MANY_KEYS, CHUNK = 1024, 256


def sdpa_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Mask | None, bias: RelativeBias | None, scale: float, dropout: float
) -> Tensor:
    if mask is None and bias is None and not dropout:
        return _fused(q, k, v, None, scale, 0.0)
    if torch.compiler.is_compiling():
        return _traceable(q, k, v, mask, bias, scale, dropout)
    if not dropout and _too_large_to_keep(q, k, v, mask, bias):
        return _in_chunks(q, k, v, mask, bias, scale)

    plan, addends = _prepare(q, k.shape[2], mask, bias)
    # PyTorch's fused CPU kernel has neither dropout nor a gradient for the addend, and what it does instead is slow.
    unfused = q.is_cpu and (dropout > 0 or (addends[0] is not None and addends[0].requires_grad))
    factors = draw_factors(q, k).split([q.shape[2], k.shape[2]], 2) if unfused and dropout else None

    def attend(block: Block, addend: Tensor | None, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if unfused:
            keep = factors and kept(factors[0][..., block.queries], factors[1][..., block.keys], dropout)
            out = _unfused(q, k, v, addend, keep, scale, dropout)
        else:
            out = _fused(q, k, v, addend, scale, dropout)
        return out if block.live is None else out * block.live

    if len(plan.blocks) == 1 and plan.gather is None:
        return attend(plan.blocks[0], addends[0], q, k, v)
    outs = map(attend, plan.blocks, addends, plan.split_queries(q), plan.split_keys(k), plan.split_keys(v))
    return torch.cat([out.transpose(1, 2) for out in outs], 1).transpose(1, 2)


def _too_large_to_keep(q: Tensor, k: Tensor, v: Tensor, mask: Mask | None, bias: RelativeBias | None) -> bool:
    queries, keys = q.shape[2], k.shape[2]
    if queries <= CHUNK or keys <= MANY_KEYS:
        return False
    inputs = (q, k, v) if bias is None else (q, k, v, bias.table)
    if torch.is_grad_enabled() and any(x.requires_grad for x in inputs):
        return False  # autograd would keep every chunk's
    if mask is None or mask.intervals.shape[1] == 1:
        return bias is not None  # without one, a single row serves all queries

    def mean_keys_seen() -> float:
        starts, ends = merge(mask.intervals.cpu().clamp(max=keys)).unbind(-1)
        return (ends - starts).sum(-1).float().mean().item()

    return mask.derived(("mean keys seen", keys), mean_keys_seen) > MANY_KEYS


def _in_chunks(q: Tensor, k: Tensor, v: Tensor, mask: Mask | None, bias: RelativeBias | None, scale: float) -> Tensor:
    queries, keys, out = q.shape[2], k.shape[2], torch.empty_like(q)
    for first in range(0, queries, CHUNK):
        rows = slice(first, first + CHUNK)
        its_mask = mask if mask is None or mask.intervals.shape[1] == 1 else Mask.unchecked(mask.intervals[:, rows])
        its_bias = None if bias is None else replace(bias, query_offset=bias.offset(queries, keys) + first)
        out[:, :, rows] = sdpa_attention(q[:, :, rows], k, v, its_mask, its_bias, scale, 0.0)
    return out


def _fused(q: Tensor, k: Tensor, v: Tensor, addend: Tensor | None, scale: float, dropout: float) -> Tensor:
    if q.is_cpu and q.itemsize == 2 and q.requires_grad:  # the CPU's 16-bit backward pass is the slower one
        return _fused(q.float(), k.float(), v.float(), addend, scale, dropout).to(q.dtype)
    if dropout and q.is_mps:
        return _with_dropout_on_mps(q, k, v, addend, scale, dropout)
    if q.is_cuda and addend is not None and q.shape[1] != k.shape[1]:  # its fused kernel for addends has no groups
        k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    grouped = bool(q.shape[1] != k.shape[1])
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, addend, dropout, scale=scale, enable_gqa=grouped)


def _with_dropout_on_mps(
    q: Tensor, k: Tensor, v: Tensor, addend: Tensor | None, scale: float, dropout: float
) -> Tensor:
    """Where no input needs a gradient, as in frozen layers, PyTorch's kernel there refuses dropout or ignores it."""
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = q.float() @ k.float().mT * scale
    if addend is not None:
        scores = scores.where(addend, -torch.inf) if addend.dtype == torch.bool else scores + addend
    return torch.nn.functional.dropout(scores.softmax(-1), dropout).to(v.dtype) @ v


def _unfused(
    q: Tensor, k: Tensor, v: Tensor, addend: Tensor | None, keep: Tensor | None, scale: float, dropout: float
) -> Tensor:
    dtype = q.dtype
    if q.itemsize == 2:  # scores may pass fp16's range, and their gradient needs more than bf16's precision
        q, k, v = q.float(), k.float(), v.float()
    if q.shape[1] != k.shape[1]:
        k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    return _Attend.apply(q if scale == 1 else q * scale, k, v, addend, keep, 1 / (1 - dropout)).to(dtype)


def _traceable(
    q: Tensor, k: Tensor, v: Tensor, mask: Mask | None, bias: RelativeBias | None, scale: float, dropout: float
) -> Tensor:
    """The dense form: blocks depend on the mask's values, which a compiler can't know."""
    [block] = plan_whole(mask, q.shape[2], k.shape[2], q.device).blocks
    addend = block.visible
    if bias is not None:
        addend = bias.dense(q.shape[2], k.shape[2]).to(torch.float32 if q.is_cpu and q.itemsize == 2 else q.dtype)
        addend = addend if block.visible is None else addend.where(block.visible, -torch.inf)
        addend = addend.contiguous()  # CUDA's fused kernels refuse any other
    out = _fused(q, k, v, addend, scale, dropout)
    return out if block.live is None else out * block.live


def _prepare(q: Tensor, keys: int, mask: Mask | None, bias: RelativeBias | None) -> tuple[Plan, list[Tensor | None]]:
    """The blocks, and what each adds to its scores. Layers that share a mask and a bias share these."""
    queries = q.shape[2]
    dtype = torch.float32 if q.itemsize == 2 and q.is_cpu else q.dtype  # GPU kernels insist on the dtype of q

    def plan() -> Plan:
        if mask is None or mask.intervals.shape[1] == 1 or queries <= FEW_QUERIES or queries * keys <= FEW_PAIRS:
            return plan_whole(mask, queries, keys, q.device)
        return mask.derived(("blocks", keys), lambda: plan_blocks(mask, keys))

    def prepare() -> tuple[Plan, list[Tensor | None]]:
        cut = plan()
        if bias is None:
            return cut, [_penalty(block, dtype) for block in cut.blocks]
        return cut, _biased_penalties(cut, bias, bias.offset(queries, keys), dtype)

    if bias is not None:
        return bias.derived((mask, queries, keys, dtype), prepare)
    return prepare() if mask is None else mask.derived(("penalties", queries, keys, dtype), prepare)


def _penalty(block: Block, dtype: torch.dtype) -> Tensor | None:
    return None if block.visible is None else torch.where(block.visible, 0.0, -torch.inf).to(dtype)


def _biased_penalties(plan: Plan, bias: RelativeBias, offset: Tensor | int, dtype: torch.dtype) -> list[Tensor | None]:
    table, addends = bias.precise_table(), []
    for block in plan.blocks:
        values = _LookUp.apply(table, bias.buckets(block.queries, block.keys, offset)[:, None], dtype)
        addends.append(values if block.visible is None else values + _penalty(block, dtype))
    return addends


class _LookUp(torch.autograd.Function):
    """`[B, H, m, n]` from `table` `[buckets, H]` at `rows` `[B, 1, m, n]`.

    It saves no tensor through autograd, so its result can be shared by checkpointed layers and by backward passes.
    """

    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor, dtype: torch.dtype) -> Tensor:
        ctx.rows, ctx.buckets = rows, len(table)
        columns = table.T.to(dtype)
        batch, _, queries, _ = rows.shape
        return columns[:, None].expand(batch, -1, queries, -1).gather(3, rows.expand(-1, len(columns), -1, -1))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        grad = grad.to(torch.promote_types(grad.dtype, torch.float32))
        by_query = grad.new_zeros(*grad.shape[:3], ctx.buckets).scatter_add_(3, ctx.rows.expand_as(grad), grad)
        return by_query.sum((0, 2)).T, None, None


class _Attend(torch.autograd.Function):
    """`(softmax(q kᵀ + addend) · keep) v · gain`, in fewer passes over the scores than autograd would make."""

    @staticmethod
    def forward(
        ctx: Any, q: Tensor, k: Tensor, v: Tensor, addend: Tensor | None, keep: Tensor | None, gain: float
    ) -> Tensor:
        weights = q @ k.mT
        if addend is not None:
            weights += addend
        torch.softmax(weights, -1, out=weights)
        survivors = weights if keep is None else keep.to(weights.dtype).mul_(weights)
        ctx.save_for_backward(q, k, v, weights, survivors)
        ctx.gain = gain
        return (survivors @ v).mul_(gain)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, weights, survivors = ctx.saved_tensors
        grad = grad * ctx.gain
        scores = (grad @ v.mT).mul_(survivors)
        scores.addcmul_(weights, scores.sum(-1, keepdim=True), value=-1)
        return scores @ k, scores.mT @ q, survivors.mT @ grad, scores if ctx.needs_input_grad[3] else None, None, None
