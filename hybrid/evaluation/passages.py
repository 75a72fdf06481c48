"""Cut plain text into passages, and hide a few words of each. No model has a say, so all get the same blanks."""

import hashlib
import random
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from hybrid.errors import HybridError
from hybrid.evaluation.cloze import LONGEST, Passage
from hybrid.flags import setting
from hybrid.text.blanks import Blanked
from hybrid.text.segmentation import spaced_words
from hybrid.text.sentences import ends_sentence
from hybrid.text.tokenizer import check_text

Span = tuple[int, int]  # of characters

# In words. A passage ends with the first sentence that takes it past the second figure, or else at the third.
FEWEST, ENOUGH, MOST = 8, 24, 40
MOST_CHARACTERS = 600  # more than that is a table, an address or encoded data


@dataclass(frozen=True)
class Sample:
    passages: list[Passage]
    texts: int  # that were read
    unusable: int  # of those, the ones that gave no passage


def sample_passages(texts: Iterable[str], count: int, seed: int) -> Sample:
    """Up to `count` different passages, drawn evenly from all the texts. Memory doesn't grow with the corpus."""
    kept: dict[bytes, str] = {}  # by a hash of the seed and the passage, of which the lowest are the sample
    read = unusable = 0
    for read, text in enumerate(texts, 1):  # noqa: B007 (the last count is used)
        check_text(text)
        usable = [passage for passage in _cut(text) if len(passage) <= MOST_CHARACTERS and _can_hide(passage)]
        unusable += not usable
        kept |= {hashlib.sha256(f"{seed} {passage}".encode()).digest(): passage for passage in usable}
        if len(kept) > 2 * count:
            kept = dict(sorted(kept.items())[:count])
    if not kept:
        raise HybridError(
            f"None of the {read:,} texts has {FEWEST} words of prose to cut a blank from. Give longer texts, or join "
            f"a file's short lines with {setting('unit', 'paragraph')}."
        )
    chosen = sorted(kept.items())[:count]
    passages = [_with_blank(text, random.Random(key), number) for number, (key, text) in enumerate(chosen, 1)]
    return Sample(passages, read, unusable)


def halves(passage: Passage) -> tuple[str, str]:
    """The first half of its words, and the rest with the space before it."""
    text = passage.text.join(passage.answers)
    words = _words(text)
    _, middle = words[len(words) // 2 - 1]
    return text[:middle], text[middle:]


def _words(text: str) -> list[Span]:
    spans, end = [], 0
    for word in spaced_words(text):
        start = text.index(word, end)
        end = start + len(word)
        spans.append((start, end))
    return spans


def _cut(text: str) -> Iterator[str]:
    words, first = _words(text), 0
    for last, (_, end) in enumerate(words):
        size, left = last + 1 - first, len(words) - last - 1
        full = size >= MOST or (size >= ENOUGH and ends_sentence(text[max(0, end - 20) : end]))
        if (full and left >= FEWEST) or (not left and size >= FEWEST):
            yield text[words[first][0] : end]
            first = last + 1


def _runs(text: str, size: int) -> list[Span]:
    """Each `size` words in a row that have no punctuation or line end among them, and a word on either side."""
    words, runs = _words(text), []
    for first in range(1, len(words) - size):
        start, end = words[first][0], words[first + size - 1][1]
        while end > words[first + size - 1][0] + 1 and not _is_letter(text[end - 1]):
            end -= 1  # the punctuation after the last word stays in the text
        if all(character == " " or _is_letter(character) for character in text[start:end]):
            runs.append((start, end))
    return runs


def _is_letter(character: str) -> bool:
    return unicodedata.category(character)[0] in "LMN"


def _can_hide(text: str) -> bool:
    return any(text[start].isalpha() for start, _ in _words(text)[1:-1]) and bool(_runs(text, 1))


def _with_blank(text: str, rng: random.Random, number: int) -> Passage:
    """Blanks of one to four words are about equally common."""
    sizes = rng.sample(range(1, LONGEST + 1), LONGEST)
    start, end = rng.choice(next(filter(None, (_runs(text, size) for size in sizes))))
    return Passage(Blanked((text[:start], text[end:])), (text[start:end],), "", f"passage {number}")
