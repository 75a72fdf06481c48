"""How long a blank's fill should be, as the user asks for it."""

import math
import re
from dataclasses import dataclass
from typing import Any

from hybrid.errors import HybridError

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
# A model overshoots this hint of 7 tokens. Told more, it pads a sentence with clauses that go wrong.
SENTENCE = Length(4, max_tokens=48, told=7, finishes=True, drawn=True)
NAMED = {"word": Length(1, 1, told=1), "phrase": Length(2, SEARCHED_WORDS, 16, told=5), "sentence": SENTENCE}


def spelled_lengths(given: Any) -> str | tuple[str | None, ...] | None:
    """One length or a list of them, in any form that a user may give, as text: "word" or "3-5"."""

    def spelled(each: Any) -> str | None:
        if (length := parse_length(each)) is None:
            return None
        return each if isinstance(each, str) else f"{length.fewest}-{length.most}"

    return tuple(map(spelled, given)) if isinstance(given, list | tuple) and not _is_range(given) else spelled(given)


def _is_range(length: Any) -> bool:
    return isinstance(length, tuple) and [type(each) for each in length] == [int, int]


def parse_length(length: Any) -> Length | None:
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
