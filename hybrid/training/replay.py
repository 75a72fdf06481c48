"""A micro-batch's forward and backward passes as one CUDA graph, for each shape that comes up twice.

A step is a few thousand kernels, and Python takes longer to launch them than a fast GPU takes to run them. A replay
runs the same kernels on the same random numbers, so a run's results don't depend on which of its passes were replayed.
"""

import gc
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from hybrid_kernels.graphs import capture

MOST_GRAPHS = 32

Packed = Mapping[str, Tensor]
Shape = tuple[torch.Size, ...]


class Replays:
    """Runs `work`, which adds to gradients that must stay where they are. A result lasts until the next call."""

    def __init__(self, work: Callable[[Packed], Tensor], device: torch.device, say: Callable[[str], None]) -> None:
        self.work, self.device, self.say = work, device, say
        self.seen: set[Shape] = set()
        self.graphs: dict[Shape, tuple[Packed, Callable[[], Tensor]]] = {}
        self.room = MOST_GRAPHS
        # Graphs share their memory, which takes one pool and one stream.
        self.pool, self.stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)

    def __call__(self, batch: Packed) -> Tensor:
        shape = tuple(tensor.shape for tensor in batch.values())
        if shape in self.seen and shape not in self.graphs and len(self.graphs) < self.room:
            self._capture(shape, {name: tensor.clone() for name, tensor in batch.items()})
        self.seen.add(shape)
        if shape not in self.graphs:
            return self.work(batch)
        inputs, replay = self.graphs[shape]
        for name, tensor in batch.items():
            inputs[name].copy_(tensor)
        return replay()

    def stop(self) -> None:
        """Give the graphs' memory back, and capture no more."""
        self.graphs, self.room = {}, 0

    def _capture(self, shape: Shape, inputs: Packed) -> None:
        gc.collect()  # an earlier pass's autograd graph would tie the gradients to its stream
        torch.cuda.empty_cache()  # or the pool would come on top of what those passes left cached
        try:
            with torch.cuda.stream(self.stream):
                self.graphs[shape] = inputs, capture(lambda: self.work(inputs), self.device, self.pool)
        except RuntimeError as error:
            self.stop()
            self.say(f"Training without CUDA graphs, because a capture failed: {error}")
