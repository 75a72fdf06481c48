"""The optimizers, and the learning rate at each step."""

from collections.abc import Iterable

import torch
from torch import nn

from hybrid.training.settings import Settings

MOMENTS = ("exp_avg", "exp_avg_sq")


class ScaledAdamW(torch.optim.AdamW):
    """AdamW with each tensor's update scaled by that tensor's RMS, as in Adafactor and nanoT5.

    T5's tensors differ in scale by orders of magnitude, so that no one absolute step size suits them all.
    """

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            beta1, beta2 = group["betas"]
            for weight in group["params"]:
                state = self.state[weight]
                step = state["step"].add_(1).item()
                mean = state["exp_avg"].lerp_(weight.grad, 1 - beta1)
                square = state["exp_avg_sq"].lerp_(weight.grad.square(), 1 - beta2)
                update = mean / ((square / (1 - beta2**step)).sqrt() + group["eps"])
                scale = (torch.linalg.vector_norm(weight) / weight.numel() ** 0.5).clamp(min=1e-3)
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update * scale, alpha=group["lr"] / (1 - beta1**step))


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
