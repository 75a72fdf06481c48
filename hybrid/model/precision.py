"""Faster stand-ins for the linear maps in inference, made from the float32 weights when they are first needed.

Decoding a few rows on a CPU is bound by how the weights are read, and `F.linear` can read them at a third of the
memory's speed. Slicing a matrix among the threads comes close to that speed, as does packing it for oneDNN, and int8
reads a quarter as much. The last two interfaces are private or deprecated, so they stay in this file.
"""

import math
import warnings
from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hybrid.model.linear import Linear
from hybrid.model.stack import Stack

Kernel = Callable[[Tensor], Tensor]
LARGE, HUGE = 2**20, 2**23  # weights in a matrix
ROTATED = 128  # channels that int8 mixes
VECTORS = 3  # rows that a good BLAS multiplies as fast as it reads the weights
FEW_ROWS, MANY_ROWS = 32, 256  # the most for which slicing pays, and packing; more are bound by arithmetic


def can_pack() -> bool:
    operators = ("_reorder_linear_weight", "_linear_pointwise")
    return torch.backends.mkldnn.is_available() and all(hasattr(torch.ops.mkldnn, name) for name in operators)


@cache
def slow_blas() -> bool:
    """MKL, which `F.linear` calls on x86, keeps its best kernels for Intel's processors."""
    return torch.backends.mkl.is_available() and "intel" not in torch.cpu.get_capabilities()["cpu_name"].lower()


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
            module.precision, module.traces = dtype, {}
        elif isinstance(module, Linear):
            if precision == "int8":
                module.kernel = _Int8(module)
            elif dtype != torch.float32:
                module.kernel = partial(_cast, module.folded().to(dtype), module.bias)
            else:
                module.kernel = _FewRows(module) if module.weight.is_cpu else None
    vars(network)["stamp"] = stamp


def packed_weights(network: nn.Module) -> list[torch.ScriptObject]:
    """What the int8 stand-ins read that is no tensor."""
    kernels = (module.kernel for module in network.modules() if isinstance(module, Linear))
    return [kernel.weight for kernel in kernels if isinstance(kernel, _Int8)]


def _cast(weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    return F.linear(x.to(weight.dtype), weight, None if bias is None else bias.to(weight.dtype))


class _FewRows:
    """It is built at the first pass of few rows, so a map that never gets one costs no memory."""

    def __init__(self, linear: Linear) -> None:
        self.many = partial(_unpacked, linear) if can_pack() else linear.plain
        # Packing reads better, but costs a copy and more for each call. A map with a LoRA needs a copy anyway.
        worth_packing = linear.weight.numel() > (HUGE if linear.lora_down is None else LARGE)
        self.build = partial(_packed if worth_packing and can_pack() else _sliced, linear)
        self.limit = (MANY_ROWS if worth_packing or not can_pack() else FEW_ROWS) * linear.in_features
        self.run: Kernel | None = None
        self.plain, self.least = linear.plain, 0 if slow_blas() else VECTORS * linear.in_features

    def __call__(self, x: Tensor) -> Tensor:
        if x.numel() <= self.least:
            return self.plain(x)
        if x.numel() > self.limit:
            return self.many(x)
        if self.run is None:
            self.run = self.build()
        return self.run(x)


def onednn_linear(linear: nn.Linear, x: Tensor) -> Tensor:
    """On the weights as they lie. `F.linear` calls MKL, which reaches half this speed on an AMD EPYC."""
    return torch.ops.mkldnn._linear_pointwise.default(x, linear.weight, linear.bias, "none", [], "")


def _unpacked(linear: Linear, x: Tensor) -> Tensor:
    y = onednn_linear(linear, x)
    if linear.lora_down is None or linear.lora_up is None:
        return y
    return y.add_(F.linear(F.linear(x, linear.lora_down), linear.lora_up))


def _packed(linear: Linear) -> Kernel:
    weight, bias = torch.ops.mkldnn._reorder_linear_weight(linear.folded(), None), linear.bias
    run = torch.ops.mkldnn._linear_pointwise.default
    return lambda x: run(x, weight, bias, "none", [], "")


def _sliced(linear: Linear) -> Kernel:
    outputs, inputs = linear.weight.shape
    slices = math.gcd(outputs, 1 << (torch.get_num_threads() - 1).bit_length())
    weight = linear.folded().view(slices, -1, inputs)
    bias = None if linear.bias is None else linear.bias.detach().view(slices, -1, 1)

    def run(x: Tensor) -> Tensor:
        columns = x.reshape(-1, inputs).t().expand(slices, -1, -1)
        y = torch.bmm(weight, columns) if bias is None else torch.baddbmm(bias, weight, columns)
        if y.shape[2] > 1:
            y = y.permute(2, 0, 1).contiguous()
        return y.view(*x.shape[:-1], outputs)

    return run


class _Int8:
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
        with warnings.catch_warnings(action="ignore"):
            quantised = torch.quantize_per_channel(weight, scales, torch.zeros_like(scales).long(), 0, torch.qint8)
            self.weight = torch.ops.quantized.linear_prepack(quantised, None)
        self.run = torch.ops.quantized.linear_dynamic.default._op  # skips a slow search of the arguments

    def rotated(self, x: Tensor) -> Tensor:
        return x.reshape(-1, len(self.rotation)).mm(self.rotation).view(x.shape)

    def __call__(self, x: Tensor) -> Tensor:
        x = self.rotated(x)
        if x.numel() <= 2 * x.shape[-1]:  # one text's step, whose rows are alike
            y = self.run(x, self.weight, True)  # 7-bit inputs, or sums overflow on CPUs without VNNI
        else:
            sizes = x.abs().amax(-1, keepdim=True).clamp_(min=1e-8)
            y = self.run(x.div_(sizes), self.weight, True).mul_(sizes)
        return y if self.bias is None else y.add_(self.bias)


@cache
def _hadamard(size: int) -> Tensor:
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / math.sqrt(2), _hadamard(size // 2))
