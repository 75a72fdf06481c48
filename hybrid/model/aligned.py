"""A frozen encoder with its aligned decoder, and their teacher-forced pass."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hybrid.model.aligned_decoder import MASKS, AlignedDecoder, Places
from hybrid.model.aligned_session import AlignedSession
from hybrid.model.masked import Masked
from hybrid.model.network import IGNORED, Network, Output, Session
from hybrid.model.rows import Rows, spans
from hybrid.model.stack import Masks, Stack
from hybrid_kernels import Mask


class Aligned(Network):
    kind = "aligned"
    encoder: Stack

    def __init__(self, masked: Masked, rank: int) -> None:
        super().__init__()
        self.config, self.mask, self.rank = masked.config, masked.mask, rank
        self.encoder, self.head = masked.encoder, masked.head
        self.requires_grad_(False)
        self.decoder = AlignedDecoder(self.encoder, rank)
        self.end = self.config.vocabulary

    def adapter(self) -> dict[str, nn.Parameter]:
        """The weights that the decoder adds to the encoder's."""
        return {name: weight for name, weight in self.named_parameters() if name.startswith("decoder.")}

    def forward(self, source: Tensor, source_lengths: Tensor, target: Tensor, target_lengths: Tensor) -> Output:
        count = (target != self.end).sum()
        return Output(-self.logprobs(source, source_lengths, target, target_lengths).sum() / count.clamp(min=1), count)

    def logprobs(self, source: Tensor, source_lengths: Tensor, target: Tensor, target_lengths: Tensor) -> Tensor:
        places, masks = self.locate(source, source_lengths, target, target_lengths)
        hidden, ends = self.queries(Rows.packed(source, source_lengths), target, places, masks), target == self.end
        token, following = self.chosen(hidden, torch.stack([target.masked_fill(ends, IGNORED), places.following], 1)).T
        end, go_on = self.decoder.ending(hidden, following, places)
        return torch.where(ends, end, go_on + token)

    def predict(self, source: Tensor, source_lengths: Tensor, target: Tensor, target_lengths: Tensor) -> Tensor:
        places, masks = self.locate(source, source_lengths, target, target_lengths)
        return self.queries(Rows.packed(source, source_lengths), target, places, masks)

    def queries(self, sources: Rows, target: Tensor, places: Places, masks: Masks) -> Tensor:
        """The last hidden state of each query row."""
        encoded = self.encoder.read(sources, keep=True).keys
        x = torch.cat([self.decoder.content_rows(target, places), self.decoder.query_rows(self.mask, places)])
        past = [partial(_after, keys) for keys in encoded]
        return self.decoder.stack(x[None], places.positions.repeat(1, 2), masks, past).hidden[0, len(target) :]

    def locate(
        self, source: Tensor, source_lengths: Tensor, target: Tensor, target_lengths: Tensor
    ) -> tuple[Places, Masks]:
        """Match the targets' blanks to the sources' masks. Rows are content, then queries; keys start with source."""
        targets = Rows.packed(target, target_lengths)
        index = targets.columns[0]
        opens = (targets.positions[0] == 0) | (target.roll(1) == self.end)
        k = index - (index * opens).cummax(0).values
        ends = source_lengths.cumsum(0)
        start, end = torch.stack([ends - source_lengths, ends])[:, (targets.positions[0] == 0).cumsum(0) - 1]
        masks = F.pad((source == self.mask).cumsum(0), (1, 0))  # before each token
        earlier = opens.cumsum(0) - opens.cumsum(0)[targets.start[0]]  # blanks of the same document
        blank = torch.searchsorted(masks, masks[start] + MASKS * earlier + 1) - 1
        following = source[blank + MASKS].masked_fill((masks[end] - masks[start]) % MASKS > 0, IGNORED)
        places = Places(k, blank - start + k, following)

        def mask(start: Tensor, end: Tensor, first: Tensor) -> Mask:
            itself = len(source) + torch.arange(2 * len(target), device=target.device)[None]
            start, end, first, last = (bound.repeat(1, 2) for bound in (start, end, first, index))
            return spans((start, end), (len(source) + first, len(source) + last), (itself, itself + 1))

        local = None
        if self.config.local_layers:
            # Positions restart at each blank and document. This order never falls, and keeps documents apart.
            order = (targets.start[0] << 32) + places.positions
            first = torch.searchsorted(order.cummax(0).values, order - self.config.window)
            local = mask(*self.encoder.near(blank + k, start, end), first)
        return places, Masks(mask(start, end, targets.start[0]), local)

    def start(
        self, sources: Sequence[Sequence[int]], prefixes: Sequence[Sequence[int]], beams: int, steps: int
    ) -> Session:
        return AlignedSession(self.encoder, self.decoder, self.head, self.mask, sources, beams, steps)

    def cache_slots(self, source: int, prefix: int, beams: int, steps: int) -> int:
        return source + beams * steps


def _after(encoded: Tensor, keys: Tensor) -> Tensor:
    return torch.cat([encoded, keys], 3)
