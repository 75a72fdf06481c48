"""Which keys each query sees, as up to three intervals of key indices."""

from collections.abc import Callable, Hashable
from enum import IntEnum
from typing import Any, NamedTuple, Self, TypeVar

import torch
from torch import Tensor

from hybrid_kernels.backends import describe

MAX_INTERVALS = 3
END = 2**30  # past the last key of any sequence, with room left in int32 to add a tile

Device = torch.device | str | None
T = TypeVar("T")


class TileClass(IntEnum):
    """How much of a tile of the score matrix is visible."""

    SKIPPED = 0
    PARTIAL = 1
    FULL = 2


class TilePlan(NamedTuple):
    """Which tiles the Triton kernels visit, for so many queries and keys and for tiles of these sizes."""

    tiles: Tensor
    queries: int
    keys: int
    sizes: tuple[int, ...]


class Mask:
    """A query sees the keys in the union of its half-open intervals.

    `intervals` is int32 `[B, Lq, N, 2]` with N ≤ 3; B and Lq may be 1, and then broadcast. Intervals may be empty,
    overlap, come in any order and run past the last key. A mask keeps what the backends derive from it, so make it
    once, hand it to every layer, and don't change its tensor afterwards.
    """

    def __init__(self, intervals: Tensor) -> None:
        self._adopt(intervals)
        starts, ends = intervals.unbind(-1)
        wrong = (starts < 0) | (ends < starts)
        if wrong.any():
            where = wrong.nonzero()[0].tolist()
            raise ValueError(f"intervals need 0 <= start <= end; intervals{where} is {intervals[*where].tolist()}")

    @classmethod
    def unchecked(cls, intervals: Tensor) -> Self:
        """A mask made without waiting for the device. Intervals are cut to the keys; a reversed one is empty."""
        mask = cls.__new__(cls)
        mask._adopt(intervals)
        return mask

    def _adopt(self, intervals: Tensor) -> None:
        _require_integers("intervals", intervals, "[B, Lq, N, 2]", 4)
        if intervals.shape[3] != 2 or not 1 <= intervals.shape[2] <= MAX_INTERVALS:
            raise ValueError(f"intervals must be [B, Lq, N, 2] with N from 1 to 3; got {list(intervals.shape)}")
        self.intervals = intervals.clamp(0, END).int().contiguous()
        self.plan: TilePlan | None = None  # set by `prepare_mask`
        self._derived: dict[Hashable, Any] = {}

    @classmethod
    def _between(cls, starts: Tensor, ends: Tensor) -> "Mask":
        return cls.unchecked(torch.stack(torch.broadcast_tensors(starts, ends), -1)[:, :, None])

    @classmethod
    def causal(cls, queries: int, keys: int | None = None, device: Device = None) -> "Mask":
        """Each query sees the keys up to its own. The last query stands at the last key, as a cache needs."""
        positions = _positions(queries, keys, device)
        return cls._between(torch.zeros_like(positions), positions + 1)

    @classmethod
    def window(cls, queries: int, radius: int, keys: int | None = None, device: Device = None) -> "Mask":
        """Each query sees the keys at most `radius` from its own, on both sides."""
        if radius < 0:
            raise ValueError(f"radius must be 0 or more; got {radius}")
        positions = _positions(queries, keys, device)
        return cls._between(positions - radius, positions + radius + 1)

    @classmethod
    def prefix(cls, lengths: Tensor, queries: int, keys: int | None = None) -> "Mask":
        """Causal, except that every query of row b sees the first `lengths[b]` keys."""
        _require_integers("lengths", lengths, "[B]", 1)
        ends = torch.maximum(_positions(queries, keys, lengths.device) + 1, lengths[:, None])
        return cls._between(torch.zeros_like(ends), ends)

    @classmethod
    def padding(cls, lengths: Tensor, starts: Tensor | None = None) -> "Mask":
        """Every query of row b sees `lengths[b]` keys, from key `starts[b]` (0 unless rows are padded on the left)."""
        _require_integers("lengths", lengths, "[B]", 1)
        starts = torch.zeros_like(lengths) if starts is None else starts
        if starts.shape != lengths.shape:
            raise ValueError(f"starts must have the shape of lengths, {list(lengths.shape)}; got {list(starts.shape)}")
        return cls._between(starts[:, None], (starts + lengths)[:, None])

    @classmethod
    def documents(cls, ids: Tensor, key_ids: Tensor | None = None) -> "Mask":
        """Each query sees the keys of its own document. `ids` is `[B, Lq]`; a negative id is padding and sees nothing.

        For cross-attention `key_ids` `[B, Lk]` numbers the keys. Ids may come in any order, but the keys of one
        document must lie together.
        """
        _require_integers("ids", ids, "[B, Lq]", 2)
        if key_ids is None:
            # Runs of equal ids, so that an id used again later in the row names another document.
            runs = (ids != ids.roll(1, 1)).cumsum(1).contiguous()
            starts, ends = torch.searchsorted(runs, runs), torch.searchsorted(runs, runs, right=True)
        else:
            _require_integers("key_ids", key_ids, "[B, Lk]", 2)
            if len(key_ids) != len(ids):
                raise ValueError(f"key_ids must have as many rows as ids, {len(ids)}; got {len(key_ids)}")
            ordered, places = key_ids.contiguous().sort(stable=True)
            first, after = (torch.searchsorted(ordered, ids.contiguous(), right=right) for right in (False, True))
            starts = torch.nn.functional.pad(places, (0, 1)).gather(1, first)
            ends = starts + after - first
        return cls._between(starts * (ids >= 0), ends * (ids >= 0))

    @classmethod
    def from_cu_seqlens(cls, cu_seqlens: Tensor, queries: int, key_cu_seqlens: Tensor | None = None) -> "Mask":
        """Documents packed in one row of `queries` tokens, from cumulative lengths `[0, n1, n1 + n2, ...]`.

        Queries after the last document see nothing. For cross-attention `key_cu_seqlens` bounds the keys.
        """
        _require_integers("cu_seqlens", cu_seqlens, "[documents + 1]", 1)
        bounds = cu_seqlens if key_cu_seqlens is None else key_cu_seqlens
        if bounds.shape != cu_seqlens.shape:
            raise ValueError(f"key_cu_seqlens must have {len(cu_seqlens)} entries; got {list(bounds.shape)}")
        after = torch.searchsorted(cu_seqlens, _positions(queries, None, cu_seqlens.device), right=True)
        return cls._between(bounds[(after - 1).clamp(min=0)], bounds[after.clamp(max=len(bounds) - 1)])

    @classmethod
    def from_dense(cls, visible: Tensor) -> "Mask":
        """From bool `[B, Lq, Lk]`, true where a query sees a key. Waits for the device, to refuse a fourth interval."""
        if not isinstance(visible, Tensor) or visible.dtype != torch.bool or visible.dim() != 3:
            raise ValueError(f"visible must be a bool tensor [B, Lq, Lk]; got {describe(visible)}")
        padded = torch.nn.functional.pad(visible, (1, 1))
        edges = (padded[..., 1:] != padded[..., :-1]).cumsum(-1, dtype=torch.int32)
        problem = f"this mask needs more than {MAX_INTERVALS} intervals for some query"
        if torch.compiler.is_compiling():
            slots = MAX_INTERVALS
            torch._assert_async((edges[..., -1] <= 2 * slots).all(), problem)
        elif (slots := max(1, int(edges[..., -1].max()) // 2)) > MAX_INTERVALS:
            raise ValueError(problem)
        ranks = torch.arange(1, 2 * slots + 1, dtype=torch.int32, device=visible.device).repeat(*visible.shape[:2], 1)
        return cls.unchecked(torch.searchsorted(edges.contiguous(), ranks).unflatten(-1, (slots, 2)))

    def __and__(self, other: "Mask") -> "Mask":
        if not isinstance(other, Mask):
            return NotImplemented
        ours, theirs = self._beside(other)
        starts = torch.maximum(ours[..., :, None, 0], theirs[..., None, :, 0])
        ends = torch.minimum(ours[..., :, None, 1], theirs[..., None, :, 1])
        return _fit(torch.stack([starts, ends], -1).flatten(2, 3), at_most=ours.shape[2] + theirs.shape[2] - 1)

    def __or__(self, other: "Mask") -> "Mask":
        if not isinstance(other, Mask):
            return NotImplemented
        both = torch.cat(self._beside(other), 2)
        return _fit(both, at_most=both.shape[2])

    def _beside(self, other: "Mask") -> tuple[Tensor, Tensor]:
        ours, theirs = self.intervals, other.intervals
        sizes = list(zip(ours.shape[:2], theirs.shape[:2], strict=True))
        if ours.device != theirs.device or any(a != b and a != 1 and b != 1 for a, b in sizes):
            raise ValueError(f"masks to combine must agree in batch, queries and device; got {self} and {other}")
        shape = [b if a == 1 else a for a, b in sizes]
        return ours.expand(*shape, -1, 2), theirs.expand(*shape, -1, 2)

    def __repr__(self) -> str:
        return f"Mask({list(self.intervals.shape)}, device={self.intervals.device})"

    def to(self, device: torch.device | str) -> "Mask":
        return Mask.unchecked(self.intervals.to(device))

    def dense(self, keys: int) -> Tensor:
        """Bool `[B, Lq, keys]`, true where a query sees a key."""
        return covers(self.intervals, torch.arange(keys, dtype=torch.int32, device=self.intervals.device))

    def tile_classes(self, keys: int, tile_queries: int, tile_keys: int) -> Tensor:
        """The `TileClass` of each tile of the score matrix: int8 `[B, ⌈Lq / tile_queries⌉, ⌈keys / tile_keys⌉]`."""
        if tile_queries < 1 or tile_keys < 1:
            raise ValueError(f"tile_queries and tile_keys must be 1 or more; got {tile_queries} and {tile_keys}")
        batch, queries = self.intervals.shape[:2]
        rows, columns = -(-queries // tile_queries), -(-keys // tile_keys)
        # The last query fills out the last row of tiles, which changes no class.
        padded = torch.arange(rows * tile_queries, device=self.intervals.device).clamp(max=queries - 1)
        intervals = merge(self.intervals.clamp(max=keys))[:, padded].long()
        starts, ends = intervals.view(batch, rows, tile_queries * intervals.shape[2], 2).unbind(-1)

        def coverage(firsts: Tensor, afters: Tensor) -> Tensor:
            """How many of the ranges of tiles `[firsts, afters)` hold each tile."""
            steps = (firsts < afters).int()
            changes = steps.new_zeros(batch, rows, columns + 1).scatter_add_(2, firsts, steps)
            return changes.scatter_add_(2, afters, -steps).cumsum_(2)[..., :-1]

        reached = (ends + tile_keys - 1) // tile_keys
        touching = coverage(starts // tile_keys, reached)
        spanning = coverage((starts + tile_keys - 1) // tile_keys, reached.where(ends == keys, ends // tile_keys))
        return (touching > 0).char() + (spanning == tile_queries)

    def derived(self, key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, computed once for each `key`, so that layers share a backend's plan."""
        if torch.compiler.is_compiling():
            return make()
        key = key, torch.is_inference_mode_enabled()  # autograd refuses tensors made in inference mode
        if key not in self._derived:
            self._derived[key] = make()
        return self._derived[key]


def covers(intervals: Tensor, keys: Tensor) -> Tensor:
    """Whether each of `keys` `[K]` lies in one of the intervals `[..., N, 2]`: bool `[..., K]`."""
    inside = (intervals[..., :1] <= keys) & (keys < intervals[..., 1:])
    return inside.squeeze(-2) if inside.shape[-2] == 1 else inside.any(-2)


def merge(intervals: Tensor) -> Tensor:
    """The same sets `[..., N, 2]` as sorted intervals that don't touch, followed by `(0, 0)` in the slots left over."""
    starts, ends = intervals.unbind(-1)
    empty = ends <= starts
    if intervals.shape[-2] == 1:
        return intervals.masked_fill(empty[..., None], 0)
    starts, order = starts.masked_fill(empty, END + 1).sort()
    reach = ends.masked_fill(empty, 0).gather(-1, order).cummax(-1).values
    slots = torch.nn.functional.pad((starts[..., 1:] > reach[..., :-1]).cumsum(-1), (1, 0))
    starts = torch.full_like(starts, END + 1).scatter_reduce(-1, slots, starts, "amin")
    ends = torch.zeros_like(reach).scatter_reduce(-1, slots, reach, "amax")
    return torch.stack([starts, ends], -1).masked_fill((ends <= starts)[..., None], 0)


def _fit(intervals: Tensor, at_most: int) -> Mask:
    """A mask of `intervals`, of which merging leaves `at_most`. Waits for the device only if that is over three."""
    if intervals.shape[2] > MAX_INTERVALS:
        intervals = merge(intervals)
        if at_most > MAX_INTERVALS and intervals[:, :, MAX_INTERVALS:].any():
            raise ValueError(f"this combination of masks needs more than {MAX_INTERVALS} intervals for some query")
    return Mask.unchecked(intervals[:, :, :MAX_INTERVALS])


def _positions(queries: int, keys: int | None, device: Device) -> Tensor:
    """`[1, queries]`: the key at which each query stands."""
    keys = queries if keys is None else keys
    if queries < 0 or keys < 0:
        raise ValueError(f"queries and keys are lengths, and can't be negative; got {queries} and {keys}")
    return torch.arange(keys - queries, keys, device=device)[None]


def _require_integers(name: str, value: object, shape: str, dimensions: int) -> None:
    if not isinstance(value, Tensor) or value.dtype not in (torch.int32, torch.int64) or value.dim() != dimensions:
        raise ValueError(f"{name} must be an int32 or int64 tensor {shape}; got {describe(value)}")
