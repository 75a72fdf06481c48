"""The text round a caret, and the spaces that join an insertion to it. It needs no model."""

from dataclasses import dataclass, replace
from functools import cached_property
from unicodedata import east_asian_width

import regex

from hybrid.inference.healing import LETTER, WORD, stem_of

CLOSING, OPENING = tuple(".,;:!?…)]”%"), tuple("([“‘")  # a space follows the first, and precedes the second
NEARBY = 4000  # characters on each side whose words count as the draft's
_REST_OF_WORD = regex.compile(rf"(?V1)(?:['’]?{LETTER})+")
_FIRST_ITEM = regex.compile(r"\w+(?:['’]\w+)*|\S")


@dataclass(frozen=True)
class Caret:
    """The text is `context + stem`, the caret, and `ending + after`."""

    context: str
    stem: str  # the letters that are taken back, and that the word must start with
    ending: str  # those that it must end with, if the caret is inside it
    after: str

    @classmethod
    def at(cls, before: str, after: str) -> "Caret":
        stem = stem_of(before)
        return cls(before.removesuffix(stem), stem, "", after[:NEARBY] if after[:NEARBY].strip() else "")

    def inside_word(self) -> "Caret | None":
        """The other reading of a caret with letters on both sides: that they are one word's."""
        ending = rest_of_word(self.stem, self.after)
        after = self.after.removeprefix(ending)
        return replace(self, ending=ending, after=after if after.strip() else "") if ending else None

    def past(self, word: str) -> "Caret":
        """Where the caret is once the word is whole."""
        return Caret(self.context + word, "", "", self.after)

    def missing(self, word: str) -> str:
        """What the word has that the text hasn't."""
        return word[len(self.stem) : len(word) - len(self.ending)]

    def suits(self, word: str) -> bool:
        """Whether it has the ending, and doesn't repeat what follows."""
        if self.ending:
            return word.endswith(self.ending) and len(word) >= len(self.stem + self.ending)
        return word == self.stem or not repeats(word, self.after)

    @property
    def starts_word(self) -> bool:
        """Whether whatever space belongs before the word is there already."""
        last = self.context[-2:]
        return bool(self.stem) or not last or last[-1].isspace() or last.endswith(OPENING) or _opens_quote(last)

    @property
    def following(self) -> str:
        """The text after a word, as it would read if nothing else were missing."""
        return space_before(self.after) + self.after

    @cached_property
    def words_before(self) -> list[str]:
        return WORD.findall(self.context[-NEARBY:])

    @cached_property
    def words_after(self) -> list[str]:
        return WORD.findall(self.after)

    @cached_property
    def folded(self) -> tuple[list[str], list[str]]:
        """The words before it and after it, without their case."""
        return " ".join(self.words_before).casefold().split(), " ".join(self.words_after).casefold().split()


def rest_of_word(before: str, after: str) -> str:
    """The letters after a caret that is inside a word: "'t" for don|'t."""
    found = stem_of(before) and _REST_OF_WORD.match(after)
    return found[0] if found else ""


def is_start_of(words: str, text: str) -> bool:
    """Whether the text starts with them, and doesn't make a longer word of their last."""
    return text.startswith(words) and not rest_of_word(words, text[len(words) :])


def repeats(insertion: str, after: str) -> bool:
    """Whether it ends with the word or the mark that its line goes on with, or with a mark where another follows."""
    items = _FIRST_ITEM.findall(insertion)
    following = _FIRST_ITEM.match(after.lstrip(" "))
    if not (items and following):
        return False
    return items[-1].casefold() == following[0].casefold() or {items[-1], following[0]} <= set(".,;:!?")


def space_after(before: str) -> str:
    """The space that a word needs after this text. A quotation mark or an apostrophe closes whatever it touches."""
    last = before[-2:-1] if before.endswith(('"', "'", "’")) else before[-1:]
    return " " * (_is_spaced_letter(last) or last in CLOSING)


def space_before(after: str) -> str:
    """The space that a word needs before this text. A straight quotation mark opens the word that it touches."""
    first = after.removeprefix('"')[:1]
    return " " * (_is_spaced_letter(first) or first in OPENING)


def joined(before: str, insertion: str, after: str) -> str:
    """The insertion, with a space at its end if the text after it needs one."""
    return insertion + (space_before(after) and space_after(before[-2:] + insertion))


def _opens_quote(last_two: str) -> bool:
    return last_two.endswith('"') and not last_two[:-1].strip()


def _is_spaced_letter(character: str) -> bool:
    return character.isalnum() and east_asian_width(character) not in "WF"
