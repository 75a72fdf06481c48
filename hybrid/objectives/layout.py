"""A run of tokens as lines, sentences and words."""

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from hybrid.text.sentences import LIST_MARKER, ends_sentence
from hybrid.text.tokenizer import Tokenizer

LOOK_BACK = 6  # tokens; enough to spell a title, or a full stop and its closing quotes


class Word(NamedTuple):
    """Its tokens run from `start` to `end`, and to `bare_end` without the punctuation that follows it."""

    start: int
    bare_end: int
    end: int


class Sentence(NamedTuple):
    words: list[Word]
    whole: bool  # a document that was split may start or end in the middle of one
    item: bool  # whether it is all of a list's item, after the marker


def layout(document: Sequence[int], tokenizer: Tokenizer) -> list[Sentence]:
    """No sentence runs over a line's end, so a heading is one."""
    pieces, found = tokenizer.texts_of(document), []
    inside = ~tokenizer.word_starts(document)
    for is_break, run in groupby(range(len(document)), lambda at: "\n" in pieces[at]):
        line = list(run)
        words = [] if is_break else _words(pieces, inside, line[0], line[-1] + 1)
        listed = len(words) > 1 and bool(LIST_MARKER.fullmatch("".join(pieces[words[0].start : words[0].end])))
        if not (words := words[listed:]):
            continue
        parts, start = sentences(document[words[0].start : words[-1].end], tokenizer), words[0].start
        for part in parts:
            end = start + len(part)
            opened = start > 0 or not pieces[0].lstrip()[:1].islower()
            closed = end < len(document) or listed or ends_sentence(tokenizer.decode(part))
            if own := [word for word in words if start <= word.start < end]:
                found.append(Sentence(own, opened and closed, listed and len(parts) == 1))
            start = end
    return found


def ends_with_sentence(tokens: Sequence[int], tokenizer: Tokenizer) -> bool:
    return ends_sentence(tokenizer.decode(tokens[-LOOK_BACK:]))


def sentences(document: Sequence[int], tokenizer: Tokenizer) -> list[Sequence[int]]:
    pieces = [tokenizer.pieces[token] for token in document]
    cuts = [
        cut
        for cut in range(1, len(document))
        if _may_break(pieces[cut - 1], "".join(pieces[cut : cut + 2]))
        and ends_with_sentence(document[max(0, cut - LOOK_BACK) : cut], tokenizer)
    ]
    return [document[start:end] for start, end in pairwise([0, *cuts, len(document)])]


def _may_break(before: str, after: str) -> bool:
    """White space follows a sentence, unless its mark needs none. Lower case after a quote says who spoke it."""
    if before[-1:].isalnum() or before.isspace():
        return False
    spoken = before.endswith(tuple("\"'”’»")) and after.lstrip()[:1].islower()
    return before.endswith(tuple("。！？")) or (after[:1].isspace() and not spoken)


def _words(pieces: Sequence[str], inside: np.ndarray, start: int, end: int) -> list[Word]:
    """`inside` marks the tokens that go on with a word. A vowel sign does, though it is no letter."""
    starts = [at for at in range(start, end) if at == start or pieces[at][:1].isspace()]
    words = []
    for first, last in pairwise([*starts, end]):
        if "".join(pieces[first:last]).strip():
            lettered = (at + 1 for at in range(first, last) if any(map(str.isalnum, pieces[at])))
            bare_end = max(lettered, default=last)
            while bare_end < last and inside[bare_end]:
                bare_end += 1
            words.append(Word(first, bare_end, last))
    return words
