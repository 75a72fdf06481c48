"""Decoding with a causal decoder and its KV cache."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from hybrid.kinds.autoregressive.network import AutoregressiveNetwork
from hybrid.nn.rows import Rows, spans
from hybrid.nn.stack import AttentionMasks
from hybrid.runtime.kv_cache import KVCache
from hybrid.runtime.runtime import Runtime
from hybrid.runtime.transfer import send
from hybrid.runtime.workspace import Sizes, StaticWorkspace, borrow

PREFILL = 512  # the most tokens of a prefix in one pass, which holds a score for each of them and each key


class AutoregressiveSession:
    """Prefixes are padded on the left, so that every row writes to the same column of the cache.

    An idle row of a static workspace starts past the cache's end, so it sees nothing and stays at position 0.
    """

    def __init__(
        self,
        runtime: Runtime[AutoregressiveNetwork],
        sources: Sequence[Sequence[int]],
        prefixes: Sequence[Sequence[int]],
        beams: int,
        steps: int,
    ) -> None:
        network = self.network = runtime.network
        self.on_engine = runtime.on_engine
        self.beams, self.rows, self.length = beams, len(sources) * beams, 0
        config, decoder = network.config, network.decoder
        # A causal model's prompt needs no first token, and transformers gives it none.
        openings = [prefix if prefix and not network.encoder else [network.first, *prefix] for prefix in prefixes]
        opening = Rows.padded(openings, network.device, left=True)
        needed = Sizes(len(sources), max(map(len, sources)), opening.tokens.shape[1] + steps)
        workspace = self.workspace = borrow(runtime, decoder, self, needed, kind=beams)
        batch, width, self.slots = workspace.sizes

        self.cache = KVCache(runtime, decoder, workspace, batch * beams, self.slots)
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
            shape = 2, batch, config.kv_heads, width, config.head_size
            layers = enumerate(decoder.source_keys_and_values(hidden))
            self.source = [workspace.hold(f"source {index}", kv, shape) for index, kv in layers]
            if len(set(map(len, sources))) > 1 or workspace.static:
                self.source_end = workspace.hold("source end", rows.end[:, :1], (batch, 1))

    def step(self, tokens: Tensor | None) -> Tensor:
        if tokens is None:
            return self.open()
        if not isinstance(self.workspace, StaticWorkspace):
            return self.write(tokens[:, None], self.start)
        self.tokens[: self.rows] = tokens
        self.length += 1
        return self.workspace.replay("step", self.static_step)[: self.rows].clone()

    def static_step(self) -> Tensor:
        logits = self.run(self.tokens[:, None], self.column, self.start)
        self.column.add_(1)
        return logits

    def open(self) -> Tensor:
        """The prefix runs once for each source, and its beams then copy it. One token is quicker replayed."""
        if self.workspace.static and self.opening.shape[1] == 1:
            return self.step(self.opening.repeat_interleave(self.beams)[: self.rows])
        for part in self.opening.tensor_split(math.ceil(self.opening.shape[1] / PREFILL), 1):
            logits = self.write(part, self.start[:: self.beams])
        self.column.fill_(self.length)
        self.reorder([row // self.beams for row in range(self.rows)])
        return logits.repeat_interleave(self.beams, 0)[: self.rows]

    def write(self, tokens: Tensor, start: Tensor) -> Tensor:
        first, self.length = self.length, self.length + tokens.shape[1]
        return self.run(tokens, torch.arange(first, self.length, device=tokens.device)[None], start)

    def run(self, tokens: Tensor, columns: Tensor, start: Tensor) -> Tensor:
        """The logits after `tokens` [B, L], which go in `columns` [1, L] of rows that begin at `start` [B, 1]."""
        decoder, (rows, count) = self.network.decoder, tokens.shape
        masks = decoder.masks(columns, start, columns + 1) if self.masked or count > 1 else AttentionMasks(None)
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
                self.source = [workspace.select(kv, staying, dim=1) for kv in self.source]
            if self.source_end is not None:
                self.source_end = workspace.select(self.source_end, staying)
        self.reorder(rows)

    def reorder(self, rows: Sequence[int]) -> None:
        order, kv, writers = torch.tensor(rows), self.cache.kv, self.writers[:, : self.length]
        new, slots = (writers[order] != writers[: len(rows)]).nonzero().unbind(1)
        if len(new):
            memory: Any = kv
            moves: Any = send(torch.stack([new, order[new], slots]), kv.device)
            if self.on_engine:  # NumPy copies each head's values at once, and takes half of PyTorch's time
                memory, moves = memory.numpy(), moves.numpy()
            memory[:, :, moves[0], :, moves[2]] = memory[:, :, moves[1], :, moves[2]]
            writers[: len(rows)] = writers[order]
