"""A decoder's keys and values, allocated once, and the pass that adds to them."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hybrid.model import tracing
from hybrid.model.stack import Masks, Stack
from hybrid_kernels import Mask
from hybrid_kernels.backends import resolve

log = logging.getLogger("hybrid")

WARM_UP = 2  # passes of one shape before it is captured; they compile and check the kernels


def replays(stack: Stack) -> bool:
    """Whether steps become CUDA graphs. On a GPU a step's time goes on launching kernels, and a graph is one launch."""
    device = stack.tokens.weight.device
    return device.type == "cuda" and resolve(stack.backend, device) == "triton"


def capture(work: Callable[[], Tensor]) -> Callable[[], Tensor]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        result = work()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


class Cache:
    """`keys` is [layers, 2, B, H, slots, D]. Where it is `static`, every pass needs masks, as it sees all the slots."""

    def __init__(self, stack: Stack, rows: int, slots: int) -> None:
        config = stack.config
        shape = config.layers, 2, rows, config.heads, slots, config.head_size
        self.stack, self.keys = stack, stack.tokens.weight.new_zeros(shape, dtype=stack.precision)
        self.static = replays(stack)
        self.replay: Callable[[], Tensor] | None = None
        self.inputs: list[Any] = []  # the tensors that a graph reads
        self.passes = 0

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
        if not self.static:
            return self.run(x, positions, masks, slots, used, source)
        inputs = [x, positions, slots, *(None if mask is None else mask.intervals for mask in masks)]
        if _shapes(inputs) != _shapes(self.inputs):
            self.inputs = [None if tensor is None else tensor.clone() for tensor in inputs]
            self.replay, self.passes = None, 0
        for fixed, tensor in zip(self.inputs, inputs, strict=True):
            if fixed is not None and tensor is not None:
                fixed.copy_(tensor)
        work = partial(self.run_fixed, source, *self.inputs)
        if self.passes == WARM_UP:
            try:
                self.replay = capture(work)
            except RuntimeError as error:
                log.warning("Decoding without a CUDA graph, because its capture failed: %s", error)
        self.passes += 1
        return (self.replay or work)()

    def run_fixed(
        self, source: Sequence[Tensor] | None, x: Tensor, positions: Tensor, slots: Tensor, *intervals: Tensor | None
    ) -> Tensor:
        masks = Masks(*(None if each is None else Mask.unchecked(each) for each in intervals))
        return self.run(x, positions, masks, slots, self.keys.shape[4], source)

    def run(
        self, x: Tensor, positions: Tensor, masks: Masks, slots: Tensor, used: int, source: Sequence[Tensor] | None
    ) -> Tensor:
        keys = self.keys[:, :, : len(x), :, :used]
        if tracing.traceable(self.stack, x):
            return tracing.step(self.stack, x, positions, masks, keys, slots, source or ())
        past = [partial(layer.index_copy_, 3, slots) for layer in keys.unbind()]
        return self.stack(x, positions, masks, past, source, offset=slots[:1] if self.static else None).hidden


def _shapes(tensors: Sequence[Tensor | None]) -> list[torch.Size | None]:
    return [None if tensor is None else tensor.shape for tensor in tensors]
