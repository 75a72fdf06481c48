"""The aligned decoder: the encoder's own layers, with a LoRA, writing at the positions of a blank.

Its two kinds of row come from UniLMv2's pseudo-masks (Bao et al. 2020) and s2s-ft (Bao et al. 2021), after XLNet's
two streams (Yang et al. 2019). Token k of a blank has a *query* row, which predicts it, and a *content* row, which
shows it to later rows. Both stand at the position of the blank's first mask plus k. A row attends to the encoder's
keys of its layer, to earlier content rows, and to itself.

A blank's last token is END, the id after the vocabulary's last. Its content row is the source token after the blank.

The length of a run of masks says what it stands for. Each three are a blank of unknown length. Eight are a
continuation, which never ends. Any other number is one blank of about that many tokens.
"""

import copy
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hybrid.nn.lora import add_lora
from hybrid.nn.network import IGNORED
from hybrid.nn.stack import Stack

MASKS = 3  # mask tokens for a blank of unknown length
CONTINUATION_MASKS = 8
HORIZON = 32  # tokens of a blank that have a learned vector of their own


def masks_for(tokens: float) -> int:
    """The nearest run of masks that says a length."""
    runs = (run for run in range(1, HORIZON + 1) if run % MASKS and run != CONTINUATION_MASKS)
    return min(runs, key=lambda run: abs(run - tokens))


class Blank(NamedTuple):
    start: int  # its first mask in the source
    masks: int
    following: int  # the token after its last; `IGNORED` in a continuation


def find_blanks(source: Sequence[int], mask: int | None) -> list[Blank]:
    blanks = []
    for is_mask, group in groupby(range(len(source)), lambda at: source[at] == mask):
        run = list(group)
        masks = len(run) if len(run) % MASKS else MASKS
        for start in run[::masks] if is_mask else ():
            blanks.append(Blank(start, masks, IGNORED if masks == CONTINUATION_MASKS else source[start + masks]))
    return blanks


def are_continued(sources: Sequence[Sequence[int]], mask: int | None) -> bool:
    """Whether each has a continuation and no other blank, so that none can write END."""
    return all([blank.following for blank in find_blanks(source, mask)] == [IGNORED] for source in sources)


class TargetPlaces(NamedTuple):
    """Where target tokens stand. All fields have one shape."""

    k: Tensor  # the token's index in its blank
    positions: Tensor
    following: Tensor  # the source token after the blank; `IGNORED` in a continuation


class AlignedDecoder(nn.Module):
    """Its stack shares the encoder's weights. The rest of its weights are the adapter."""

    def __init__(self, encoder: Stack, rank: int) -> None:
        super().__init__()
        self.stack = copy.deepcopy(encoder, {id(weight): weight for weight in encoder.parameters()})
        self.stack.decodes = True
        add_lora(self.stack, rank)
        zeros, width = partial(encoder.tokens.weight.new_zeros, dtype=encoder.dtype), encoder.config.width
        self.content = nn.Parameter(zeros(width))
        self.query = nn.Parameter(zeros(HORIZON + 1, width))
        self.end_hidden = nn.Parameter(zeros(width))
        self.end_length = nn.Parameter(zeros(HORIZON + 1))
        self.end_following = nn.Parameter(zeros(1) + 0.03)

    def content_rows(self, tokens: Tensor, places: TargetPlaces) -> Tensor:
        tokens = torch.where(tokens == self.stack.config.vocabulary, places.following, tokens)
        return self.stack.embed(tokens, places.positions) + self.content

    def query_rows(self, mask: int, places: TargetPlaces) -> Tensor:
        masks = torch.full_like(places.k, mask)
        return self.stack.embed(masks, places.positions) + F.embedding(places.k.clamp(max=HORIZON), self.query)

    def ending(
        self, hidden: Tensor, following_logprob: Tensor, places: TargetPlaces, addend: Tensor | float = 0.0
    ) -> tuple[Tensor, Tensor]:
        """The log-probabilities that the blank ends here and that it goes on.

        The strongest sign of an end is that the text after the blank could come next. The factors of 10 let the few
        weights that they scale learn faster than the rest.
        """
        logit = (
            0.3 * (hidden * self.end_hidden).sum(-1)
            + 10 * self.end_length[places.k.clamp(max=HORIZON)]
            + 10 * self.end_following * (following_logprob.clamp(min=-15) + 4)
            + (addend - 0.7)
        )
        logit = logit.float().masked_fill((places.k == 0) | (places.following == IGNORED), -torch.inf)
        return F.logsigmoid(logit), F.logsigmoid(-logit)
