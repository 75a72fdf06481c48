"""A frozen encoder with its aligned decoder, and their teacher-forced pass."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from hybrid.kinds.aligned.decoder import CONTINUATION_MASKS, MASKS, AlignedDecoder, TargetPlaces
from hybrid.nn.network import IGNORED, LanguageModel, Output
from hybrid.nn.rows import Rows, spans
from hybrid.nn.stack import AttentionMasks, Head, Stack
from hybrid_kernels import Mask


class AlignedNetwork(LanguageModel):
    encoder: Stack
    own_parts: ClassVar[tuple[str, ...]] = ("decoder.",)

    def __init__(self, encoder: Stack, head: Head, mask: int, rank: int, decoder: AlignedDecoder | None = None) -> None:
        super().__init__()
        self.config, self.mask, self.rank, self.end = encoder.config, mask, rank, encoder.config.vocabulary
        self.encoder, self.head = encoder, head
        self.requires_grad_(False)
        self.decoder = decoder or AlignedDecoder(encoder, rank)

    def forward(self, source: Tensor, source_lengths: Tensor, target: Tensor, target_lengths: Tensor) -> Output:
        count = (target != self.end).sum()
        return Output(-self.logprobs(source, source_lengths, target, target_lengths).sum() / count.clamp(min=1), count)

    def logprobs(self, source: Tensor, source_lengths: Tensor, target: Tensor, target_lengths: Tensor) -> Tensor:
        places, masks = self.locate(source, source_lengths, target, target_lengths)
        hidden, ends = self.queries(Rows.packed(source, source_lengths), target, places, masks), target == self.end
        asked = torch.stack([target.masked_fill(ends, IGNORED), places.following], 1)
        token, following = self.logprobs_of(hidden, asked).T
        end, go_on = self.decoder.ending(hidden, following, places)
        return torch.where(ends, end, go_on + token)

    def next_scores(self, continuing: bool, hidden: Tensor, places: TargetPlaces) -> Tensor:
        """A decoding step's, from its query rows' states: [N, V] and, unless it is `continuing`, END's after those."""
        logits = self.head(hidden)
        if continuing:
            return logits
        logprobs, places = logits.log_softmax(1), TargetPlaces(*(field.flatten() for field in places))
        following = logprobs.gather(1, places.following.clamp(min=0)[:, None])[:, 0]
        end, go_on = self.decoder.ending(hidden, following, places)
        return torch.cat([logprobs + go_on[:, None], end[:, None]], 1)

    def predict(self, source: Tensor, source_lengths: Tensor, target: Tensor, target_lengths: Tensor) -> Tensor:
        places, masks = self.locate(source, source_lengths, target, target_lengths)
        return self.queries(Rows.packed(source, source_lengths), target, places, masks)

    def queries(self, sources: Rows, target: Tensor, places: TargetPlaces, masks: AttentionMasks) -> Tensor:
        """The last hidden state of each query row."""
        encoded = self.encoder.read(sources, keep=True).kv
        x = torch.cat([self.decoder.content_rows(target, places), self.decoder.query_rows(self.mask, places)])
        return self.decoder.stack.after(encoded, x[None], places.positions.repeat(1, 2), masks)[0, len(target) :]

    def locate(
        self, source: Tensor, source_lengths: Tensor, target: Tensor, target_lengths: Tensor
    ) -> tuple[TargetPlaces, AttentionMasks]:
        """Find where each target token stands in its source, and what it may attend to.

        Take one document, "The cat sat on it.", with two blanks of three masks each:

            column        0    1    2  3  4  5    6  7  8  9  10
            source        CLS  The  M  M  M  sat  M  M  M  .  SEP

            target        cat  END  on  it  END
            blank         0    0    1   1   1      which of its document's blanks the token is in
            k             0    1    0   1   2      its index in that blank
            first_mask    2    2    6   6   6      the column where that blank starts
            position      2    3    6   7   8      first_mask + k, counted from the document's start
            following     sat  sat  .   .   .      the source token after the blank

        Every tensor below has an entry for each target token of the packed batch.
        """
        targets = Rows.packed(target, target_lengths)
        index, target_start = targets.columns[0], targets.start[0]
        opens_document = index == target_start
        document = opens_document.cumsum(0) - 1
        source_end = source_lengths.cumsum(0)[document]
        source_start = source_end - source_lengths[document]

        opens_blank = opens_document | (target.roll(1) == self.end)
        k = index - (index * opens_blank).cummax(0).values
        blanks_opened = opens_blank.cumsum(0)
        blank = blanks_opened - blanks_opened[target_start]

        # Number the blanks of the whole batch from 1. Each starts where their running count reaches its number.
        starts_blank, sizes = _blank_starts(source == self.mask)
        blanks_before = F.pad(starts_blank.cumsum(0), (1, 0))
        first_mask = torch.searchsorted(blanks_before, blanks_before[source_start] + blank + 1) - 1

        size = sizes[first_mask]
        following = source[first_mask + size].masked_fill(size == CONTINUATION_MASKS, IGNORED)
        places = TargetPlaces(k, first_mask - source_start + k, following)

        whole, local = _mask(len(source), source_start, source_end, target_start), None
        if self.config.local_layers:
            # Find the first content row within the window. Positions may fall at a new blank, so search their running
            # maximum; the high bits put each document after all of the last one.
            order = (target_start << 32) + places.positions
            first_near = torch.searchsorted(order.cummax(0).values, order - self.config.window)
            local = _mask(len(source), *self.encoder.near(first_mask + k, source_start, source_end), first_near)
        return places, AttentionMasks(whole, local)


def _blank_starts(is_mask: Tensor) -> tuple[Tensor, Tensor]:
    """For each source token, whether a blank starts there, and how many masks it then has.

    A run of 3, 6, 9… masks is blanks of three that touch. Any other run is one blank, whose length it says.
    """
    column = torch.arange(len(is_mask), device=is_mask.device)
    run_start = (column + 1).masked_fill(is_mask, 0).cummax(0).values
    run_end = column.masked_fill(is_mask, len(column)).flip(0).cummin(0).values.flip(0)
    run = run_end - run_start
    sizes = run.masked_fill(run % MASKS == 0, MASKS)
    return is_mask & ((column - run_start) % sizes.clamp(min=1) == 0), sizes


def _mask(source_size: int, source_start: Tensor, source_end: Tensor, first_content: Tensor) -> Mask:
    """A token's two rows each see a stretch of the source, the content rows before the token's, and themselves.

    The rows are all the content rows, then all the query rows. The keys are the source's, then those rows' own.
    """
    index = torch.arange(len(first_content), device=first_content.device)
    itself = source_size + torch.cat([index, len(index) + index])[None]
    start, end, first, last = (bound.repeat(1, 2) for bound in (source_start, source_end, first_content, index))
    return spans((start, end), (source_size + first, source_size + last), (itself, itself + 1))
