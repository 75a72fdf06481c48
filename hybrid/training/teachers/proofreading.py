"""Teach proofreading: ask what each word was meant to be, in text whose slips are made for the purpose or marked."""

import math
import random
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from hybrid.kinds.bundle import Bundle
from hybrid.objectives.slips import Slips
from hybrid.text.english.mistakes import is_known_misspelling
from hybrid.text.files import Record
from hybrid.text.tables import Broken
from hybrid.writing.heads import Head, Question
from hybrid.writing.proofreading.features import MEND, SUSPECT
from hybrid.writing.proofreading.pipeline import sentences_for
from hybrid.writing.proofreading.suspects import WORTH_READING, Suspect, glanced_at, read_closely, shortlist
from hybrid.writing.proofreading.vocabulary import with_words_of

COLUMNS = "text", "wrong", "right"
OPTIONAL = COLUMNS[1:]


@dataclass(frozen=True)
class Row:
    text: str
    wrong: str = ""  # a word of the text, unless all of them are right
    right: str = ""

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> "Row":
        row = cls(*("" if record.get(name) is None else str(record[name]).strip() for name in COLUMNS))
        if not row.text:
            raise Broken("has no text")
        if bool(row.wrong) != bool(row.right):
            raise Broken("has only one of wrong and right")
        if row.wrong not in row.text:
            raise Broken(f"has no {row.wrong!r} in its text")
        return row

    @property
    def places(self) -> list[int]:
        """Where the wrong word starts."""
        found = re.finditer(rf"(?<![\w'’]){re.escape(self.wrong)}(?!['’]?\w)", self.text) if self.wrong else ()
        return [each.start() for each in found]

    @property
    def mended(self) -> str:
        return next((self.text[:at] + self.right + self.text[at + len(self.wrong) :] for at in self.places), self.text)


def check(row: Record) -> Record:
    Row.of(row)
    return row


def questions(bundle: Bundle, objective: Slips, example: Mapping[str, Any], rng: random.Random) -> Iterator[Question]:
    """Marked rows have one slip at most, and miss some kinds. So half of them are also mended, and spoilt anew."""
    row = Row.of(example) if objective.labelled else Row(example["text"])
    if objective.labelled:
        yield from _asked(bundle, objective, *_marked(row))
    if not objective.labelled or (rng.random() < 0.5 and len(row.places) < 2):
        yield from _asked(bundle, objective, *_spoilt(bundle, objective, row.mended, rng))


def _asked(bundle: Bundle, objective: Slips, text: str, meant: Mapping[int, str | None]) -> Iterator[Question]:
    def asked(head: Head, suspects: Iterable[Suspect]) -> Iterator[Question]:
        """Where no candidate is what was meant, the word is best left."""
        for suspect in suspects:
            if (word := meant.get(suspect.sentence.start + suspect.word.start, "")) is not None:
                right = [each.word == word for each in suspect.candidates]
                yield Question(head, [{}, *suspect.rows], [float(each) for each in (not any(right), *right)])

    suspects = glanced_at(bundle, list(sentences_for(bundle, text)), (), math.log(objective.times / Slips().times))
    yield from asked(SUSPECT, suspects)
    yield from asked(MEND, read_closely(bundle, shortlist(bundle, suspects, WORTH_READING * objective.times)))


def _spoilt(bundle: Bundle, objective: Slips, text: str, rng: random.Random) -> tuple[str, Mapping[int, str | None]]:
    """A text with a well-known misspelling gives nothing. Its writer's other slips would be taught as right."""
    if any(is_known_misspelling(each.spelling(w).lower()) for each in sentences_for(bundle, text) for w in each.words):
        return "", {}
    text, made = objective.spoil(text, rng)
    return text, {slip.start: slip.meant for slip in made}


def _marked(row: Row) -> tuple[str, Mapping[int, str | None]]:
    """What was meant, by where it starts. Of a wrong word that stands twice, that isn't known."""
    return row.text, dict.fromkeys(row.places, None if row.places[1:] else row.right.lower().replace("’", "'"))


def remembered(bundle: Bundle, examples: Iterable[Mapping[str, Any]]) -> dict[str, Tensor]:
    """A sentence with a marked slip is left out, or a frequent slip would be kept as a word."""
    return with_words_of(bundle, (example["text"] for example in examples if not example.get("wrong")))
