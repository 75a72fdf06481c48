# mypy: allow-untyped-defs
"""The backward pass, as two kernels that each recompute the weights, so that no gradient is summed with atomics.

In `attention_dq` a program owns a tile of queries and walks their key tiles; the queries, the output's gradient and
dq stay in registers. It also sums the bias's gradient, and leaves each query's `delta = out · dout` for the other.
In `attention_dkv` a program owns a tile of keys and walks the query tiles that see them, in every head that shares
those keys, with the scores transposed; keys, values, dk and dv stay in registers.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from hybrid_kernels.attention.kernels.launch import Launcher
from hybrid_kernels.attention.kernels.layout import cdiv, dot, load_tile, locate, padded_size, store_tile, strided
from hybrid_kernels.attention.kernels.relative import bands, store_diagonal_sums
from hybrid_kernels.attention.kernels.scores import (
    Scoring,
    add_bias,
    count_visits,
    drop,
    hide,
    is_near,
    load_factors,
    query_offset,
    visit,
)
from hybrid_kernels.attention.tiles import Tile


def launch_dq(
    launch: Launcher, q: Tensor, k: Tensor, v: Tensor, out: Tensor, dout: Tensor, stats: Tensor,
    how: Scoring, offset: int, tile: Tile, learn_bias: bool,
) -> tuple[Tensor, Tensor, Tensor | None]:  # fmt: skip
    """dq, the records `[B, H, Lq, 4]` that dkv needs, and with `learn_bias` the sums by distance for `collect`."""
    batch, heads, queries, _ = q.shape
    tiles, lines = cdiv(queries, tile.queries), bands(tile.queries, tile.keys)
    dq, records = torch.empty_like(q), stats.new_empty((batch, heads, queries, 4))
    radius = how.reach.value + tile.queries + 2 * tile.keys  # past all that a near tile's bands write
    sums = stats.new_zeros((batch, heads, tiles * lines, 2 * radius)) if learn_bias else None
    launch(
        attention_dq, batch * heads * tiles,
        *map(strided, (q, k, v, out, dout, dq)), stats, records, sums, how, heads, queries, k.shape[2], offset,
        heads // k.shape[1], lines, radius, tile.queries, tile.keys, padded_size(q), **tile.options,
    )  # fmt: skip
    return dq, records, sums


def launch_dkv(
    launch: Launcher, q: Tensor, k: Tensor, v: Tensor, dout: Tensor, records: Tensor,
    how: Scoring, offset: int, tile: Tile,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    batch, key_heads, keys, _ = k.shape
    dk, dv = torch.empty_like(k), torch.empty_like(v)
    launch(
        attention_dkv, batch * key_heads * cdiv(keys, tile.keys),
        *map(strided, (q, k, v, dout, dk, dv)), records, how, q.shape[1], q.shape[2], keys, offset,
        q.shape[1] // key_heads, tile.queries, tile.keys, padded_size(q), **tile.options,
    )  # fmt: skip
    return dk, dv


@triton.jit
def _count_visits(how, batch, tile, tiles_across):
    """At least one: if a loop might not run, ptxas serialises every wgmma in it. A skipped tile only adds zeros."""
    start, count = count_visits(how, batch, tile, tiles_across)
    return start, tl.maximum(count, 1)


@triton.jit
def _store_records(records, first, length, peak, inverse, delta, factors):
    """Four numbers a query, side by side, so that `attention_dkv` prefetches them with one wide load."""
    fields = tl.join(tl.join(peak, delta), tl.join(inverse, factors.to(tl.float32, bitcast=True)))
    rows = tl.arange(0, peak.numel)[:, None]
    tl.store(records + (first + rows) * 4 + tl.arange(0, 4)[None, :], fields.reshape(peak.numel, 4), rows < length)


@triton.jit
def _load_records(records, first, length, M: tl.constexpr):
    rows = tl.minimum(tl.arange(0, M)[:, None], length - 1)
    fields = tl.load(records + (first + rows) * 4 + tl.arange(0, 4)[None, :])
    even, odd = fields.reshape(M, 2, 2).split()
    peak, delta = even.split()
    inverse, factors = odd.split()
    return peak, inverse, delta, factors.to(tl.int32, bitcast=True)


@triton.jit(do_not_specialize=["heads", "queries", "keys", "offset"])
def attention_dq(
    Q, K, V, Out, DOut, DQ, stats, records, sums, how, heads, queries, keys, offset,
    GROUP: tl.constexpr, BANDS: tl.constexpr, RADIUS: tl.constexpr, M: tl.constexpr, N: tl.constexpr, D: tl.constexpr,
):  # fmt: skip
    tiles = tl.cdiv(queries, M)
    batch, head, tile = locate(tl.program_id(0), tiles, heads)
    tile = tiles - 1 - tile  # as in forward
    batch_head, first_query = batch * heads + head, tile * M
    rows, columns = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :]
    indices = first_query + tl.arange(0, M)
    position = first_query + query_offset(how, batch, offset)

    q = load_tile(Q, batch, head, first_query, queries, M, D)
    dout = load_tile(DOut, batch, head, first_query, queries, M, D)
    delta = tl.sum(load_tile(Out, batch, head, first_query, queries, M, D).to(tl.float32) * dout.to(tl.float32), 1)
    stats += batch_head * 2 * queries + indices
    peak, inverse = tl.load(stats, indices < queries, 0.0), tl.load(stats + queries, indices < queries, 0.0)
    query_factors = load_factors(how, batch_head, queries, keys, first_query, M)
    first_record = batch_head * queries + first_query
    _store_records(records, first_record, queries - first_query, peak, inverse, delta, query_factors)
    dq = tl.zeros([M, D], tl.float32)
    far_behind, far_ahead = tl.zeros([M], tl.float32), tl.zeros([M], tl.float32)
    if sums is not None:
        sums += (batch_head * tiles + tile) * BANDS * 2 * RADIUS

    start, count = _count_visits(how, batch, tile, tl.cdiv(keys, N))
    for step in range(count):
        key_tile, partial = visit(how, start, count, step)
        first_key = key_tile * N
        k = load_tile(K, batch, head // GROUP, first_key, keys, N, D)
        v = load_tile(V, batch, head // GROUP, first_key, keys, N, D)

        distance = first_key - position
        scores, dweights = dot(q, tl.trans(k)), dot(dout, tl.trans(v))
        scores, times, plus = add_bias(scores, how, head, distance, rows, columns)
        scores = hide(scores, how, batch, partial, first_query, first_key, rows, columns, queries, keys)
        weights = tl.exp2(scores * times + (plus - peak)[:, None])
        key_factors = load_factors(how, batch_head, queries, keys, queries + first_key, N)
        dweights = drop(dweights, how, query_factors, key_factors)
        dscores = weights * (dweights * (inverse * how.gain)[:, None] - (inverse * delta)[:, None])

        if sums is not None:
            # Narrowing inside the branches keeps them ahead of the product, which frees the fp32 tile's registers.
            if is_near(how, distance, M, N):
                store_diagonal_sums(dscores, sums + RADIUS + distance, BANDS, RADIUS)
                narrow = dscores.to(k.dtype)
            else:
                totals = tl.sum(dscores, 1)
                far_behind += tl.where(distance < 0, totals, 0.0)
                far_ahead += tl.where(distance < 0, 0.0, totals)
                narrow = dscores.to(k.dtype)
            dscores = narrow
        dq = dot(dscores, k, dq)

    store_tile(DQ, batch, head, first_query, queries, dq * how.scale)
    if sums is not None:  # the two ends of a line lie beyond what any near tile writes
        tl.store(sums, tl.sum(far_behind))
        tl.store(sums + 2 * RADIUS - 1, tl.sum(far_ahead))


@triton.jit(do_not_specialize=["heads", "queries", "keys", "offset"])
def attention_dkv(
    Q, K, V, DOut, DK, DV, records, how, heads, queries, keys, offset,
    GROUP: tl.constexpr, M: tl.constexpr, N: tl.constexpr, D: tl.constexpr,
):  # fmt: skip
    tiles = tl.cdiv(keys, N)
    batch, key_head, tile = locate(tl.program_id(0), tiles, heads // GROUP)
    first_key = tile * N
    rows, columns = tl.arange(0, M)[None, :], tl.arange(0, N)[:, None]
    offset = query_offset(how, batch, offset)

    k = load_tile(K, batch, key_head, first_key, keys, N, D)
    v = load_tile(V, batch, key_head, first_key, keys, N, D)
    dk, dv = tl.zeros([N, D], tl.float32), tl.zeros([N, D], tl.float32)

    start, count = _count_visits(how, batch, tile, tl.cdiv(queries, M))
    for member in range(GROUP):
        head = key_head * GROUP + member
        batch_head = batch * heads + head
        key_factors = load_factors(how, batch_head, queries, keys, queries + first_key, N)
        for step in range(count):
            query_tile, partial = visit(how, start, count, step)
            first_query = query_tile * M
            q = load_tile(Q, batch, head, first_query, queries, M, D)
            dout = load_tile(DOut, batch, head, first_query, queries, M, D)

            distance = first_key - (first_query + offset)
            scores, dweights = dot(k, tl.trans(q)), dot(v, tl.trans(dout))
            scores, times, plus = add_bias(scores, how, head, distance, rows, columns)
            scores = hide(scores, how, batch, partial, first_query, first_key, rows, columns, queries, keys)
            first_record = batch_head * queries + first_query
            peak, inverse, delta, query_factors = _load_records(records, first_record, queries - first_query, M)
            weights = tl.exp2(scores * times + (plus - peak)[None, :]) * inverse[None, :]
            dscores = weights * (drop(dweights, how, key_factors, query_factors) * how.gain - delta[None, :])
            dv = dot(drop(weights, how, key_factors, query_factors), dout, dv)
            dk = dot(dscores, q, dk)

    store_tile(DK, batch, key_head, first_key, keys, dk * how.scale)
    store_tile(DV, batch, key_head, first_key, keys, dv * how.gain)
