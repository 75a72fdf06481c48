"""Recognise prose that was wrapped at a fixed width, and join its lines."""

import unicodedata
from collections.abc import Sequence
from itertools import pairwise

import regex

from hybrid.text.sentences import LIST_MARKER, ends_sentence

SAMPLE = 100_000  # characters of a file that decide; enough to get past a book's title page and contents
WIDTHS = range(36, 133)  # in columns, at which people wrap
# Chinese and Japanese put no space between words, so none belongs where a line broke.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\u3000-\u303f\u30fc\uff00-\uffef]"
_BREAK_IN_UNSPACED = regex.compile(rf"(?<={_UNSPACED})\n(?={_UNSPACED})")
_BEFORE_ITEM = regex.compile(r"\n(?=(?:[-*•–]|\d{1,2}[.)]) )")
_SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}(?:\W*$|\W*\s)|[。！？]")


def is_wrapped(lines: Sequence[str], paged: bool = False) -> bool:
    """In wrapped prose, most lines that have another below them are nearly full, and stop in mid-sentence.

    Texts of one line each don't pass: sentences end with their lines, and titles vary in length and have no full stops.
    """
    pairs = [(line.rstrip(), below.strip()) for line, below in pairwise(lines) if line.strip() and below.strip()]
    if not pairs:
        return False
    continuing = sum(below[0].isalpha() and not below[0].isupper() for _, below in pairs)
    if paged and continuing >= max(3, 0.3 * len(pairs)):  # printed columns may have any width
        return True
    widths = [_columns(line) for line, _ in pairs]
    width = sorted(widths)[len(widths) * 9 // 10]  # a few lines, such as links, may be longer
    running_on = [
        line
        for (line, below), columns in zip(pairs, widths, strict=True)
        if 0.75 * width <= columns <= 1.1 * width and not ends_sentence(line) and not LIST_MARKER.match(below)
    ]
    if width not in WIDTHS or len(running_on) < max(2, 0.5 * len(pairs)):
        return False
    # In prose, sentences end somewhere. And lines that start with a capital, a date or a brace are items of their own.
    sentences = sum(bool(_SENTENCE_END.search(line)) for line in lines)
    return sentences >= 0.15 * len(pairs) and continuing >= 0.4 * len(pairs)


def joined(lines: Sequence[str], lists: bool = False) -> str:
    """A paragraph's lines as one. With `lists`, each item of a list starts a line of its own."""
    text = _BREAK_IN_UNSPACED.sub("", "\n".join(map(str.strip, lines)))
    items = _BEFORE_ITEM.split(text) if lists else [text]
    if len(items) == 2 and not _BEFORE_ITEM.match("\n" + text):  # one alone is more likely a dash in a sentence
        items = [text]
    return "\n".join(item.replace("\n", " ") for item in items).strip()


def _columns(line: str) -> int:
    """An East Asian character takes two."""
    return len(line) if line.isascii() else sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in line)
