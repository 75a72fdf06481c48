"""`torch.compile` for training, one block at a time.

Blocks of one kind share their code, so a model of any depth compiles in the time of two or three blocks. The network
is changed only for the length of a step: evaluating, sampling and saving meet the plain one.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from hybrid.nn.layers import Block, Mlp
from hybrid.training.int8 import Methods, using

# Kinds of block, times models in one process. At PyTorch's limit of 8, further ones would silently run uncompiled.
VARIANTS = 64


def compilable(network: nn.Module, on_kernels: bool) -> list[nn.Module]:
    """Without the Triton kernels attention stays uncompiled, since it could then skip no part of a packed row."""
    return [module for module in network.modules() if isinstance(module, Block if on_kernels else Mlp)]


@contextmanager
def compiled(modules: Sequence[nn.Module]) -> Iterator[None]:
    """Run these modules compiled, for rows of any length."""
    if not modules:
        yield
        return
    methods: Methods = [(each, "forward", functools.partial(_compile(type(each).forward), each)) for each in modules]
    with using(methods), torch.compiler.config.patch(recompile_limit=VARIANTS):  # type: ignore[attr-defined]
        yield


@functools.cache
def _compile(forward: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(forward, dynamic=True)
