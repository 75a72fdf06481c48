"""A weighted mixture of objectives."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

from hybrid.errors import HybridError
from hybrid.objectives.examples import Example, Objective, Sampler
from hybrid.objectives.formats import BlankFormat
from hybrid.objectives.masking import Rtd


@dataclass(frozen=True)
class Mixture:
    """Each document gets one of the parts, drawn by their weights."""

    parts: tuple[Objective, ...]
    weights: tuple[float, ...]

    def __post_init__(self) -> None:
        positive = all(isinstance(weight, int | float) and 0 < weight < math.inf for weight in self.weights)
        if not self.parts or len(self.parts) != len(self.weights) or not positive:
            raise HybridError(f"A mixture has the weights {self.weights}. Give each of its parts one above 0.")
        if any(isinstance(part, Rtd) for part in self.parts):
            raise HybridError("rtd trains a network of its own, so it can't be part of a mixture. Use it alone.")

    def __call__(
        self, documents: Sequence[Sequence[int]], seeds: Sequence[int], format: BlankFormat, sampler: Sampler
    ) -> list[Example]:
        draws = [random.Random(seed) for seed in seeds]
        picks = [draw.choices(range(len(self.parts)), self.weights)[0] for draw in draws]
        examples: dict[int, Example] = {}
        for part, objective in enumerate(self.parts):
            if chosen := [index for index, pick in enumerate(picks) if pick == part]:
                fresh = [draws[index].getrandbits(63) for index in chosen]
                made = objective([documents[index] for index in chosen], fresh, format, sampler)
                examples.update(zip(chosen, made, strict=True))
        return [examples[index] for index in range(len(documents))]
