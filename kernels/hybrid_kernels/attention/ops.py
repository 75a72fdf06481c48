"""The Triton backend's `torch.library` ops, which `torch.compile` and CUDA graphs treat as PyTorch's own.

They are registered as plain functions, and an `autograd.Function` joins them: `torch.library.custom_op` and
`register_autograd` would spend longer on a call than a GPU does. `sizes` holds the fields of forward's, dq's and dkv's
`Tile`, one after another.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from hybrid_kernels.attention.kernels.backward import launch_dkv, launch_dq
from hybrid_kernels.attention.kernels.forward import launch_forward
from hybrid_kernels.attention.kernels.launch import launcher
from hybrid_kernels.attention.kernels.plan import launch_plan, sections
from hybrid_kernels.attention.kernels.relative import collect, line_length, spread
from hybrid_kernels.attention.kernels.scores import scoring
from hybrid_kernels.attention.mask import END
from hybrid_kernels.attention.tiles import Tile


def _op(fake: Callable | None) -> Callable[[Callable], Any]:
    """Register a function under its own name. With no `fake`, a compiler traces through it to the ops that it calls."""

    def register(function: Callable) -> Any:
        name = f"hybrid_kernels::{function.__name__}"
        torch.library.define(name, torch.library.infer_schema(function, mutates_args=()))
        torch.library.impl(name, "CompositeExplicitAutograd" if fake else "CompositeImplicitAutograd", function)
        if fake:
            torch.library.register_fake(name, fake)
        return getattr(torch.ops.hybrid_kernels, function.__name__).default

    return register


@functools.cache
def _tiles(*sizes: int) -> tuple[Tile, ...]:
    return tuple(Tile(*sizes[start : start + 4]) for start in (0, 4, 8))


def _empty_plan(intervals: Tensor, queries: int, keys: int, sizes: Sequence[int]) -> Tensor:
    words = sections(queries, keys, intervals.shape[2], _tiles(*map(int, sizes)))[-1]
    return intervals.new_empty(intervals.shape[0], words)


@_op(_empty_plan)
def attention_plan(intervals: Tensor, queries: int, keys: int, sizes: list[int]) -> Tensor:
    with torch.cuda.device_of(intervals):
        return launch_plan(intervals.contiguous(), queries, keys, _tiles(*sizes))


def _empty_line(table: Tensor, bidirectional: bool, max_distance: int) -> Tensor:
    return table.new_empty(table.shape[1], line_length(max_distance), dtype=torch.float32)


@_op(_empty_line)
def attention_line(table: Tensor, bidirectional: bool, max_distance: int) -> Tensor:
    with torch.cuda.device_of(table):
        return spread(table, bidirectional, max_distance)


def _empty_outputs(q: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    batch, heads, queries, size = q.shape
    # Tokens before heads in memory, so that a model joins the heads without a copy.
    out = q.new_empty_strided(q.shape, (queries * heads * size, size, heads * size, 1))
    return out, q.new_empty((batch, heads, 2, queries), dtype=torch.float32)


@_op(_empty_outputs)
def attention_forward(
    q: Tensor, k: Tensor, v: Tensor, table: Tensor | None, line: Tensor | None, offsets: Tensor | None,
    factors: Tensor | None, plan: Tensor | None,
    scale: float, dropout: float, offset: int, bidirectional: bool, max_distance: int, slots: int, sizes: list[int],
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The output and the softmax's statistics."""
    tiles, offset = _tiles(*sizes), max(-END, min(offset, END))
    settings = scale, dropout, bidirectional, max_distance, slots, tiles
    launch = launcher((q, k, v, table, line, offsets, factors, plan), offset, *settings)
    how = scoring(0, q, k, table, line, offsets, factors, plan, *settings)
    out, stats = _empty_outputs(q)
    with torch.cuda.device_of(q):
        launch_forward(launch, q, k, v, out, stats, how, offset, tiles[0])
    return out, stats


def _empty_gradients(learn_bias: bool, out: Tensor, stats: Tensor, dout: Tensor, *inputs: Any) -> list[Tensor]:
    q, k, v, table = inputs[:4]
    return [torch.empty_like(x) for x in (q, k, v)] + ([table.new_empty(table.shape)] if learn_bias else [])


@_op(_empty_gradients)
def attention_backward(
    learn_bias: bool, out: Tensor, stats: Tensor, dout: Tensor,
    q: Tensor, k: Tensor, v: Tensor, table: Tensor | None, line: Tensor | None, offsets: Tensor | None,
    factors: Tensor | None, plan: Tensor | None,
    scale: float, dropout: float, offset: int, bidirectional: bool, max_distance: int, slots: int, sizes: list[int],
) -> list[Tensor]:  # fmt: skip
    """The gradients of q, k and v, and with `learn_bias` the table's."""
    tiles, offset = _tiles(*sizes), max(-END, min(offset, END))
    settings = scale, dropout, bidirectional, max_distance, slots, tiles
    launch = launcher((out, stats, dout, q, k, v, table, line, offsets, factors, plan), learn_bias, offset, *settings)
    by_query, by_key = (scoring(kernel, q, k, table, line, offsets, factors, plan, *settings) for kernel in (1, 2))
    with torch.cuda.device_of(q):
        dq, records, sums = launch_dq(launch, q, k, v, out, dout, stats, by_query, offset, tiles[1], learn_bias)
        dk, dv = launch_dkv(launch, q, k, v, dout, records, by_key, offset, tiles[2])
        if table is None or sums is None:
            return [dq, dk, dv]
        return [dq, dk, dv, collect(launch, sums, table, bidirectional, max_distance)]


class Attention(torch.autograd.Function):
    """It takes the arguments of `attention_forward`, of which the first eight are tensors."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        out, stats = attention_forward(*inputs)
        ctx.save_for_backward(out, stats, *inputs[:8])
        ctx.settings = inputs[8:]
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
        (out, stats, *tensors), needed = ctx.saved_tensors, ctx.needs_input_grad
        grads = attention_backward(needed[3], out, stats, dout, *tensors, *ctx.settings)
        return *grads, *[None] * (len(needed) - len(grads))


@_op(None)
def attention(
    q: Tensor, k: Tensor, v: Tensor, table: Tensor | None, line: Tensor | None, offsets: Tensor | None,
    factors: Tensor | None, plan: Tensor | None,
    scale: float, dropout: float, offset: int, bidirectional: bool, max_distance: int, slots: int, sizes: list[int],
) -> Tensor:  # fmt: skip
    """`Attention` as an op, for `torch.compile`, which refuses a Function that is given one tensor as both k and v."""
    settings = scale, dropout, offset, bidirectional, max_distance, slots, sizes
    return Attention.apply(q, k, v, table, line, offsets, factors, plan, *settings)
