"""Proofreading, on sentences of which some have one marked slip."""

from collections.abc import Sequence
from pathlib import Path

from hybrid.finetuning.rows import all_rows
from hybrid.kinds.bundle import Bundle
from hybrid.requests.proofreading import ProofreadRequest
from hybrid.requests.reading import FileReading
from hybrid.training.teachers.proofreading import COLUMNS, Row
from hybrid.writing.proofreading import Slip, proofread


def read(path: Path, reading: FileReading) -> list[Row]:
    columns = {name: name for name in COLUMNS}
    return all_rows(path, columns, Row.of, reading.encoding, reading.skip_broken, COLUMNS[1:])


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
