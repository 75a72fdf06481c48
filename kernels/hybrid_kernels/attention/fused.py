"""Attention on the Triton kernels: choose tiles, find the mask's plan and the bias's line, and call the op."""

import torch
from torch import Tensor

from hybrid_kernels.attention import ops, tiles
from hybrid_kernels.attention.bias import RelativeBias
from hybrid_kernels.attention.dropout import draw_factors
from hybrid_kernels.attention.mask import Mask, TilePlan
from hybrid_kernels.backends import interpreting

MAX_HEAD_SIZE = 128


def unsupported(dtype: torch.dtype, head_size: int) -> str | None:
    """Why the kernels can't take such queries, if they can't."""
    if dtype == torch.float64:
        return "q is float64, and the Triton kernels take float16, bfloat16 or float32"
    if head_size > MAX_HEAD_SIZE:
        return f"q has a head size over {MAX_HEAD_SIZE}, the most that the Triton kernels take"
    return None


def triton_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Mask | None, bias: RelativeBias | None, scale: float, dropout: float
) -> Tensor:
    if q.dtype == torch.bfloat16 and interpreting():  # the interpreter multiplies bf16 matrices wrongly, and silently
        return triton_attention(q.float(), k.float(), v.float(), mask, bias, scale, dropout).bfloat16()
    if scale <= 0:  # the kernels take the maximum of the scores before they scale them
        q, scale = q * scale, 1.0
    batch, _, queries, size = q.shape
    keys = k.shape[2]

    table, line, offsets, offset, bidirectional, max_distance = None, None, None, 0, True, 0
    if bias is not None:
        table, line, bidirectional, max_distance = bias.table, line_of(bias), bias.bidirectional, bias.max_distance
        given = bias.offset(queries, keys)
        if isinstance(given, Tensor):
            offsets = given.expand(batch).contiguous()
        else:
            offset = given

    sizes = tile_sizes(q.device, q.dtype, size, queries, masked=mask is not None)
    plan, slots = (None, 0) if mask is None else (plan_of(mask, queries, keys, sizes).tiles, mask.intervals.shape[2])
    factors = draw_factors(q, k) if dropout else None
    inputs = q, k, v, table, line, offsets, factors, plan
    settings = scale, dropout, offset, bidirectional, max_distance, slots, sizes
    if torch.compiler.is_compiling():
        return ops.attention(*inputs, *settings)
    if torch.is_grad_enabled():
        return ops.Attention.apply(*inputs, *settings)
    return ops.attention_forward(*inputs, *settings)[0]


def tile_sizes(device: torch.device, dtype: torch.dtype, head_size: int, queries: int, masked: bool) -> tuple[int, ...]:
    """The fields of the three kernels' tiles. Sizes may be symbolic in a compiler, and only a branch settles them."""
    first = "decode" if queries <= tiles.DECODE_QUERIES else "forward"
    return tiles.lookup_call(first, device, dtype, 64 if head_size <= 64 else 128, masked)


def line_of(bias: RelativeBias) -> Tensor:
    if bias.line is not None:
        return bias.line
    return ops.attention_line(bias.table.detach(), bias.bidirectional, bias.max_distance)


def plan_of(mask: Mask, queries: int, keys: int, sizes: tuple[int, ...]) -> TilePlan:
    plan = mask.plan
    if plan is not None and plan.queries == queries and plan.keys == keys and plan.sizes == sizes:
        return plan

    def make() -> TilePlan:
        return TilePlan(ops.attention_plan(mask.intervals, queries, keys, sizes), queries, keys, sizes)

    return mask.derived(("tiles", queries, keys, sizes), make)
