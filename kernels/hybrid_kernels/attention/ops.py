"""The Triton backend as `torch.library` ops, which autograd, `torch.compile` and CUDA graphs treat as PyTorch's own."""

from typing import Any

import torch
from torch import Tensor

from hybrid_kernels.attention import tiles
from hybrid_kernels.attention.bias import RelativeBias
from hybrid_kernels.attention.dropout import draw_factors
from hybrid_kernels.attention.kernels.backward import launch_dkv, launch_dq
from hybrid_kernels.attention.kernels.forward import launch_forward
from hybrid_kernels.attention.kernels.relative import collect, spread
from hybrid_kernels.attention.kernels.scores import scoring
from hybrid_kernels.attention.mask import END, Mask, TileClass
from hybrid_kernels.attention.tiles import Tile
from hybrid_kernels.backends import interpreting

MAX_HEAD_SIZE = 128


def unsupported(q: Tensor) -> str | None:
    """Why the kernels can't take this call, if they can't."""
    if q.dtype == torch.float64:
        return "q is float64, and the Triton kernels take float16, bfloat16 or float32"
    if q.shape[3] > MAX_HEAD_SIZE:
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

    table, offsets, offset, bidirectional, max_distance = None, None, 0, True, 0
    if bias is not None:
        table, bidirectional, max_distance = bias.table, bias.bidirectional, bias.max_distance
        given = bias.offset(queries, keys)
        if isinstance(given, Tensor):
            offsets = given.expand(batch).contiguous()
        else:
            offset = given

    kernels = ["decode" if queries <= tiles.DECODE_QUERIES else "forward"]
    if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in (q, k, v, table)):
        kernels += ["dq", "dkv"]
    sizes = [tiles.lookup(tiles.entry(kernel, q.device, q.dtype, size)) for kernel in kernels]

    runs = None
    visits: list[Tensor | None] = [None, None, None]
    if mask is not None:
        intervals = mask.intervals.expand(-1, queries, -1, -1)
        runs = mask.derived(("runs", queries, keys), lambda: _runs(intervals, keys))
        for i, (kernel, (m, n, _, _)) in enumerate(zip(kernels, sizes, strict=True)):
            visits[i] = _visits(mask, intervals, keys, m, n, by_key=kernel == "dkv")

    factors = draw_factors(q, k) if dropout else None
    settings = scale, dropout, offset, bidirectional, max_distance, [field for tile in sizes for field in tile]
    return attention_forward(q, k, v, table, offsets, factors, runs, *visits, *settings)[0]


def _runs(intervals: Tensor, keys: int) -> Tensor:
    """Each interval as a start and a length within the keys, then empty rows up to a whole number of any tile."""
    starts, ends = intervals.clamp(max=keys).unbind(-1)
    runs = torch.stack([starts, (ends - starts).clamp(min=0)], -1)
    return torch.nn.functional.pad(runs, (0, 0, 0, 0, 0, -intervals.shape[1] % tiles.LARGEST_TILE))


def _visits(mask: Mask, intervals: Tensor, keys: int, tile_queries: int, tile_keys: int, by_key: bool) -> Tensor:
    key = "visits", intervals.shape[1], keys, tile_queries, tile_keys, by_key
    return mask.derived(key, lambda: plan_visits(intervals, keys, tile_queries, tile_keys, by_key))


@torch.library.custom_op("hybrid_kernels::attention_plan", mutates_args=())
def plan_visits(intervals: Tensor, keys: int, tile_queries: int, tile_keys: int, by_key: bool) -> Tensor:
    """For each query tile (or key tile), how many tiles it visits, then for each `2 · index + (1 if partial)`."""
    classes = Mask.unchecked(intervals).tile_classes(keys, tile_queries, tile_keys)
    classes = classes.mT if by_key else classes
    order = (classes == TileClass.SKIPPED).char().argsort(stable=True)
    entries = 2 * order.int() + (classes.gather(2, order) != TileClass.FULL)
    return torch.cat([classes.count_nonzero(2).int()[..., None], entries], 2).contiguous()


