# mypy: allow-untyped-defs
"""The forward pass.

A program owns a tile of queries of one head, and walks the key tiles that the mask's plan lists for it. The queries,
the running maximum and total of their scores, and the fp32 output stay in registers. With few queries there would be
too few programs to fill a GPU, so each list is shared among several, and a second kernel joins their results.
"""

import functools

import torch
import triton
import triton.language as tl
from torch import Tensor

from hybrid_kernels.attention.kernels.launch import Launcher
from hybrid_kernels.attention.kernels.layout import cdiv, dot, load_tile, locate, padded_size, store_tile, strided
from hybrid_kernels.attention.kernels.scores import (
    Scoring,
    add_bias,
    count_visits,
    drop,
    hide,
    load_factors,
    query_offset,
    visit,
)
from hybrid_kernels.attention.tiles import DECODE_QUERIES, Tile
from hybrid_kernels.backends import capability

MAX_SPLITS = 32
INTERPRETER_PROCESSORS = 4  # few, since the interpreter runs programs one after another
# Finite, so that a query that has seen no key yet gets weights of exp2(−inf − LOWEST) = 0 rather than NaN.
LOWEST = tl.constexpr(-1e30)


def launch_forward(
    launch: Launcher, q: Tensor, k: Tensor, v: Tensor, out: Tensor, stats: Tensor, how: Scoring, offset: int, tile: Tile
) -> None:
    """Fill `out`, and `stats` `[B, H, 2, Lq]` with each query's highest score and the inverse of its total weight."""
    batch, heads, queries, size = q.shape
    splits = _splits(q)
    parts, part_stats = out, stats
    if splits > 1:
        parts = stats.new_empty(batch, heads * splits, queries, size)
        part_stats = stats.new_empty(batch, heads * splits, 2, queries)
    launch(
        attention_forward, batch * heads * splits * cdiv(queries, tile.queries),
        *map(strided, (q, k, v, parts)), part_stats, how, heads, queries, k.shape[2], offset, splits,
        heads // k.shape[1], tile.queries, tile.keys, padded_size(q), **tile.options, maxnreg=_registers(q, tile),
    )  # fmt: skip
    if splits > 1:
        launch(
            attention_join, batch * heads * queries,
            parts, part_stats, strided(out), stats, heads, queries, splits, MAX_SPLITS, padded_size(q),
        )  # fmt: skip


def _registers(q: Tensor, tile: Tile) -> int | None:
    """On sm_90, 128 if scores and output take half of that: a second program then multiplies during one's softmax."""
    accumulators = tile.queries * (tile.keys + padded_size(q)) // (32 * tile.warps)
    return 128 if tile.warps >= 8 and q.itemsize == 2 and accumulators <= 64 and capability(q.device) == 90 else None


def _splits(q: Tensor) -> int:
    """Enough for two programs a processor. It ignores the number of keys, so a growing cache never recompiles."""
    if q.shape[2] > DECODE_QUERIES:
        return 1
    return min(MAX_SPLITS, cdiv(2 * _processors(q.device), q.shape[0] * q.shape[1]))


@functools.cache
def _processors(device: torch.device) -> int:
    if device.type != "cuda":
        return INTERPRETER_PROCESSORS
    return torch.cuda.get_device_properties(device).multi_processor_count


@triton.jit(do_not_specialize=["heads", "queries", "keys", "offset", "splits"])
def attention_forward(
    Q, K, V, Out, stats, how, heads, queries, keys, offset, splits,
    GROUP: tl.constexpr, M: tl.constexpr, N: tl.constexpr, D: tl.constexpr,
):  # fmt: skip
    tiles = tl.cdiv(queries, M)
    batch, part, tile = locate(tl.program_id(0), tiles, heads * splits)
    head, split = part // splits, (part % splits).to(tl.int32)
    tile = tiles - 1 - tile  # under a causal mask the last tiles take longest, so they start first
    first_query = tile * M
    rows, columns = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :]
    position = first_query + query_offset(how, batch, offset)

    q = load_tile(Q, batch, head, first_query, queries, M, D)
    query_factors = load_factors(how, batch * heads + head, queries, keys, first_query, M)
    peak = tl.full([M], LOWEST, tl.float32)
    total = tl.zeros([M], tl.float32)
    out = tl.zeros([M, D], tl.float32)

    start, count = count_visits(how, batch, tile, tl.cdiv(keys, N))
    share = tl.cdiv(count, splits)
    for step in range(split * share, tl.minimum(split * share + share, count)):
        key_tile, partial = visit(how, start, count, step)
        first_key = key_tile * N
        k = load_tile(K, batch, head // GROUP, first_key, keys, N, D)
        v = load_tile(V, batch, head // GROUP, first_key, keys, N, D)

        scores, times, plus = add_bias(dot(q, tl.trans(k)), how, head, first_key - position, rows, columns)
        scores = hide(scores, how, batch, partial, first_query, first_key, rows, columns, queries, keys)
        new_peak = tl.maximum(peak, tl.max(scores, 1) * times + plus)
        weights = tl.exp2(scores * times + (plus - new_peak)[:, None])
        decay = tl.exp2(peak - new_peak)
        peak, total = new_peak, total * decay + tl.sum(weights, 1)
        # Loaded late, so that they hold no registers during the softmax.
        key_factors = load_factors(how, batch * heads + head, queries, keys, queries + first_key, N)
        out = dot(drop(weights, how, query_factors, key_factors), v, out * decay[:, None])

    inverse = _inverse(total)
    store_tile(Out, batch, part, first_query, queries, out * (inverse * how.gain)[:, None])
    indices = first_query + tl.arange(0, M)
    stats += (batch * heads * splits + part) * 2 * queries + indices
    tl.store(stats, peak, indices < queries)
    tl.store(stats + queries, inverse, indices < queries)


@triton.jit(do_not_specialize=["heads", "queries", "splits"])
def attention_join(parts, part_stats, Out, stats, heads, queries, splits, SPLITS: tl.constexpr, D: tl.constexpr):
    """A program for each query weighs its parts' outputs by their shares of the softmax."""
    batch, head, query = locate(tl.program_id(0), queries, heads)
    present, columns = tl.arange(0, SPLITS) < splits, tl.arange(0, D)[None, :]
    part = (batch * heads + head) * splits + tl.arange(0, SPLITS)

    peaks = tl.load(part_stats + part * 2 * queries + query, present, LOWEST)
    totals = _inverse(tl.load(part_stats + (part * 2 + 1) * queries + query, present, 0.0))
    peak = tl.max(peaks)
    shares = totals * tl.exp2(peaks - peak)
    inverse = _inverse(tl.sum(shares))

    pointers = parts + (part[:, None] * queries + query) * Out.size + columns
    outs = tl.load(pointers, present[:, None] & (columns < Out.size), 0.0)
    store_tile(Out, batch, head, query, queries, tl.sum(outs * shares[:, None], 0, keep_dims=True) * inverse)
    stats += (batch * heads + head) * 2 * queries + query
    tl.store(stats, peak)
    tl.store(stats + queries, inverse)


@triton.jit
def _inverse(total):
    """`1 / total`, and 0 for a query that saw no key."""
    return tl.where(total == 0, 0.0, 1 / tl.where(total == 0, 1.0, total))
