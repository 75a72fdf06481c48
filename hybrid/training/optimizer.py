"""The optimizers, and the learning rate at each step."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from hybrid.training.settings import Settings

MOMENTS = ("exp_avg", "exp_avg_sq")


class ScaledAdamW(torch.optim.AdamW):
    """AdamW with each tensor's update scaled by that tensor's RMS, as in Adafactor and nanoT5.

    T5's tensors differ in scale by orders of magnitude, so that no one absolute step size suits them all.
    """

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            # On a GPU each operation takes all the tensors in one launch. A CPU does better with one in its cache.
            together = group["params"] and group["params"][0].is_cuda
            for weights in [group["params"]] if together else ([weight] for weight in group["params"]):
                self._update(weights, group)

    def _update(self, weights: list[Tensor], group: dict[str, Any]) -> None:
        beta1, beta2 = group["betas"]
        grads: list[Any] = [weight.grad for weight in weights]
        steps, means, squares = ([self.state[weight][name] for weight in weights] for name in ("step", *MOMENTS))
        torch._foreach_add_(steps, 1)
        step = steps[0].item()
        torch._foreach_lerp_(means, grads, 1 - beta1)
        torch._foreach_lerp_(squares, torch._foreach_mul(grads, grads), 1 - beta2)

        divisors = torch._foreach_div(squares, 1 - beta2**step)
        torch._foreach_sqrt_(divisors)
        torch._foreach_add_(divisors, group["eps"])
        sizes = torch._foreach_div(torch._foreach_norm(weights), [weight.numel() ** 0.5 for weight in weights])
        torch._foreach_div_(divisors, torch._foreach_clamp_min(sizes, 1e-3))
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_addcdiv_(weights, means, divisors, -group["lr"] / (1 - beta1**step))


def make_optimizer(weights: Iterable[nn.Parameter], settings: Settings) -> torch.optim.Optimizer:
    """Its state exists from the start, so that a checkpoint has something to load into."""
    weights = list(weights)
    groups = [
        {"params": [weight for weight in weights if weight.dim() > 1], "weight_decay": settings.weight_decay},
        {"params": [weight for weight in weights if weight.dim() <= 1], "weight_decay": 0.0},
    ]
    fused = settings.optimizer == "adamw" and weights[0].device.type in ("cpu", "cuda")
    kind = torch.optim.AdamW if settings.optimizer == "adamw" else ScaledAdamW
    optimizer = kind(groups, settings.lr, settings.betas, fused=fused)
    for weight in weights:
        optimizer.state[weight] = {name: torch.zeros_like(weight) for name in MOMENTS}
        optimizer.state[weight]["step"] = torch.zeros((), device=weight.device if fused else "cpu")
    return optimizer


def learning_rate(settings: Settings, step: int, steps: int | None) -> float:
    """Linear warm-up, a plateau, and linear decay. `step` counts from 1; `steps` is None while it is being timed."""
    warmup = settings.warmup
    if warmup is None:
        warmup = 20 if settings.minutes or steps is None else min(steps // 10, 2000)
    rising = step / warmup if warmup else 1.0
    falling = (steps - step + 1) / (settings.decay * steps) if steps and settings.decay else 1.0
    return settings.lr * min(rising, 1.0, falling)
