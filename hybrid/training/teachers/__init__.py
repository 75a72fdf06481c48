"""For each writing operation, how an example becomes questions for its heads.

A teacher has `questions(bundle, objective, example, rng)`. An example is a row with the objective's `columns` or, if
that has none, `{"text": a document}`. It may also have:

    OPTIONAL                      more columns, which a row may lack
    check(row)                    the same row, or raises Broken
    remembered(bundle, examples)  tensors to keep with the heads, such as the corpus's own words
    TASK, ANSWERED, prompt(row)   for a prefix: its task, the columns of its table, and what it reads of a row
"""

from collections.abc import Callable, Sequence
from importlib import import_module
from types import ModuleType
from typing import TypeVar

from hybrid.errors import HybridError
from hybrid.requests.reading import FileReading
from hybrid.text.broken import skipping
from hybrid.text.files import Corpus, Record, read_records, report_broken
from hybrid.text.tables import Broken

T = TypeVar("T")

MODULES = {"fill": "filling", "complete": "completing", "rephrase": "rephrasing", "proofread": "proofreading"}


def teacher_of(operation: str) -> ModuleType:
    return import_module(f"{__name__}.{MODULES[operation]}")


def read_table(
    corpus: Corpus | None,
    columns: Sequence[str],
    reading: FileReading,
    row: Callable[[Record], T],
    optional: Sequence[str] = (),
) -> list[T]:
    """What `row` makes of each record. All are read before training starts, so that a broken one costs no work."""
    if corpus is None:
        raise HybridError(f"This run learns from a table of {', '.join(columns)}. Give its file.")
    rows = []
    with skipping(reading.skip_broken) as on_broken:
        for record in read_records(corpus, columns, optional=optional, encoding=reading.encoding, on_broken=on_broken):
            try:
                rows.append(row(record))
            except Broken as fault:
                report_broken(record.place, fault, on_broken)
    if not rows:
        raise HybridError(f"The corpus has no rows. Each needs {', '.join(columns)}.")
    return rows
