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


def quantised(weight: Tensor, bits: int) -> tuple[Tensor, Tensor]:
    """[outputs, inputs] of any floating type → its rotated rows in int8, and each row's scale."""
    turn = rotation(weight.shape[1])
    integers, scales = torch.empty(weight.shape, dtype=torch.int8), torch.empty(len(weight))
    for rows, row_integers, row_scales in zip(*(each.split(ROWS) for each in (weight, integers, scales)), strict=True):
        rows = (rows.float().reshape(-1, len(turn)) @ turn).view(rows.shape)
        row_scales.copy_(rows.abs().amax(1).clamp(min=1e-12) / (2 ** (bits - 1) - 1))
        row_integers.copy_(rows.div_(row_scales[:, None]).round_())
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
