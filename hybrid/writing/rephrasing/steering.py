"""Steer a search towards saying all that a phrase says, in other words.

Left alone, a small model copies the phrase. Charged for copying, it stops early or skips the hard part. So it is also
paid for each content word of the phrase that it covers, whether by that word or by one like it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from hybrid.writing.rephrasing.agreement import Agreement
from hybrid.writing.rephrasing.likeness import FUNCTION_WORDS, WordVectors, content_words, words_of


class Prices(NamedTuple):
    """In nats."""

    covered: float  # paid for each content word that is covered
    skipped: float  # charged for each that is passed over, until it is covered
    copied: float  # charged for each that is copied, and a quarter of that for a function word
    run: float  # charged besides, where the word before it is the same too
    echoed: float  # charged for a content word of the text round the phrase


class Phrase:
    """What steering needs to know of the original."""

    def __init__(self, agreement: Agreement, vectors: WordVectors) -> None:
        near = agreement.selection.near(6, 8)
        self.vectors, self.kept = vectors, agreement.kept
        self.words, self.content = set(agreement.words), content_words(near.words)
        self.pairs = set(pairwise(["", *agreement.words]))
        self.around = set(words_of(f"{near.before} {near.after}")) - self.words - FUNCTION_WORDS
        self._matches: dict[str, list[tuple[int, float]]] = {}

    def look_up(self, words: Sequence[str]) -> None:
        """Work out the `matches` of many words at once."""
        new = [word for word in dict.fromkeys(words) if word not in self._matches]
        for word, row in zip(new, self.vectors.matches(new, self.content).tolist() if new else (), strict=True):
            if word in self.content:
                row = [float(word == own) for own in self.content]
            elif word in FUNCTION_WORDS or not word:
                row = []
            self._matches[word] = [
                (at, match) for at, match in enumerate(row) if match and (word == self.content[at] or self._is_free(at))
            ]

    def matches(self, word: str) -> list[tuple[int, float]]:
        """The content words that it can stand for, by their places, and how well."""
        return self._matches[word]

    def _is_free(self, at: int) -> bool:
        return self.content[at] not in self.kept


@dataclass(frozen=True, slots=True)
class Progress:
    """An answer so far. Its last word may still grow, and is then counted anew from `earlier`."""

    phrase: Phrase
    prices: Prices
    covered: tuple[float, ...]  # for each content word, from 0 to 1
    earlier: "Progress | None" = None
    word: str = ""
    charges: float = 0.0
    worth: float = 0.0

    @classmethod
    def start(cls, phrase: Phrase, prices: Prices) -> "Progress":
        return cls(phrase, prices, (0.0,) * len(phrase.content))

    def following(self, pieces: Sequence[str]) -> list["Progress"]:
        steps = [self._step(piece.lower().replace("’", "'")) for piece in pieces]
        self.phrase.look_up([word for _, word in steps])
        return [base.then(word) for base, word in steps]

    def through(self, text: str) -> "Progress":
        words, progress = words_of(text), self
        self.phrase.look_up(words)
        for word in words:
            progress = progress.then(word)
        return progress

    def then(self, word: str) -> "Progress":
        phrase, prices, covered, charges = self.phrase, self.prices, list(self.covered), self.charges
        if word in phrase.words and word not in phrase.kept:
            charges += prices.copied * (0.25 if word in FUNCTION_WORDS else 1.0)
            charges += prices.run * ((self.word, word) in phrase.pairs)
        charges += prices.echoed * (word in phrase.around)
        # It covers the word that it adds most to. Of two that are nearly level, that is the earlier.
        gains = [(match - covered[at] - 0.02 * at, at, match) for at, match in phrase.matches(word)]
        if gains := [each for each in gains if each[2] > covered[each[1]]]:
            _, at, match = max(gains)
            covered[at] = match
        reached = max((at for at, share in enumerate(covered) if share > 0.5), default=0)
        skipped = sum(max(0.0, 1 - 2 * share) for share in covered[:reached])
        worth = prices.covered * sum(covered) - prices.skipped * skipped - charges
        return Progress(phrase, prices, tuple(covered), self, word, charges, worth)

    def _step(self, piece: str) -> tuple["Progress", str]:
        """The word that this token starts or continues, and the answer before that word."""
        if self.earlier and self.word and (piece[:1].isalnum() or piece[:1] == "'"):
            return self.earlier, self.word + piece
        return self, "".join(filter(str.isalnum, piece))
