"""A pass as a CUDA graph, whose replay takes the GPU's time and none of Python's."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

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


def as_graph(run: Callable[[], object], device: torch.device) -> Callable[[], object]:
    """A function that replays `run`. Raises if it can't be captured. Call it inside `side_stream`."""
    with _waiting_is_an_error():  # the usual reason, and better found outside a capture
        run()
    torch.cuda.synchronize(device)
    torch.cuda.empty_cache()  # a graph has its own pool, and nothing can be freed during a capture
    try:
        return capture(run, device)
    except Exception:
        # A broken capture leaves torch's generator refusing to draw, until another capture has ended well.
        with suppress(Exception):
            capture(lambda: torch.zeros(1, device=device), device)
        raise


@contextmanager
def _waiting_is_an_error() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
