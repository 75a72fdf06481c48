"""ELECTRA: an encoder that learns by detecting replaced tokens, with the small generator that replaces them."""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hybrid.errors import HybridError
from hybrid.kinds.bundle import WEIGHTS, Bundle
from hybrid.kinds.encoder import Encoder, EncoderNetwork
from hybrid.nn.initial import initialise
from hybrid.nn.layers import ACTIVATIONS, make_norm
from hybrid.nn.linear import Linear
from hybrid.nn.network import IGNORED, Output
from hybrid.nn.rows import Rows
from hybrid.nn.stack import Stack
from hybrid.objectives import Rtd
from hybrid.objectives.formats import Detection

GENERATOR = "generator.safetensors"
# The detector has ELECTRA's names, on an encoder of any family.
DETECTOR = {"dense": "discriminator_predictions.dense", "out": "discriminator_predictions.dense_prediction"}


class Generator(nn.Module):
    """A masked model, `share` times as wide as the encoder, that reads and writes through the encoder's embeddings."""

    def __init__(self, encoder: Stack, share: float) -> None:
        super().__init__()
        config = encoder.config
        width, heads, inner = (max(1, round(size * share)) for size in (config.width, config.heads, config.inner))
        embedded = encoder.tokens.embedding_dim
        self.stack = Stack(replace(config, width=width, heads=heads, inner=inner, embedding_width=None))
        self.stack.add_module("tokens", nn.Sequential(encoder.tokens, Linear(embedded, width, bias=False)))
        self.dense, self.norm = Linear(width, embedded, bias=True), make_norm(config, embedded)
        self.out = Linear(embedded, config.vocabulary, bias=True)
        self.out.register_parameter("weight", encoder.tokens.get_parameter("weight"))

    def forward(self, rows: Rows, places: Tensor) -> Tensor:
        """The logits [M, V] at M places of the packed row."""
        return self.out(self.norm(F.gelu(self.dense(self.stack.read(rows).hidden[0, places])))).float()


class Detector(nn.Module):
    def __init__(self, width: int, activation: str) -> None:
        super().__init__()
        self.dense, self.out = Linear(width, width, bias=True), Linear(width, 1, bias=True)
        self.activation = ACTIVATIONS[activation]

    def forward(self, hidden: Tensor) -> Tensor:
        """The logit [S] that each token was replaced."""
        return self.out(self.activation(self.dense(hidden)))[:, 0].float()


class ElectraNetwork(EncoderNetwork):
    """Takes a masked model's batches, and has no head that predicts words.

    Its loss is the generator's at the masks, plus `weight` times the detector's at every token. The first counts for
    each document by its length, so that the whole is a mean over tokens however a step is divided.
    """

    own_parts = "detector.", "generator."

    def __init__(self, encoder: Stack, share: float, weight: float, seed: int) -> None:
        super().__init__(encoder)
        self.share, self.weight, device = share, weight, self.device
        with torch.device("meta"):
            self.detector = Detector(self.config.width, self.config.activation)
            self.generator = Generator(self.encoder, share)
        initialise(self, self.generator.stack.config, seed)
        self.to(device).use_backend(encoder.backend)

    def logits(self, source: Tensor, lengths: Tensor) -> Tensor:
        """[S, 1], that each token was replaced."""
        return self.detector(self.encoder.read(Rows.packed(source, lengths)).hidden[0])[:, None]

    def forward(self, source: Tensor, source_lengths: Tensor, target: Tensor, target_lengths: Tensor) -> Output:
        rows, places = Rows.packed(source, source_lengths), (target != IGNORED).nonzero()[:, 0]
        logits = self.generator(rows, places)
        masks, lengths = _totals(target != IGNORED, rows)[places], (rows.end - rows.start)[0, places]
        guessing = (F.cross_entropy(logits, target[places], reduction="none") * lengths / masks).sum() / len(source)

        guesses = _sample(logits.detach(), _chances(rows)[places])
        hidden = self.encoder.read(replace(rows, tokens=source.index_put((places,), guesses)[None])).hidden[0]
        # A guess that is right counts as the original.
        replaced = torch.zeros_like(source).index_put((places,), (guesses != target[places]).long())
        detecting = F.binary_cross_entropy_with_logits(self.detector(hidden), replaced.float())
        return Output(guessing + self.weight * detecting, source_lengths.sum())


class Electra(Encoder):
    network: ElectraNetwork

    @property
    def task(self) -> str:
        return "detect"

    def manifest(self) -> dict[str, Any]:
        return {"generator": self.network.share}

    def extra_weights(self) -> dict[str, dict[str, Tensor]]:
        detector = {
            f"{theirs}.{leaf}": weight
            for ours, theirs in DETECTOR.items()
            for leaf, weight in self.network.detector.get_submodule(ours).named_parameters()
        }
        return {WEIGHTS: {**detector}, GENERATOR: self.network.weights_under("generator.")}


def with_detector(bundle: Bundle, objective: Rtd, seed: int = 0) -> Electra:
    """The model's encoder under a detector. It has no masked-language head, which this training would leave behind."""
    if isinstance(bundle, Electra):
        if bundle.network.share != objective.generator:
            raise HybridError(
                f"This model already has a generator. Give the objective rtd:generator={bundle.network.share}."
            )
        if bundle.network.weight == objective.weight:
            return bundle
        network = copy.copy(bundle.network)
        network.weight = objective.weight
        return bundle.into(Electra, network=network)
    assert bundle.network.encoder is not None
    config = {key: value for key, value in bundle.config.items() if key != "architectures"}
    return bundle.into(
        Electra,
        network=ElectraNetwork(bundle.network.encoder, objective.generator, objective.weight, seed).eval(),
        format=Detection(bundle.tokenizer, bundle.max_length, bundle.format.end),
        config=bundle.architecture.family("encoder").with_detector(config),
        origin=None,
    )


def _sample(logits: Tensor, chances: Tensor) -> Tensor:
    below = logits.softmax(1).cumsum(1)
    return torch.searchsorted(below, chances[:, None])[:, 0].clamp(max=logits.shape[1] - 1)


def _chances(rows: Rows) -> Tensor:
    """A number from 0 to 1 for each token, hashed from its masked document and its position.

    Masks are drawn anew each pass, so these are too. Unlike torch's own, they don't depend on the rest of the batch.
    """
    positions = rows.positions[0]
    key = _totals(_scramble(_scramble(rows.tokens[0]) + positions), rows)
    return (_scramble(key + positions) >> 8) / 2**24


def _totals(values: Tensor, rows: Rows) -> Tensor:
    """At each token, the sum of `values` [S] over its document."""
    sums = F.pad(values.cumsum(0), (1, 0))
    return sums[rows.end[0]] - sums[rows.start[0]]


def _scramble(x: Tensor) -> Tensor:
    """A hash of 32 bits, whose products stay within an int64."""
    x = x & 0xFFFFFFFF
    for _ in range(2):
        x = (x ^ x >> 16) * 0x45D9F3B & 0xFFFFFFFF
    return x ^ x >> 16
