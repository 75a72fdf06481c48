"""What every network offers, so that training, search and the demo needn't know which one they hold."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hybrid.model.config import Config
from hybrid.model.linear import Linear
from hybrid.model.stack import Head, Stack
from hybrid_kernels.loss import denoising_loss, token_logprobs

IGNORED = -100


class Output(NamedTuple):
    loss: Tensor  # nats for each predicted token
    count: Tensor  # type: ignore[assignment]  # how many tokens that is the mean of


class Session(Protocol):
    """Decoding in progress, with its cache. A source's beams are neighbouring rows."""

    def step(self, tokens: Tensor | None) -> Tensor:
        """Write a token in each row (None at the first step), and give the next one's logits: [B·K] → [B·K, V]."""

    def select(self, rows: Sequence[int]) -> None:
        """Go on with these rows: K of them, in any order, for each source that stays."""


class Network(nn.Module, ABC):
    """A batch is packed: `source` [S] and `target` [T] hold N documents end to end, with their lengths [N]."""

    kind: str
    config: Config
    encoder: Stack | None
    head: Head
    paddable = False  # whether `pad` works, and a training pass never waits for the device

    @abstractmethod
    def predict(self, source: Tensor, source_lengths: Tensor, target: Tensor, target_lengths: Tensor) -> Tensor:
        """The hidden state [T, W] that predicts each target token, under teacher forcing."""

    @abstractmethod
    def start(
        self, sources: Sequence[Sequence[int]], prefixes: Sequence[Sequence[int]], beams: int, steps: int
    ) -> Session:
        """Encode the sources, and make room for `steps` tokens after each one's forced prefix."""

    @abstractmethod
    def cache_slots(self, source: int, prefix: int, beams: int, steps: int) -> int:
        """How many tokens' keys and values `start` makes room for, for one source and prefix of these lengths."""

    def forward(self, source: Tensor, source_lengths: Tensor, target: Tensor, target_lengths: Tensor) -> Output:
        return self.loss(self.predict(source, source_lengths, target, target_lengths), target)

    def pad(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The batch grown to one of a few shapes, by short documents that predict nothing."""
        documents = len(batch["source_lengths"])
        added = 2 ** (documents + documents // 8 + 16).bit_length() - documents
        padded = {}
        for side, filler in (("source", 0), ("target", IGNORED)):
            tokens, lengths = batch[side], batch[f"{side}_lengths"]
            extra = -len(tokens) % max(2 ** len(tokens).bit_length() // 32, 64)  # under a sixteenth, or 64
            padded[side] = F.pad(tokens, (0, extra), value=filler)
            shares = torch.arange(extra, extra + added, device=lengths.device) // added  # even, and they sum to extra
            padded[f"{side}_lengths"] = torch.cat([lengths, shares])
        return padded

    def loss(self, hidden: Tensor, target: Tensor) -> Output:
        features = self.head.features(hidden)
        loss = denoising_loss(features, self.head.out.weight, target, self.head.out.bias, backend=self.backend)
        return Output(loss, (target != IGNORED).sum())

    def logprobs(self, source: Tensor, source_lengths: Tensor, target: Tensor, target_lengths: Tensor) -> Tensor:
        """The log-probability [T] of each target token, under teacher forcing."""
        return self.chosen(self.predict(source, source_lengths, target, target_lengths), target[:, None])[:, 0]

    def chosen(self, hidden: Tensor, tokens: Tensor) -> Tensor:
        out = self.head.out
        return token_logprobs(self.head.features(hidden), out.weight, tokens, out.bias, backend=self.backend)

    def train(self, mode: bool = True) -> Self:
        if mode:  # inference's copies of the weights are about to go stale, so free them
            vars(self).pop("stamp", None)
            for module in self.modules():
                if isinstance(module, Linear):
                    module.kernel = None
                elif isinstance(module, Stack):
                    module.forget_steps()
        return super().train(mode)

    @property
    def stacks(self) -> list[Stack]:
        return [module for module in self.modules() if isinstance(module, Stack)]

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def backend(self) -> str:
        return self.stacks[0].backend

    def use_backend(self, backend: str) -> None:
        for stack in self.stacks:
            stack.backend = backend
            stack.forget_steps()
