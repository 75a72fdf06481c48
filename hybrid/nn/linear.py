"""The linear map that every layer uses."""

from torch import Tensor, nn
from torch.nn import functional as F


class Linear(nn.Linear):
    """A linear map with room for a LoRA."""

    lora_down: nn.Parameter | None
    lora_up: nn.Parameter | None

    def __init__(self, inputs: int, outputs: int, bias: bool) -> None:
        super().__init__(inputs, outputs, bias)
        self.register_parameter("lora_down", None)
        self.register_parameter("lora_up", None)

    def forward(self, x: Tensor) -> Tensor:
        y = F.linear(x, self.weight, self.bias)
        if self.lora_down is None or self.lora_up is None:
            return y
        return y + F.linear(F.linear(x, self.lora_down), self.lora_up)

    def folded(self) -> Tensor:
        """The weight with the LoRA added in."""
        if self.lora_down is None or self.lora_up is None:
            return self.weight.detach()
        return self.weight.detach().addmm(self.lora_up.detach(), self.lora_down.detach())
