"""Decoding with the aligned decoder on the CPU engine, where a source's beams share one tree of keys and values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hybrid.decoding.session import Session
from hybrid.kinds.aligned.decoder import Blank, TargetPlaces, find_blanks
from hybrid.kinds.aligned.network import AlignedNetwork
from hybrid.kinds.aligned.session import AlignedSession, Scores
from hybrid.nn.rows import Rows
from hybrid.nn.stack import AttentionMasks
from hybrid.runtime.kv_cache import KVCache
from hybrid.runtime.runtime import Runtime
from hybrid.runtime.workspace import Sizes, Workspace

QUERY = -1  # in place of a content row's token


class Beam(NamedTuple):
    slots: tuple[int, ...] = ()  # of its content rows
    blank: int = 0
    k: int = 0  # its next token's index in that blank


class Row(NamedTuple):
    token: int
    beam: Beam  # as it is before that token


class Text:
    """A source's slots: its own tokens, and then a content row for each distinct token that a beam wrote."""

    def __init__(self, source: Sequence[int], mask: int, slots: int) -> None:
        self.blanks = [*find_blanks(source, mask), Blank(0, 0, 0)]  # with a spare, for a beam past its last blank
        self.length = self.used = len(source)
        self.reach = np.arange(slots)  # the furthest position of each slot's token and of those that its beam wrote

    def place(self, beam: Beam) -> tuple[int, int, int]:
        """The `TargetPlaces` of its next token."""
        blank = self.blanks[beam.blank]
        return beam.k, blank.start + beam.k, blank.following

    def write(self, row: Row, end: int) -> Beam:
        slots, blank, k = row.beam
        self.reach[self.used] = max(self.place(row.beam)[1], self.reach[slots[-1]] if slots else 0)
        slots, self.used = (*slots, self.used), self.used + 1
        return Beam(slots, min(blank + 1, len(self.blanks) - 1), 0) if row.token == end else Beam(slots, blank, k + 1)

    def mark(self, beam: Beam, window: int, whole: np.ndarray, local: np.ndarray) -> None:
        """Mark the earlier slots that a row of this beam sees."""
        position, slots = self.place(beam)[1], np.array(beam.slots, np.int64)
        whole[: self.length] = whole[slots] = True
        local[max(0, position - window) : min(self.length, position + window + 1)] = True
        local[slots] = self.reach[slots] >= position - window


class AlignedTreeSession:
    """A pass has each text's new content rows, then its query rows, whose slots the next pass takes, and then padding.

    So nothing is copied when beams are reordered, and attention reads only the slots that are in use. The number of
    beams may change from step to step.
    """

    def __init__(
        self, runtime: Runtime[AlignedNetwork], sources: Sequence[Sequence[int]], beams: int, steps: int, scores: Scores
    ) -> None:
        network, slots = runtime.network, max(map(len, sources)) + beams * (steps + 2)
        self.network, self.scores = network, scores
        self.texts = [Text(source, network.mask, slots) for source in sources]
        self.beams = [(text, Beam()) for text in self.texts for _ in range(beams)]
        workspace = Workspace(Sizes(len(sources), slots, steps), network.device)
        self.cache = KVCache(runtime, network.decoder.stack, workspace, len(sources), slots)
        rows = Rows.padded(sources, network.device)
        encoded = network.encoder.read(rows, keep=True, wanted=torch.zeros_like(rows.tokens, dtype=torch.bool))
        for layer, kv in zip(self.cache.kv, encoded.kv, strict=True):
            layer[:, :, :, : kv.shape[3]] = kv

    def step(self, tokens: Tensor | None) -> Tensor:
        first_slots = [text.used for text in self.texts]
        rows: dict[Text, list[Row]] = {text: [] for text in self.texts}
        if tokens is not None:
            moves = [(text, Row(token, beam)) for (text, beam), token in zip(self.beams, tokens.tolist(), strict=True)]
            after = {}
            for text, row in dict.fromkeys(moves):
                rows[text].append(row)
                after[text, row] = text.write(row, self.network.end)
            self.beams = [(text, after[text, row]) for text, row in moves]
        queries = {}
        for text, beam in dict.fromkeys(self.beams):
            queries[text, beam] = self.texts.index(text), len(rows[text])
            rows[text].append(Row(QUERY, beam))

        hidden, places = self.run(list(rows.values()), first_slots)
        asked = torch.tensor([queries[each] for each in self.beams]).unbind(1)
        return self.scores(hidden[asked], TargetPlaces(*(field[asked] for field in places)))

    def run(self, rows: Sequence[Sequence[Row]], first_slots: Sequence[int]) -> tuple[Tensor, TargetPlaces]:
        """The last states [B, L, W] of each text's rows, and their places [B, L]."""
        decoder, length = self.network.decoder, max(map(len, rows))
        slots = np.array(first_slots)[:, None] + np.arange(length)
        whole = slots[..., None] == np.arange(slots.max() + 1)
        local, table = whole.copy(), np.zeros((*slots.shape, 4), np.int64)
        for index, (text, own) in enumerate(zip(self.texts, rows, strict=True)):
            for at, (token, beam) in enumerate(own):
                table[index, at] = token, *text.place(beam)
                text.mark(beam, decoder.stack.config.window, whole[index, at], local[index, at])

        tokens, *fields = torch.from_numpy(table).unbind(2)
        places = TargetPlaces(*fields)
        masks = AttentionMasks(torch.from_numpy(whole[:, None]), torch.from_numpy(local[:, None]))
        content = decoder.content_rows(tokens.clamp(min=0), places)
        x = decoder.query_rows(self.network.mask, places).where(tokens[..., None] == QUERY, content)
        return self.cache.extend_rows(slice(len(rows)), x, places.positions, masks, torch.from_numpy(slots)), places

    def select(self, rows: Sequence[int]) -> None:
        self.beams = [self.beams[row] for row in rows]
        staying = list(dict.fromkeys(text for text, _ in self.beams))
        for new, text in enumerate(staying):
            if (old := self.texts.index(text)) != new:
                kv = self.cache.kv[..., : text.used, :]
                kv[:, :, new] = kv[:, :, old]
        self.texts = staying


def start_aligned(
    runtime: Runtime[AlignedNetwork], sources: Sequence[Sequence[int]], beams: int, steps: int, scores: Scores
) -> Session:
    return (AlignedTreeSession if runtime.on_engine else AlignedSession)(runtime, sources, beams, steps, scores)
