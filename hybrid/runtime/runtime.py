"""A network made ready for inference. The network itself holds none of this, and is only ever read."""

import copy
from functools import partial
from itertools import chain
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hybrid.nn.layers import Block
from hybrid.nn.linear import Linear
from hybrid.nn.network import Network
from hybrid.nn.stack import Stack
from hybrid.runtime.digests import sample
from hybrid.runtime.engine.linears import EngineLinears
from hybrid.runtime.engine.stack import EngineStack
from hybrid.runtime.prompt_cache import PromptCache
from hybrid.runtime.threads import thread_count
from hybrid_kernels.backends import resolve

N = TypeVar("N", bound=Network, covariant=True)
M = TypeVar("M", bound=nn.Module)

LARGE = 2**20  # weights of a float32 linear map that is worth a graph of its own


class Runtime(Generic[N]):
    """`network` is a twin of the original: in eval mode, on the same memory, and on the CPU engine or in 16 bits."""

    @torch.inference_mode(False)
    def __init__(self, original: N, precision: str) -> None:
        self.network = _twin(original, {}).eval()
        self.on_engine = uses_engine(original, precision)
        if self.on_engine:
            _move_to_engine(self.network, precision)
        else:
            _cast_linears(self.network, getattr(torch, precision))
        self.dtype: torch.dtype = torch.float32 if precision == "int8" else getattr(torch, precision)  # of a KV cache
        self.workspaces: dict[int, Any] = {}  # KV caches with their CUDA graphs, between sessions
        self.prompts = PromptCache()

        # Every request is checked against these, and walking the modules anew would take several times as long.
        self._modules, self._weights = list(original.modules()), list(original.parameters())
        self._parts: list[dict[str, Any]] = [it for each in self._modules for it in (each._modules, each._parameters)]
        self._stamp = self._stamp_of(original, precision)
        self._watched = [sample(weight) for weight in self.network.parameters()]
        self._values = torch.cat(self._watched).view(torch.uint8)

    def part(self, name: str) -> "Runtime[Any]":
        """The same runtime, for a network that is a part of its own."""
        part: Runtime[Any] = copy.copy(self)
        part.network = self.network.get_submodule(name)
        return part

    def is_current(self, original: Network, precision: str) -> bool:
        """False once a weight has been moved, replaced or changed.

        A fused optimizer, or a write through `.data`, leaves a tensor's version as it was. So a sample of each weight's
        values is compared too. Reading them all would take longer than a decoding step.
        """
        if self._stamp_of(original, precision) != self._stamp:
            return False
        return torch.equal(torch.cat(self._watched).view(torch.uint8), self._values)

    def _stamp_of(self, original: Network, precision: str) -> tuple[object, ...]:
        parts = list(map(id, chain.from_iterable(map(dict.values, self._parts))))
        weights = [(weight.data_ptr(), weight._version) for weight in self._weights]
        return id(original._modules), precision, original.backend, thread_count(), parts, weights


def uses_engine(network: Network, precision: str) -> bool:
    """A backend that is named is an attention kernel of PyTorch's, so plain PyTorch runs it."""
    plain = network.backend == "auto" and resolve("auto", network.device) == "sdpa"
    return precision == "int8" or (precision == "float32" and network.device.type == "cpu" and plain)


def _move_to_engine(twin: nn.Module, precision: str) -> None:
    for name, child in twin.named_children():
        if isinstance(child, Linear) and (precision == "int8" or child.weight.numel() > LARGE):
            vars(child)["forward"] = EngineLinears([copy.copy(child)], precision).only
        elif not isinstance(child, Block):
            _move_to_engine(child, precision)
        if isinstance(child, Stack):
            setattr(twin, name, EngineStack(child, precision))


def _cast_linears(twin: nn.Module, dtype: torch.dtype) -> None:
    """A weight that is stored in `dtype` already, and has no LoRA, isn't copied."""
    for linear in twin.modules():
        if isinstance(linear, Linear) and (dtype.itemsize == 2 or linear.weight.itemsize == 2):
            bias = None if linear.bias is None else linear.bias.to(dtype)
            vars(linear)["forward"] = partial(_cast_linear, linear.folded().to(dtype), bias)


def _cast_linear(weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    return F.linear(x.to(weight.dtype), weight, bias)


def _twin(module: M, twins: dict[int, Any]) -> M:
    """New modules and parameters on the old memory, shared where the old ones are. Hooks stay the original's."""
    if id(module) not in twins:
        twin = twins[id(module)] = copy.copy(module)
        twin._modules = {
            name: None if child is None else _twin(child, twins) for name, child in module._modules.items()
        }
        twin._parameters = dict(module._parameters)
        for name, weight in module.named_parameters(recurse=False):
            twin._parameters[name] = twins.setdefault(id(weight), nn.Parameter(weight.detach(), requires_grad=False))
    found: M = twins[id(module)]
    return found
