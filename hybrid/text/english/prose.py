"""The sentences of a text that are English prose, and the words in them that aren't names, code or addresses."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import regex

from hybrid.text.english.lexicon import FREQUENT, UNKNOWN, english, word_list
from hybrid.text.english.mistakes import is_known_misspelling
from hybrid.text.sentences import LIST_MARKER, ends_sentence

LONGEST = 400  # characters of a sentence. One that runs on is read in parts

FENCED = regex.compile(r"(?ms)^[ \t>]*(`{3,}|~{3,}).*?(?:^[ \t>]*\1|\Z)|<(pre|code|script|style)\b.{0,4000}?</\2>")
INLINE_CODE = regex.compile(r"``[^\n]{1,500}?``|`[^`\n]{1,500}`|<[a-zA-Z/][^<>\n]{0,500}>")
CODE_LINE = regex.compile(
    r"""(?mx)^[ \t]*(?: (?:\$|>>>)[ ].* | [\w.\[\]]+(?:[ ]\w+)?[ ]?[-+:]?=[ ].* | .*(?:[{}]|\);|\w\(.{0,200}\):)[ \t\r]*
    | (?:import|from)[ ][\w.]+(?:[ ](?:import|as)[ ][\w., *]+)?[ \t\r]* )$"""
)
CHUNK = regex.compile(r"\S{1,100}")
# Between these, a chunk's parts stand alone. A hyphen isn't among them: "pre-" and "-ish" are no words.
PART = regex.compile(r"(?:(?!—|–|…|\.\.|--[a-zA-Z]|[,;!?][a-zA-Z]).)+|.")
ADDRESS = regex.compile(r"[/\\@=_]|^[-+]{1,2}\w|\w[.:]\w")
WORD = regex.compile(r"""[(\["'‘“«*]*([a-zA-Z]+(?:['’][a-zA-Z]+)*)([)\]"'’”»*.,;:!?]*)""")
OPENING_QUOTE = regex.compile(r"(?<!\w)['‘]\w")
STRETCHED = regex.compile(r"(.)\1\1")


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


def english_sentences(text: str) -> Iterator[Sentence]:
    prose = CODE_LINE.sub(_line_ends, FENCED.sub(_line_ends, text))
    for start, end in _sentence_spans(prose):
        sentence = regex.sub(r"\s", " ", prose[start:end]).replace("’", "'")
        if sentence.isupper() and " " in sentence:
            sentence = regex.sub("(?<=[A-Z].*)[A-Z]+", lambda found: found[0].lower(), sentence)
        words = tuple(_words(sentence))
        if _is_english(sentence):
            yield Sentence(start, sentence, tuple(word for word in words if _may_be_slip(sentence, word)))


def _line_ends(found: regex.Match[str]) -> str:
    return "\n" * len(found[0])


def _sentence_spans(text: str) -> Iterator[tuple[int, int]]:
    """A line's end parts two sentences unless the next line goes on in lower case, as wrapped prose does."""
    start = end = -1
    for chunk in CHUNK.finditer(text):
        line_ends = text.count("\n", end, chunk.start())
        if start >= 0 and (
            line_ends > chunk[0][0].islower()
            or (chunk.start() > end and ends_sentence(text[max(start, end - 20) : end]))
            or chunk.end() - start > LONGEST
        ):
            yield start, end
            start = -1
        start, end = chunk.start() if start < 0 else start, chunk.end()
    if start >= 0:
        yield start, end


def _words(sentence: str) -> Iterator[Word]:
    hidden = INLINE_CODE.sub(lambda found: "_" * len(found[0]), sentence)
    for chunk in CHUNK.finditer(hidden):
        for part in () if ADDRESS.search(chunk[0]) else PART.finditer(hidden, *chunk.span()):
            if found := WORD.fullmatch(hidden, *part.span()):
                start, end = found.span(1)
                before = sentence[:start]
                if found[2].startswith("'") and not OPENING_QUOTE.search(sentence, 0, start + 1):
                    end += 1  # as in "the dogs' bowls" and "goin'"
                first = not regex.search(r"\w", before) or bool(LIST_MARKER.fullmatch(before.rstrip()))
                if not regex.search(r"(?<![\w.,!?])'$", before) or "'" in sentence[end:]:  # not "'em"
                    yield Word(start, end, first or bool(regex.search(r'[,:] ["“]$', before)))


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
    frequencies = [english().frequency(word) for word in words if word not in marked]
    frequent, unknown = sum(each >= FREQUENT + 1 for each in frequencies), frequencies.count(UNKNOWN)
    return (not foreign or frequent > 2 * foreign + unknown) and (unknown < 3 or 2 * unknown < len(words))


def in_case_of(typed: str, word: str) -> str:
    """`word`, with the capitals of what was typed."""
    if typed.isupper() and len(typed) > 1:
        return word.upper()
    return word[0].upper() + word[1:] if typed[0].isupper() else word
