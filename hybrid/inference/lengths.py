"""How long a blank's fill should be: what the user asks for, or what its place in the text calls for."""

import math
import re
from dataclasses import dataclass
from typing import Any

from hybrid.errors import HybridError
from hybrid.text.blanks import Blanked
from hybrid.text.sentences import LIST_MARKER, ends_sentence, runs_of_four

MOST_WORDS = 100
TOKENS_A_WORD = 1.25
SEARCHED_WORDS = 8  # the likeliest string is dull, so longer fills are drawn

LengthSpec = str | int | range | tuple[int, int]


@dataclass(frozen=True)
class Length:
    fewest: int = 0  # words
    most: float = math.inf
    max_tokens: int = 12  # unless the user gives one
    told: float | None = None  # tokens, for a model that can be told
    finishes: bool = False  # whether it ends its sentence
    drawn: bool = False


ANY = Length()
ENDING = Length(max_tokens=24, finishes=True)
SENTENCE = Length(4, max_tokens=48, told=16, finishes=True, drawn=True)
NAMED = {"word": Length(1, 1, told=1), "phrase": Length(2, SEARCHED_WORDS, 16, told=5), "sentence": SENTENCE}


def asked_lengths(length: Any, blanks: int) -> list[Length | None]:
    """One length serves every blank, and a list has one, or None, for each."""
    if not isinstance(length, list | tuple) or _is_range(length):
        return [_parse(length)] * blanks
    if len(length) != blanks:
        raise HybridError(
            f"There are {blanks} blank(s) and {len(length)} length(s). Give one for all, or one for each blank: None "
            "(on the command line, '') leaves a blank free. A range of words is a tuple, as in (3, 5)."
        )
    return list(map(_parse, length))


def _is_range(length: Any) -> bool:
    return isinstance(length, tuple) and [type(each) for each in length] == [int, int]


def _parse(length: Any) -> Length | None:
    given = length
    if length is None or length == "":
        return None
    if isinstance(length, str):
        if (name := length.strip().lower()) in NAMED:
            return NAMED[name]
        if numbers := re.fullmatch(r"(\d{1,9})(?: *[-–] *(\d{1,9}))?", name):
            length = int(numbers[1]), int(numbers[2] or numbers[1])
    elif isinstance(length, int):
        length = length, length
    elif isinstance(length, range) and length.step == 1:
        length = length.start, length.stop - 1
    if not (_is_range(length) and 1 <= length[0] <= length[1] <= MOST_WORDS):
        raise HybridError(
            f"length is {given!r}. Use 'word', 'phrase', 'sentence', or up to {MOST_WORDS} words, as a number or a "
            "range such as '3-5' or (3, 5)."
        )
    fewest, most = length
    return Length(fewest, most, 2 * most + 10, TOKENS_A_WORD * (fewest + most) / 2, drawn=most > SEARCHED_WORDS)


def ends_the_text(text: Blanked, at: int) -> bool:
    """Whether the blank is all that is left of a line of prose, and not of a form's field or a list's item."""
    line = text.pieces[at].rpartition("\n")[2]
    last = at == text.count - 1 and not text.pieces[-1].strip()
    prose = len(line.split()) > 1 and not LIST_MARKER.fullmatch(line.split()[0]) and not line.rstrip().endswith(":")
    return last and prose and line[-1].isspace()


def could_be_a_sentence(text: Blanked, at: int) -> bool:
    """Whether a sentence has ended before the blank, and another starts after it."""
    before, after = text.pieces[at], text.pieces[at + 1]
    if LIST_MARKER.fullmatch(before.rpartition("\n")[2].rstrip()):
        return False
    new_paragraph = re.search(r"\n\s*\n[ \t]*$", before[-20:])
    opens = (at == 0 and not before.strip()) or new_paragraph or (before[-1:].isspace() and ends_sentence(before))
    following = re.match(r"[.!?](\s|$)|[ \t]*\r?\n|\s*$|\s+[\"'“‘(]*(\w)", after)
    return bool(opens and following and not (following[2] or "").islower())


class FillRules:
    """Which strings may stand in one blank."""

    def __init__(self, text: Blanked, at: int, length: Length) -> None:
        before, after, self.length = text.pieces[at], text.pieces[at + 1], length
        self.punctuated = bool(re.match(r"[.!?,;:…]", after))  # the text then has the fill's own last mark
        self.line_start, self.line_end = before.rpartition("\n")[2], after.partition("\n")[0]
        self.opens_line = not self.line_start.strip() and (at == 0 or "\n" in before)
        lines = [unmarked(line) for line in text.join(["\0"] * text.count).split("\n") if "\0" not in line]
        lines = list(filter(None, lines))
        self.lines = set(lines) if len(set(lines)) == len(lines) else set()  # a list that has repeats may get more
        self.runs = {run for piece in text.pieces for run in runs_of_four(piece)} if length.drawn else None

    def may_begin(self, fill: str) -> bool:
        words, length = fill.split(), self.length
        if len(words) > length.most or "\n" in fill or (self.opens_line and re.match(r"[,.;:!?)—_]", fill)):
            return False
        if length.finishes:
            too_soon = ends_sentence(fill) and (self.punctuated or len(words) < length.fewest)
            if too_soon or any(map(ends_sentence, words[:-1])):
                return False
        if self.runs is None:
            return True
        runs = runs_of_four(fill)
        return self.runs.isdisjoint(runs) and len(set(runs)) == len(runs)

    def may_be(self, fill: str) -> bool:
        length = self.length
        if len(fill.split()) < length.fewest or (length.finishes and not self.punctuated and not ends_sentence(fill)):
            return False
        if (self.opens_line or length is not ANY) and not any(map(str.isalnum, fill)):
            return False
        doubled = self.punctuated and fill[-1] == self.line_end[0]
        return not doubled and unmarked(self.line_start + fill + self.line_end) not in self.lines


def unmarked(line: str) -> str:
    marker = LIST_MARKER.match(line)
    return line[marker.end() if marker else 0 :].strip().lower()
