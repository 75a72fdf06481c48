"""Faster stand-ins for the linear maps in inference, made from the float32 weights when they are first needed.

Decoding a few rows is bound by how the weights are read. oneDNN reads them near the memory's speed once they are
packed, and int8 reads a quarter as much. Those two interfaces are private or deprecated, so they stay in this file.
"""

import warnings
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hybrid.model.linear import Linear
from hybrid.model.stack import Stack

Kernel = Callable[[Tensor], Tensor]
FEW_ROWS = 48  # more than these are bound by arithmetic, and don't repay a packed copy of the weights


def can_pack() -> bool:
    operators = ("_reorder_linear_weight", "_linear_pointwise")
    return torch.backends.mkldnn.is_available() and all(hasattr(torch.ops.mkldnn, name) for name in operators)


def int8_engine() -> str | None:
    """The quantised engine for this CPU: x86's, or Arm's."""
    engines = torch.backends.quantized.supported_engines if hasattr(torch.ops.quantized, "linear_dynamic") else []
    return next((engine for engine in ("x86", "fbgemm", "qnnpack") if engine in engines), None)


def use_precision(network: nn.Module, precision: str) -> None:
    """Call this before inference. It does nothing unless the precision or a weight has changed."""
    stamp = precision, [(weight.data_ptr(), weight._version) for weight in network.parameters()]
    if getattr(network, "stamp", None) == stamp:
        return
    dtype = torch.float32 if precision == "int8" else getattr(torch, precision)
    for module in network.modules():
        if isinstance(module, Stack):
            module.precision = dtype
        elif isinstance(module, Linear):
            if precision == "int8":
                module.kernel = _int8(module)
            elif dtype != torch.float32:
                module.kernel = partial(_cast, module.folded().to(dtype), module.bias)
            else:
                module.kernel = _Packed(module) if module.weight.is_cpu and can_pack() else None
    vars(network)["stamp"] = stamp


def _cast(weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    return F.linear(x.to(weight.dtype), weight, None if bias is None else bias.to(weight.dtype))


class _Packed:
    def __init__(self, linear: Linear) -> None:
        self.linear, self.bias = linear, None if linear.bias is None else linear.bias.detach()
        self.weight: Tensor | None = None
        self.run = torch.ops.mkldnn._linear_pointwise.default

    def __call__(self, x: Tensor) -> Tensor:
        if self.weight is None:
            if x.numel() > FEW_ROWS * x.shape[-1]:
                return self.linear.plain(x)
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.linear.folded(), None)
        return self.run(x, self.weight, self.bias, "none", [], "")


def _int8(linear: Linear) -> Kernel:
    torch.backends.quantized.engine = int8_engine()
    weight = linear.folded()
    scales = weight.abs().amax(1).clamp(min=1e-8) / 127
    with warnings.catch_warnings(action="ignore"):
        quantised = torch.quantize_per_channel(weight, scales, torch.zeros_like(scales).long(), 0, torch.qint8)
        packed = torch.ops.quantized.linear_prepack(quantised, None if linear.bias is None else linear.bias.detach())
    return lambda x: torch.ops.quantized.linear_dynamic(x, packed, True)
