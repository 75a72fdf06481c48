"""Teach proofreading on text that is taken to be right: make slips in it, and ask what each word was meant to be."""

import math
import random
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch import Tensor

from hybrid.kinds.bundle import Bundle
from hybrid.objectives.slips import Slips
from hybrid.text.english.mistakes import is_known_misspelling
from hybrid.writing.heads import Head, Question
from hybrid.writing.proofreading.features import MEND, SUSPECT
from hybrid.writing.proofreading.pipeline import sentences_for
from hybrid.writing.proofreading.suspects import WORTH_READING, Suspect, glanced_at, read_closely, shortlist
from hybrid.writing.proofreading.vocabulary import with_words_of

COLUMNS: tuple[str, ...] = ()


def questions(bundle: Bundle, objective: Slips, example: Mapping[str, Any], rng: random.Random) -> Iterator[Question]:
    """A text with a well-known misspelling gives none. Its writer's other slips would be taught as right."""
    clean = sentences_for(bundle, example["text"])
    if any(is_known_misspelling(each.spelling(word).lower()) for each in clean for word in each.words):
        return
    text, made = objective.spoil(example["text"], rng)
    meant = {slip.start: slip.meant for slip in made}

    def question(head: Head, suspect: Suspect) -> Question:
        """Where no candidate is what was meant, the word is best left."""
        right = [each.word == meant.get(suspect.sentence.start + suspect.word.start) for each in suspect.candidates]
        return Question(head, [{}, *suspect.rows], [float(each) for each in (not any(right), *right)])

    suspects = glanced_at(bundle, list(sentences_for(bundle, text)), (), math.log(objective.times / Slips().times))
    yield from (question(SUSPECT, each) for each in suspects)
    closely = read_closely(bundle, shortlist(bundle, suspects, WORTH_READING * objective.times))
    yield from (question(MEND, each) for each in closely)


def remembered(bundle: Bundle, examples: Iterable[Mapping[str, Any]]) -> dict[str, Tensor]:
    return with_words_of(bundle, (example["text"] for example in examples))
