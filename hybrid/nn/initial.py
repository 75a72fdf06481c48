"""The random weights that training from scratch starts with."""

import torch
from torch import Tensor, nn

from hybrid.nn.config import Config


@torch.no_grad()
def initialise(module: nn.Module, config: Config, seed: int) -> None:
    """Give each weight that has no storage yet its starting value, which depends on nothing but the seed."""
    generator = torch.Generator().manual_seed(seed)
    for name, weight in list(module.named_parameters()):
        if weight.is_meta:
            start = _start(name, weight.shape, config, generator)
            torch.utils.swap_tensors(weight, nn.Parameter(start))  # keeps tied weights tied


def _start(name: str, shape: torch.Size, config: Config, generator: torch.Generator) -> Tensor:
    if len(shape) == 1:
        return torch.ones(shape) if name.endswith("norm.weight") else torch.zeros(shape)
    # Half the scale that would keep a signal's variance, so that the first logits are nearly even.
    weight = torch.randn(shape, generator=generator) * 0.5 * shape[1] ** -0.5
    if name.endswith("tokens.weight"):
        return weight / config.head_scale
    if name.endswith(("attention.out.weight", "cross.out.weight", "mlp.down.weight")):
        return weight * config.layers**-0.5  # these add up along the stack
    if name.endswith(("qkv.weight", "cross.q.weight")) and config.score_scale is not None:
        # Attention that doesn't scale its scores by the head size has that scale in its queries.
        weight[: config.heads * config.head_size] *= config.head_size**-0.5 / config.score_scale
    return weight
