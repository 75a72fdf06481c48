"""A model and all that goes with it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from hybrid.model.network import Network
from hybrid.model.pooling import Pooling
from hybrid.objectives.formats import BlankFormat
from hybrid.text.tokenizer import Tokenizer
from hybrid_kernels.backends import resolve


@dataclass(frozen=True)
class Origin:
    """The hub encoder that an adapter belongs to."""

    name: str
    revision: str
    fingerprint: str


@dataclass(frozen=True)
class Tuning:
    """How a fine-tuned model was given its texts, so that it predicts from them alike, and how well it did."""

    columns: Sequence[str] = ()  # the names of its one or two inputs
    max_length: int | None = None
    keep: str = "start"  # which end of a longer text
    abstains: bool = False  # whether some questions had no answer
    metrics: dict[str, float] = field(default_factory=dict)


@dataclass
class Bundle:
    name: str
    network: Network
    format: BlankFormat
    config: dict[str, Any]  # transformers' config.json, from which the network is built
    defaults: dict[str, Any] = field(default_factory=dict)  # decoding settings
    origin: Origin | None = None
    fresh: bool = False  # whether the weights are still random
    precision: str = "float32"  # of the linear maps in inference; the weights themselves stay in float32
    pooling: Pooling | None = None  # a sentence model's own way from token vectors to a text's
    tuning: Tuning = field(default_factory=Tuning)
    lineage: tuple[Sequence[float], ...] = ()  # sketches of the weights before and after each run that trained them

    @property
    def tokenizer(self) -> Tokenizer:
        return self.format.tokenizer

    @property
    def kind(self) -> str:
        return self.network.kind

    @property
    def device(self) -> torch.device:
        return self.network.device

    @property
    def backend(self) -> str:
        return resolve(self.network.backend, self.device)

    @property
    def max_length(self) -> int:
        return self.format.max_length

    @property
    def continues(self) -> bool:
        """Whether this kind of model learns to continue a text, rather than to answer it."""
        return self.paired or self.kind == "causal"

    @property
    def paired(self) -> bool:
        """Whether this is an encoder that was given a decoder."""
        return self.kind == "aligned" or (self.config["model_type"] == "encoder-decoder" and self.format.max_blanks > 0)
