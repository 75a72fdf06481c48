# mypy: allow-untyped-defs
"""What all three attention kernels do to a tile of scores: find it, scale it, add the bias, mask it, drop weights.

Scores are in base 2. `rows` and `columns` count queries and keys from the tile's corner; they are `[M, 1]` and
`[1, N]`, or the reverse for a transposed tile, so that the same code serves both.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from hybrid_kernels.attention.dropout import threshold
from hybrid_kernels.attention.kernels.plan import sections
from hybrid_kernels.attention.kernels.relative import LOG2_E, edges, line_length
from hybrid_kernels.attention.tiles import Tile
from hybrid_kernels.backends import interpreting

INTERPRETED = tl.constexpr(interpreting())


class Scoring(NamedTuple):
    """The kernel argument that says how to score. Whatever is None is compiled out."""

    plan: Tensor | None  # [B or 1, words]
    line: Tensor | None  # [H, 2·radius]
    offsets: Tensor | None  # [B]
    factors: Tensor | None  # [B, H, Lq + Lk]
    scale: float
    words: int  # from one batch row's plan to the next's
    section: int  # where this kernel's lists start in a row of the plan
    slots: Any
    reach: Any
    radius: Any
    threshold: int
    gain: float


def scoring(
    kernel: int, q: Tensor, k: Tensor, table: Tensor | None, line: Tensor | None, offsets: Tensor | None,
    factors: Tensor | None, plan: Tensor | None, *settings: Any,
) -> Scoring:  # fmt: skip
    """For forward, dq or dkv: kernel 0, 1 or 2."""
    sizes = q.shape[2], k.shape[2], 0 if table is None else table.shape[0], plan is not None and plan.shape[0] > 1
    return Scoring(plan, line, offsets, factors, *_numbers(kernel, *sizes, *settings))


@functools.lru_cache(maxsize=256)
def _numbers(
    kernel: int, queries: int, keys: int, buckets: int, batched: bool,
    scale: float, dropout: float, bidirectional: bool, max_distance: int, slots: int, tiles: Sequence[Tile],
) -> tuple[Any, ...]:  # fmt: skip
    bounds = sections(queries, keys, slots, tiles) if slots else [0] * 4
    reach = edges(buckets, bidirectional, max_distance)[-1] if buckets else 0
    constants = map(tl.constexpr, (slots, reach, line_length(max_distance) // 2))
    return float(scale), bounds[-1] * batched, bounds[kernel], *constants, threshold(dropout), 1 / (1 - dropout)


@triton.jit
def count_visits(how, batch, tile, tiles_across):
    """Where a program's list of tiles starts in `how.plan`, and how long it is."""
    start = batch * how.words + how.section + tile.to(tl.int64) * (1 + tiles_across)
    count = tiles_across
    if how.plan is not None:
        count = tl.load(how.plan + start)
    return start + 1, count


@triton.jit
def visit(how, start, count, step):
    """The index of a tile in that list, and whether the mask hides a part of it."""
    entry = 2 * step
    if how.plan is not None:
        # The loop runs this ahead of time for steps that never come.
        entry = _fetch(how.plan + start + tl.minimum(step, count - 1))
    return entry >> 1, (entry & 1) == 1


@triton.jit
def query_offset(how, batch, offset):
    """The key position of query 0. It is clamped so that distances fit 32 bits, far beyond where the bias changes."""
    if how.offsets is not None:
        offset = tl.minimum(tl.maximum(tl.load(how.offsets + batch), -(2**30)), 2**30).to(tl.int32)
    return offset


@triton.jit
def is_near(how, distance, M: tl.constexpr, N: tl.constexpr):
    """Whether the bias varies over the tile whose corner is `distance` from the diagonal."""
    return (distance + (N - 1) > -how.reach) & (distance - (M - 1) < how.reach)


