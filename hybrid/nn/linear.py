"""The linear map that every layer uses."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Linear(nn.Linear):
    """A linear map with room for a LoRA. A frozen weight may have 16 bits where everything else has 32."""

    lora_down: nn.Parameter | None
    lora_up: nn.Parameter | None

    def __init__(self, inputs: int, outputs: int, bias: bool) -> None:
        super().__init__(inputs, outputs, bias)
        self.register_parameter("lora_down", None)
        self.register_parameter("lora_up", None)

    def forward(self, x: Tensor) -> Tensor:
        if self.weight.dtype == x.dtype or torch.is_autocast_enabled(x.device.type):
            y = F.linear(x, self.weight, self.bias)
        else:
            y = _WidenedProduct.apply(x, self.weight)
            y = y if self.bias is None else y + self.bias
        if self.lora_down is None or self.lora_up is None:
            return y
        return y + F.linear(F.linear(x, self.lora_down), self.lora_up)

    def folded(self) -> Tensor:
        """The weight with the LoRA added in."""
        if self.lora_down is None or self.lora_up is None:
            return self.weight.detach()
        return self.weight.detach().to(self.lora_up.dtype).addmm(self.lora_up.detach(), self.lora_down.detach())


class _WidenedProduct(torch.autograd.Function):
    """`x @ weight.T` in the type of `x`. Backward widens the weight anew, where autograd would keep the wide copy."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        return F.linear(x, weight.to(x.dtype))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None]:
        x, weight = ctx.saved_tensors
        return grad @ weight.to(grad.dtype), None if x is None else grad.flatten(0, -2).T @ x.flatten(0, -2)
