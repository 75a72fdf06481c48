"""The small learned models that choose a length, rank candidates and give confidences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from hybrid.kinds.bundle import Bundle

Features = Mapping[str, float | Tensor]  # a tensor is a vector, such as a hidden state


@dataclass(frozen=True)
class Head:
    """A linear model over named features. A feature that a row leaves out counts as 0.

    Every model can use it with its `start` weights. `pretrain` replaces them with weights that the model's files hold.
    """

    name: str  # such as "fill.length": its operation, and then its job
    start: Mapping[str, float]
    ranks: bool = False  # whether a question's rows compete in a softmax. If not, each is a yes or no of its own

    def logits(self, bundle: Bundle, rows: Sequence[Features]) -> Tensor:
        """[N], in float64 on the CPU. A row's sum doesn't depend on the other rows."""
        weights = bundle.heads
        totals = [sum(self._term(weights, feature, value) for feature, value in row.items()) for row in rows]
        return torch.tensor(totals, dtype=torch.float64)

    def key(self, feature: str) -> str:
        """The name of a feature's trained weight, among a model's `heads`."""
        return f"{self.name}.{feature}"

    def weight(self, trained: Mapping[str, Tensor], feature: str) -> Tensor | float:
        return trained.get(self.key(feature), self.start.get(feature, 0.0))

    def _term(self, trained: Mapping[str, Tensor], feature: str, value: float | Tensor) -> float:
        weight = self.weight(trained, feature)
        if isinstance(value, Tensor):
            return float((value.cpu().double() * weight).sum())
        return float(weight) * value


class Question(NamedTuple):
    """What a head is trained on: some rows, and how right each is, from 0 to 1."""

    head: Head
    rows: Sequence[Features]
    labels: Sequence[float]
