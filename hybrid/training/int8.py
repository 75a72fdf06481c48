"""Training on a CPU with the frozen matrices in int8. All else stays in float32.

Those products are nine tenths of the arithmetic of a LoRA's step, and a processor does them two to four times as fast
in int8. They run in oneDNN, on PyTorch's own threads. The engine's threads would fight those for the cores, as a step
goes back and forth between the two some hundreds of times.
"""

import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from hybrid.nn.linear import Linear
from hybrid.nn.lora import block_linears
from hybrid.nn.network import IGNORED, LanguageModel, Output
from hybrid.runtime.digests import release
from hybrid.runtime.quantising import int8_bits, quantised, rotation

CHUNK = 128  # rows of logits at once. The allocator maps a much larger tensor anew each time, a page at a time
SLICE = 1024

Methods = list[tuple[nn.Module, str, Callable[..., Any]]]


def runs_int8(device: torch.device) -> bool:
    return device.type == "cpu" and platform.machine() in ("x86_64", "AMD64") and torch.backends.mkldnn.is_available()


class Int8Matrix:
    """Multiplies as `F.linear` does, with a rotation and a scale for each row: see `runtime/quantising.py`."""

    def __init__(self, weight: Tensor) -> None:
        integers, self.scales = quantised(weight, int8_bits())
        self.packed = torch.ops.onednn.qlinear_prepack(integers, None)
        self.zeros, self.turn = torch.zeros(len(weight), dtype=torch.long), rotation(weight.shape[1])

    def __call__(self, x: Tensor) -> Tensor:
        """[N, inputs] → [N, outputs]"""
        x = (x.reshape(-1, len(self.turn)) @ self.turn).view(x.shape)
        scales = torch.maximum(x.amax(1, keepdim=True), -x.amin(1, keepdim=True)).clamp_(min=1e-30) / 127
        unsigned = x.mul_(1 / scales).round_().to(torch.int8).view(torch.uint8).bitwise_xor_(128)
        weights = self.packed, self.scales, self.zeros
        y: Tensor = torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, 128, *weights, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return y.mul_(scales)


class FrozenWeight(NamedTuple):
    forward: Callable[[Tensor], Tensor]
    backward: Callable[[Tensor], Tensor]


def int8_methods(network: nn.Module) -> Methods:
    """What stands in for the methods that read a frozen matrix. An aligned decoder shares its encoder's matrices.

    An output layer's backward product stays in float32. Its gradient is a few large values and a long tail of small
    ones, all of one sign, which int8 would round to zero.
    """
    models = [each for each in network.modules() if isinstance(each, LanguageModel)]
    models = [model for model in models if not model.head.out.weight.requires_grad]
    linears = [linear for linear in block_linears(network) if not linear.weight.requires_grad]
    linears += [model.head.out for model in models]
    with_lora = {linear.weight for linear in linears if linear.lora_up is not None and linear.lora_up.requires_grad}
    weights = {}
    for weight in dict.fromkeys(linear.weight for linear in linears):
        backward = Int8Matrix(weight.T) if weight in with_lora else partial(_in_float32, weight)
        weights[weight] = FrozenWeight(Int8Matrix(weight), backward)
        release(weight)
    methods: Methods = [(linear, "forward", partial(_forward, linear, weights[linear.weight])) for linear in linears]
    return methods + [(model, "loss", partial(_loss, model)) for model in models]


@contextmanager
def using(methods: Methods) -> Iterator[None]:
    """Only for the length of a pass: sampling and saving meet the plain network."""
    for module, name, method in methods:
        vars(module)[name] = method
    try:
        yield
    finally:
        for module, name, _ in methods:
            del vars(module)[name]


def _in_float32(weight: Tensor, grad: Tensor) -> Tensor:
    """`grad @ weight`, with only a slice of the weight widened at a time."""
    total = grad.new_zeros(len(grad), weight.shape[1])
    for columns, rows in zip(grad.split(SLICE, 1), weight.split(SLICE), strict=True):
        total.addmm_(columns, rows.float())
    return total


def _loss(model: LanguageModel, hidden: Tensor, target: Tensor) -> Output:
    """Through the output layer's `forward`, where the usual loss would read its weight."""
    scored = target != IGNORED
    chunks = zip(hidden[scored].split(CHUNK), target[scored].split(CHUNK), strict=True)
    losses = [F.cross_entropy(model.head(states), tokens, reduction="sum") for states, tokens in chunks]
    return Output(torch.stack(losses).sum() / scored.sum().clamp(min=1), scored.sum())


def _forward(linear: Linear, weight: FrozenWeight, x: Tensor) -> Tensor:
    y = _Product.apply(x.flatten(0, -2), weight, linear.lora_down, linear.lora_up).unflatten(0, x.shape[:-1])
    return y if linear.bias is None else y + linear.bias


class _Product(torch.autograd.Function):
    """`x @ (weight + up @ down).T`, with the LoRA added in place.

    Each thin product has the LoRA's rank as its rows, which is up to nine times as quick as the other way round.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: FrozenWeight, down: Tensor | None, up: Tensor | None) -> Tensor:
        ctx.weight, y = weight, weight.forward(x)
        if down is None or up is None:
            return y
        low = down @ x.T
        ctx.save_for_backward(x, low, down, up)
        return y.addmm_(low.T, up.T)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        of_x = ctx.weight.backward(grad) if ctx.needs_input_grad[0] else None
        if not (saved := ctx.saved_tensors):
            return of_x, None, None, None
        x, low, down, up = saved
        of_low = up.T @ grad.T
        return None if of_x is None else of_x.addmm_(of_low.T, down), None, of_low @ x, (low @ grad).T
