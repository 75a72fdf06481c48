"""Questions for the heads of `fill`.

Plain text says how long each blank was, and which of a search's short fills is what was hidden. It can't say
whether another sentence would have done as well as the writer's, so sentences are ranked from labelled examples.
"""

import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hybrid.kinds.bundle import Bundle
from hybrid.objectives.gaps import Gaps
from hybrid.requests.writing import MAX_BEAMS, FillRequest
from hybrid.text.blanks import Blanked
from hybrid.text.cells import text_in, texts_in
from hybrid.text.files import Record
from hybrid.text.lengths import ANY, ENDING, SEARCHED_WORDS, SENTENCE, Length
from hybrid.text.sentences import ENDING as STOP
from hybrid.text.sentences import ends_sentence, starts_with_mark
from hybrid.text.tables import Broken
from hybrid.writing import length, propose, rank, sentences
from hybrid.writing.features import fill_features
from hybrid.writing.heads import Question
from hybrid.writing.request import Blank, Draft
from hybrid.writing.search import Candidate, Search

ANSWERED = ("before", "after", "answer")
TASK = sentences.TASK


def questions(bundle: Bundle, objective: Gaps, example: Mapping[str, Any], rng: random.Random) -> Iterator[Question]:
    with bundle.searching():
        if objective.labelled:
            yield from _of_sentences(bundle, example)
            return
        blanks = _blanks(bundle, objective, example["text"], rng)
        for text, answer in blanks:
            true = _length_of(text, answer)
            yield Question(length.LENGTH, length.probed(bundle, text, 0)[0], [each is true for each in length.LENGTHS])
        # A search takes most of the time, so a document gets only one.
        for text, answer in sorted(blanks, key=lambda blank: len(blank[1].split()) > SEARCHED_WORDS // 2)[:1]:
            yield from _of_short_fills(bundle, text, answer)


def check(row: Record) -> Record:
    _text(row)
    if any(len(texts_in(row, column)) > MAX_BEAMS // 2 for column in row.keys() & {"good", "bad"}):
        raise Broken(f"has over {MAX_BEAMS // 2} good sentences, or bad ones")
    return row


def prompt(row: Mapping[str, Any]) -> str:
    text = _text(row)
    for answer in texts_in(row, "answer", needed=True):
        if not (STOP.search(answer) or starts_with_mark(text.pieces[1])):
            raise Broken(f"has the answer {answer!r}, which isn't a whole sentence with its last mark")
    return sentences.prompt(text)


def _text(row: Mapping[str, Any]) -> Blanked:
    return Blanked((text_in(row, "before"), text_in(row, "after")))


def _blanks(bundle: Bundle, objective: Gaps, text: str, rng: random.Random) -> list[tuple[Blanked, str]]:
    """The text without each of some runs of its words, and that run."""
    [document], blanks = bundle.tokenizer.encode([text]), []
    for start, end in objective.runs(document, bundle.tokenizer, rng):
        before, through = bundle.tokenizer.decode(document[:start]), bundle.tokenizer.decode(document[:end])
        answer = through[len(before) :].strip()
        if answer and text.startswith(through) and through.endswith(answer):
            blanks.append((Blanked((through.removesuffix(answer), text[len(through) :])), answer))
    return blanks


def _length_of(text: Blanked, answer: str) -> Length:
    before, after = text.pieces
    opens = not before.strip() or ends_sentence(before) or before.endswith("\n\n")
    if opens and ends_sentence(answer + after[:1]):
        return SENTENCE
    return ENDING if ends_sentence(answer) else ANY


def _of_short_fills(bundle: Bundle, text: Blanked, answer: str) -> Iterator[Question]:
    draft = length.by_place(bundle, Draft.plain(text))
    [found] = propose.beam_search(bundle, [draft], FillRequest())
    # Credit for a near miss would flatten the scores, which are shown as probabilities, and ranks no better.
    labels = [float(each.fills[0].lower().split() == answer.lower().split()) for each in found]
    if any(labels):
        yield from _rankings(bundle, draft, found, labels, rank.SEARCHED)


def _of_sentences(bundle: Bundle, example: Mapping[str, Any]) -> Iterator[Question]:
    good, bad = texts_in(example, "good"), texts_in(example, "bad")
    if good and bad:
        options = tuple(dict.fromkeys(good + bad))
        text = _text(example)
        found = propose.long_fills(
            bundle, Search(Draft(text, (Blank(SENTENCE, options),)), FillRequest(), len(options))
        )
        labels = [float(each.fills[0] in good) for each in found]
        yield from _rankings(bundle, Draft(text, (Blank(SENTENCE),)), found, labels, rank.DRAWN)


def _rankings(
    bundle: Bundle, draft: Draft, found: Sequence[Candidate], labels: Sequence[float], ranker: rank.Ranker
) -> Iterator[Question]:
    if len(found) < 2:
        return
    rows = fill_features(bundle, draft, found)
    yield Question(ranker.first, rows, labels)
    if bundle.causal_half() or (ranker is rank.SEARCHED and rank.can_rescore(bundle)):
        read = rank.features_in_place(bundle, draft, found, ranker.reach)
        yield Question(ranker.rescoring, [{**row, **more} for row, more in zip(rows, read, strict=True)], labels)
