"""Weights in int8, for the engine and for training's frozen products.

A transformer's outliers would leave the other channels no bits. So inputs and weights are both rotated, which spreads
an outlier over many channels (as in QuaRot, Ashkboos et al. 2024), and each row of either has a scale of its own.
"""

import math
from functools import cache

import torch
from torch import Tensor

ROTATED = 64  # channels that are mixed before they are quantised
ROWS = 256  # of a weight, that are held in float32 at once


def rotation(channels: int) -> Tensor:
    """The Hadamard matrix that turns each run of neighbouring channels."""
    return _hadamard(math.gcd(channels, ROTATED))


def quantised(weight: Tensor, turn: Tensor, bits: int) -> tuple[Tensor, Tensor]:
    """[outputs, inputs] of any floating type → its rotation in int8, [inputs, outputs], and each output's scale."""
    integers, scales = torch.empty(weight.shape[::-1], dtype=torch.int8), torch.empty(len(weight))
    for rows, columns, own_scales in zip(weight.split(ROWS), integers.split(ROWS, 1), scales.split(ROWS), strict=True):
        rotated = (turn @ rows.float().T.unflatten(0, (-1, len(turn)))).flatten(0, 1)  # the product transposes for free
        own_scales.copy_(torch.maximum(rotated.amax(0), -rotated.amin(0)).clamp(min=1e-12) / (2 ** (bits - 1) - 1))
        columns.copy_(rotated.div_(own_scales).round_())
    return integers, scales


def int8_bits() -> int:
    """Without VNNI an x86 processor adds each two products in 16 bits, which 8-bit weights would overflow."""
    cpu = torch.cpu.get_capabilities()
    return 8 if cpu["architecture"] != "x86_64" or cpu.get("avx512_vnni") or cpu.get("avx_vnni") else 7


@cache
@torch.inference_mode(False)
def _hadamard(size: int) -> Tensor:
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / math.sqrt(2), _hadamard(size // 2))
