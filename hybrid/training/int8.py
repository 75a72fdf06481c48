"""Training on a CPU with the frozen matrices in int8. All else stays in float32.

Those products are nearly all the arithmetic of a LoRA's step, and AVX2 does them twice as fast in int8 as in
float32. They run in oneDNN, on PyTorch's own threads. The engine's threads would fight those for the cores, as a step
goes back and forth between the two some hundreds of times.
"""

import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import checkpoint

from hybrid.nn.layers import Mlp
from hybrid.nn.linear import Linear
from hybrid.nn.lora import block_linears
from hybrid.nn.network import IGNORED, LanguageModel, Output
from hybrid.runtime.digests import release
from hybrid.runtime.quantising import int8_bits, quantised, rotation
from hybrid_kernels.loss.chunks import reduce_rows

CHUNK = 160  # rows of logits at once. More would be too large for the heap: see `heap.py`

Methods = list[tuple[nn.Module, str, Callable[..., Any]]]


def runs_int8(device: torch.device) -> bool:
    return device.type == "cpu" and platform.machine() in ("x86_64", "AMD64") and torch.backends.mkldnn.is_available()


class Int8Matrix:
    """Multiplies as `F.linear` does, with a rotation and a scale for each row: see `runtime/quantising.py`."""

    def __init__(self, weight: Tensor, rotated: bool = True, dithered: bool = False) -> None:
        """If it is `dithered`, an input is rounded up or down by chance, so that many small ones keep their sum."""
        self.turn, self.dithered = rotation(weight.shape[1] if rotated else 1), dithered
        integers, self.scales = quantised(weight, self.turn, int8_bits())
        self.packed = torch.ops.onednn.qlinear_prepack(integers.T.contiguous(), None)  # it ignores strides
        self.zeros = torch.zeros(len(weight), dtype=torch.long)

    def __call__(self, x: Tensor) -> Tensor:
        """[N, inputs] → [N, outputs]"""
        if rotated := len(self.turn) > 1:
            x = (x.reshape(-1, len(self.turn)) @ self.turn).view(x.shape)
        scales = torch.maximum(x.amax(1, keepdim=True), -x.amin(1, keepdim=True)).clamp_(min=1e-30) / 127
        x = x.mul_(1 / scales) if rotated else x * (1 / scales)
        if self.dithered:  # each row's noise is the last row's, moved along by one
            x.add_(torch.empty(sum(x.shape)).uniform_(-0.499, 0.499).as_strided(x.shape, (1, 1)))
        unsigned = x.round_().to(torch.int8).view(torch.uint8).bitwise_xor_(128)
        weights = self.packed, self.scales, self.zeros
        y: Tensor = torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, 128, *weights, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return y.mul_(scales)


class FrozenWeight:
    def __init__(self, weight: Tensor, is_output_layer: bool = False, learns: bool = True) -> None:
        """Without `learns`, no gradient ever passes through it.

        Of the gradients, only the residual stream's has outlier channels, and a map that widens doesn't write to that.
        An output layer's gradient has a long tail of small values of one sign, which plain rounding would lose. It
        sums to zero, so what all tokens' weights have in common can be left out, and then adds no noise.
        """
        self.forward = Int8Matrix(weight)
        if is_output_layer:
            self.backward = Int8Matrix((weight - weight.mean(0)).T, rotated=False, dithered=True)
        elif learns:
            self.backward = Int8Matrix(weight.T, rotated=weight.shape[0] <= weight.shape[1])
        release(weight)


def int8_methods(network: LanguageModel) -> Methods:
    """What stands in for the methods that read a frozen matrix. An aligned decoder shares its encoder's matrices."""
    models = network.predictors
    outputs = {model.head.out.weight for model in models}
    linears = [*block_linears(network), *(model.head.out for model in models)]
    learning = {each.weight for each in linears if each.lora_up is not None and each.lora_up.requires_grad}
    weights = dict.fromkeys(linear.weight for linear in linears)
    learning = learning or set(weights)  # with no LoRA, a prefix trains, and its gradient passes through them all
    frozen = {weight: FrozenWeight(weight, weight in outputs, weight in learning) for weight in weights}
    methods: Methods = [(linear, "forward", partial(_forward, linear, frozen[linear.weight])) for linear in linears]
    methods += [(mlp, "gate", partial(_gate, mlp)) for mlp in network.modules() if isinstance(mlp, Mlp)]
    return methods + [(model, "loss", partial(_loss, model, frozen[model.head.out.weight])) for model in models]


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


def _gate(mlp: Mlp, x: Tensor) -> Tensor:
    """Backward runs the activation again, which is cheap, so that its result needn't be kept."""
    gated: Tensor = checkpoint(Mlp.gate, mlp, x, use_reentrant=False, preserve_rng_state=False)
    return gated


def _loss(model: LanguageModel, weight: FrozenWeight, hidden: Tensor, target: Tensor) -> Output:
    scored = target != IGNORED
    chunks = zip(model.head.features(hidden[scored]).split(CHUNK), target[scored].split(CHUNK), strict=True)
    losses = [_CrossEntropy.apply(features, model.head.out, weight, tokens) for features, tokens in chunks]
    return Output(torch.stack(losses).sum() / scored.sum().clamp(min=1), scored.sum())


class _CrossEntropy(torch.autograd.Function):
    """The sum over the rows. The logits become their own gradient in place, and are gone before backward."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, out: Linear, weight: FrozenWeight, target: Tensor) -> Tensor:
        logits, upstream = out(features), torch.tensor([-1.0, 0, 0]).expand(len(target), -1)
        logprobs = reduce_rows(logits, target[:, None], upstream, smooth=False)[:, 0]
        ctx.of_features = weight.backward(logits)
        return -logprobs.sum()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return grad * ctx.of_features, None, None, None


def _forward(linear: Linear, weight: FrozenWeight, x: Tensor) -> Tensor:
    y = _Product.apply(x.flatten(0, -2), weight, linear.lora_down, linear.lora_up).unflatten(0, x.shape[:-1])
    return y if linear.bias is None else y + linear.bias


class _Product(torch.autograd.Function):
    """`x @ (weight + up @ down).T`, with the LoRA added in place.

    Each thin product has the LoRA's rank as its rows, which is up to nine times as quick as the other way round.
    Only the LoRA's gradient needs `x`, and 16 bits are enough for that.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: FrozenWeight, down: Tensor | None, up: Tensor | None) -> Tensor:
        ctx.weight, y = weight, weight.forward(x)
        if down is None or up is None:
            return y
        low = down @ x.T
        ctx.save_for_backward(x.bfloat16(), low, down, up)
        return y.addmm_(low.T, up.T)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        of_x = ctx.weight.backward(grad) if ctx.needs_input_grad[0] else None
        if not (saved := ctx.saved_tensors):
            return of_x, None, None, None
        x, low, down, up = saved
        of_low = up.T @ grad.T
        return None if of_x is None else of_x.addmm_(of_low.T, down), None, of_low @ x.float(), (low @ grad).T
