"""Cuts a masked problem into blocks of queries, each with only the keys it sees, for PyTorch to run one by one."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from hybrid_kernels.attention.mask import END, Mask, covers

STRIDE = 32  # a long document may be cut after every this many queries
# What another block costs, counted in pairs: for each key that is then gathered twice, and for being one more call.
KEY_COST = 32
CPU_CALL_COST, GPU_CALL_COST = 2**11, 2**16


class Block(NamedTuple):
    """`visible` is bool `[B, 1, m, n]` and `live` bool `[B, 1, m, 1]`; either is None if it would be all true.

    A query that sees nothing isn't live. It is shown every key, which keeps its softmax finite, and zeroed afterwards.
    """

    queries: Tensor
    keys: Tensor
    visible: Tensor | None
    live: Tensor | None


@dataclass(frozen=True, eq=False)
class Plan:
    """Blocks in the order of their queries. `gather` joins their keys, and is None if that gives each key in order."""

    blocks: list[Block]
    gather: Tensor | None = None

    def split_queries(self, x: Tensor) -> list[Tensor]:
        """Each block's rows of `x` `[B, H, Lq, ...]`."""
        return _split(x.transpose(1, 2), [len(block.queries) for block in self.blocks])

    def split_keys(self, x: Tensor) -> list[Tensor]:
        """Each block's rows of `x` `[B, H, Lk, ...]`. A slice for each block would make backward quadratic."""
        x = x.transpose(1, 2)
        x = x if self.gather is None else x.index_select(1, self.gather)
        return _split(x, [len(block.keys) for block in self.blocks])


def _split(x: Tensor, sizes: list[int]) -> list[Tensor]:
    # Split with tokens before heads, the layout of a model's projections, so that backward joins into it too.
    return [part.transpose(1, 2) for part in x.split(sizes, 1)]


def plan_whole(mask: Mask | None, queries: int, keys: int, device: torch.device) -> Plan:
    """One block. It waits for no GPU."""
    intervals = None if mask is None else mask.intervals
    return Plan([_block(intervals, torch.arange(queries, device=device), torch.arange(keys, device=device))])


def plan_blocks(mask: Mask, keys: int) -> Plan:
    """Blocks that follow documents and windows, merged wherever that is cheaper than another call."""
    device = mask.intervals.device
    call_cost = CPU_CALL_COST if device.type == "cpu" else GPU_CALL_COST
    blocks, first = [], 0
    for size, seen in _merge(_pieces(mask.intervals.cpu().clamp(max=keys)), call_cost):
        queries = torch.arange(first, first + size, device=device)
        blocks.append(_block(mask.intervals[:, first : first + size], queries, _members(seen or 1, device)))
        first += size
    gather = torch.cat([block.keys for block in blocks])
    return Plan(blocks, None if torch.equal(gather, torch.arange(keys, device=device)) else gather)


def _block(intervals: Tensor | None, queries: Tensor, keys: Tensor) -> Block:
    if intervals is None:
        return Block(queries, keys, None, None)
    visible = covers(intervals, keys)[:, None]
    live = visible.any(-1, keepdim=True)
    if visible.is_cpu and not torch.compiler.is_compiling() and live.all():
        return Block(queries, keys, None if visible.all() else visible, None)
    return Block(queries, keys, visible | ~live, live)


def _pieces(intervals: Tensor) -> list[tuple[int, int]]:
    """The shortest runs of queries worth a block: how many each has, and the keys it may see as a set of bits."""
    starts, ends = intervals.unbind(-1)
    empty = ends <= starts
    starts, ends = starts.masked_fill(empty, END).amin(0), ends.masked_fill(empty, 0).amax(0)  # [Lq, N]

    shares_keys = ((starts[1:, :, None] < ends[:-1, None]) & (starts[:-1, None] < ends[1:, :, None])).flatten(1).any(1)
    rows = torch.arange(len(starts))
    document_starts = rows.masked_fill(torch.nn.functional.pad(shares_keys, (1, 0)), 0).cummax(0).values
    pieces = ((rows - document_starts) % STRIDE == 0).cumsum(0) - 1

    sizes, index = pieces.bincount(), pieces[:, None].expand_as(starts)
    lows = starts[: len(sizes)].scatter_reduce(0, index, starts, "amin", include_self=False)
    highs = ends[: len(sizes)].scatter_reduce(0, index, ends, "amax", include_self=False)
    return list(zip(sizes.tolist(), map(_bits, lows.tolist(), highs.tolist()), strict=True))


def _merge(pieces: list[tuple[int, int]], call_cost: int) -> list[tuple[int, int]]:
    """Grow each block until the pairs it computes in vain would cost more than starting another."""
    merged, needed = pieces[:1], pieces[0][0] * pieces[0][1].bit_count()
    for size, seen in pieces[1:]:
        block_size, block_seen = merged[-1]
        pairs = size * seen.bit_count()
        waste = (block_size + size) * (block_seen | seen).bit_count() - needed - pairs
        if waste <= call_cost + KEY_COST * (block_seen & seen).bit_count():
            merged[-1], needed = (block_size + size, block_seen | seen), needed + pairs
        else:
            merged.append((size, seen))
            needed = pairs
    return merged


def _bits(starts: list[int], ends: list[int]) -> int:
    bits = 0
    for start, end in zip(starts, ends, strict=True):
        if start < end:
            bits |= (1 << end) - (1 << start)
    return bits


def _members(bits: int, device: torch.device) -> Tensor:
    runs = []
    while bits:
        lowest = bits & -bits
        carried = bits + lowest  # the carry clears the lowest run of ones, and stops just past it
        runs.append(torch.arange(lowest.bit_length() - 1, (carried & -carried).bit_length() - 1, device=device))
        bits &= carried
    return torch.cat(runs)
