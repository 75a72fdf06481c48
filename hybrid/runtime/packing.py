"""Faster linear maps for inference, made from the float32 weights with any LoRA folded in."""

import copy
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hybrid.nn.linear import Linear
from hybrid.runtime.float32 import FewRows, Halved, can_halve
from hybrid.runtime.int8 import Int8


def pack_linears(twin: nn.Module, precision: str) -> None:
    """Replace the `forward` of each linear map. It is for a `Runtime`'s twin, as nothing can train afterwards."""
    linears = {name: module for name, module in twin.named_modules() if isinstance(module, Linear)}
    # The libraries pack a matrix on one thread, and slowly. They also warn that they are deprecated.
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(torch.get_num_threads()) as pool:
        largest_first = sorted(linears, key=lambda name: -linears[name].weight.numel())
        jobs = {name: pool.submit(_packed, name, copy.copy(linears[name]), precision) for name in largest_first}
    for name, job in jobs.items():
        if packed := job.result():
            vars(linears[name])["forward"] = packed


def packed_weights(twin: nn.Module) -> list[Tensor | torch.ScriptObject]:
    """What the packed maps keep of the weights."""
    packed = (vars(each)["forward"] for each in twin.modules() if isinstance(each, Linear) and "forward" in vars(each))
    return [kept for each in packed for kept in vars(each).values() if isinstance(kept, Tensor | torch.ScriptObject)]


def _packed(name: str, linear: Linear, precision: str) -> Callable[[Tensor], Tensor] | None:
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
