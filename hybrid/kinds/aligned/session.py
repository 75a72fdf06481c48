"""The aligned decoder's cached steps in PyTorch. Each is two rows: the last token's content, and the next query."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from hybrid.kinds.aligned.decoder import TargetPlaces, are_continued, find_blanks
from hybrid.kinds.aligned.network import AlignedNetwork
from hybrid.nn.rows import Rows, spans
from hybrid.nn.stack import AttentionMasks
from hybrid.runtime.kv_cache import KVCache
from hybrid.runtime.runtime import Runtime
from hybrid.runtime.transfer import send
from hybrid.runtime.workspace import Sizes, StaticWorkspace, borrow
from hybrid_kernels import Mask

UNWRITTEN = 2**30  # the position of an empty slot, which no window leaves behind


Scores = Callable[[Tensor, TargetPlaces], Tensor]  # from the query rows' states [N, W], to what a step gives


class AlignedSession:
    """A source's beams lie along the query axis and share its keys.

    The cache holds the source, then `steps` slots for each beam. A query takes the slot after its beam's content rows,
    until the content row of the token that it predicts replaces it. An idle row of a static workspace writes END
    again and again, and so stays at position 0.
    """

    def __init__(
        self, runtime: Runtime[AlignedNetwork], sources: Sequence[Sequence[int]], beams: int, steps: int, scores: Scores
    ) -> None:
        network = runtime.network
        encoder, decoder, mask = network.encoder, network.decoder, network.mask
        self.decoder, self.scores, self.mask, self.beams = decoder, scores, mask, beams
        self.rows, self.written, self.end = len(sources) * beams, 0, decoder.stack.config.vocabulary
        blanks = [find_blanks(source, mask) for source in sources]
        starts = [[blank.start for blank in each] for each in blanks]
        following = [[blank.following for blank in each] for each in blanks]
        needed, kind = Sizes(len(sources), max(map(len, sources)), steps), (beams, are_continued(sources, mask))
        workspace = self.workspace = borrow(runtime, decoder.stack, self, needed, kind)
        (batch, self.width, self.steps), device = workspace.sizes, workspace.device

        # For each source, its blanks' first masks and following tokens, with a spare for a row past its last blank.
        self.starts, self.following = (
            workspace.hold(name, Rows.padded([[*each, 0] for each in table], device).tokens, (batch, self.width + 1))
            for name, table in (("starts", starts), ("following", following))
        )
        first_slots = self.width + self.steps * torch.arange(beams, device=device)[:, None]
        self.first_slots = workspace.hold("first slots", first_slots, (beams, 1))
        self.cursor = workspace.full("cursor", (1,))  # `written`, where a replayed step can read it

        # For each beam, [B, K, ·]: its blank, its next token's index there, and the position of each slot's token.
        self.blank, self.k = (workspace.full(name, (batch, beams, 1)) for name in ("blank", "k"))
        self.positions = workspace.full("positions", (batch, beams, self.steps), UNWRITTEN)
        self.tokens = workspace.full("tokens", (batch * beams,), self.end)  # what a replayed step writes

        rows = Rows.padded(sources, device)
        self.source_end = workspace.hold("source end", rows.end[:, :1, None], (batch, 1, 1))
        self.cache = KVCache(runtime, decoder.stack, workspace, batch, self.width + beams * self.steps)
        for layer, kv in zip(self.cache.kv, encoder.read(rows, keep=True).kv, strict=True):
            layer[:, : len(sources), :, : kv.shape[3]] = kv

    def places(self) -> TargetPlaces:
        start, following = (table.gather(1, self.blank[..., 0])[..., None] for table in (self.starts, self.following))
        return TargetPlaces(self.k, start + self.k, following)

    def step(self, tokens: Tensor | None) -> Tensor:
        self.written += tokens is not None
        if not isinstance(self.workspace, StaticWorkspace):
            return self.run(tokens)
        if tokens is None:
            name, step = "first step", partial(self.run, None)
        else:
            self.tokens[: self.rows] = tokens
            name, step = "step", partial(self.run, self.tokens)
        return self.workspace.replay(name, step)[: self.rows].clone()

    def run(self, tokens: Tensor | None) -> Tensor:
        """It may be replayed, so it changes the session only by writing in its tensors."""
        decoder, x, positions = self.decoder, [], []
        if tokens is not None:
            tokens, places = tokens.view_as(self.k), self.places()
            x.append(decoder.content_rows(tokens, places))
            positions.append(places.positions)
            self.positions.index_copy_(2, self.cursor, places.positions)
            ended = tokens == self.end
            self.blank.add_(ended).clamp_(max=self.starts.shape[1] - 1)
            self.k.add_(1).masked_fill_(ended, 0)
            self.cursor.add_(1)
        places = self.places()
        x.append(decoder.query_rows(self.mask, places))
        at = torch.cat([*positions, places.positions], 2)
        slots = self.first_slots + self.cursor + torch.arange(1 - len(x), 1, device=at.device)
        used = self.width + (self.beams - 1) * self.steps + self.written + 1
        masks = self.masks(at, slots)
        hidden = self.cache.extend(torch.cat(x, 2).flatten(1, 2), at.flatten(1), masks, slots.flatten(), used)
        return self.scores(hidden.unflatten(1, (self.beams, -1))[:, :, -1].flatten(0, 1), places)

    def masks(self, positions: Tensor, slots: Tensor) -> AttentionMasks:
        """For rows at `positions` [B, K, R] and `slots` [K, R], where a beam has R rows."""
        stack = self.decoder.stack

        def mask(source: tuple[Tensor, Tensor], first: Tensor) -> Mask:
            a, b, c, d = (bound.expand_as(positions).flatten(1) for bound in (*source, first, slots + 1))
            return spans((a, b), (c, d))

        source, local = (torch.zeros_like(positions), self.source_end), None
        if stack.config.local_layers:
            reach = self.positions.cummax(2).values
            too_far = (reach[:, :, None] < positions[..., None] - stack.config.window).sum(3)
            local = mask(stack.near(positions, *source), self.first_slots + too_far)
        return AttentionMasks(mask(source, self.first_slots), local)

    def select(self, rows: Sequence[int]) -> None:
        workspace, order = self.workspace, send(rows, self.k.device)
        self.blank, self.k, self.positions = (
            workspace.select(state.flatten(0, 1), order).unflatten(0, (-1, self.beams))
            for state in (self.blank, self.k, self.positions)
        )
        order = order.view(-1, self.beams)
        if len(rows) < self.rows:
            self.rows, staying = len(rows), order[:, 0] // self.beams
            self.tokens[self.rows :].fill_(self.end)
            self.cache.kv[:, :, : len(staying)] = self.cache.kv[:, :, staying]
            self.starts, self.following, self.source_end = (
                workspace.select(table, staying) for table in (self.starts, self.following, self.source_end)
            )
        if moved := [row for row, old in enumerate(rows) if (row - old) % self.beams]:
            slots = self.cache.kv[:, :, : len(order), :, self.width :].unflatten(4, (self.beams, self.steps))
            written = slots[..., : self.written, :].movedim((2, 4), (0, 1))
            new = send(moved, order.device)
            source, old = new // self.beams, order.flatten()[new] % self.beams
            written[source, new % self.beams] = written[source, old]
