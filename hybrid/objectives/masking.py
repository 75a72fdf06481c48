"""An encoder's objectives, which predict in place: masked language modelling, and detecting replaced tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from hybrid.errors import HybridError
from hybrid.nn.network import IGNORED
from hybrid.objectives.examples import Example, Sampler
from hybrid.objectives.formats import BlankFormat
from hybrid.objectives.span import Density, share_of, unit_starts
from hybrid.settings import check_fields


@dataclass(frozen=True)
class Mlm:
    """Choose `density` of a document, by token, by word or in spans of `mean_span` words (Devlin et al. 2019).

    Of the chosen tokens the share `masked` become the mask, the share `replaced` a random token, and the rest stay.
    """

    density: Density = 0.15
    unit: Annotated[Literal["token", "word", "span"], Field(description="what is chosen")] = "token"
    mean_span: Annotated[float, Field(ge=1, description="a span's mean length in words")] = 3.0
    masked: Annotated[float, Field(ge=0, description="the share of the chosen tokens that become the mask")] = 0.8
    replaced: Annotated[float, Field(ge=0, description="the share of them that become a random token")] = 0.1

    formats: ClassVar = ("one mask",)

    def __post_init__(self) -> None:
        check_fields(Mlm, self)
        if self.unit != "span" and self.mean_span != Mlm.mean_span:
            raise HybridError(f"mean_span has no effect when unit is {self.unit!r}. Set unit to 'span'.")
        if self.masked + self.replaced > 1:
            raise HybridError(
                f"masked is {self.masked} and replaced is {self.replaced}, but they are shares of the chosen tokens. "
                "Use values that add up to 1 at most."
            )

    def __call__(
        self, documents: Sequence[Sequence[int]], seeds: Sequence[int], format: BlankFormat, sampler: Sampler
    ) -> list[Example]:
        units = [unit_starts(document, format, self.unit != "token") for document in documents]
        draws = [np.random.default_rng(seed) for seed in seeds]
        if self.unit == "span":
            chosen = sampler.spans(units, seeds, self.density, self.mean_span)
        else:
            chosen = [self._scatter(starts, draw) for starts, draw in zip(units, draws, strict=True)]
        tokenizer = format.tokenizer
        assert tokenizer.mask is not None
        ordinary = np.flatnonzero(tokenizer.writable)

        examples = []
        for document, hidden, draw in zip(documents, chosen, draws, strict=True):
            source, target = tokenizer.wrap(document), [IGNORED] * (len(document) + len(tokenizer.wrap([])))
            places = np.flatnonzero(hidden) + len(tokenizer.opening)
            fates, strangers = draw.random(len(places)), draw.choice(ordinary, len(places))
            for place, fate, stranger in zip(places.tolist(), fates.tolist(), strangers.tolist(), strict=True):
                target[place] = source[place]
                if fate < self.masked + self.replaced:
                    source[place] = tokenizer.mask if fate < self.masked else stranger
            examples.append(Example(source, target))
        return examples

    def _scatter(self, starts: np.ndarray, draw: np.random.Generator) -> np.ndarray:
        """Which tokens lie in units drawn one by one."""
        unit = starts.cumsum() - 1
        count = int(unit[-1]) + 1
        return (draw.permutation(count) < share_of(count, self.density, draw))[unit]


@dataclass(frozen=True)
class Rtd:
    """Mask `density` of a document for a generator to fill, and tell its tokens from the originals (Clark et al. 2020).

    The generator is `generator` times as wide as the encoder, and the encoder's loss weighs `weight` times its own.
    This makes the generator's examples. The network, `hybrid.kinds.electra.ElectraNetwork`, does the rest.
    """

    density: Density = 0.15
    generator: Annotated[float, Field(gt=0, le=1, description="the generator's share of the encoder's width")] = 0.25
    weight: Annotated[float, Field(gt=0, description="the weight of the encoder's loss against the generator's")] = 50.0

    formats: ClassVar = ("one mask", "detection")

    def __post_init__(self) -> None:
        check_fields(Rtd, self)

    def __call__(
        self, documents: Sequence[Sequence[int]], seeds: Sequence[int], format: BlankFormat, sampler: Sampler
    ) -> list[Example]:
        return Mlm(self.density, masked=1.0, replaced=0.0)(documents, seeds, format, sampler)
