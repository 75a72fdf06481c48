"""What every network offers to training: a loss on a packed batch."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hybrid.nn.config import Config
from hybrid.nn.stack import Head, Stack
from hybrid_kernels.loss import denoising_loss, token_logprobs

IGNORED = -100


class Output(NamedTuple):
    loss: Tensor  # nats for each predicted token
    count: Tensor  # type: ignore[assignment]  # how many tokens that is the mean of


class Network(nn.Module):
    """A batch is packed: `source` [S] and `target` [T] hold N documents end to end, with their lengths [N]."""

    config: Config
    encoder: Stack | None
    own_parts: ClassVar[tuple[str, ...]] = ()  # prefixes of the weights that its family has no names for
    paddable = False  # whether `pad` works, and a training pass never waits for the device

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

    def weights_under(self, prefix: str) -> dict[str, Tensor]:
        """A weight that two parts share is listed once, under the first."""
        return {name: weight for name, weight in self.named_parameters() if name.startswith(prefix)}

    @property
    def stacks(self) -> list[Stack]:
        return [module for module in self.modules() if isinstance(module, Stack)]

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def backend(self) -> str:
        return next(module.backend for module in self.modules() if isinstance(module, Stack))

    def use_backend(self, backend: str) -> None:
        for stack in self.stacks:
            stack.backend = backend


class LanguageModel(Network, ABC):
    """A network that predicts tokens."""

    head: Head

    @property
    def predictors(self) -> list["LanguageModel"]:
        """Itself, and any model inside it that has an output layer of its own."""
        return [self]

    @abstractmethod
    def predict(self, source: Tensor, source_lengths: Tensor, target: Tensor, target_lengths: Tensor) -> Tensor:
        """The hidden state [T, W] that predicts each target token, under teacher forcing."""

    def forward(self, source: Tensor, source_lengths: Tensor, target: Tensor, target_lengths: Tensor) -> Output:
        return self.loss(self.predict(source, source_lengths, target, target_lengths), target)

    def loss(self, hidden: Tensor, target: Tensor) -> Output:
        features, weight, bias = self.head.projection(hidden)
        loss = denoising_loss(features, weight, target, bias, backend=self.backend)
        return Output(loss, (target != IGNORED).sum())

    def logprobs(self, source: Tensor, source_lengths: Tensor, target: Tensor, target_lengths: Tensor) -> Tensor:
        """The log-probability [T] of each target token, under teacher forcing."""
        return self.logprobs_of(self.predict(source, source_lengths, target, target_lengths), target[:, None])[:, 0]

    def logprobs_of(self, hidden: Tensor, tokens: Tensor) -> Tensor:
        """[T, W] and [T, n] → [T, n], without ever holding all the logits."""
        features, weight, bias = self.head.projection(hidden)
        return token_logprobs(features, weight, tokens, bias, backend=self.backend)
