"""What may be written next: bans, forced tokens and penalties, as transformers applies them."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hybrid.decoding.settings import Decoding
from hybrid.errors import HybridError
from hybrid.runtime.transfer import send


@dataclass
class Hypothesis:
    """A text being written. The penalties count its prompt too, and scan only `recent`: the rest is indexed."""

    context: list[int]  # the tokens before `tokens[settled:]` that are still scanned; at first, the whole prompt
    rng: random.Random
    tokens: list[int] = field(default_factory=list)
    done: bool = False
    settled: int = 0  # how many of `tokens` are indexed
    distinct: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # the indexed tokens, once each
    ngrams: dict[tuple[int, ...], set[int]] = field(default_factory=dict)  # last tokens, by the tokens before them
    prompt: list[int] = field(default_factory=list)  # the first `context`

    def __post_init__(self) -> None:
        self.prompt = self.prompt or self.context

    def last(self, count: int) -> tuple[int, ...]:
        """That many of its latest tokens, the prompt's included."""
        return (*self.prompt[-count:], *self.tokens[-count:])[-count:]

    @property
    def recent(self) -> list[int]:
        return self.context + self.tokens[self.settled :]

    def settle(self, ngram: int) -> None:
        """Index the tokens so far. Beams share the index, so this is called only between searches."""
        recent = self.recent
        self.distinct = np.union1d(self.distinct, np.array(recent, np.int64))
        for end in range(ngram - 1, len(recent)) if ngram else ():
            self.ngrams.setdefault(tuple(recent[end - ngram + 1 : end]), set()).add(recent[end])
        self.context, self.settled = recent[max(0, len(recent) - ngram + 1) :], len(self.tokens)

    def repeating(self, ngram: int) -> list[int]:
        """The tokens that would complete an n-gram which the text already has."""
        if not ngram:
            return []
        recent = self.recent
        tail = recent[max(0, len(recent) - ngram + 1) :]
        scanned = [recent[end] for end in range(ngram - 1, len(recent)) if recent[end - ngram + 1 : end] == tail]
        return [*self.ngrams.get(tuple(tail), ()), *scanned]


@dataclass(frozen=True)
class Rules:
    settings: Decoding
    end: int | None  # the token that ends a text, if it can end
    banned: Tensor  # token ids

    @cached_property
    def ends(self) -> tuple[int, ...]:
        return () if self.end is None else self.settings.end_tokens or (self.end,)

    @cached_property
    def never(self) -> Tensor:
        """The tokens that are barred wherever they would stand. A bad word that is just an end isn't."""
        words = self.settings.bad_words_ids
        alone = [word[0] for word in words if len(word) == 1 and word[0] not in self.ends]
        own = [*alone, *self.settings.suppress_tokens]
        return torch.cat([self.banned, send(own, self.banned.device)]) if own else self.banned

    @cached_property
    def bad_endings(self) -> dict[int, dict[tuple[int, ...], list[int]]]:
        """The last tokens of the longer bad words, by how many tokens come before, and then by those."""
        endings: dict[int, dict[tuple[int, ...], list[int]]] = {}
        for *start, last in self.settings.bad_words_ids:
            if start:
                endings.setdefault(len(start), {}).setdefault(tuple(start), []).append(last)
        return endings

    @cached_property
    def token_range(self) -> tuple[int, int]:
        ids = self.settings.token_ids
        return min(ids, default=0), max(ids, default=0)

    def barred_after(self, hypothesis: Hypothesis) -> list[int]:
        settings, written = self.settings, len(hypothesis.tokens)
        barred = hypothesis.repeating(settings.no_repeat_ngram)
        for count, endings in self.bad_endings.items():
            barred += endings.get(hypothesis.last(count), ())
        if written < settings.min_tokens:
            barred += self.ends
        if written == (0 if settings.first_token is None else 1):
            barred += settings.begin_suppress_tokens
        return barred

    def apply(self, scores: Tensor, hypotheses: Sequence[Hypothesis]) -> Tensor:
        """Change the scores [B, V] of each hypothesis's next token, in place."""
        settings = self.settings
        lowest, highest = self.token_range
        if lowest < 0 or highest >= scores.shape[1]:
            wrong = lowest if lowest < 0 else highest
            raise HybridError(f"A setting names the token {wrong}. This model's are 0 to {scores.shape[1] - 1}.")
        # Rows and tokens, gathered so that a rule costs the same few operations for any number of hypotheses.
        barred = [(row, token) for row, hypothesis in enumerate(hypotheses) for token in self.barred_after(hypothesis)]
        seen = _seen(hypotheses) if settings.repetition_penalty != 1 else np.empty((2, 0), np.int64)
        places = np.array(barred, np.int64).reshape(-1, 2).T
        if scores.is_cpu:  # where NumPy's small operations take a fraction of PyTorch's time
            self._penalise(scores.numpy(), self.never.numpy(), seen, places, -np.inf)
        else:  # assigning a Python number would copy it to the device, and wait
            sent_seen, sent_places = (send(torch.from_numpy(each), scores.device) for each in (seen, places))
            self._penalise(scores, self.never, sent_seen, sent_places, scores.new_full((), -torch.inf))
        for row, hypothesis in enumerate(hypotheses):
            for forced, at in (settings.first_token, 0), (settings.last_token, settings.max_tokens - 1):
                if forced is not None and len(hypothesis.tokens) == at:
                    scores[row].fill_(-torch.inf)[forced].zero_()
        return scores

    def _penalise(self, scores: Any, never: Any, seen: Any, barred: Any, lowest: Any) -> None:
        """With NumPy's arrays or with tensors. `seen` and `barred` are [2, N]: rows, and tokens."""
        if len(never):
            scores[:, never] = lowest
        if seen.shape[1]:
            old, factor = scores[seen[0], seen[1]], self.settings.repetition_penalty
            scores[seen[0], seen[1]] = old.clip(max=0) * factor + old.clip(min=0) / factor
        if barred.shape[1]:
            scores[barred[0], barred[1]] = lowest


def _seen(hypotheses: Sequence[Hypothesis]) -> np.ndarray:
    """[2, N]: the row and the id of every token that each hypothesis has. Some come twice."""
    tokens = [np.concatenate([hypothesis.distinct, np.array(hypothesis.recent, np.int64)]) for hypothesis in hypotheses]
    rows = np.repeat(np.arange(len(hypotheses)), [len(each) for each in tokens])
    return np.stack([rows, np.concatenate(tokens)])
