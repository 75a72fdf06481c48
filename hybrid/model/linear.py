"""The linear map that every layer uses."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Linear(nn.Linear):
    """A linear map with room for a LoRA, and for a faster kernel to stand in for it during inference."""

    lora_down: nn.Parameter | None
    lora_up: nn.Parameter | None

    def __init__(self, inputs: int, outputs: int, bias: bool) -> None:
        super().__init__(inputs, outputs, bias)
        self.register_parameter("lora_down", None)
        self.register_parameter("lora_up", None)
        self.kernel: Callable[[Tensor], Tensor] | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self.kernel is not None and torch.is_inference_mode_enabled():
            return self.kernel(x)
        return self.plain(x)

    def plain(self, x: Tensor) -> Tensor:
        y = F.linear(x, self.weight, self.bias)
        if self.lora_down is None or self.lora_up is None:
            return y
        return y + F.linear(F.linear(x, self.lora_down), self.lora_up)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"kernel": None}  # packed weights can't be copied

    def folded(self) -> Tensor:
        """The weight with the LoRA added in."""
        if self.lora_down is None or self.lora_up is None:
            return self.weight.detach()
        return self.weight.detach().addmm(self.lora_up.detach(), self.lora_down.detach())
