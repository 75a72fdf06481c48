"""Labelled rows: from files or from Python, checked, and split."""

import ast
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from hybrid.errors import HybridError
from hybrid.finetuning import conll, squad
from hybrid.text.files import NoColumn, Record, read_records, report_broken
from hybrid.text.frames import rows_of
from hybrid.text.paths import corpus_files
from hybrid.text.tables import Broken
from hybrid.training.order import derive

Input = tuple[str, ...]  # one text, or two


class LabeledRow(NamedTuple):
    place: str
    input: Input
    wanted: Any


def read_rows(
    data: Any,
    columns: Mapping[str, str],
    row: Callable[[Record], LabeledRow],
    encoding: str | None,
    on_broken: Callable[[str], None],
    optional: Sequence[str] = (),
) -> Iterator[LabeledRow]:
    """`columns` names the column of each role, and `row` gets each record keyed by its roles."""
    needed = [column for role, column in columns.items() if role not in optional]
    for record in _records(data, columns, needed, encoding, on_broken):
        try:
            if missing := [column for column in needed if column not in record]:
                raise NoColumn(record, missing[0])
            yield row(Record({role: record[name] for role, name in columns.items() if name in record}, record.place))
        except Broken as fault:
            report_broken(record.place, fault, on_broken)


def _records(
    data: Any, columns: Mapping[str, str], needed: list[str], encoding: str | None, on_broken: Callable[[str], None]
) -> Iterator[Record]:
    files = corpus_files(data)
    for file in files or ():
        yield from _in_file(file, columns, needed, encoding, on_broken)
    if files is None:
        data = rows_of(data)
        if not isinstance(data, Iterable) or isinstance(data, Mapping | bytes):
            raise HybridError(
                f"The data is a {type(data).__name__}. Give a file, a DataFrame or a list of dicts with {needed}."
            )
        for number, item in enumerate(data, 1):
            if not isinstance(item, Mapping):
                raise HybridError(f"Row {number} is a {type(item).__name__}. Each row must be a dict with {needed}.")
            yield Record(item, f"Row {number}")


def _in_file(
    file: Path, columns: Mapping[str, str], needed: list[str], encoding: str | None, on_broken: Callable[[str], None]
) -> Iterator[Record]:
    if "tags" in columns and conll.holds(file, columns["tokens"], encoding):
        return conll.read(file, columns["tokens"], columns["tags"], encoding)
    if "question" in columns and (document := squad.document(file, encoding)):
        return squad.read(file, document)
    # Nothing would say that an optional column was passed over, so "Text Pair" and "textPair" count too.
    others = {
        name.replace("_", gap): name for name in columns.values() if name not in needed for gap in ("_", " ", "-", "")
    }
    records = read_records(file, needed, optional=[*others], encoding=encoding, on_broken=on_broken)
    return (Record({others.get(name, name): value for name, value in it.items()}, it.place) for it in records)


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


def unpacked(value: Any) -> Any:
    """A list or dict that a CSV cell spells, as JSON or as Python does. Any other value is left as it is."""
    if isinstance(value, str) and re.match(r"""\s*(\[\s*["'{\]]|\{\s*["'])""", value):
        for parse in json.loads, ast.literal_eval:
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(value.strip())
    return value.tolist() if hasattr(value, "tolist") else value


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
