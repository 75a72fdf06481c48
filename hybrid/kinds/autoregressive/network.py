"""A causal decoder which, if there is an encoder, also attends to that one's last layer."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hybrid.families.architecture import Shared
from hybrid.nn.config import Config
from hybrid.nn.linear import Linear
from hybrid.nn.network import IGNORED, LanguageModel
from hybrid.nn.rows import Rows, spans
from hybrid.nn.stack import Head, Stack


class AutoregressiveNetwork(LanguageModel):
    """With no encoder it is a causal model, and a source is empty or one token to read in place of `first`.

    The decoder reads `first`, then the target less its last token. That shift is made here and nowhere else.
    Halves that share their layers keep their own norms, and only the decoder has cross-attention.
    """

    def __init__(self, encoder: Config | None, decoder: Config, first: int, shared: Shared = "tokens") -> None:
        super().__init__()
        self.config, self.first, self.paddable = decoder, first, encoder is not None
        self.encoder = Stack(encoder) if encoder else None
        self.decoder = Stack(decoder)
        if self.encoder and shared != "nothing":
            self.decoder.tokens = self.encoder.tokens
        if self.encoder and shared == "layers":
            for reading, writing in zip(self.encoder.blocks, self.decoder.blocks, strict=True):
                writing.attention, writing.mlp = reading.attention, reading.mlp
        width = (encoder or decoder).width
        self.bridge = nn.Identity() if width == decoder.width else Linear(width, decoder.width, bias=True)
        self.head = Head(self.decoder)

    def predict(self, source: Tensor, source_lengths: Tensor, target: Tensor, target_lengths: Tensor) -> Tensor:
        rows = Rows.packed(target.masked_fill(target == IGNORED, self.first), target_lengths)
        encoded = source_mask = None
        first = torch.full_like(target, self.first)
        if self.encoder:
            encoded = [self.bridge(self.encoder.read(Rows.packed(source, source_lengths)).hidden)] * self.config.layers
            ends = source_lengths.cumsum(0)
            bounds = torch.stack([ends - source_lengths, ends])
            start, end = bounds.repeat_interleave(target_lengths, 1, output_size=len(target))[:, None]
            source_mask = spans((start, end))
        else:
            firsts = F.pad(source, (1, 0), value=self.first)[source_lengths.cumsum(0) * source_lengths]
            first = firsts.repeat_interleave(target_lengths, output_size=len(target))
        positions = rows.positions
        x = self.decoder.embed(torch.where(positions == 0, first, rows.tokens.roll(1, 1)), positions)
        masks = self.decoder.masks(rows.columns, rows.start, rows.end, source_mask)
        return self.decoder(x, positions, masks, source=encoded).hidden[0]
