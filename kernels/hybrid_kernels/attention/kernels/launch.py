"""Launching a kernel again without Triton working out, from every argument, which compiled form of it to run."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

from torch import Tensor


class Launcher:
    """Launches the kernels of one call, and keeps each one's compiled form and grid for calls just like it."""

    def __init__(self) -> None:
        self.kept: dict[Callable, Callable[..., None]] = {}

    def __call__(self, kernel: Any, programs: int, *arguments: Any, **options: Any) -> None:
        """`arguments` are all of the kernel's, its compile-time ones included."""
        if kept := self.kept.get(kernel.fn):
            kept(*arguments)
        elif compiled := kernel[(programs,)](*arguments, **options, enable_fp_fusion=True):  # None if interpreted
            self.kept[kernel.fn] = compiled[programs, 1, 1]


def launcher(tensors: tuple[Tensor | None, ...], *settings: Hashable) -> Launcher:
    """The launcher for an op's inputs. Every argument of its kernels must follow from these, or be newly allocated."""
    layouts = [None if x is None else (x.shape, x.stride(), x.dtype, x.device, x.data_ptr() % 16) for x in tensors]
    return _launcher(*layouts, *settings)


@functools.lru_cache(maxsize=256)
def _launcher(*_: Hashable) -> Launcher:
    return Launcher()
