"""T5's relative position bias."""

import functools
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor

from hybrid_kernels.backends import describe

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class RelativeBias:
    """Adds `table[bucket(key position − query position), head]` to each scaled score, with T5's buckets.

    `table` is `[buckets, H]`. Query i stands at key position `i + query_offset`: an int, or an integer tensor with
    one value or one for each batch row. By default it is Lk − Lq, which puts the last query at the last key.
    """

    table: Tensor
    bidirectional: bool = True
    max_distance: int = 128
    query_offset: Tensor | int | None = None
    line: Tensor | None = field(default=None, init=False, repr=False)  # set by `prepare_bias`
    _latest: list[Any] = field(default_factory=list, init=False, repr=False)

    def __post_init__(self) -> None:
        table, offset = self.table, self.query_offset
        if not isinstance(table, Tensor) or table.dim() != 2 or not table.is_floating_point():
            raise ValueError(f"table must be a floating-point tensor [buckets, H]; got {describe(table)}")
        exact = len(table) // (4 if self.bidirectional else 2)
        if exact < 1:
            raise ValueError(f"table needs at least {4 if self.bidirectional else 2} buckets; got {len(table)}")
        if self.max_distance <= exact:
            raise ValueError(f"max_distance must be over {exact} with {len(table)} buckets; got {self.max_distance}")
        if isinstance(offset, Tensor):
            valid = offset.dim() <= 1 and offset.dtype in (torch.int32, torch.int64) and offset.device == table.device
        else:
            valid = offset is None or isinstance(offset, int | torch.SymInt)
        if not valid:
            raise ValueError(
                f"query_offset must be an int or an integer tensor [] or [B] on {table.device}; got {describe(offset)}"
            )

    def offset(self, queries: int, keys: int) -> Tensor | int:
        """The key position of query 0."""
        return keys - queries if self.query_offset is None else self.query_offset

    def precise_table(self) -> Tensor:
        """The table in at least fp32: a bucket's gradient is a sum of more terms than 16 bits can add up."""
        return self.table.to(torch.promote_types(self.table.dtype, torch.float32))

    def buckets(self, queries: Tensor, keys: Tensor, offset: Tensor | int) -> Tensor:
        """The table's row for each pair of query indices `[m]` and key indices `[n]`: `[B or 1, m, n]`."""
        offset = offset.reshape(-1, 1, 1) if isinstance(offset, Tensor) else offset
        limit = self.max_distance
        compute = _buckets_by_distance if torch.compiler.is_compiling() else buckets_by_distance
        by_distance = compute(len(self.table), self.bidirectional, limit, keys.device)
        return by_distance[(keys - (queries[None, :, None] + (offset - limit))).clamp(0, 2 * limit)]

    def dense(self, queries: int, keys: int) -> Tensor:
        """The bias of every pair: `[B or 1, H, queries, keys]`, in at least fp32."""
        query_indices, key_indices = (torch.arange(n, device=self.table.device) for n in (queries, keys))
        rows = self.buckets(query_indices, key_indices, self.offset(queries, keys))
        return torch.nn.functional.embedding(rows, self.precise_table()).permute(0, 3, 1, 2)

    def derived(self, key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, kept until `key`, the table or the offset changes, so that layers share it.

        Only on a CPU, where looking for a change costs no wait.
        """
        table, offset = self.table, self.query_offset
        if not table.is_cpu:
            return make()
        position = offset.tolist() if isinstance(offset, Tensor) else offset
        state = key, position, table.requires_grad and torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        if self._latest:
            known_state, known_table, value = self._latest
            if known_state == state and torch.equal(known_table, table):
                return value
        value = make()
        self._latest[:] = state, table.detach().clone(), value
        return value


def _buckets_by_distance(count: int, bidirectional: bool, max_distance: int, device: torch.device) -> Tensor:
    """T5's bucket for each distance within ±max_distance: one for each short distance, then logarithmically wider."""
    distances = torch.arange(-max_distance, max_distance + 1, device=device)
    if bidirectional:
        count //= 2
        side, distances = (distances > 0) * count, distances.abs()
    else:
        side, distances = torch.zeros_like(distances), (-distances).clamp(min=0)
    exact = count // 2
    # In fp32 and in T5's order of operations: a distance on a bucket's edge must round as it did in training.
    wide = torch.log(distances.clamp(min=1).float() / exact) / math.log(max_distance / exact) * (count - exact)
    return side + torch.where(distances < exact, distances, (exact + wide.long()).clamp(max=count - 1))


buckets_by_distance = functools.lru_cache(maxsize=16)(_buckets_by_distance)
