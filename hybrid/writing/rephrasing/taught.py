"""A user's own pairs, which a model keeps with its heads. Their answers join the candidates, and start ahead."""

import json
from collections.abc import Iterable

import regex
import torch
from torch import Tensor

from hybrid.kinds.bundle import Bundle

KEY = "rephrase.pairs"
BONUS = 6.0  # nats. An answer that doesn't suit the sentence still loses
MOST_OFFERS = 8


def pairs_of(bundle: Bundle) -> dict[str, list[str]]:
    """Answers, the latest first, by their words in lower case."""
    return json.loads(bundle.heads[KEY].numpy().tobytes()) if KEY in bundle.heads else {}


def with_pairs(bundle: Bundle, pairs: Iterable[tuple[str, str]]) -> dict[str, Tensor]:
    """The entry of its `heads` that holds its pairs, with these too."""
    known = pairs_of(bundle)
    for words, answer in pairs:
        key = " ".join(words.lower().split())
        known[key] = list(dict.fromkeys([answer, *known.get(key, ())]))
    return {KEY: torch.tensor(list(json.dumps(known).encode()), dtype=torch.uint8)} if known else {}


def offers(bundle: Bundle, words: str) -> list[str]:
    """The words, with all or a part of them replaced by an answer. The longest parts come first."""
    lower = words.lower()
    known = {own: answers for own, answers in pairs_of(bundle).items() if own in lower}
    found = []
    for own in sorted(known, key=len, reverse=True):
        if place := regex.search(rf"(?i)(?<![\w'’]){regex.escape(own)}(?![\w'’])", words):
            found += [words[: place.start()] + answer + words[place.end() :] for answer in known[own]]
    return found[:MOST_OFFERS]
