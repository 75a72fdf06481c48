"""Low-rank adapters (Hu et al. 2021) on the linear maps of every block."""

import copy
from collections.abc import Iterator
from typing import TypeVar

import torch
from torch import nn

from hybrid.nn.layers import Block
from hybrid.nn.linear import Linear

M = TypeVar("M", bound=nn.Module)


def add_lora(module: nn.Module, rank: int) -> None:
    """Give each map that has none a LoRA that starts as no change."""
    generator = torch.Generator().manual_seed(0)
    for linear in block_linears(module):
        if linear.lora_down is None:
            down = torch.randn(rank, linear.in_features, generator=generator) * linear.in_features**-0.5
            dtype = torch.promote_types(linear.weight.dtype, torch.float32)  # a frozen weight may have 16 bits
            linear.lora_down = nn.Parameter(down.to(linear.weight.device, dtype))
            linear.lora_up = nn.Parameter(linear.lora_down.new_zeros(linear.out_features, rank))


@torch.no_grad()
def merge_lora(module: nn.Module) -> None:
    """Fold every LoRA into its weight, and remove it."""
    for linear in block_linears(module):
        if linear.lora_down is not None:
            # A new parameter, because another stack may share the old one.
            linear.weight = nn.Parameter(linear.folded())
            linear.lora_down = linear.lora_up = None


def drop_untrained_lora(module: nn.Module) -> None:
    """Remove every LoRA that still makes no change."""
    for linear in block_linears(module):
        if linear.lora_up is not None and not linear.lora_up.any():
            linear.lora_down = linear.lora_up = None


def without_lora(module: M) -> M:
    """Another module on the same weights."""
    plain = copy.deepcopy(module, {id(weight): weight for weight in module.parameters()})
    for linear in block_linears(plain):
        linear.lora_down = linear.lora_up = None
    return plain


def block_linears(module: nn.Module) -> Iterator[Linear]:
    for block in module.modules():
        if isinstance(block, Block):
            yield from (child for child in block.modules() if isinstance(child, Linear))
