"""Linear maps that give float32's results sooner than `F.linear` does, on a CPU.

Decoding is bound by how the weights are read, and with a few rows `F.linear` can read them at a third of the memory's
speed. Slicing a matrix among the threads does better, as does packing it for oneDNN, and weights that were trained in
16 bits can be read in 16. Those interfaces are private or deprecated, so they stay in this file.
"""

import math
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hybrid.nn.linear import Linear

LARGE, HUGE = 2**20, 2**23  # weights in a matrix
VECTORS, FEW_ROWS, MANY_ROWS = 3, 32, 256  # the most for which a good BLAS is best, slicing pays, and packing pays


def can_pack() -> bool:
    operators = ("_reorder_linear_weight", "_linear_pointwise")
    return torch.backends.mkldnn.is_available() and all(hasattr(torch.ops.mkldnn, name) for name in operators)


@cache
def good_blas() -> bool:
    """MKL, which `F.linear` calls on x86, keeps its best kernels for Intel's processors."""
    return not torch.backends.mkl.is_available() or "intel" in torch.cpu.get_capabilities()["cpu_name"].lower()


def can_halve(linear: Linear) -> bool:
    """Whether float16 holds every weight, as it does the original T5's and BART's.

    Only one under 2⁻¹⁴ may move, and by no more than 2⁻²⁵, which is float32's own rounding of a number near 1.
    """
    if torch.backends.quantized.engine not in ("x86", "fbgemm") or linear.lora_down is not None:
        return False
    held = (torch.allclose(rows.half().float(), rows, 0, 2**-25) for rows in linear.weight.detach().split(256))
    return hasattr(torch.ops.quantized, "linear_dynamic_fp16") and all(held)


class Halved:
    """It reads the weights in float16, and multiplies and adds in float32."""

    def __init__(self, linear: Linear) -> None:
        bias = None if linear.bias is None else linear.bias.detach()
        self.linear, self.packed = linear, torch.ops.quantized.linear_prepack_fp16(linear.folded(), bias)
        self.run = torch.ops.quantized.linear_dynamic_fp16.default._op  # skips a slow search of the arguments

    def __call__(self, x: Tensor) -> Tensor:
        return _many_rows(self.linear, x) if x.numel() > MANY_ROWS * x.shape[-1] else self.run(x, self.packed)


class FewRows:
    """It is built at the first pass that needs it, so a map that never gets one costs no memory."""

    def __init__(self, linear: Linear) -> None:
        # Packing reads better, but costs a copy and more for each call. A map with a LoRA needs a copy anyway.
        worth_packing = linear.weight.numel() > (HUGE if linear.lora_down is None else LARGE)
        self.linear, self.packs = linear, worth_packing and can_pack()
        self.least = VECTORS if good_blas() else 0
        self.most = MANY_ROWS if worth_packing or not can_pack() else FEW_ROWS
        self.slices = math.gcd(linear.out_features, 1 << (torch.get_num_threads() - 1).bit_length())
        self.weight: Tensor | None = None
        self.bias = None if linear.bias is None else linear.bias.detach()

    def __call__(self, x: Tensor) -> Tensor:
        rows = x.numel() // x.shape[-1]
        if rows <= self.least:
            return self.linear.forward(x)
        if rows > self.most:
            return _many_rows(self.linear, x)
        return self.packed(x) if self.packs else self.sliced(x)

    def packed(self, x: Tensor) -> Tensor:
        if self.weight is None:
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.linear.folded(), None)
        multiply, outputs = torch.ops.mkldnn._linear_pointwise, self.linear.out_features
        if torch.jit.is_tracing():  # a trace can't hold the empty list of the usual form
            return multiply.binary(x, x.new_zeros(*x.shape[:-1], outputs), self.weight, self.bias, "add")
        return multiply.default(x, self.weight, self.bias, "none", [], "")

    def sliced(self, x: Tensor) -> Tensor:
        outputs, inputs, slices = self.linear.out_features, self.linear.in_features, self.slices
        if self.weight is None:
            self.weight = self.linear.folded().view(slices, -1, inputs)
        columns = x.reshape(-1, inputs).t().expand(slices, -1, -1)
        if self.bias is None:
            y = torch.bmm(self.weight, columns)
        else:
            y = torch.baddbmm(self.bias.view(slices, -1, 1), self.weight, columns)
        return y.permute(2, 0, 1).contiguous().view(*x.shape[:-1], outputs)


def onednn_linear(linear: nn.Linear, x: Tensor) -> Tensor:
    """On the weights as they lie. `F.linear` calls MKL, which reaches half this speed on an AMD EPYC."""
    return torch.ops.mkldnn._linear_pointwise.default(x, linear.weight, linear.bias, "none", [], "")


def _many_rows(linear: Linear, x: Tensor) -> Tensor:
    if not can_pack():
        return linear.forward(x)
    y = onednn_linear(linear, x)
    if linear.lora_down is None or linear.lora_up is None:
        return y
    return y.add_(F.linear(F.linear(x, linear.lora_down), linear.lora_up))
