"""A bare encoder: it predicts one token at each mask, and cannot write."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from hybrid.model.config import Config
from hybrid.model.network import IGNORED, Network, Output
from hybrid.model.rows import Rows
from hybrid.model.stack import Head, Stack

PASS_TOKENS = 4096  # each beam is a whole text to encode, so they take turns beyond this


class Masked(Network):
    """A target is as long as its source, and holds `IGNORED` wherever nothing is to be predicted."""

    kind = "encoder"
    encoder: Stack

    def __init__(self, config: Config, mask: int) -> None:
        super().__init__()
        self.config, self.mask = config, mask
        self.encoder, self.decoder = Stack(config), None
        self.head = Head(self.encoder)

    def predict(self, source: Tensor, source_lengths: Tensor, target: Tensor, target_lengths: Tensor) -> Tensor:
        return self.encoder.read(Rows.packed(source, source_lengths)).hidden[0]

    def forward(self, source: Tensor, source_lengths: Tensor, target: Tensor, target_lengths: Tensor) -> Output:
        scored = target != IGNORED
        return self.loss(self.predict(source, source_lengths, target, target_lengths)[scored], target[scored])

    def start(
        self, sources: Sequence[Sequence[int]], prefixes: Sequence[Sequence[int]], beams: int, steps: int
    ) -> "MaskedSession":
        return MaskedSession(self, [list(source) for source in sources for _ in range(beams)])

    def cache_slots(self, source: int, prefix: int, beams: int, steps: int) -> int:
        return 0


class MaskedSession:
    """Fills masks from the left, encoding anew for each. It says END, the column after the last token's, after each."""

    def __init__(self, network: Masked, texts: list[list[int]]) -> None:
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
