"""What may be written next: bans, forced tokens and penalties, as transformers applies them."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from hybrid.decoding.settings import Decoding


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
        scores.index_fill_(1, self.banned, -torch.inf)
        for row, draft in zip(scores, drafts, strict=True):
            written, history = len(draft.tokens), draft.context + draft.tokens
            if settings.repetition_penalty != 1 and history:
                seen = torch.tensor(list(set(history)), device=row.device)
                factor = settings.repetition_penalty
                row[seen] = torch.where(row[seen] < 0, row[seen] * factor, row[seen] / factor)
            if repeats := repeating(history, settings.no_repeat_ngram):
                row[repeats] = -torch.inf
            if self.end is not None and written < settings.min_tokens:
                row[self.end] = -torch.inf
            for forced, at in (settings.first_token, 0), (settings.last_token, settings.max_tokens - 1):
                if forced is not None and written == at:
                    row.fill_(-torch.inf)[forced] = 0
        return scores


def repeating(history: list[int], size: int) -> list[int]:
    """The tokens that would complete an n-gram which the history already has."""
    if not 0 < size <= len(history):
        return []
    tail = history[len(history) - size + 1 :]
    return [history[at] for at in range(size - 1, len(history)) if history[at - size + 1 : at] == tail]
