"""Teach rephrasing on a table of words in their texts, each with an editor's answer, or with good and bad offers."""

import logging
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hybrid.kinds.bundle import Bundle
from hybrid.objectives.rewording import Rewording
from hybrid.text.cells import text_in, texts_in
from hybrid.text.files import Record
from hybrid.text.tables import Broken
from hybrid.writing.heads import Features, Head, Question
from hybrid.writing.rephrasing import phrases, prompts, taught
from hybrid.writing.rephrasing.likeness import changed_share, overlap, words_of
from hybrid.writing.rephrasing.pipeline import agreement_for, candidates
from hybrid.writing.rephrasing.selection import EDGES, BadSelection, Selection, locate, trimmed

log = logging.getLogger("hybrid")

ANSWERED = Rewording().columns
TASK = prompts.PHRASE
NEAR_ENOUGH = 0.6  # the overlap with an editor's answer from which the nearest offer counts as right
TIMID = 0.1  # the label of a good offer that changes too little


class Place(NamedTuple):
    """Some words in their text."""

    text: str
    start: int
    end: int
    row: str  # where it was read

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Place":
        before, words, after = text_in(row, "before"), text_in(row, "words", needed=True), text_in(row, "after")
        return cls(before + words + after, len(before), len(before + words), getattr(row, "place", "A row"))

    @property
    def selection(self) -> Selection:
        return Selection.at(self.text, *trimmed(self.text, *locate(self.text, (self.start, self.end))))


def questions(bundle: Bundle, objective: Rewording, example: Mapping[str, Any], rng: random.Random) -> list[Question]:
    place = Place.of(example)
    try:
        if objective.labelled:
            return list(_of_labels(bundle, place.selection, texts_in(example, "good"), texts_in(example, "bad")))
        return list(_of_answer(bundle, place.selection, texts_in(example, "answer", needed=True)[0]))
    except BadSelection as error:
        log.warning("%s fits no head, since rephrase refuses its words: %s", place.row, error)
        return []


def remembered(bundle: Bundle, examples: Iterable[Mapping[str, Any]]) -> dict[str, Tensor]:
    """An editor's pairs are kept. Labelled offers only teach the heads."""
    pairs = []
    for row in filter(lambda row: "answer" in row, examples):
        words = EDGES.findall(text_in(row, "words", needed=True))[0][1]
        pairs += [(words, answer) for answer in reversed(texts_in(row, "answer", needed=True))]
    return taught.with_pairs(bundle, pairs)


def check(row: Record) -> Record:
    Place.of(row)
    for column in row.keys() & {"answer", "good", "bad"}:
        texts_in(row, column, needed=column == "answer")
    return row


def prompt(row: Mapping[str, Any]) -> str:
    try:
        return prompts.phrase_prompt(Place.of(row).selection.near())
    except BadSelection as error:
        raise Broken(f"has words that rephrase refuses: {str(error).removesuffix('.')}") from None


def _of_answer(bundle: Bundle, selection: Selection, answer: str) -> Iterator[Question]:
    """The model seldom offers a phrase's very answer, so its nearest offer stands in, if it is near."""
    head, rows = candidates(bundle, selection)
    nearness = [overlap(words_of(offer), words_of(answer)) for offer in rows]
    bar = max([NEAR_ENOUGH, *nearness])
    if bar > overlap(words_of(selection.words), words_of(answer)):
        yield _question(head, rows, [float(each == bar) for each in nearness])


@torch.inference_mode()
def _of_labels(bundle: Bundle, selection: Selection, good: Sequence[str], bad: Sequence[str]) -> Iterator[Question]:
    """For a word, `good` has all that would do, so any other offer is bad. A phrase's offers are just those listed."""
    if selection.is_word:
        head, rows = candidates(bundle, selection)
        yield _question(head, rows, [float(offer.lower() in map(str.lower, good)) for offer in rows])
        return
    offers = list(dict.fromkeys([*good, *bad]))
    bold = [changed_share(selection.words, offer) >= phrases.ENOUGH for offer in offers]
    labels = [(offer in good) * (1.0 if is_bold else TIMID) for offer, is_bold in zip(offers, bold, strict=True)]
    with bundle.searching():
        rewriter = phrases.Rewriter(bundle, agreement_for(bundle, selection))
        rows = rewriter.read_closely(rewriter.given(offers))
    yield _question(phrases.RANKING if rewriter.prompted else phrases.SHORTLIST, rows, labels)


def _question(head: Head, rows: Mapping[str, Features], labels: Sequence[float]) -> Question:
    """How far a taught answer starts ahead isn't trained, so that a user's own always does."""
    return Question(
        head, [{name: row[name] for name in row if name != "taught_whole"} for row in rows.values()], labels
    )
