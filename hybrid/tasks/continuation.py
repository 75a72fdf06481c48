"""How well a model predicts the way that real passages go on."""

import math
from collections.abc import Iterator, Sequence

from hybrid.checkpoints import Bundle
from hybrid.errors import HybridError
from hybrid.inference import score
from hybrid.tasks.cloze import CHUNK, Passage

WORDS = 20  # given, and then as many are scored


def halves(passages: Sequence[Passage]) -> list[tuple[str, str]]:
    """Each passage's first 20 words, and its next 20 with the space before them."""
    split = [(passage.before + passage.answer + passage.after).split() for passage in passages]
    for number, words in enumerate(split, 1):
        if len(words) < 2 * WORDS:
            raise HybridError(f"Passage {number} has {len(words)} words, and this needs {2 * WORDS}. Remove it.")
    return [(" ".join(words[:WORDS]), " " + " ".join(words[WORDS : 2 * WORDS])) for words in split]


def bits(bundle: Bundle, pairs: Sequence[tuple[str, str]]) -> Iterator[float]:
    """What the model needs to encode each second half, given the first."""
    if not bundle.continues:
        raise HybridError(f"{bundle.name} hasn't learned to continue texts. Use a pairing or a GPT-2.")
    for start in range(0, len(pairs), CHUNK):
        given, rest = zip(*pairs[start : start + CHUNK], strict=True)
        yield from (-each.logprob / math.log(2) for each in score(bundle, rest, given))
