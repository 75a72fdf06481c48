"""What may be written next: bans, forced tokens and penalties, as transformers applies them."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from hybrid.decoding.settings import Decoding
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

    def apply(self, scores: Tensor, hypotheses: Sequence[Hypothesis]) -> Tensor:
        """Change the scores [B, V] of each hypothesis's next token, in place."""
        settings = self.settings
        if len(self.banned):
            scores.index_fill_(1, self.banned, -torch.inf)
        # Rows and tokens, gathered so that a rule costs a device the same few launches for any number of hypotheses.
        barred: list[tuple[int, int]] = []
        for row, hypothesis in enumerate(hypotheses):
            barred += [(row, token) for token in hypothesis.repeating(settings.no_repeat_ngram)]
            if self.end is not None and len(hypothesis.tokens) < settings.min_tokens:
                barred.append((row, self.end))
        if settings.repetition_penalty != 1:
            places, factor = send(_seen(hypotheses), scores.device).unbind(), settings.repetition_penalty
            old = scores[places]
            scores[places] = torch.where(old < 0, old * factor, old / factor)
        if barred:  # assigning a Python number would copy it to the device, and wait
            scores[send(barred, scores.device).unbind(1)] = scores.new_full((), -torch.inf)
        for row, hypothesis in enumerate(hypotheses):
            for forced, at in (settings.first_token, 0), (settings.last_token, settings.max_tokens - 1):
                if forced is not None and len(hypothesis.tokens) == at:
                    scores[row].fill_(-torch.inf)[forced].zero_()
        return scores


def _seen(hypotheses: Sequence[Hypothesis]) -> Tensor:
    """[2, N]: the row and the id of every token that each hypothesis has. Some come twice."""
    tokens = [np.concatenate([hypothesis.distinct, np.array(hypothesis.recent, np.int64)]) for hypothesis in hypotheses]
    rows = np.repeat(np.arange(len(hypotheses)), [len(each) for each in tokens])
    return torch.from_numpy(np.stack([rows, np.concatenate(tokens)]))
