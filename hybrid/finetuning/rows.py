"""Labelled rows: from files or from Python, checked, and split."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from hybrid.errors import HybridError
from hybrid.finetuning import conll, squad
from hybrid.text.broken import skipping
from hybrid.text.files import NoColumn, OnBroken, Record, read_records, report_broken
from hybrid.text.paths import corpus_files
from hybrid.text.tables import Broken
from hybrid.training.order import derive

T = TypeVar("T")
Input = tuple[str, ...]  # one text, or two


class LabeledRow(NamedTuple):
    place: str
    input: Input
    wanted: Any


def all_rows(
    data: Any,
    columns: Mapping[str, str],
    row: Callable[[Record], T],
    encoding: str | None,
    skip_broken: bool,
    optional: Sequence[str] = (),
) -> list[T]:
    """Those of `read_rows`, of which there must be one at least."""
    with skipping(skip_broken) as on_broken:
        rows = list(read_rows(data, columns, row, encoding, on_broken, optional))
    if not rows:
        needed = ", ".join(repr(column) for role, column in columns.items() if role not in optional)
        raise HybridError(f"{data if isinstance(data, str | Path) else 'The data'} has no rows. Each needs {needed}.")
    return rows


def read_rows(
    data: Any,
    columns: Mapping[str, str],
    row: Callable[[Record], T],
    encoding: str | None,
    on_broken: OnBroken,
    optional: Sequence[str] = (),
) -> Iterator[T]:
    """`columns` names the column of each role, and `row` gets each record keyed by its roles."""
    needed = [column for role, column in columns.items() if role not in optional]
    # Nothing would say that an optional column was passed over, so "Text Pair" and "textPair" count too.
    others = {columns[role].replace("_", gap): role for role in optional for gap in ("_", " ", "-", "")}

    def records(source: Any) -> Iterator[Record]:
        if isinstance(source, Path):
            if "tags" in columns and conll.holds(source, columns["tokens"], encoding):
                return conll.read(source, columns["tokens"], columns["tags"], encoding)
            if "question" in columns and (document := squad.document(source, encoding)):
                return squad.read(source, document)
        return read_records(source, needed, optional=[*others], encoding=encoding, on_broken=on_broken)

    roles = [*columns.items(), *((role, name) for name, role in others.items())]
    for record in (record for source in corpus_files(data) or [data] for record in records(source)):
        try:
            if missing := [column for column in needed if column not in record]:
                raise NoColumn(record, missing[0])
            yield row(Record({role: record[name] for role, name in roles if name in record}, record.place))
        except Broken as fault:
            report_broken(record.place, fault, on_broken)


def text(value: Any, role: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float | None):
        raise Broken(f"has a {type(value).__name__} as its {role}, where text should be")
    if value is None or value != value or not str(value).strip():  # the second is NaN, which pandas has for nothing
        raise Broken(f"has no {role}")
    if re.search("[\ud800-\udfff]", str(value)):
        raise Broken(f"has half of a surrogate pair in its {role}")
    return str(value).strip()


def inputs(record: Record, roles: Sequence[str]) -> Input:
    return tuple(text(record[role], role) for role in roles if role in record)


def split(
    rows: Sequence[LabeledRow], count: int, key: Callable[[LabeledRow], Any]
) -> tuple[list[LabeledRow], list[LabeledRow]]:
    """The rows to train on, and about `count` to hold out. Rows of one key stay together, whatever the run's seed."""
    sizes, held = Counter(map(key, rows)), set()
    for each in sorted(sizes, key=lambda each: derive("held out", repr(each)))[:-1]:
        if count <= 0:
            break
        held.add(each)
        count -= sizes[each]
    return [row for row in rows if key(row) not in held], [row for row in rows if key(row) in held]


def check_known(trained: Iterable[str], used: Iterable[tuple[str, str]]) -> None:
    """Refuse a label of the evaluation data that the model won't have. Each of `used` is a place and a label."""
    known = sorted(set(trained))
    for place, label in used:
        if label not in known:
            listed = ", ".join(map(repr, known[:12])) + (", …" if len(known) > 12 else "")
            raise HybridError(
                f"{place} has the label {label!r}, which the training data lacks: it has {listed}. "
                "Mend the label, or add examples of it."
            )
