"""Linear maps that stand outside a stack's blocks, such as the output layer."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from hybrid.nn.linear import Linear
from hybrid.runtime.engine.sessions import LazySession


class EngineLinears:
    """Several maps of one input, in one graph."""

    def __init__(self, linears: Sequence[Linear], precision: str) -> None:
        names = [name for linear in linears for name, _ in linear.named_parameters()]
        weights = [weight for linear in linears for weight in linear.parameters()]
        what = "an output layer" if len(linears) == 1 else "cross-attention"
        self.session = LazySession(what, lambda converter: converter.linears(linears), names, weights, precision)

    def __call__(self, x: Tensor) -> list[Tensor]:
        rows = np.ascontiguousarray(x.numpy()).reshape(1, -1, x.shape[-1])
        return [torch.from_numpy(y.reshape(*x.shape[:-1], y.shape[-1])) for y in self.session().run(None, {"x": rows})]

    def only(self, x: Tensor) -> Tensor:
        """The first map's result: a `forward` for it."""
        return self(x)[0]