@plan_visits.register_fake
def _(intervals: Tensor, keys: int, tile_queries: int, tile_keys: int, by_key: bool) -> Tensor:
    rows, columns = (intervals.shape[1] + tile_queries - 1) // tile_queries, (keys + tile_keys - 1) // tile_keys
    return intervals.new_empty((len(intervals), columns, 1 + rows) if by_key else (len(intervals), rows, 1 + columns))


@torch.library.custom_op("hybrid_kernels::attention_forward", mutates_args=())
def attention_forward(
    q: Tensor, k: Tensor, v: Tensor, table: Tensor | None, offsets: Tensor | None, factors: Tensor | None,
    runs: Tensor | None, visits: Tensor | None, dq_visits: Tensor | None, dkv_visits: Tensor | None,
    scale: float, dropout: float, offset: int, bidirectional: bool, max_distance: int, sizes: list[int],
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The output and the softmax's statistics. `sizes` holds the fields of forward's, dq's and dkv's `Tile`."""
    tile = Tile(*sizes[:4])
    out, stats = _forward_outputs(q)
    with torch.cuda.device_of(q):
        line = None if table is None else spread(table, bidirectional, max_distance, _margin(tile))
        how = scoring(scale, runs, visits, line, offsets, factors, dropout)
        launch_forward(q, k, v, out, stats, how, _bounded(offset), tile)
    return out, stats


@attention_forward.register_fake
def _forward_outputs(q: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    batch, heads, queries, size = q.shape
    # Tokens before heads in memory, so that a model joins the heads without a copy.
    out = q.new_empty_strided(q.shape, (queries * heads * size, size, heads * size, 1))
    return out, q.new_empty(batch, heads, 2, queries, dtype=torch.float32)


@torch.library.custom_op("hybrid_kernels::attention_backward", mutates_args=())
def attention_backward(
    q: Tensor, k: Tensor, v: Tensor, table: Tensor | None, offsets: Tensor | None, factors: Tensor | None,
    runs: Tensor | None, dq_visits: Tensor | None, dkv_visits: Tensor | None,
    out: Tensor, stats: Tensor, dout: Tensor, learn_bias: bool,
    scale: float, dropout: float, offset: int, bidirectional: bool, max_distance: int, sizes: list[int],
) -> list[Tensor]:  # fmt: skip
    """The gradients of q, k and v, and with `learn_bias` the table's."""
    dq_tile, dkv_tile, offset = Tile(*sizes[4:8]), Tile(*sizes[8:]), _bounded(offset)
    with torch.cuda.device_of(q):
        line = None if table is None else spread(table, bidirectional, max_distance, _margin(dq_tile, dkv_tile))
        how = scoring(scale, runs, dq_visits, line, offsets, factors, dropout)
        dq, records, sums = launch_dq(q, k, v, out, dout, stats, how, offset, dq_tile, learn_bias)
        dk, dv = launch_dkv(q, k, v, dout, records, how._replace(visits=dkv_visits), offset, dkv_tile)
        if table is None or line is None or sums is None:
            return [dq, dk, dv]
        return [dq, dk, dv, collect(sums, line, table)]


@attention_backward.register_fake
def _(q: Tensor, k: Tensor, v: Tensor, table: Tensor, *rest: Any) -> list[Tensor]:
    learn_bias = rest[8]
    return [torch.empty_like(x) for x in (q, k, v)] + ([table.new_empty(table.shape)] if learn_bias else [])


def _margin(*sizes: Tile) -> int:
    """How far past the bias's reach these tiles may read, or write their sums by diagonal."""
    return max(tile.queries + 2 * tile.keys for tile in sizes)


def _bounded(offset: int) -> int:
    return max(-END, min(offset, END))


def _save(ctx: Any, inputs: tuple, output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:7], *inputs[8:10], *output)
    ctx.settings = inputs[10:]
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, dout: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    grads = attention_backward(*ctx.saved_tensors, dout, ctx.needs_input_grad[3], *ctx.settings)
    return *grads, *[None] * (len(ctx.needs_input_grad) - len(grads))


attention_forward.register_autograd(_backward, setup_context=_save)
