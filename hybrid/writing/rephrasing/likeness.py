"""How alike two wordings are: by their words' spelling, and by the encoder's embeddings of them."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import regex
import torch
from torch import Tensor
from torch.nn import functional as F

from hybrid.kinds.bundle import Bundle
from hybrid.text.english.lexicon import word_list

WORD = regex.compile(r"\w+(?:(?:['’]|(?<=\d)[.,:](?=\d))\w+)*")
SUFFIX = re.compile(r"(?<=\w{3})(ie[sd]|ing|e[sd]|ly|(?<!s)s|e|y)$")

# Words that a paraphrase may add and drop freely.
_FUNCTION_WORDS = """
a an the this that these those of to in on at for with by from into as and or but so than if is are was were be been
being am do does did have has had will would it its there he she they we i you me him her them us his their our my your
who which not no very it's i'm i'll i'd i've we're we'll we've you're don't doesn't didn't isn't wasn't
"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())
CONTRACTIONS = {"can't": "can not", "cannot": "can not", "won't": "will not", "n't": " not", "it's": "it is"}
CONTRACTIONS |= {"'re": " are", "'ll": " will", "'ve": " have", "'m": " am", "'d": " would"}


def words_of(text: str) -> list[str]:
    """In lower case, and without punctuation."""
    return WORD.findall(text.lower().replace("’", "'"))


def content_words(text: str) -> list[str]:
    """All of its words, if it has only function words."""
    words = words_of(text)
    return [word for word in words if word not in FUNCTION_WORDS] or words


def stem(word: str) -> str:
    """Equal for the forms of one English word, as far as endings and a list of irregular verbs tell."""
    word = _irregular_verbs().get(word.lower(), word.lower())
    return re.sub(r"(\w)\1$", r"\1", SUFFIX.sub("", word))


@cache
def _irregular_verbs() -> dict[str, str]:
    return {form: entry.partition("/")[0] for entry in word_list("verb_forms") for form in entry.split("/")}


def changed_share(original: str, other: str) -> float:
    """The share of the original's words that the other lacks. A contraction is no change."""
    own = Counter(_uncontracted(original))
    return (own - Counter(_uncontracted(other))).total() / max(1, own.total())


def _uncontracted(text: str) -> list[str]:
    spelled = " ".join(words_of(text))
    for short, full in CONTRACTIONS.items():
        spelled = spelled.replace(short, full)
    return spelled.split()


def overlap(first: Iterable[str], second: Iterable[str]) -> float:
    """The F1 of two bags of words."""
    one, other = Counter(first), Counter(second)
    return 2 * (one & other).total() / max(1, one.total() + other.total())


def varied(original: str, scores: Mapping[str, float], count: int, price: float) -> dict[str, float]:
    """The best offers with their scores, each less up to `price` for making the same changes as a better one.

    Of those that differ only in punctuation, case or contractions, one stays.
    """
    spelled = {offer: _uncontracted(offer) for offer in scores}
    changes = {offer: set(words) ^ set(_uncontracted(original)) for offer, words in spelled.items()}
    left, chosen = dict(scores), dict[str, float]()
    while left and len(chosen) < count:
        best = max(left, key=left.__getitem__)
        chosen[best] = left.pop(best)
        left = {
            offer: min(score, scores[offer] - price * overlap(changes[offer], changes[best]) ** 2)
            for offer, score in left.items()
            if "".join(spelled[offer]) != "".join(spelled[best])
        }
    return chosen


class WordVectors:
    """A word's vector is the mean of its tokens' embeddings, less what all embeddings share."""

    def __init__(self, bundle: Bundle) -> None:
        self.tokenizer = bundle.format.source_tokenizer.plain
        self.table: Tensor = bundle.network.get_parameter("encoder.tokens.weight").detach()
        self.centre = self.table[: self.tokenizer.size : 32].float().mean(0)

    def of(self, words: Sequence[str]) -> Tensor:
        """[N, W], of length 1, on the CPU."""
        spelled = self.tokenizer.encode([f" {word}" for word in words])
        tokens = torch.tensor([token for run in spelled for token in run], dtype=torch.long, device=self.table.device)
        lengths = torch.tensor([len(run) for run in spelled])
        rows = (self.table[tokens].float() - self.centre).cpu()
        sums = torch.zeros(len(words), rows.shape[1]).index_add(0, torch.repeat_interleave(lengths), rows)
        return F.normalize(sums, dim=1)
