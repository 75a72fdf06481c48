"""The sentences of a text that are English prose, and the words in them that aren't names, code or addresses."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import regex

from hybrid.text.english.lexicon import FREQUENT, UNKNOWN, english, word_list
from hybrid.text.english.mistakes import is_known_misspelling
from hybrid.text.sentences import ends_sentence

LONGEST = 400  # bytes of a sentence, and so the most tokens that it can have. One that runs on is read in parts

CODE_BLOCK = regex.compile(
    r"""(?msx) ^[ \t>]*+(`{3,}|~{3,}) .*? (?:^[ \t>]*+\1|\Z)         # fenced
    | <(pre|code|script|style)\b .{0,4000}? </\2>
    | (?<=\n\r?\n)(?=\s{1,40}[a-z\#/$]) (?:(?:[ ]{4}|\t)[^\n]*\n?)+  # indented, and no paragraph of prose
    """
)
CODE_LINE = regex.compile(
    r"""(?mx) ^[ \t]*+ (?:
      (?:\$|>>>)[ ].*                                                # after a prompt
    | [\w.\[\]]++(?:[ ]\w++)?[ ]?[-+:]?=[ ].*                        # an assignment
    | .{0,120}\{ | .{0,120}\w\(.{0,120}\)[;:]                        # a block's opening, or a call
    | (?:from[ ][\w.]++[ ])?import[ ][\w.]++(?:[ ]as[ ]\w++)?
    ) [ \t\r]*$"""
)
INLINE_CODE = regex.compile(r"``[^\n]{1,500}?``|`[^`\n]{1,500}`|<[a-zA-Z/][^<>\n]{0,500}>")
CHUNK = regex.compile(r"\S+")
# Between these, a chunk's parts stand alone. A hyphen isn't among them: "pre-" and "-ish" are no words.
PART = regex.compile(r"(?:(?!—|–|…|\.\.|--[a-zA-Z]|[,;!?][a-zA-Z]).)+|\.+|--|.")
ADDRESS = regex.compile(r"[/\\@=_]|^[-+]{1,2}\w|\w[.:]\w")
WORD = regex.compile(r"""[(\["'‘“«*]*([a-zA-Z]+(?:'[a-zA-Z]+)*)([)\]"'”»*.,;:!?]*)""")
OPENING_QUOTE = regex.compile(r"(?<!\w)['‘]\w")
BEFORE_CAPITAL = regex.compile(r"""\W*(?:\d{1,2}[.)] \W*)?|.*[,:] ["“]""")  # a list's marker, or a speech's opening
STRETCHED = regex.compile(r"([aeiouy])\1\1|(.)\2\2(?:\2|$)|^(.)\3\3")  # "sooo" is meant, and "litttle" isn't
EMPHASIS = regex.compile(r"(?<!\S)_([a-zA-Z][^_\n]{0,200})(?<=\S)_(?![\w(])")


class Word(NamedTuple):
    start: int  # in its sentence
    end: int
    first: bool  # whether its place calls for a capital


@dataclass(frozen=True)
class Sentence:
    start: int  # in the whole text
    text: str  # as a model reads it: as long as the writer's, with straight apostrophes, on one line, and not shouted
    words: tuple[Word, ...]  # those that may be questioned

    def spelling(self, word: Word) -> str:
        return self.text[word.start : word.end]


def english_sentences(text: str, longest: int = LONGEST) -> Iterator[Sentence]:
    prose = CODE_LINE.sub(_line_ends, CODE_BLOCK.sub(_line_ends, text)).replace("’", "'")
    prose = EMPHASIS.sub(r"*\1*", prose)
    no_code = INLINE_CODE.sub(lambda found: "_" * len(found[0]), prose)
    for start, end in _sentence_spans(no_code, longest):
        sentence = regex.sub(r"\s", " ", prose[start:end])
        if sentence.isupper() and " " in sentence:
            sentence = sentence[0] + regex.sub("[A-Z']+", _unshouted, sentence)[1:]
        if len(sentence.encode()) <= longest and _is_english(INLINE_CODE.sub("", sentence)):
            words = _words(regex.sub(r"\s", " ", no_code[start:end]))
            yield Sentence(start, sentence, tuple(word for word in words if _may_be_slip(sentence, word)))


def _line_ends(found: regex.Match[str]) -> str:
    return "\n" * len(found[0])


def _unshouted(found: regex.Match[str]) -> str:
    """An unknown word may be a name, and keeps its capitals."""
    lower = found[0].lower()
    return lower if english().frequency(lower) > UNKNOWN or is_known_misspelling(lower) else found[0]


def _sentence_spans(text: str, longest: int) -> Iterator[tuple[int, int]]:
    """A line's end parts two sentences unless the next line goes on in lower case, as wrapped prose does."""
    start = end = -1
    for chunk in CHUNK.finditer(text):
        if start >= 0 and (
            text.count("\n", end, chunk.start()) > (1 if chunk[0][0].islower() else 0)
            or ends_sentence(text[max(start, end - 20) : end])
            or len(text[start : chunk.end()].encode()) > longest
        ):
            yield start, end
            start = -1
        start, end = chunk.start() if start < 0 else start, chunk.end()
    if start >= 0:
        yield start, end


def _words(sentence: str) -> Iterator[Word]:
    for chunk in CHUNK.finditer(sentence):
        for part in () if ADDRESS.search(chunk[0]) else PART.finditer(sentence, *chunk.span()):
            if found := WORD.fullmatch(sentence, *part.span()):
                start, end = found.span(1)
                if found[2].startswith("'") and not OPENING_QUOTE.search(sentence, 0, start + 1):
                    end += 1  # as in "the dogs' bowls" and "goin'"
                is_clipped = sentence[:start].endswith("'") and "'" not in sentence[end:]  # as "'cause" is
                if not is_clipped:
                    yield Word(start, end, bool(BEFORE_CAPITAL.fullmatch(sentence, 0, start)))


def _may_be_slip(sentence: str, word: Word) -> bool:
    spelling = sentence[word.start : word.end]
    lower = spelling.lower()
    if spelling[1:] != lower[1:] or STRETCHED.search(lower) or (len(lower) == 1 and lower != "a"):
        return False
    if lower.endswith("'") and not lower.endswith("s'"):
        return False
    return spelling == lower or word.first or is_known_misspelling(lower)


def _is_english(sentence: str) -> bool:
    """Capitalised words after the first may be names, and don't count."""
    words = regex.findall(r"(?<![\w'])\p{L}[\p{L}\p{M}']*", sentence)
    words = [word.lower().rstrip("'") for at, word in enumerate(words) if not (at and word[0].isupper())]
    marked = word_list("foreign")
    foreign = sum(word in marked or not word.isascii() for word in words)
    frequencies = [english().frequency(word) for word in words if not (word in marked or is_known_misspelling(word))]
    frequent, unknown = sum(each >= FREQUENT + 1 for each in frequencies), frequencies.count(UNKNOWN)
    return (not foreign or frequent > 2 * foreign + unknown) and (unknown < 3 or 2 * unknown < len(words))


def in_case_of(typed: str, word: str) -> str:
    """`word`, with the capitals of what was typed."""
    if typed.isupper() and len(typed) > 1:
        return word.upper()
    return word[0].upper() + word[1:] if typed[0].isupper() else word
