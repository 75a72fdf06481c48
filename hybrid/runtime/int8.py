"""A linear map in int8, on a CPU. PyTorch's kernels for it are deprecated, so they stay in this file."""

import math
from functools import cache

import torch
from torch import Tensor

from hybrid.nn.linear import Linear

ROTATED = 128  # channels that are mixed


def int8_engine() -> str | None:
    """The quantised engine for this CPU: x86's, or Arm's."""
    engines = torch.backends.quantized.supported_engines if hasattr(torch.ops.quantized, "linear_dynamic") else []
    return next((engine for engine in ("x86", "fbgemm", "qnnpack") if engine in engines), None)


class Int8:
    """The library quantises a whole input with one scale, and a transformer's outliers would leave the rest no bits.

    So inputs and weights are both rotated, which spreads an outlier over many channels (as in QuaRot, Ashkboos et al.
    2024), and each row is brought to the same size.
    """

    def __init__(self, linear: Linear) -> None:
        torch.backends.quantized.engine = int8_engine() or "none"
        self.rotation = _hadamard(math.gcd(linear.in_features, ROTATED))
        self.bias = None if linear.bias is None else linear.bias.detach()
        weight = self.rotated(linear.folded())
        scales = weight.abs().amax(1).clamp(min=1e-8) / 127
        quantised = torch.quantize_per_channel(weight, scales, torch.zeros_like(scales).long(), 0, torch.qint8)
        self.packed = torch.ops.quantized.linear_prepack(quantised, None)
        self.run = torch.ops.quantized.linear_dynamic.default._op  # skips a slow search of the arguments

    def rotated(self, x: Tensor) -> Tensor:
        return x.reshape(-1, len(self.rotation)).mm(self.rotation).view(x.shape)

    def __call__(self, x: Tensor) -> Tensor:
        x = self.rotated(x)
        if x.numel() <= 2 * x.shape[-1]:  # one text's step, whose rows are alike
            y = self.run(x, self.packed, True)  # 7-bit inputs, or sums overflow on CPUs without VNNI
        else:
            sizes = x.abs().amax(-1, keepdim=True).clamp_(min=1e-8)
            y = self.run(x.div_(sizes), self.packed, True).mul_(sizes)
        return y if self.bias is None else y.add_(self.bias)


@cache
def _hadamard(size: int) -> Tensor:
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / math.sqrt(2), _hadamard(size // 2))
