"""CUDA graphs: record a function's kernels once, and replay them as one launch."""

from collections.abc import Callable
from typing import TypeVar

import torch

T = TypeVar("T")


def capture(work: Callable[[], T], device: torch.device) -> Callable[[], T]:
    """A function that replays `work` on `device`, and returns the same tensors each time.

    Run `work` once beforehand, so that its kernels are compiled. Unlike `torch.cuda.graph`, this captures on `device`
    whichever is current, leaves the allocator's cache alone, and restores the stream when the capture fails.
    """
    graph, current = torch.cuda.CUDAGraph(), torch.cuda.current_stream(device)
    # The default stream can't be captured. Any other is kept, as autograd ties a leaf's gradient to its stream.
    stream = torch.cuda.Stream(device) if current == torch.cuda.default_stream(device) else current
    stream.wait_stream(current)
    with torch.cuda.device(device), torch.cuda.stream(stream):
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            result = work()
        finally:
            graph.capture_end()
    current.wait_stream(stream)

    def replay() -> T:
        graph.replay()
        return result

    return replay
