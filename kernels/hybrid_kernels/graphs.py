"""CUDA graphs: record a function's kernels once, and replay them as one launch."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import torch

from hybrid_kernels.garbage import no_collection

T = TypeVar("T")

_capturing = threading.Lock()  # a device's random generator keeps the state of one capture


def capture(work: Callable[[], T], device: torch.device, pool: Any = None) -> Callable[[], T]:
    """A function that replays `work` on `device`, and returns the same tensors each time.

    Run `work` once beforehand, so that its kernels are compiled. Unlike `torch.cuda.graph`, this captures on `device`
    whichever is current, leaves the allocator's cache alone, and leaves CUDA usable when the capture fails. Graphs
    that are never needed at once may share a `pool` of memory, from `torch.cuda.graph_pool_handle`.
    """
    graph, current = torch.cuda.CUDAGraph(), torch.cuda.current_stream(device)
    # The default stream can't be captured. Any other is kept, as autograd ties a leaf's gradient to its stream.
    stream = torch.cuda.Stream(device) if current == torch.cuda.default_stream(device) else current
    stream.wait_stream(current)
    with _capturing, _isolated(), torch.cuda.device(device), torch.cuda.stream(stream):
        pool = pool or torch.cuda.graph_pool_handle()
        _begin(graph, pool)
        try:
            result = work()
        except BaseException:
            with suppress(RuntimeError):  # the first error is the one that says why
                _end(graph, pool)
            raise
        _end(graph, pool)
    current.wait_stream(stream)

    def replay() -> T:
        graph.replay()
        return result

    return replay


@contextmanager
def _isolated() -> Iterator[None]:
    """Keep other graphs out of a capture.

    Collecting one would spoil it. And cuBLAS keeps a workspace for each stream, which may lie in another graph's memory
    and be freed with it; once they are cleared, as Inductor clears them, this graph allocates its own.
    """
    try:
        with no_collection():
            torch._C._cuda_clearCublasWorkspaces()
            yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()


def _begin(graph: torch.cuda.CUDAGraph, pool: Any) -> None:
    # The first graph allocates state that every later one writes to, in inference mode or not.
    with torch.inference_mode(False):
        graph.capture_begin(pool=pool, capture_error_mode="thread_local")


def _end(graph: torch.cuda.CUDAGraph, pool: Any) -> None:
    try:
        graph.capture_end()
    except RuntimeError:
        # Some versions of PyTorch raise before they tell the allocator and the random generator that the capture is
        # over, and every later dropout then fails. Only a capture that succeeds resets the generator.
        with suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
        with warnings.catch_warnings(action="ignore"):  # that the graph is empty
            empty = torch.cuda.CUDAGraph()
            _begin(empty, None)
            empty.capture_end()
        raise
