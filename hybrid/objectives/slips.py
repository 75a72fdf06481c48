"""Proofreading's objective: make the slips that writers make, and predict the text without them."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, zip_longest
from string import ascii_lowercase
from typing import Annotated, ClassVar, NamedTuple

from pydantic import Field

from hybrid.objectives.examples import Example, PerDocument, Sampler
from hybrid.objectives.formats import BlankFormat
from hybrid.settings import check_fields
from hybrid.text.english.lexicon import RARE, english
from hybrid.text.english.mistakes import ODDS, listed, slips_of
from hybrid.text.english.prose import english_sentences, in_case_of

SECOND_SLIP = 0.12  # the share of misspellings that are spoilt again


class Made(NamedTuple):
    """A slip, by its place in the text that has it."""

    start: int
    end: int
    meant: str


@dataclass(frozen=True)
class Slips(PerDocument):
    """Misspell words, confuse them, and spoil their apostrophes and endings, as a hurried writer does."""

    times: Annotated[float, Field(gt=0, le=100, description="how many times as many slips as a hurried writer")] = 6.0
    labelled: Annotated[bool, Field(description="whether the corpus is a table of sentences with their slips")] = False

    teaches: ClassVar = "proofread"

    def __post_init__(self) -> None:
        check_fields(Slips, self)

    @property
    def columns(self) -> tuple[str, ...]:
        return ("text",) if self.labelled else ()

    def corrupt(self, document: Sequence[int], seed: int, format: BlankFormat, sampler: Sampler) -> Example:
        text, _ = self.spoil(format.tokenizer.decode(document), random.Random(seed))
        return Example(format.tokenizer.wrap(format.tokenizer.encode([text])[0]), list(document))

    def spoil(self, text: str, rng: random.Random) -> tuple[str, list[Made]]:
        """The text with slips in it, and those slips. Names, code and unknown words stay as they are."""
        spoilt, made, done = "", [], 0
        for sentence in english_sentences(text):
            for word, following in zip_longest(sentence.words, sentence.words[1:]):
                start, end = sentence.start + word.start, sentence.start + word.end
                meant = sentence.spelling(word).lower()
                if start < done or english().frequency(meant) <= RARE:
                    continue
                typed = self._draw(meant, rng)
                if typed is None and following and text[end : sentence.start + following.start] == " ":
                    both = f"{meant} {sentence.spelling(following)}"
                    odds = ODDS["misspelt" if both in listed() else "dropped space"]
                    if rng.random() < self.times * odds:
                        meant, typed, end = both.lower(), both.replace(" ", ""), sentence.start + following.end
                if typed is not None:
                    spoilt += text[done:start]
                    made.append(Made(len(spoilt), len(spoilt) + len(typed), meant))
                    spoilt, done = spoilt + in_case_of(text[start:end], typed), end
        return spoilt + text[done:], made

    def _draw(self, word: str, rng: random.Random) -> str | None:
        """`times` multiplies the odds of every slip, so that one constant corrects a confidence for it."""
        odds = self.times * _choices(word)[1][-1]
        if rng.random() >= odds / (1 + odds):
            return None
        typed = _any_slip(word, rng)
        if len(typed) > 5 and english().frequency(typed) <= RARE and rng.random() < SECOND_SLIP:
            typed = _any_slip(typed, rng)
        return None if typed == word else typed


def _any_slip(word: str, rng: random.Random) -> str:
    slips, totals = _choices(word)
    [typed] = rng.choices(slips, cum_weights=totals)
    if typed:
        return typed
    at = rng.randrange(len(word))
    return word[:at] + rng.choice(ascii_lowercase) + word[at + rng.randrange(2) :]


@lru_cache(maxsize=2**11)
def _choices(word: str) -> tuple[list[str], list[float]]:
    """A word's slips, and the running total of their odds. An empty one stands for any stray letter."""
    odds = {typed: ODDS[kind] for typed, kind in slips_of(word).items()}
    odds[""] = ODDS["stray letter"] * 2 * len(ascii_lowercase) * (len(word) - 1)
    return list(odds), list(accumulate(odds.values()))
