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
from hybrid.model.network import IGNORED, Network
from hybrid.model.rows import Rows, spans
from hybrid.model.stack import Head, Masks, Stack
from hybrid.model.transfer import send
from hybrid.model.workspace import Sizes, StaticWorkspace, borrow

Shared = Literal["nothing", "tokens", "layers"]


class Cross(Network):
    """With no encoder it is a causal model, and a source is empty or one token to read in place of `first`.

    The decoder reads `first`, then the target less its last token. That shift is made here and nowhere else.
    Halves that share their layers keep their own norms, and only the decoder has cross-attention.
    """

    def __init__(self, encoder: Config | None, decoder: Config, first: int, shared: Shared = "tokens") -> None:
        super().__init__()
        self.kind = "cross" if encoder else "causal"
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

    def start(
        self, sources: Sequence[Sequence[int]], prefixes: Sequence[Sequence[int]], beams: int, steps: int
    ) -> "CrossSession":
        return CrossSession(self, sources, prefixes, beams, steps)

    def cache_slots(self, source: int, prefix: int, beams: int, steps: int) -> int:
        return source + beams * (1 + prefix + steps)


class CrossSession:
    """Prefixes are padded on the left, so that every row writes to the same column of the cache.

    An idle row of a static workspace starts past the cache's end, so it sees nothing and stays at position 0.
    """

    def __init__(
        self,
        network: Cross,
        sources: Sequence[Sequence[int]],
        prefixes: Sequence[Sequence[int]],
        beams: int,
        steps: int,
    ) -> None:
        self.network, self.beams, self.rows, self.length = network, beams, len(sources) * beams, 0
        config, decoder = network.config, network.decoder
        # A causal model's prompt needs no first token, and transformers gives it none.
        openings = [prefix if prefix and not network.encoder else [network.first, *prefix] for prefix in prefixes]
        opening = Rows.padded(openings, network.device, left=True)
        needed = Sizes(len(sources), max(map(len, sources)), opening.tokens.shape[1] + steps)
        workspace = self.workspace = borrow(decoder, self, needed, kind=(network.head, beams))
        batch, width, self.slots = workspace.sizes

        self.cache = Cache(decoder, workspace, batch * beams, self.slots)
        self.opening = F.pad(opening.tokens, (0, 0, 0, batch - len(sources)))
        start = opening.start[:, :1].repeat_interleave(beams, 0)
        self.start = workspace.hold("start", start, (batch * beams, 1), idle=self.slots)
        self.tokens = workspace.full("tokens", (batch * beams,))  # what a replayed step writes,
        self.column = workspace.full("column", (1, 1))  # and where
        # The row that wrote each slot of each row. Beams share most of their past, and it needn't be copied again.
        self.writers = torch.arange(self.rows)[:, None].repeat(1, self.slots)
        self.masked = len(set(map(len, openings))) > 1 or bool(config.local_layers) or workspace.static

        self.source: list[Tensor] | None = None
        self.source_end: Tensor | None = None  # None where no source is padded
        if network.encoder:
            rows = Rows.padded(sources, network.device)
            hidden = network.bridge(network.encoder.read(rows).hidden)
            shape = 2, batch, config.heads, width, config.head_size
            self.source = [
                workspace.hold(f"source {index}", block.cross.keys(hidden), shape)
                for index, block in enumerate(cast(Sequence[Block], decoder.blocks))
            ]
            if len(set(map(len, sources))) > 1 or workspace.static:
                self.source_end = workspace.hold("source end", rows.end[:, :1], (batch, 1))

    def step(self, tokens: Tensor | None) -> Tensor:
        if tokens is None:
            return self.open()
        if not isinstance(self.workspace, StaticWorkspace):
            return self.write(tokens[:, None], self.start)
        self.tokens[: self.rows] = tokens
        self.length += 1
        return self.workspace.replay("step", self.static_step, self.network)[: self.rows].clone()

    def static_step(self) -> Tensor:
        logits = self.run(self.tokens[:, None], self.column, self.start)
        self.column.add_(1)
        return logits

    def open(self) -> Tensor:
        """The prefix runs once for each source, and its beams then copy it. One token is quicker replayed."""
        if self.workspace.static and self.opening.shape[1] == 1:
            return self.step(self.opening.repeat_interleave(self.beams)[: self.rows])
        logits = self.write(self.opening, self.start[:: self.beams])
        self.column.fill_(self.length)
        self.reorder([row // self.beams for row in range(self.rows)])
        return logits.repeat_interleave(self.beams, 0)[: self.rows]

    def write(self, tokens: Tensor, start: Tensor) -> Tensor:
        first, self.length = self.length, self.length + tokens.shape[1]
        return self.run(tokens, torch.arange(first, self.length, device=tokens.device)[None], start)

    def run(self, tokens: Tensor, columns: Tensor, start: Tensor) -> Tensor:
        """The logits after `tokens` [B, L], which go in `columns` [1, L] of rows that begin at `start` [B, 1]."""
        decoder, (rows, count) = self.network.decoder, tokens.shape
        masks = decoder.masks(columns, start, columns + 1) if self.masked or count > 1 else Masks(None)
        if self.source_end is not None:
            end = self.source_end.expand(-1, rows * count // len(self.source_end))
            masks = masks._replace(source=spans((torch.zeros_like(end), end)))
        positions = (columns - start).clamp(min=0)
        x = decoder.embed(tokens, positions)
        return self.network.head(self.cache.extend(x, positions, masks, columns[0], self.length, self.source)[:, -1])

    def select(self, rows: Sequence[int]) -> None:
        if len(rows) < self.rows:
            workspace, order = self.workspace, send(rows, self.start.device)
            staying = order[:: self.beams] // self.beams
            self.rows, self.start = len(rows), workspace.select(self.start, order, idle=self.slots)
            if self.source:
                self.source = [workspace.select(keys, staying, dim=1) for keys in self.source]
            if self.source_end is not None:
                self.source_end = workspace.select(self.source_end, staying)
        self.reorder(rows)

    def reorder(self, rows: Sequence[int]) -> None:
        order, keys, writers = torch.tensor(rows), self.cache.keys, self.writers[:, : self.length]
        new, slots = (writers[order] != writers[: len(rows)]).nonzero().unbind(1)
        if len(new):
            new, old, slots = send(torch.stack([new, order[new], slots]), keys.device)
            keys[:, :, new, :, slots] = keys[:, :, old, :, slots]
            writers[: len(rows)] = writers[order]
