"""Rephrasing, on words in their texts: by raters' votes for each substitute, or by an editor's answer."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hybrid.errors import HybridError
from hybrid.finetuning.rows import all_rows
from hybrid.kinds.bundle import Bundle
from hybrid.requests.reading import FileReading
from hybrid.requests.rephrasing import RephraseRequest
from hybrid.text.cells import text_in, unpacked
from hybrid.text.files import Record
from hybrid.text.tables import Broken
from hybrid.training.teachers.rephrasing import Place
from hybrid.writing.rephrasing import rephrase
from hybrid.writing.rephrasing.likeness import changed_share, overlap, words_of
from hybrid.writing.rephrasing.phrases import ENOUGH
from hybrid.writing.rephrasing.selection import BadSelection

log = logging.getLogger("hybrid")

COLUMNS = "before", "words", "after", "votes", "answer"
ACCEPTED = 0.5  # a substitute is accepted if more than this share of the raters would use it


@dataclass(frozen=True)
class Row:
    place: Place
    votes: Mapping[str, float] | None = None  # by a substitute's Porter stems, in lower case
    answer: str = ""


def read(path: Path, reading: FileReading) -> list[Row]:
    columns = {name: name for name in COLUMNS}
    return all_rows(path, columns, _row, reading.encoding, reading.skip_broken, COLUMNS[3:])


def _row(record: Record) -> Row:
    if record.get("votes") not in (None, ""):
        return Row(Place.of(record), votes=_votes(unpacked(record["votes"])))
    if "answer" not in record:
        raise Broken("has neither votes nor an answer")
    return Row(Place.of(record), answer=text_in(record, "answer", needed=True))


def _votes(votes: Any) -> dict[str, float]:
    # Parquet gives every row the keys of all the rows, with no value for those that it lacks.
    shares = {key: share for key, share in votes.items() if share is not None} if isinstance(votes, dict) else None
    if shares is None or not all(isinstance(share, int | float) and 0 <= share <= 1 for share in shares.values()):
        raise Broken('has votes that aren\'t shares from 0 to 1, as in {"unclear": 0.8}')
    return shares


def measure(bundle: Bundle, rows: Sequence[Row]) -> list[dict[str, float]]:
    return [figures(row, _offers(bundle, row.place)) for row in rows]


def _offers(bundle: Bundle, place: Place) -> list[str]:
    try:
        fills = rephrase(bundle, place.text, (place.start, place.end), RephraseRequest(top=5))
    except BadSelection as error:
        log.warning("%s counts as a miss, since rephrase refuses its words: %s", place.row, error)
        return []
    return [fill.blanks[0] for fill in fills]


def figures(row: Row, offers: Sequence[str]) -> dict[str, float]:
    if row.votes is not None:
        accepted = [row.votes.get(stems, 0.0) > ACCEPTED for stems in _stemmed(offers)]
        return {"first offer accepted": float(any(accepted[:1])), "one of five accepted": float(any(accepted))}
    original, answer = row.place.text[row.place.start : row.place.end], words_of(row.answer)
    return {
        "the answer is one of five": float(answer in map(words_of, offers)),
        "word F1 of the nearest of five": max((overlap(words_of(each), answer) for each in offers), default=0.0),
        "first offer changes a third": float(any(changed_share(original, each) >= ENOUGH for each in offers[:1])),
    }


def _stemmed(offers: Sequence[str]) -> list[str]:
    try:
        from nltk.stem import PorterStemmer
    except ImportError:
        raise HybridError("Votes are matched by their stems, which takes nltk. Install hybrid-lm[tasks].") from None
    stem = PorterStemmer().stem
    return [" ".join(map(stem, offer.lower().split())) for offer in offers]
