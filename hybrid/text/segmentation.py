"""The one rule for words: Unicode's (UAX #29), except that a punctuation mark always stands alone.

Letters and digits in a row are a word, with their vowel signs and other marks. So is a run of katakana. Chinese,
hiragana, Thai and the other scripts that leave no spaces would need a dictionary, so there each character is a word.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

import regex

_MARKS = r"[\p{Word_Break=Extend}\p{Word_Break=Format}\p{Word_Break=ZWJ}]*"
_LETTER = r"[[\p{L}\p{N}]&&[\p{Word_Break=ALetter}\p{Word_Break=Hebrew_Letter}\p{N}]--\p{Ideographic}]"
_UNSPACED = rf"(?:\p{{Word_Break=Katakana}}{_MARKS})+|(?!{_LETTER})(?=[\p{{L}}\p{{N}}])\X"
_PUNCTUATION = r"[^\p{L}\p{N}]*"

SEGMENT = regex.compile(rf"(?V1)(?P<word>(?:{_LETTER}{_MARKS})+|{_UNSPACED})|\s|\X")
UNSPACED = regex.compile(rf"(?V1){_UNSPACED}")
GRAPHEME = regex.compile(r"\X")
# Within a text that has no spaces: a word of such a script with the punctuation around it, or all else up to one.
SPACED_WORD = regex.compile(rf"(?V1){_PUNCTUATION}(?:{_UNSPACED}){_PUNCTUATION}|(?:(?!{_UNSPACED}).)+")


def segments(text: str) -> list[str]:
    """Its words, punctuation marks and white-space characters. They join into the text."""
    return [found[0] for found in SEGMENT.finditer(text)]


def segment_starts(text: str) -> list[int]:
    return [found.start() for found in SEGMENT.finditer(text)]


def words(text: str) -> list[str]:
    """Without spaces and punctuation: "It's 3.5" has It, s, 3 and 5."""
    return [word for word in SEGMENT.findall(text) if word]


def spaced_words(text: str) -> list[str]:
    """Words as people count them: `text.split()`, and split again where a script leaves no spaces."""
    return [word for run in text.split() for word in ([run] if run.isascii() else SPACED_WORD.findall(run))]


def word_f1(found: list[str], wanted: list[str]) -> float:
    shared = (Counter(found) & Counter(wanted)).total()
    return 1.0 if found == wanted else 2 * shared / (len(found) + len(wanted))


def starts_unspaced_word(text: str) -> bool:
    return bool(UNSPACED.match(text))


def with_marks(text: str, offsets: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Tokens' offsets, each reaching to the end of its last character's accents unless the next token holds them.

    A tokenizer that composes or strips accents leaves those of a decomposed (NFD) text out of every token's offsets.
    """
    if text.isascii() or not offsets:
        return list(offsets)
    ends = [found.end() for found in GRAPHEME.finditer(text)]
    following = [*(start for start, _ in offsets[1:]), len(text)]
    return [
        (start, max(end, min(ends[bisect_left(ends, end)], next_start)) if end else 0)
        for (start, end), next_start in zip(offsets, following, strict=True)
    ]


def at_boundaries(pieces: Sequence[str]) -> list[bool]:
    """For each piece of a text, whether it starts a segment. An empty one never does."""
    starts, offsets = set(segment_starts("".join(pieces))), accumulate(map(len, pieces), initial=0)
    return [bool(piece) and offset in starts for piece, offset in zip(pieces, offsets, strict=False)]
