"""Cached decoding with the aligned decoder. A step is two rows: the last token's content, and the next query."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hybrid.model.aligned_decoder import MASKS, AlignedDecoder, Places
from hybrid.model.cache import Cache
from hybrid.model.network import IGNORED
from hybrid.model.rows import Rows, spans
from hybrid.model.stack import Head, Masks, Stack
from hybrid_kernels import Mask


class AlignedSession:
    """A source's beams lie along the query axis and share its keys.

    The cache holds the source, then `steps` slots for each beam. A query takes the slot after its beam's content rows,
    until the content row of the token that it predicts replaces it.
    """

    def __init__(
        self,
        encoder: Stack,
        decoder: AlignedDecoder,
        head: Head,
        mask: int,
        sources: Sequence[Sequence[int]],
        beams: int,
        steps: int,
    ) -> None:
        self.decoder, self.head, self.mask, self.beams, self.steps = decoder, head, mask, beams, steps
        device = encoder.tokens.weight.device
        rows = Rows.padded(sources, device)
        self.width, self.source_end, self.written = rows.tokens.shape[1], rows.end[:, :1, None], 0
        self.first_slots = self.width + steps * torch.arange(beams, device=device)[:, None]
        self.cache = Cache(decoder.stack, len(sources), self.width + beams * steps)
        for layer, keys in zip(self.cache.keys, encoder.read(rows, keep=True).keys, strict=True):
            layer[..., : self.width, :] = keys

        # For each source, its blanks' first masks and following tokens, with a spare for a row past its last blank.
        starts, following = zip(*(_blanks(source, mask) for source in sources), strict=True)
        self.continuing = all(tokens == [IGNORED] for tokens in following)
        self.starts = Rows.padded([[*each, 0] for each in starts], device).tokens
        self.following = Rows.padded([[*each, 0] for each in following], device).tokens

        # For each beam, [B, K, ·]: its blank, its next token's index there, and the furthest position up to each slot.
        self.blank, self.k = rows.tokens.new_zeros(2, len(sources), beams, 1)
        self.reach = rows.tokens.new_zeros(len(sources), beams, 0)

    def places(self) -> Places:
        start, following = (table.gather(1, self.blank[..., 0])[..., None] for table in (self.starts, self.following))
        return Places(self.k, start + self.k, following)

    def step(self, tokens: Tensor | None) -> Tensor:
        decoder, x, positions = self.decoder, [], []
        if tokens is not None:
            tokens, places = tokens.view_as(self.k), self.places()
            x.append(decoder.content_rows(tokens, places))
            positions.append(places.positions)
            self.reach = torch.cat([self.reach, places.positions], 2).cummax(2).values
            ended = tokens == decoder.stack.config.vocabulary
            self.blank, self.k = self.blank + ended, (self.k + 1) * ~ended
            self.written += 1
        places = self.places()
        x.append(decoder.query_rows(self.mask, places))
        at = torch.cat([*positions, places.positions], 2)
        slots = self.first_slots + torch.arange(self.written + 1 - len(x), self.written + 1, device=at.device)
        used = self.width + (self.beams - 1) * self.steps + self.written + 1
        masks = self.masks(at, slots)
        hidden = self.cache.extend(torch.cat(x, 2).flatten(1, 2), at.flatten(1), masks, slots.flatten(), used)
        hidden = hidden.unflatten(1, (self.beams, -1))[:, :, -1].flatten(0, 1)

        logits = self.head(hidden)
        if self.continuing:
            return logits
        logprobs, places = logits.log_softmax(1), Places(*(field.flatten() for field in places))
        end, go_on = decoder.ending(hidden, logprobs.gather(1, places.following.clamp(min=0)[:, None])[:, 0], places)
        return torch.cat([logprobs + go_on[:, None], end[:, None]], 1)

    def masks(self, positions: Tensor, slots: Tensor) -> Masks:
        """For rows at `positions` [B, K, R] and `slots` [K, R], where a beam has R rows."""
        stack = self.decoder.stack

        def mask(source: tuple[Tensor, Tensor], first: Tensor) -> Mask:
            a, b, c, d = (bound.expand_as(positions).flatten(1) for bound in (*source, first, slots + 1))
            return spans((a, b), (c, d))

        source, local = (torch.zeros_like(positions), self.source_end), None
        if stack.config.local_layers:
            too_far = (self.reach[:, :, None] < positions[..., None] - stack.config.window).sum(3)
            local = mask(stack.near(positions, *source), self.first_slots + too_far)
        return Masks(mask(source, self.first_slots), local)

    def select(self, rows: Sequence[int]) -> None:
        order = torch.tensor(rows, device=self.k.device).view(-1, self.beams)
        self.blank, self.k, self.reach = (state.flatten(0, 1)[order] for state in (self.blank, self.k, self.reach))
        if len(order) < len(self.starts):
            staying = order[:, 0] // self.beams
            self.cache.keys[:, :, : len(staying)] = self.cache.keys[:, :, staying]
            self.starts, self.following = self.starts[staying], self.following[staying]
            self.source_end = self.source_end[staying]
        if self.beams > 1:
            slots = self.cache.keys[:, :, : len(order), :, self.width :].unflatten(4, (self.beams, self.steps))
            written = slots[..., : self.written, :].movedim((2, 4), (0, 1))
            written[:] = written[torch.arange(len(order), device=order.device)[:, None], order % self.beams]


def _blanks(source: Sequence[int], mask: int) -> tuple[list[int], list[int]]:
    """Each blank's first mask, and the token after its last."""
    masks = [index for index, token in enumerate(source) if token == mask]
    if len(masks) % MASKS:
        return masks[:1], [IGNORED]
    return masks[::MASKS], [source[index + MASKS] for index in masks[::MASKS]]
