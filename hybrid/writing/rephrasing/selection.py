"""Which words of a text are to be rephrased, and what a model reads round them. It needs no model."""

from dataclasses import dataclass

import regex

from hybrid.errors import HybridError
from hybrid.text.english.prose import INLINE_CODE
from hybrid.text.segmentation import segment_starts, spaced_words
from hybrid.text.sentences import LIST_MARKER, ends_sentence
from hybrid.text.tokenizer import check_text

MOST_WORDS = 30
MOST_CHARACTERS = 400  # of the selection, and of the text that is kept on each side of it

# Spaces and punctuation at a selection's ends stay as they are. A sign that belongs to a number is no punctuation.
EDGES = regex.compile(r"(?s)^((?:(?![-#]\d)[\s\p{P}`])*)(.*?)((?:(?!%)[\s\p{P}`])*)$")
PARAGRAPH_BREAK = regex.compile(r"\n\s*\n")
JOINED = regex.compile(r"(?<=\w)['’](?!s\b)(?=\w)|(?<=\d)[.,:](?=\d)")  # as in "don't" and "3.5", but not "Ann's"


class BadSelection(HybridError):
    """No model can rephrase what was selected."""


@dataclass(frozen=True)
class Selection:
    """Words that start and end with no punctuation, and the text near them."""

    before: str
    words: str
    after: str

    @classmethod
    def at(cls, text: str, start: int, end: int) -> "Selection":
        return cls(text[max(0, start - MOST_CHARACTERS) : start], text[start:end], text[end : end + MOST_CHARACTERS])

    @property
    def is_word(self) -> bool:
        return len(spaced_words(self.words)) == 1

    @property
    def opens_sentence(self) -> bool:
        line = self.before.rpartition("\n")[2]
        is_bare = not any(map(str.isalnum, line)) or LIST_MARKER.fullmatch(line.rstrip())
        return bool(is_bare or ends_sentence(line.rstrip("\"'“‘([ ")) or regex.search(r"[,:] [\"“‘']$", line))

    def near(self, left: int = 12, right: int = 8) -> "Selection":
        """With at most so many words on each side, all from its own sentence, and with single spaces between them."""
        before = regex.findall(r"\S{1,40}\s*", _last_paragraph(self.before))[-left:] if left else []
        before = before[max((at + 1 for at, word in enumerate(before) if ends_sentence(word)), default=0) :]
        after = regex.findall(r"\s*\S{1,40}", _last_paragraph(self.after[::-1])[::-1])[:right]
        after = after[: min((at + 1 for at, word in enumerate(after) if ends_sentence(word)), default=right)]
        return Selection(*(regex.sub(r"\s+", " ", part) for part in ("".join(before), self.words, "".join(after))))

    def holding(self, words: str) -> str:
        return self.before + words + self.after


def _last_paragraph(text: str) -> str:
    return PARAGRAPH_BREAK.split(text)[-1]


def locate(text: str, words: str | tuple[int, int]) -> tuple[int, int]:
    """Where the words start and end in the text."""
    check_text(text)
    if isinstance(words, str):
        return _only_place(text, words)
    if not (isinstance(words, tuple | list) and [type(each) for each in words] == [int, int]):
        raise BadSelection(f"words is {words!r}. Give the words to rephrase, or their (start, end) in the text.")
    start, end = words
    if not 0 <= start < end <= len(text):
        raise BadSelection(
            f"({start}, {end}) selects nothing in a text of {len(text):,} characters. Give a start from 0, and an end "
            "that is above it and within the text."
        )
    if cut := [at for at in (start, end) if not _is_boundary(text, at)]:
        near = text[max(0, cut[0] - 12) : cut[0]] + "|" + text[cut[0] : cut[0] + 12]
        raise BadSelection(f"({start}, {end}) cuts a word, at {near!r}. Select whole words.")
    return start, end


def _only_place(text: str, words: str) -> tuple[int, int]:
    if not words.strip():
        raise BadSelection("There are no words to rephrase. Give a word, a phrase or a clause of the text.")
    places: list[tuple[int, int]] = []
    for found in regex.finditer(regex.escape(words), text, overlapped=True):
        if all(_is_boundary(text, at) for at in found.span()):
            places.append(found.span())
        if len(places) == 2:
            raise BadSelection(
                f"{words!r} is in the text more than once. Say which, by its start and end, such as {places[0]} or "
                f"{places[1]}."
            )
    if not places:
        cause = "is in the text only as a part of a longer word" if words in text else "isn't in the text"
        raise BadSelection(f"{words!r} {cause}. Give whole words, exactly as the text spells them.")
    return places[0]


def _is_boundary(text: str, at: int) -> bool:
    first = max(0, at - 8)
    near = JOINED.sub("x", text[first : at + 8])
    return at - first in (*segment_starts(near), len(near))


def trimmed(text: str, start: int, end: int) -> tuple[int, int]:
    """The same place without the spaces and punctuation at its ends, once it is known that it can be rephrased."""
    if (count := len(spaced_words(text[start:end]))) > MOST_WORDS or end - start > MOST_CHARACTERS:
        raise BadSelection(
            f"The selection has {count:,} words and {end - start:,} characters, and the limits are {MOST_WORDS} and "
            f"{MOST_CHARACTERS}. Rephrase a clause at a time."
        )
    opening, words, _ = EDGES.findall(text[start:end])[0]
    if not any(map(str.isalnum, words)):
        raise BadSelection(f"{text[start:end]!r} has no word to rephrase. Select a word, a phrase or a clause.")
    if PARAGRAPH_BREAK.search(words):
        raise BadSelection("The selection runs from one paragraph into the next. Rephrase a clause at a time.")
    start, end = start + len(opening), start + len(opening + words)
    line_start = text.rfind("\n", 0, start) + 1
    if any(code.start() < start and end < code.end() for code in INLINE_CODE.finditer(text, line_start, end + 500)):
        raise BadSelection(f"{words!r} is code, which is never rephrased. Select words of the prose.")
    return start, end
