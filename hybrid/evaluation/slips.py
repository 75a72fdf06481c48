"""Proofreading, on sentences of which some have one marked slip."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hybrid.finetuning.rows import all_rows
from hybrid.kinds.bundle import Bundle
from hybrid.requests.proofreading import ProofreadRequest
from hybrid.requests.reading import FileReading
from hybrid.text.files import Record
from hybrid.text.tables import Broken
from hybrid.writing.proofreading import Slip, proofread

COLUMNS = "text", "wrong", "right"


@dataclass(frozen=True)
class Row:
    text: str
    wrong: str = ""  # a word of the text, unless all of them are right
    right: str = ""


def read(path: Path, reading: FileReading) -> list[Row]:
    columns = {name: name for name in COLUMNS}
    return all_rows(path, columns, _row, reading.encoding, reading.skip_broken, COLUMNS[1:])


def _row(record: Record) -> Row:
    row = Row(*("" if record.get(name) is None else str(record[name]).strip() for name in COLUMNS))
    if not row.text:
        raise Broken("has no text")
    if bool(row.wrong) != bool(row.right):
        raise Broken("has only one of wrong and right")
    if row.wrong not in row.text:
        raise Broken(f"has no {row.wrong!r} in its text")
    return row


def measure(bundle: Bundle, rows: Sequence[Row]) -> list[dict[str, float]]:
    return [figures(row, proofread(bundle, row.text, ProofreadRequest())) for row in rows]


def figures(row: Row, slips: Sequence[Slip]) -> dict[str, float]:
    """A replacement counts whatever its case and its kind of apostrophe, which are the writer's own."""
    if not row.wrong:
        return {"right sentences flagged": float(bool(slips))}
    offers = [_plain(slip.replacement) for slip in slips if row.text[slip.start : slip.end] == row.wrong]
    return {"slips found": float(bool(offers)), "slips mended": float(_plain(row.right) in offers)}


def _plain(word: str) -> str:
    return word.lower().replace("’", "'")
