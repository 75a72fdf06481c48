"""Steer a search towards saying all that a phrase says, in other words.

Left alone, a small model copies the phrase. Charged for copying, it stops early or skips the hard part. So it is also
paid for each content word of the phrase that it covers, whether by that word or by one like it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from hybrid.writing.rephrasing.agreement import Agreement
from hybrid.writing.rephrasing.likeness import FUNCTION_WORDS, stem, words_of
from hybrid.writing.rephrasing.matching import Matcher

FAINT = 0.05  # a match that isn't worth counting
UNWANTED = 3.0  # nats for a content word of the text round the phrase, or for a pronoun that it lacks


class Prices(NamedTuple):
    """In nats."""

    behind: float  # for each content word that the original had covered by this length, and the answer hasn't
    skipped: float  # for each that is passed over, until it is covered
    added: float  # for each content word that covers none
    copied: float  # for each word that is copied, beyond the free share. A function word counts as half
    free: float  # the share of an answer's words that it may copy for nothing


class Phrase:
    """What steering needs to know of the original."""

    def __init__(self, agreement: Agreement, matcher: Matcher) -> None:
        near = agreement.selection.near(6, 8)
        self.matcher, self.kept = matcher, agreement.kept
        self.words, self.content = set(agreement.words), matcher.content
        self.stems = set(map(stem, self.content))
        self.due = list(accumulate(word in self.content for word in agreement.words))  # content words, by length
        around = set(words_of(f"{near.before} {near.after}")) - self.words - FUNCTION_WORDS
        self.unwanted = around | agreement.strangers
        self._matches: dict[str, list[tuple[int, float]]] = {}

    def look_up(self, words: Sequence[str]) -> None:
        """Work out the `matches` of many words at once."""
        new = [word for word in dict.fromkeys(words) if word not in self._matches]
        for word, row in zip(new, self.matcher.matches(new).tolist() if new else (), strict=True):
            if word in self.content:
                row = [float(word == own) for own in self.content]
            elif word in FUNCTION_WORDS or not word:
                row = []
            self._matches[word] = [
                (at, match)
                for at, match in enumerate(row)
                if match > FAINT and (word == self.content[at] or self._is_free(at))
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
    written: int = 0  # words
    copies: float = 0.0
    charges: float = 0.0  # nats that no later word can win back
    worth: float = 0.0

    @classmethod
    def start(cls, phrase: Phrase, prices: Prices) -> "Progress":
        return cls(phrase, prices, (0.0,) * len(phrase.content))

    def following(self, pieces: Sequence[str]) -> list["Progress"]:
        steps = [self._step(piece.lower().replace("’", "'")) for piece in pieces]
        self.phrase.look_up([word for _, word in steps])
        return [base.then(word) for base, word in steps]

    def then(self, word: str) -> "Progress":
        phrase, prices, covered = self.phrase, self.prices, list(self.covered)
        written, copies = self.written + bool(word), self.copies
        if word in phrase.words and word not in phrase.kept:
            copies += 0.5 if word in FUNCTION_WORDS else 1.0
        elif word not in phrase.words and stem(word) in phrase.stems:
            copies += 0.5
        # It covers the word that it adds most to. Of two that are nearly level, that is the earlier.
        gains = [(match - covered[at] - 0.02 * at, at, match - covered[at]) for at, match in phrase.matches(word)]
        _, at, gain = max((each for each in gains if each[2] > 0), default=(0.0, 0, 0.0))
        covered[at] += gain
        charges = self.charges + UNWANTED * (word in phrase.unwanted)
        if word and word not in FUNCTION_WORDS:
            charges += prices.added * max(0.0, 1 - 2 * gain)
        reached = max((at for at, share in enumerate(covered) if share > 0.5), default=0)
        skipped = sum(max(0.0, 1 - 2 * share) for share in covered[:reached])
        behind = max(0.0, phrase.due[min(written, len(phrase.due)) - 1] - sum(covered)) if written else 0.0
        cost = prices.behind * behind + prices.skipped * skipped + charges
        cost += prices.copied * max(0.0, copies - prices.free * written)
        return Progress(phrase, prices, tuple(covered), self, word, written, copies, charges, -cost)

    def _step(self, piece: str) -> tuple["Progress", str]:
        """The word that this token starts or continues, and the answer before that word."""
        if self.earlier and self.word and (piece[:1].isalnum() or piece[:1] == "'"):
            return self.earlier, self.word + piece
        return self, "".join(filter(str.isalnum, piece))
