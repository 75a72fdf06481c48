"""The cross decoder: causal self-attention, then attention to the encoder's last layer."""

from collections.abc import Sequence
from typing import Literal, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hybrid.model.cache import Cache
from hybrid.model.config import Config
from hybrid.model.layers import Block
from hybrid.model.linear import Linear
from hybrid.model.network import Network
from hybrid.model.rows import Rows, spans
from hybrid.model.stack import Head, Masks, Stack

Shared = Literal["nothing", "tokens", "layers"]


class Cross(Network):
    """With no encoder it is a causal model, and a source is empty or one token to read in place of `first`.

    The decoder reads `first`, then the target less its last token. That shift is made here and nowhere else.
    Halves that share their layers keep their own norms, and only the decoder has cross-attention.
    """

    def __init__(self, encoder: Config | None, decoder: Config, first: int, shared: Shared = "tokens") -> None:
        super().__init__()
        self.kind = "cross" if encoder else "causal"
        self.config, self.first = decoder, first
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
        rows = Rows.packed(target, target_lengths)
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

    def start(
        self, sources: Sequence[Sequence[int]], prefixes: Sequence[Sequence[int]], beams: int, steps: int
    ) -> "CrossSession":
        return CrossSession(self, sources, prefixes, beams, steps)


class CrossSession:
    """Prefixes are padded on the left, so that every row writes to the same column of the cache."""

    def __init__(
        self,
        network: Cross,
        sources: Sequence[Sequence[int]],
        prefixes: Sequence[Sequence[int]],
        beams: int,
        steps: int,
    ) -> None:
        self.network, self.beams, self.length = network, beams, 0
        config, decoder = network.config, network.decoder
        # A causal model's prompt needs no first token, and transformers gives it none.
        openings = [prefix if prefix and not network.encoder else [network.first, *prefix] for prefix in prefixes]
        self.opening = Rows.padded(openings, network.device, left=True)
        self.start = self.opening.start[:, :1]
        self.cache = Cache(decoder, len(sources) * beams, self.opening.tokens.shape[1] + steps)
        # The row that wrote each slot of each row. Beams share most of their past, and it needn't be copied again.
        self.writers = torch.arange(len(sources) * beams)[:, None].repeat(1, self.cache.keys.shape[4])
        self.masked = len(set(map(len, openings))) > 1 or bool(config.local_layers) or self.cache.static

        self.source: list[Tensor] | None = None
        self.source_end: Tensor | None = None  # None where no source is padded
        if network.encoder:
            rows = Rows.padded(sources, network.device)
            hidden = network.bridge(network.encoder.read(rows).hidden)
            self.source = [block.cross.keys(hidden).contiguous() for block in cast(Sequence[Block], decoder.blocks)]
            self.source_end = rows.end[:, :1] if len(set(map(len, sources))) > 1 else None

    def step(self, tokens: Tensor | None) -> Tensor:
        if tokens is not None:
            return self.run(tokens[:, None])
        # The prefix runs once for each source, and its beams then copy it.
        logits = self.run(self.opening.tokens)
        self.reorder([row for row in range(len(logits)) for _ in range(self.beams)])
        return logits.repeat_interleave(self.beams, 0)

    def run(self, tokens: Tensor) -> Tensor:
        decoder, (rows, count) = self.network.decoder, tokens.shape
        columns = torch.arange(self.length, self.length + count, device=tokens.device)[None]
        masks = decoder.masks(columns, self.start, columns + 1) if self.masked or count > 1 else Masks(None)
        if self.source_end is not None:
            end = self.source_end.expand(-1, rows * count // len(self.source_end))
            masks = masks._replace(source=spans((torch.zeros_like(end), end)))
        positions = (columns - self.start).clamp(min=0)
        self.length += count
        x = decoder.embed(tokens, positions)
        return self.network.head(self.cache.extend(x, positions, masks, columns[0], self.length, self.source)[:, -1])

    def select(self, rows: Sequence[int]) -> None:
        if self.source and len(rows) < len(self.start):
            staying = [row // self.beams for row in rows[:: self.beams]]
            self.source = [keys[:, staying] for keys in self.source]
            self.source_end = None if self.source_end is None else self.source_end[staying]
        self.reorder(rows)

    def reorder(self, rows: Sequence[int]) -> None:
        order, keys, writers = torch.tensor(rows), self.cache.keys, self.writers[:, : self.length]
        new, slots = (writers[order] != writers[: len(rows)]).nonzero().unbind(1)
        keys[:, :, new, :, slots] = keys[:, :, order[new], :, slots]
        writers[: len(rows)], self.start = writers[order], self.start[order]
