"""A decoder's keys and values, allocated once, and the pass that adds to them."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from hybrid.nn.stack import AttentionMasks, Stack
from hybrid.runtime.engine.stack import Binding, EngineStack
from hybrid.runtime.runtime import Runtime
from hybrid.runtime.workspace import Workspace


class KVCache:
    """`kv` is [layers, 2, B, H, slots, D]. Where it is `static`, every pass needs masks, as it sees all the slots."""

    def __init__(self, runtime: Runtime, stack: Stack, workspace: Workspace, rows: int, slots: int) -> None:
        self.stack, self.static = stack, workspace.static
        self.binding: Binding | None = None
        if isinstance(stack, EngineStack):
            self.kv = stack.new_cache(rows, slots)
        else:
            shape = stack.config.layers, 2, rows, stack.config.kv_heads, slots, stack.config.head_size
            self.kv = workspace.full("cache", shape, dtype=runtime.dtype)

    def start_with(self, prefix: Tensor) -> None:
        """Put keys and values [layers, 2, H, P, D] in the first row's first slots."""
        kv = self.stack.as_cached(prefix) if isinstance(self.stack, EngineStack) else prefix
        self.kv[:, :, 0, :, : kv.shape[3]] = kv

    def extend(
        self,
        x: Tensor,
        positions: Tensor,
        masks: AttentionMasks,
        slots: Tensor,
        used: int,
        source: Sequence[Tensor] | None = None,
    ) -> Tensor:
        """Run rows [B, L, W], and keep their keys and values at `slots` [L]. No slot from `used` on holds any."""
        if isinstance(self.stack, EngineStack):
            bound = self.binding
            if bound is None or bound.cache.shape[2] != len(x) or (source and bound.source is not source):
                bound = self.binding = self.stack.bind(self.kv[:, :, : len(x)], source)
            return self.stack.extend(bound, x, positions, masks, slots[None])
        kv = self.kv[:, :, : len(x), :, : None if self.static else used]
        caches = [partial(layer.index_copy_, 3, slots) for layer in kv.unbind()]
        offset = None
        if self.static and self.stack.config.positions == "relative":
            offset = slots[:1].expand(len(x)).contiguous()  # or every layer's attention would copy it
        return self.stack(x, positions, masks, caches, source, offset=offset).hidden

    def extend_rows(self, rows: slice, x: Tensor, positions: Tensor, masks: AttentionMasks, slots: Tensor) -> Tensor:
        """As `extend`, for some of the cache's rows, each with its own run of `slots` [B, L] and masks [B, 1, L, S]."""
        kv = self.kv[:, :, rows]
        if isinstance(self.stack, EngineStack):
            bound = self.binding
            if bound is None or (bound.cache.data_ptr(), bound.cache.shape) != (kv.data_ptr(), kv.shape):
                bound = self.binding = self.stack.bind(kv)
            return self.stack.extend(bound, x, positions, masks, slots)
        caches = [partial(_write, layer, slots) for layer in kv.unbind()]
        return self.stack(x, positions, masks, caches).hidden


def _write(layer: Tensor, slots: Tensor, kv: Tensor) -> Tensor:
    rows = torch.arange(len(slots), device=slots.device)[:, None]
    layer.transpose(2, 3)[:, rows, slots] = kv.transpose(2, 3)
    return layer
