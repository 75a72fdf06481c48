"""A network made ready for inference. The network itself holds none of this, and is only ever read."""

import copy
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from hybrid.nn.network import Network
from hybrid.runtime.packing import pack_linears

N = TypeVar("N", bound=Network)
M = TypeVar("M", bound=nn.Module)

SAMPLES = 16  # values of each weight that are compared


class Runtime(Generic[N]):
    """`network` is a twin of the original: in eval mode, on the same memory, and with packed linear maps."""

    @torch.inference_mode(False)
    def __init__(self, original: N, precision: str) -> None:
        self.network = _twin(original, {}).eval()
        pack_linears(self.network, precision)
        self.dtype: torch.dtype = torch.float32 if precision == "int8" else getattr(torch, precision)  # of a KV cache
        self.traces: dict[tuple[int, ...], Callable[..., Tensor]] = {}  # of a CPU's decoding steps, by their shape
        self.workspaces: dict[int, Any] = {}  # KV caches with their CUDA graphs, between sessions

        self._stamp = _stamp(original, precision)
        self._watched = [_spread(weight) for weight in self.network.parameters()]
        self._values = torch.cat(self._watched).view(torch.uint8)

    def is_current(self, original: Network, precision: str) -> bool:
        """False once a weight has been moved, replaced or changed.

        A fused optimizer, or a write through `.data`, leaves a tensor's version as it was. So a sample of each weight's
        values is compared too. Reading them all would take longer than a decoding step.
        """
        if _stamp(original, precision) != self._stamp:
            return False
        return torch.equal(torch.cat(self._watched).view(torch.uint8), self._values)


def _stamp(network: Network, precision: str) -> tuple[object, ...]:
    return precision, network.backend, [(weight.data_ptr(), weight._version) for weight in network.parameters()]


def _spread(weight: Tensor) -> Tensor:
    """A view of a few values, in different rows and columns."""
    values = weight.flatten()
    return values[:: len(values) // SAMPLES + 1]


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
