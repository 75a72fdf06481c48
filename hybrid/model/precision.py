"""Give each linear map a faster stand-in for inference, made from its float32 weights."""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hybrid.model.float32 import FewRows, Halved, can_halve
from hybrid.model.int8 import Int8
from hybrid.model.linear import Linear
from hybrid.model.stack import Stack


def use_precision(network: nn.Module, precision: str) -> None:
    """Call this before inference. It does nothing unless the precision or a weight has changed."""
    stamp = precision, [(weight.data_ptr(), weight._version) for weight in network.parameters()]
    if getattr(network, "stamp", None) == stamp:
        return
    for module in network.modules():
        if isinstance(module, Stack):
            module.precision = torch.float32 if precision == "int8" else getattr(torch, precision)
            module.forget_steps()
    linears = {name: module for name, module in network.named_modules() if isinstance(module, Linear)}
    # The libraries pack a matrix on one thread, and slowly. They also warn that they are deprecated.
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(torch.get_num_threads()) as pool:
        largest_first = sorted(linears, key=lambda name: -linears[name].weight.numel())
        kernels = {name: pool.submit(_stand_in, name, linears[name], precision) for name in largest_first}
    for name, kernel in kernels.items():
        linears[name].kernel = kernel.result()
    vars(network)["stamp"] = stamp


def copies(network: nn.Module) -> list[Tensor | torch.ScriptObject]:
    """What the stand-ins keep of the weights."""
    kernels = (module.kernel for module in network.modules() if isinstance(module, Linear) and module.kernel)
    return [kept for each in kernels for kept in vars(each).values() if isinstance(kept, Tensor | torch.ScriptObject)]


def _stand_in(name: str, linear: Linear, precision: str) -> Callable[[Tensor], Tensor] | None:
    if precision == "int8":
        return Int8(linear)
    if precision != "float32":
        return _Cast(linear, getattr(torch, precision))
    if not linear.weight.is_cpu:
        return None
    in_every_step = name.startswith(("decoder.", "head.")) and not name.endswith("cross.kv")
    return Halved(linear) if in_every_step and can_halve(linear) else FewRows(linear)


class _Cast:
    def __init__(self, linear: Linear, dtype: torch.dtype) -> None:
        self.weight = linear.folded().to(dtype)
        self.bias = None if linear.bias is None else linear.bias.detach().to(dtype)

    def __call__(self, x: Tensor) -> Tensor:
        return F.linear(x.to(self.weight.dtype), self.weight, self.bias)
