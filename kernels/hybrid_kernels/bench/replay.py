"""A pass as a CUDA graph, whose replay takes the GPU's time and none of Python's."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from hybrid_kernels.graphs import capture


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def side_stream(device: torch.device) -> Iterator[None]:
    """Work on a stream that can be captured, and always the same one.

    Autograd runs each backward node on the stream that made it. So a backward pass can be captured only if all that
    it reaches, a dense bias built ahead too, was made in here.
    """
    if device.type != "cuda":
        yield
        return
    torch.cuda.synchronize(device)
    with torch.cuda.stream(_stream(device)):
        yield
    torch.cuda.current_stream(device).wait_stream(_stream(device))


def as_graph(run: Callable[[], object], device: torch.device, pool: Any = None) -> Callable[[], object]:
    """A function that replays `run`. Raises if it can't be captured. Call it inside `side_stream`."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")  # waiting is the usual reason, and better found outside a capture
    try:
        run()
    finally:
        torch.cuda.set_sync_debug_mode(before)
    torch.cuda.synchronize(device)
    torch.cuda.empty_cache()  # a graph's pool can't use what is cached, and nothing can be freed during a capture
    return capture(run, device, pool)
