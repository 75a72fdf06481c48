"""A decoder's keys and values, allocated once, and the pass that adds to them."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from hybrid.nn.stack import AttentionMasks, Stack
from hybrid.runtime import tracing
from hybrid.runtime.runtime import Runtime
from hybrid.runtime.workspace import Workspace


class KVCache:
    """`kv` is [layers, 2, B, H, slots, D]. Where it is `static`, every pass needs masks, as it sees all the slots."""

    def __init__(self, runtime: Runtime, stack: Stack, workspace: Workspace, rows: int, slots: int) -> None:
        config = stack.config
        shape = config.layers, 2, rows, config.kv_heads, slots, config.head_size
        self.stack, self.static, self.traces = stack, workspace.static, runtime.traces
        self.kv = workspace.full("cache", shape, dtype=runtime.dtype)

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
        kv = self.kv[:, :, : len(x), :, : None if self.static else used]
        if not self.static and tracing.traceable(self.stack, x):
            return tracing.step(self.traces, self.stack, x, positions, masks, kv, slots, source or ())
        caches = [partial(layer.index_copy_, 3, slots) for layer in kv.unbind()]
        offset = None
        if self.static and self.stack.config.positions == "relative":
            offset = slots[:1].expand(len(x)).contiguous()  # or every layer's attention would copy it
        return self.stack(x, positions, masks, caches, source, offset=offset).hidden
