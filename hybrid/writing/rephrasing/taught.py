"""The pairs that a model was taught, which it keeps with its heads. Their answers join the candidates.

A small model rewords an idiom a word at a time, and can't know a user's house style. Pairs mend both.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import torch
from torch import Tensor

from hybrid.kinds.bundle import Bundle
from hybrid.writing.rephrasing.likeness import WORD

KEY = "rephrase.pairs"
MOST_ANSWERS = 4  # that are kept for the same words


class Place(NamedTuple):
    start: int
    end: int
    words: str  # as they are looked up


def with_pairs(bundle: Bundle, pairs: Iterable[tuple[str, str]]) -> dict[str, Tensor]:
    """The entry of its `heads` that holds its pairs, with these too."""
    known = _stored(bundle)
    for words, answer in pairs:
        known[_key(words)] = list(dict.fromkeys([answer, *known.get(_key(words), ())]))[:MOST_ANSWERS]
    return {KEY: torch.tensor(list(json.dumps(known).encode()), dtype=torch.uint8)} if known else {}


class Taught:
    """Those of a model's pairs whose words are all or a part of one selection."""

    def __init__(self, bundle: Bundle, words: str) -> None:
        known = _stored(bundle)
        self.answers = {place.words: known[place.words] for place in _places(words) if place.words in known}
        self.whole = [_key(answer) for answer in self.answers.get(_key(words), ())]

    def offers(self, text: str) -> list[str]:
        """The text with all its known parts replaced, and then with each alone. Of two that overlap, the longer is."""
        known = (place for place in _places(text) if place.words in self.answers)
        apart: list[Place] = []
        for place in sorted(known, key=lambda place: place.start - place.end):
            if all(place.end <= other.start or other.end <= place.start for other in apart):
                apart.append(place)
        groups = [apart, *([place] for place in apart)] if apart else []
        return list(dict.fromkeys(self._replaced(text, group, n) for group in groups for n in range(MOST_ANSWERS)))

    def used(self, offer: str) -> list[tuple[str, str]]:
        """The pairs whose answer stands in the offer, and whose words don't."""
        parts = {place.words for place in _places(offer)}
        pairs = ((words, _key(answer)) for words, answers in self.answers.items() for answer in answers)
        return [(words, answer) for words, answer in pairs if answer in parts and words not in parts]

    def is_whole_answer(self, offer: str) -> bool:
        return _key(offer) in self.whole

    def _replaced(self, text: str, places: Sequence[Place], choice: int) -> str:
        for start, end, words in sorted(places, reverse=True):
            answers = self.answers[words]
            text = text[:start] + answers[choice % len(answers)] + text[end:]
        return text


def _stored(bundle: Bundle) -> dict[str, list[str]]:
    """Answers, the latest first, by their words."""
    return json.loads(bundle.heads[KEY].numpy().tobytes()) if KEY in bundle.heads else {}


def _key(words: str) -> str:
    return " ".join(words.lower().replace("’", "'").split())


def _places(text: str) -> Iterator[Place]:
    """Every run of whole words."""
    for first, last in combinations_with_replacement(WORD.finditer(text), 2):
        yield Place(first.start(), last.end(), _key(text[first.start() : last.end()]))
