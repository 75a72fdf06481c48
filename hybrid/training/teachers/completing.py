"""What `complete` learns from: the words that it proposes at a caret, and which of them the text really has."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from hybrid.kinds.bundle import Bundle
from hybrid.objectives.typing import Typing
from hybrid.writing.completing.caret import Caret, is_start_of
from hybrid.writing.completing.rank import HEAD, Evidence, rows
from hybrid.writing.completing.suggesting import Completer
from hybrid.writing.heads import Question

NOTHING_MISSING = 0.15  # the share of carets after a whole word that are left in the finished text


def questions(bundle: Bundle, objective: Typing, example: Mapping[str, Any], rng: random.Random) -> Iterator[Question]:
    for before, missing, after in objective.keystrokes(example["text"], rng, objective.words):
        caret = Caret.at(before, after)
        if caret.stem and missing and is_start_of(caret.stem, caret.stem + missing) and rng.random() < 0.7:
            caret = caret.past(caret.stem)  # as when a suggestion goes on from a word that it has finished
            if after and rng.random() < NOTHING_MISSING:
                caret, missing = replace(caret, after=Caret.at(before, missing + after).after), ""
        evidence = Completer(bundle).evidence(caret)
        if not evidence.caret.ending:
            yield question(evidence, missing)


def question(evidence: Evidence, missing: str) -> Question:
    """`missing` is all that the text lacks at the caret."""
    table, caret = rows(evidence), evidence.caret
    truth = caret.stem + missing
    right = max((word for word, _ in table if word and is_start_of(word, truth)), key=len, default=None)
    one_word = len(truth.split()) == 1 and (truth == right if right else truth.strip().isalnum())
    labels = [float(case == (right, bool(caret.after) and one_word)) for case in table]
    return Question(HEAD, list(table.values()), labels)
