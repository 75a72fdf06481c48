"""A masked language model: it predicts one token at each mask, and cannot write."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from hybrid.kinds.bundle import Prompts
from hybrid.kinds.encoder import Encoder, EncoderNetwork
from hybrid.nn.network import IGNORED, LanguageModel, Output
from hybrid.nn.rows import Rows
from hybrid.nn.stack import Head, Stack
from hybrid.runtime.runtime import Runtime

PASS_TOKENS = 4096  # each beam is a whole text to encode, so they take turns beyond this


class MaskedNetwork(EncoderNetwork, LanguageModel):
    """A target is as long as its source, and holds `IGNORED` wherever nothing is to be predicted."""

    def __init__(self, encoder: Stack, head: Head, mask: int) -> None:
        super().__init__(encoder)
        self.head, self.mask = head, mask

    def predict(self, source: Tensor, source_lengths: Tensor, target: Tensor, target_lengths: Tensor) -> Tensor:
        return self.encoder.read(Rows.packed(source, source_lengths)).hidden[0]

    def forward(self, source: Tensor, source_lengths: Tensor, target: Tensor, target_lengths: Tensor) -> Output:
        scored = target != IGNORED
        return self.loss(self.predict(source, source_lengths, target, target_lengths)[scored], target[scored])


class MaskedSession:
    """Fills masks from the left, encoding anew for each. It says END, the column after the last token's, after each."""

    def __init__(self, network: MaskedNetwork, texts: list[list[int]]) -> None:
        self.network, self.texts, self.ending = network, texts, False

    def step(self, tokens: Tensor | None) -> Tensor:
        network, mask = self.network, self.network.mask
        if tokens is not None and self.ending:
            for text, token in zip(self.texts, tokens.tolist(), strict=True):
                text[text.index(mask)] = token
            logits = F.pad(
                tokens.new_full((len(tokens), network.config.vocabulary), -torch.inf, dtype=torch.float), (0, 1)
            )
        else:
            distinct = list(dict.fromkeys(map(tuple, self.texts)))
            size = max(1, PASS_TOKENS // max(map(len, distinct)))
            hidden = torch.cat([self.at_first_mask(distinct[at : at + size]) for at in range(0, len(distinct), size)])
            logits = network.head(hidden[[distinct.index(tuple(text)) for text in self.texts]])
            logits = F.pad(logits, (0, 1), value=-torch.inf)
        self.ending = not self.ending
        return logits

    def at_first_mask(self, texts: Sequence[Sequence[int]]) -> Tensor:
        hidden = self.network.encoder.read(Rows.padded(texts, self.network.device)).hidden
        return hidden[range(len(texts)), [text.index(self.network.mask) for text in texts]]

    def select(self, rows: Sequence[int]) -> None:
        self.texts = [list(self.texts[row]) for row in rows]


class MaskedLM(Encoder):
    network: MaskedNetwork

    has_lm_head = has_mlm_head = True

    def masked_lm(self) -> Self:
        return self

    def start(
        self, runtime: Runtime[MaskedNetwork], sources: Prompts, prefixes: Prompts, beams: int, steps: int
    ) -> MaskedSession:
        return MaskedSession(runtime.network, [list(source) for source in sources for _ in range(beams)])
