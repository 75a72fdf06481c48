# mypy: allow-untyped-defs
"""The relative bias as a line of values by distance, and its gradient as sums along the diagonals of the scores.

T5's buckets stop changing at some distance, the reach. Only tiles within the reach of the diagonal read the line
element by element, and only they sum by diagonal. Each program writes its sums to a place of its own, and these are
added in a fixed order, so the gradient needs no atomics and has the same bits on every run.
"""

import functools
import math
import os

import torch
import triton
import triton.language as tl
from torch import Tensor

from hybrid_kernels.attention.bias import buckets_by_distance
from hybrid_kernels.attention.kernels.launch import Launcher, launcher
from hybrid_kernels.attention.kernels.layout import cdiv, power_of_2
from hybrid_kernels.attention.tiles import LARGEST_TILE

LOG2_E = tl.constexpr(math.log2(math.e))
# Two ways to rotate a tile's rows, with the same result. Shared memory takes fewer instructions and more barriers.
ROTATION = tl.constexpr(os.environ.get("HYBRID_KERNELS_ROTATION", "shuffles"))
if ROTATION.value not in ("shuffles", "shared"):
    raise ValueError(f"HYBRID_KERNELS_ROTATION is {ROTATION.value!r}. Use shuffles or shared, or unset it.")


def line_length(max_distance: int) -> int:
    """A line runs so far past the reach that a tile of any size reads it with no clamp."""
    return 2 * (max_distance + 2 * LARGEST_TILE)


def spread(table: Tensor, bidirectional: bool, max_distance: int) -> Tensor:
    """A table's line: fp32 `[H, 2·radius]`, each head's bias in base 2 at distances from −radius up."""
    (buckets, heads), length = table.shape, line_length(max_distance)
    line = table.new_empty((heads, length), dtype=torch.float32)
    launcher((table,), bidirectional, max_distance)(
        _spread_table, heads, table, *table.stride(), line,
        edges(buckets, bidirectional, max_distance), bidirectional, length // 2, power_of_2(length),
    )  # fmt: skip
    return line


def collect(launch: Launcher, sums: Tensor, table: Tensor, bidirectional: bool, max_distance: int) -> Tensor:
    """The table's gradient from the programs' sums by distance, `[B, H, parts, 2·radius]`."""
    (buckets, heads), length = table.shape, sums.shape[3]
    grad = table.new_empty(table.shape)
    launch(
        _collect_gradient, heads * buckets, sums.sum((0, 2)), grad, heads,
        edges(buckets, bidirectional, max_distance), bidirectional, length // 2, power_of_2(length),
    )  # fmt: skip
    return grad


@functools.cache
def edges(count: int, bidirectional: bool, max_distance: int) -> tuple[int, ...]:
    """The distance at which each bucket after the first begins. From these, no kernel takes a logarithm."""
    behind = buckets_by_distance(count, bidirectional, max_distance, torch.device("cpu")).tolist()[max_distance::-1]
    return tuple(next(d for d, b in enumerate(behind) if b >= bucket) for bucket in range(1, behind[-1] + 1))


@triton.jit
def _buckets(distances, EDGES: tl.constexpr, BIDIRECTIONAL: tl.constexpr):
    buckets = tl.zeros_like(distances)
    if BIDIRECTIONAL:
        buckets = tl.where(distances > 0, len(EDGES) + 1, 0)
        distances = -tl.abs(distances)
    for i in tl.static_range(len(EDGES)):
        buckets += (-distances >= EDGES[i]).to(tl.int32)
    return buckets


@triton.jit
def _spread_table(
    table, bucket_stride, head_stride, line,
    EDGES: tl.constexpr, BIDIRECTIONAL: tl.constexpr, RADIUS: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    head, places = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    buckets = _buckets(places - RADIUS, EDGES, BIDIRECTIONAL).to(tl.int64)
    values = tl.load(table + buckets * bucket_stride + head * head_stride).to(tl.float32)
    tl.store(line + head * 2 * RADIUS + places, values * LOG2_E, places < 2 * RADIUS)


@triton.jit
def _collect_gradient(
    sums, grad, heads,
    EDGES: tl.constexpr, BIDIRECTIONAL: tl.constexpr, RADIUS: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    bucket, head, places = tl.program_id(0) // heads, tl.program_id(0) % heads, tl.arange(0, WIDTH)
    inside = (places < 2 * RADIUS) & (_buckets(places - RADIUS, EDGES, BIDIRECTIONAL) == bucket)
    tl.store(grad + tl.program_id(0), tl.sum(tl.load(sums + head * 2 * RADIUS + places, inside, 0.0)))


def bands(tile_queries: int, tile_keys: int) -> int:
    """How many runs of `tile_keys` diagonals cross one tile."""
    return 1 + cdiv(tile_queries - 1, tile_keys)


@triton.jit
def store_diagonal_sums(tile, corner, BANDS: tl.constexpr, RADIUS: tl.constexpr):
    """Write the sum of each diagonal of `tile` `[M, N]` into lines `[BANDS, 2·RADIUS]`, counting from `corner`.

    Rotating row i left by i turns diagonals into columns. A column then holds several diagonals N apart, one for each
    time the rotation wrapped. Each of those bands has a line of its own, so tiles side by side never write one place.
    """
    M: tl.constexpr = tile.shape[0]
    N: tl.constexpr = tile.shape[1]
    unwrapped = tl.arange(0, M)[:, None] + tl.arange(0, N)[None, :]
    if ROTATION == "shuffles":
        rotated = tl.gather(tile, unwrapped % N, 1)
    else:  # a gather that may cross warps goes through shared memory
        places = tl.arange(0, M)[:, None] * N + unwrapped % N
        rotated = tl.gather(tile.reshape(M * N), places.reshape(M * N), 0).reshape(M, N)
    for band in tl.static_range(BANDS):
        sums = tl.sum(tl.where(unwrapped // N == band, rotated, 0.0), 0)
        tl.store(corner + band * (2 * RADIUS - N) + tl.arange(0, N), sums)
