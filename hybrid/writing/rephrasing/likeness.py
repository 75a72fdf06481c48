"""How alike two wordings are: by their words' spelling, and by the encoder's embeddings of them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import regex
import torch
from torch import Tensor
from torch.nn import functional as F

from hybrid.kinds.bundle import Bundle

WORD = regex.compile(r"\w+(?:(?:['’]|(?<=\d)[.,:](?=\d))\w+)*")
SUFFIX = re.compile(r"(?<=\w{3})(ie[sd]|ing|e[sd]|ly|(?<!s)s|e|y)$")

# Words that a paraphrase may add and drop freely.
_FUNCTION_WORDS = """
a an the this that these those of to in on at for with by from into as and or but so than if is are was were be been
being am do does did have has had will would it its there he she they we i you me him her them us his their our my your
who which not no very it's i'm i'll i'd i've we're we'll we've you're don't doesn't didn't isn't wasn't
"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())

# Cosines of centred embeddings. Most pairs of unrelated words are below the first, and a third of synonyms above both.
UNRELATED, SYNONYMOUS = 0.13, 0.43


def words_of(text: str) -> list[str]:
    """In lower case, and without punctuation."""
    return WORD.findall(text.lower().replace("’", "'"))


def content_words(text: str) -> list[str]:
    """All of its words, if it has only function words."""
    words = words_of(text)
    return [word for word in words if word not in FUNCTION_WORDS] or words


def stem(word: str) -> str:
    """Equal for the regular forms of one English word."""
    return re.sub(r"(\w)\1$", r"\1", SUFFIX.sub("", word.lower()))


def changed_share(original: str, other: str) -> float:
    """The share of the original's words that the other lacks."""
    own = Counter(words_of(original))
    return (own - Counter(words_of(other))).total() / max(1, own.total())


def overlap(first: Iterable[str], second: Iterable[str]) -> float:
    """The F1 of two bags of words."""
    one, other = Counter(first), Counter(second)
    return 2 * (one & other).total() / max(1, one.total() + other.total())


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

    def matches(self, words: Sequence[str], others: Sequence[str]) -> Tensor:
        """[N, M]: how far each word can stand for each of the others, from 0 to 1."""
        cosines = self.of(words) @ self.of(others).T
        return ((cosines - UNRELATED) / (SYNONYMOUS - UNRELATED)).clamp(0, 1)
