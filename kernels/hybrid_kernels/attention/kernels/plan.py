# mypy: allow-untyped-defs
"""A mask's plan: which tiles of the scores each program of each attention kernel visits. One launch makes it.

A plan is int32 `[B or 1, words]`. A row starts with the runs: each query's intervals as a start and a length within the
keys, then empty ones up to a whole number of any tile. A section for each kernel follows, with a list for each of its
programs: how many tiles it visits, then `2 · index + (1 if partial)` for each, then the tiles that it skips.
"""

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from hybrid_kernels.attention.kernels.launch import launcher
from hybrid_kernels.attention.kernels.layout import cdiv
from hybrid_kernels.attention.tiles import LARGEST_TILE, Tile

ROWS = tl.constexpr(LARGEST_TILE)
BLOCK = tl.constexpr(2048)  # pairs of a query and a tile that a program weighs at once


def sections(queries: int, keys: int, slots: int, tiles: Sequence[Tile]) -> list[int]:
    """Where the lists of forward, dq and dkv start in a row, and its length: multiples of 16, as in `Strided`."""
    bounds = [cdiv(queries, LARGEST_TILE) * LARGEST_TILE * slots * 2]
    for index, tile in enumerate(tiles):
        rows, columns = cdiv(queries, tile.queries), cdiv(keys, tile.keys)
        bounds.append(bounds[-1] + 16 * cdiv(rows * columns + (columns if index == 2 else rows), 16))
    return bounds


def launch_plan(intervals: Tensor, queries: int, keys: int, tiles: tuple[Tile, ...]) -> Tensor:
    """`intervals` is a `Mask`'s, and `tiles` are forward's, dq's and dkv's."""
    batch, given, slots, _ = intervals.shape
    bounds = sections(queries, keys, slots, tiles)
    plan = intervals.new_zeros(batch, bounds[-1])
    forward, dq, dkv = tiles
    programs = cdiv(queries, forward.queries) + cdiv(queries, dq.queries) + cdiv(keys, dkv.keys)
    launcher((intervals,), queries, keys, tiles)(
        _plan_tiles, batch * programs, intervals, plan, *bounds, programs, given, queries, keys,
        slots, *forward[:2], *dq[:2], *dkv[:2],
    )  # fmt: skip
    return plan


@triton.jit(do_not_specialize=["programs", "given", "queries", "keys"])
def _plan_tiles(
    intervals, plan, forward_at, dq_at, dkv_at, words, programs, given, queries, keys, SLOTS: tl.constexpr,
    FORWARD_M: tl.constexpr, FORWARD_N: tl.constexpr, DQ_M: tl.constexpr, DQ_N: tl.constexpr,
    DKV_M: tl.constexpr, DKV_N: tl.constexpr,
):  # fmt: skip
    """A program for each list. `intervals` has rows for `given` queries: all of them, or one that they share."""
    batch, tile = (tl.program_id(0) // programs).to(tl.int64), tl.program_id(0) % programs
    intervals += batch * given * SLOTS * 2
    plan += batch * words
    first_dq = tl.cdiv(queries, FORWARD_M)
    first_dkv = first_dq + tl.cdiv(queries, DQ_M)
    if tile < first_dq:
        query = tile * FORWARD_M + tl.arange(0, FORWARD_M)
        for slot in tl.static_range(SLOTS):
            start, end = _interval(intervals, query, slot, given, keys, SLOTS)
            tl.store(plan + (query * SLOTS + slot) * 2, start, query < queries)
            tl.store(plan + (query * SLOTS + slot) * 2 + 1, tl.maximum(end - start, 0), query < queries)
        _list(intervals, plan + forward_at, tile, given, queries, keys, SLOTS, FORWARD_M, FORWARD_N, False)
    elif tile < first_dkv:
        _list(intervals, plan + dq_at, tile - first_dq, given, queries, keys, SLOTS, DQ_M, DQ_N, False)
    else:
        _list(intervals, plan + dkv_at, tile - first_dkv, given, queries, keys, SLOTS, DKV_M, DKV_N, True)


@triton.jit
def _interval(intervals, query, slot, given, keys, SLOTS: tl.constexpr):
    """The last query stands in for those past it, which changes no tile's class."""
    pointers = intervals + (tl.minimum(query, given - 1) * SLOTS + slot) * 2
    return tl.minimum(tl.load(pointers), keys), tl.minimum(tl.load(pointers + 1), keys)


@triton.jit
def _list(
    intervals, section, tile, given, queries, keys,
    SLOTS: tl.constexpr, M: tl.constexpr, N: tl.constexpr, BY_KEY: tl.constexpr,
):  # fmt: skip
    """Write the list of one tile of queries or, `BY_KEY`, of one tile of keys."""
    across = tl.cdiv(queries, M) if BY_KEY else tl.cdiv(keys, N)
    entries = section + tile.to(tl.int64) * (1 + across) + 1
    count = tl.zeros((), tl.int32)
    for first in range(0, across, BLOCK // M):
        others = first + tl.arange(0, BLOCK // M)
        query = (others[:, None] if BY_KEY else tile) * M + tl.arange(0, M)[None, :]
        first_key = (tile if BY_KEY else others[:, None]) * N
        last_key = tl.minimum(first_key + N, keys)

        touches = tl.zeros([BLOCK // M, M], tl.int1)
        reach = tl.zeros([BLOCK // M, M], tl.int32) + first_key  # each query sees the tile's keys up to here
        for _ in tl.static_range(SLOTS):  # intervals come in any order, and one may carry on where another ends
            for slot in tl.static_range(SLOTS):
                start, end = _interval(intervals, query, slot, given, keys, SLOTS)
                touches |= tl.maximum(start, first_key) < tl.minimum(end, last_key)
                reach = tl.where(start <= reach, tl.maximum(reach, end), reach)
        visited = tl.max(touches.to(tl.int32), 1) * (others < across)
        partial = tl.max((reach < last_key).to(tl.int32), 1)

        # Skipped tiles fill the list from its end, since a backward kernel visits one even where it needs none.
        ranks = count + tl.cumsum(visited)
        places = tl.where(visited == 1, ranks - 1, across - 1 - (others - ranks))
        tl.store(entries + places, 2 * others + partial, others < across)
        count += tl.sum(visited)
    tl.store(entries - 1, count)
