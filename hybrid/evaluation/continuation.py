"""How well a model predicts the way that real passages go on, and how much its own continuations repeat."""

import math
from collections.abc import Iterator, Sequence

from hybrid.errors import HybridError
from hybrid.evaluation.cloze import CHUNK, Passage, words
from hybrid.inference import generate, score
from hybrid.inference.generating import decoding
from hybrid.kinds.bundle import Bundle
from hybrid.requests.writing import GenerateRequest, ScoreRequest
from hybrid.storage.pairing import SAMPLING

WORDS = 20  # given, and then as many are scored
SAMPLE_TOKENS = 200


def halves(passages: Sequence[Passage]) -> list[tuple[str, str]]:
    """Each passage's first 20 words, and its next 20 with the space before them."""
    split = [passage.text.join(passage.answers).split() for passage in passages]
    for passage, whole in zip(passages, split, strict=True):
        if len(whole) < 2 * WORDS:
            raise HybridError(f"{passage.place} has {len(whole)} words, and this needs {2 * WORDS}. Remove it.")
    return [(" ".join(whole[:WORDS]), " " + " ".join(whole[WORDS : 2 * WORDS])) for whole in split]


def bits(bundle: Bundle, pairs: Sequence[tuple[str, str]]) -> Iterator[float]:
    """What the model needs to encode each second half, given the first."""
    if not bundle.continues:
        raise HybridError(f"{bundle.name} hasn't learned to continue texts. Use a pairing or a GPT-2.")
    for start in range(0, len(pairs), CHUNK):
        given, rests = zip(*pairs[start : start + CHUNK], strict=True)
        yield from (-each.logprob / math.log(2) for each in score(bundle, rests, ScoreRequest(given=given)))


def continued(bundle: Bundle, prompts: Sequence[str]) -> list[str]:
    """A model with no sampling settings of its own, such as GPT-2, gets a pairing's."""
    temperature = decoding(bundle, GenerateRequest()).temperature
    settings = {"temperature": temperature} if temperature else SAMPLING
    request = GenerateRequest.of(min_tokens=SAMPLE_TOKENS, max_tokens=SAMPLE_TOKENS, seed=0, **settings)
    return generate(bundle, prompts, request)


def repeated(text: str) -> float:
    """The share of a text's runs of four words that it has had before."""
    each = words(text)
    runs = [tuple(each[at : at + 4]) for at in range(len(each) - 3)]
    return 1 - len(set(runs)) / len(runs) if runs else 0.0