@triton.jit
def _fetch(pointers):
    """A load that lands in the registers where it is used. `tl.load` would pass the tile through shared memory."""
    if INTERPRETED:
        values = tl.load(pointers)
    else:
        values = tl.inline_asm_elementwise(
            "ld.global.nc.b32 $0, [$1];", "=r,l", [pointers], pointers.dtype.element_ty, is_pure=True, pack=1
        )
    return values


@triton.jit
def _advance(pointers, indices, STEP: tl.constexpr):
    """`pointers + indices * STEP`, in a form that lets one address register serve all of a thread's loads.

    In a tile of products, some bits of an index come from the thread and the rest are known when compiling.
    """
    known = indices & (~6 if indices.shape[0] == 1 else 8)
    return pointers + (indices - known).to(tl.int64) * STEP + known * STEP


@triton.jit
def add_bias(products, how, head, distance, rows, columns):
    """A tile and two scalars such that the scores are `tile * times + plus`.

    Far from the diagonal the bias is one number, which the caller folds into the softmax's own multiply-add.
    """
    times, plus = how.scale * LOG2_E, 0.0
    if how.line is not None:
        bounded = tl.minimum(tl.maximum(distance, rows.numel - how.radius), how.radius - columns.numel)
        corner = how.line + (head * 2 + 1) * how.radius + bounded
        if is_near(how, distance, rows.numel, columns.numel):
            products = products * times + _fetch(_advance(_advance(corner, rows, -1), columns, 1))
            times = 1.0
        else:
            plus = tl.load(corner)
    return products, times, plus


@triton.jit
def hide(tile, how, batch, partial, first_query, first_key, rows, columns, queries, keys):
    """−inf where a query doesn't see a key, or either doesn't exist. A full tile pays only for the branch."""
    if partial | (first_query + rows.numel > queries) | (first_key + columns.numel > keys):
        if how.plan is None:
            visible = (rows < queries - first_query) & (columns < keys - first_key)
        else:
            runs = _advance(how.plan + batch * how.words + first_query * how.slots * 2, rows, how.slots * 2)
            visible = tl.zeros(tile.shape, tl.int1)
            for slot in tl.static_range(how.slots):
                start, length = _fetch(runs + 2 * slot), _fetch(runs + 2 * slot + 1)
                # Unsigned, a key before the start is a huge number, so one comparison checks both ends.
                visible |= (columns + (first_key - start)).to(tl.uint32) < length.to(tl.uint32)
        tile = tl.where(visible, tile, -float("inf"))
    return tile


@triton.jit
def load_factors(how, batch_head, queries, keys, first, COUNT: tl.constexpr):
    """Dropout's numbers `[COUNT]` from index `first`: the queries' start at 0 and the keys' at Lq."""
    factors = tl.zeros([COUNT], tl.int32)
    if how.factors is not None:
        indices = tl.minimum(first + tl.arange(0, COUNT), queries + keys - 1)  # cheaper than a masked load
        factors = tl.load(how.factors + batch_head * (queries + keys) + indices)
    return factors


@triton.jit
def drop(tile, how, row_factors, column_factors):
    """Zeros where dropout removes a weight. The caller applies `how.gain` where it is cheapest."""
    if how.factors is not None:
        rows, columns = row_factors[:, None], column_factors[None, :]
        if INTERPRETED:
            tile = tl.where(tl.mul(rows, columns, sanitize_overflow=False) > how.threshold, tile, 0.0)
        else:  # the same, which the compiler would otherwise stretch to five or six instructions a weight
            tile = tl.inline_asm_elementwise(
                """{ .reg .s32 product; .reg .pred keep;
                mul.lo.s32 product, $2, $3; setp.gt.s32 keep, product, $4; selp.b32 $0, $1, 0, keep; }""",
                "=r,r,r,r,r", [tile, rows, columns, how.threshold], tl.float32, is_pure=True, pack=1,
            )  # fmt: skip
    return tile
