"""The pass over a chunk's logits in Triton: one program a row, which it walks a tile at a time.

The first walk keeps a running maximum and sum in registers. The second, only in training, reads the row
again (from L2, where a row fits many times over) and overwrites it with its gradient.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE = 4096
WARPS = 8


@triton.jit
def _load(
    logits: tl.tensor, column: tl.tensor, end: tl.tensor, vocabulary: tl.tensor, PADDED: tl.constexpr
) -> tl.tensor:
    """A load is 16 bytes wide only if its mask ends at a multiple of 16, so padding is read, and then banned."""
    x = tl.load(logits + column, mask=column < end, other=-float("inf")).to(tl.float32)
    if PADDED:
        x = tl.where(column < vocabulary, x, -float("inf"))
    return x


@triton.jit
def rows_kernel(
    logits: tl.tensor,
    tokens: tl.tensor,
    upstream: tl.tensor,
    terms: tl.tensor,
    vocabulary: tl.tensor,
    stride: tl.tensor,
    count: tl.tensor,
    SMOOTH: tl.constexpr,
    PADDED: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    logits += row * stride
    tokens += row * count
    terms += row * (count + 2)
    counted = tl.zeros((), tl.int32)
    for k in range(count):
        counted += (tl.load(tokens + k) != -100).to(tl.int32)
    live = counted > 0
    length = tl.where(live, stride, 0)

    # An ignored row is never read, and ends with a peak of 0 and a total of 1, which make every term 0.
    peak = tl.where(live, -float("inf"), 0.0)
    total = tl.where(live, 0.0, 1.0)
    logit_sum = tl.zeros((), tl.float32)
    choices = tl.where(live, 0, 1)
    for tile in range(0, length, TILE):
        column = tile + tl.arange(0, TILE)
        x = _load(logits, column, stride, vocabulary, PADDED)
        new_peak = tl.maximum(peak, tl.max(x))
        shift = tl.where(new_peak == -float("inf"), 0.0, new_peak)  # −inf less −inf would be NaN
        total = total * tl.exp(peak - shift) + tl.sum(tl.exp(x - shift))
        peak = new_peak
        if SMOOTH:
            logit_sum += tl.sum(tl.where(x > -float("inf"), x, 0.0))
            choices += tl.sum((x > -float("inf")).to(tl.int32))

    log_total = tl.log(total)
    partition = peak + log_total
    for k in range(count):
        token = tl.load(tokens + k)
        known = (token >= 0) & (token < vocabulary)
        logprob = tl.load(logits + token, mask=known, other=0.0).to(tl.float32) - peak - log_total
        tl.store(terms + k, tl.where(known, logprob, tl.where(token == -100, 0.0, float("nan"))))
    tl.store(terms + count, logit_sum / choices - peak - log_total if SMOOTH else 0.0)
    tl.store(terms + count + 1, partition * partition)

    if upstream is not None:
        upstream += row * (count + 2)
        of_partition = 2 * partition * tl.load(upstream + count + 1)
        for k in range(count):
            of_partition -= tl.where(tl.load(tokens + k) == -100, 0.0, tl.load(upstream + k))
        if SMOOTH:
            of_partition -= tl.load(upstream + count)
            of_each = tl.load(upstream + count) / choices
        scale = tl.where(live, of_partition / total, 0.0)

        tl.debug_barrier()  # every thread must have read the tokens' logits before any overwrites them
        for tile in range(0, stride, TILE):
            column = tile + tl.arange(0, TILE)
            x = _load(logits, column, length, vocabulary, PADDED)
            gradient = tl.exp(x - peak) * scale
            if SMOOTH:
                gradient += tl.where(x > -float("inf"), of_each, 0.0)
            for k in range(count):
                gradient += tl.where(column == tl.load(tokens + k).to(tl.int32), tl.load(upstream + k), 0.0)
            tl.store(logits + column, gradient, mask=column < stride)


def reduce_rows(logits: Tensor, tokens: Tensor, upstream: Tensor | None, smooth: bool) -> Tensor:
    """As `chunks.reduce_rows`. `logits` is contiguous but for padding after each row, whose gradient is 0."""
    rows, count = tokens.shape
    vocabulary, stride = logits.shape[1], logits.stride(0)
    terms = logits.new_empty(rows, count + 2, dtype=torch.float32)
    upstream = None if upstream is None else upstream.contiguous()
    with torch.cuda.device_of(logits):
        tensors = logits, tokens.contiguous(), upstream, terms
        rows_kernel[(rows,)](*tensors, vocabulary, stride, count, smooth, stride > vocabulary, TILE, num_warps=WARPS)
    return terms
