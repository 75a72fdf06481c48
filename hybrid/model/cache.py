"""A decoder's keys and values, allocated once, and the pass that adds to them."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from hybrid.model import tracing
from hybrid.model.stack import Masks, Stack
from hybrid.model.workspace import Workspace


class Cache:
    """`keys` is [layers, 2, B, H, slots, D]. Where it is `static`, every pass needs masks, as it sees all the slots."""

    def __init__(self, stack: Stack, workspace: Workspace, rows: int, slots: int) -> None:
        config = stack.config
        shape = config.layers, 2, rows, config.heads, slots, config.head_size
        self.stack, self.static = stack, workspace.static
        self.keys = workspace.full("cache", shape, dtype=stack.precision)

    def extend(
        self,
        x: Tensor,
        positions: Tensor,
        masks: Masks,
        slots: Tensor,
        used: int,
        source: Sequence[Tensor] | None = None,
    ) -> Tensor:
        """Run rows [B, L, W], and keep their keys and values at `slots` [L]. No slot from `used` on holds any."""
        keys = self.keys[:, :, : len(x), :, : None if self.static else used]
        if not self.static and tracing.traceable(self.stack, x):
            return tracing.step(self.stack, x, positions, masks, keys, slots, source or ())
        past = [partial(layer.index_copy_, 3, slots) for layer in keys.unbind()]
        offset = None
        if self.static and self.stack.config.positions == "relative":
            offset = slots[:1].expand(len(x)).contiguous()  # or every layer's attention would copy it
        return self.stack(x, positions, masks, past, source, offset=offset).hidden
