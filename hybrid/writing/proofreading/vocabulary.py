"""A writer's own words, which a model keeps with its heads. They are never flagged, and slips in them are mended."""

from collections import Counter
from collections.abc import Iterable

import torch
from torch import Tensor

from hybrid.kinds.bundle import Bundle
from hybrid.text.english.lexicon import RARE, english
from hybrid.text.english.mistakes import is_known_misspelling
from hybrid.text.english.prose import english_sentences

KEY = "proofread.vocabulary"
LEAST_USES = 3  # in different sentences. The same slip is seldom made so often, unless it is a well-known one


def own_words(bundle: Bundle) -> frozenset[str]:
    return frozenset(bundle.heads[KEY].numpy().tobytes().decode().split() if KEY in bundle.heads else ())


def with_words_of(bundle: Bundle, texts: Iterable[str]) -> dict[str, Tensor]:
    """The entry of its `heads` that holds its own words, with those of the texts that the lexicon lacks."""
    uses: Counter[str] = Counter()
    for sentence in (sentence for text in texts for sentence in english_sentences(text)):
        uses.update({sentence.spelling(word).lower() for word in sentence.words})
    new = (word for word, count in uses.items() if count >= LEAST_USES and english().frequency(word) <= RARE)
    words = sorted({*own_words(bundle), *(word for word in new if not is_known_misspelling(word))})
    return {KEY: torch.tensor(list(" ".join(words).encode()), dtype=torch.uint8)} if words else {}
