"""What may be written next: bans, forced tokens and penalties, as transformers applies them."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from hybrid.decoding.settings import Decoding
from hybrid.model.transfer import send


@dataclass
class Draft:
    """A text being written."""

    context: list[int]  # earlier tokens, which the penalties count too
    rng: random.Random
    tokens: list[int] = field(default_factory=list)
    done: bool = False


@dataclass(frozen=True)
class Rules:
    settings: Decoding
    end: int | None  # the token that ends a text, if it can end
    banned: Tensor  # token ids

    def apply(self, scores: Tensor, drafts: Sequence[Draft]) -> Tensor:
        """Change the scores [B, V] of each draft's next token, in place."""
        settings = self.settings
        if len(self.banned):
            scores.index_fill_(1, self.banned, -torch.inf)
        # Rows and tokens, gathered so that a rule costs a device the same few launches for any number of drafts.
        seen: list[tuple[int, int]] = []
        barred: list[tuple[int, int]] = []
        for row, draft in enumerate(drafts):
            history = draft.context + draft.tokens
            if settings.repetition_penalty != 1:
                seen += [(row, token) for token in set(history)]
            barred += [(row, token) for token in repeating(history, settings.no_repeat_ngram)]
            if self.end is not None and len(draft.tokens) < settings.min_tokens:
                barred.append((row, self.end))
        if seen:
            places, factor = send(seen, scores.device).unbind(1), settings.repetition_penalty
            old = scores[places]
            scores[places] = torch.where(old < 0, old * factor, old / factor)
        if barred:  # assigning a Python number would copy it to the device, and wait
            scores[send(barred, scores.device).unbind(1)] = scores.new_full((), -torch.inf)
        for row, draft in enumerate(drafts):
            for forced, at in (settings.first_token, 0), (settings.last_token, settings.max_tokens - 1):
                if forced is not None and len(draft.tokens) == at:
                    scores[row].fill_(-torch.inf)[forced].zero_()
        return scores


def repeating(history: list[int], size: int) -> list[int]:
    """The tokens that would complete an n-gram which the history already has."""
    if not 0 < size <= len(history):
        return []
    tail = history[len(history) - size + 1 :]
    return [history[at] for at in range(size - 1, len(history)) if history[at - size + 1 : at] == tail]
