"""The records of a JSON file: JSON Lines, one array, or objects that are spread over lines."""

import itertools
import json
import logging
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, TextIO

from hybrid.errors import HybridError
from hybrid.text.charset import FENCE, open_text, unfenced
from hybrid.text.tables import Broken, Rows, lines, plain

LONGEST_DOCUMENT = 256_000_000  # characters; it is parsed whole
SPREAD_OBJECT = re.compile(r'\{(.*[{\[,])?[ \t]*\n[\s"}]')  # its first line stops short, and the next goes on
OBJECT = re.compile(r'\{\s*"[^"\n]*"\s*:')
_BEFORE_ITEM = re.compile(r"\s*[\[,]\s*")
_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder(strict=False)

IsRecord = Callable[[Collection[str]], bool]


def json_rows(file: TextIO, path: Path, is_record: IsRecord) -> Rows:
    """`is_record` says if an object with these plain keys is a row. A file's only one may wrap the rows."""
    start = start_of(file)
    if start.startswith("["):
        yield from _items(_whole(file, path), path)
        return
    rows = _objects(_whole(file, path), path) if SPREAD_OBJECT.match(start) else _lines(file, path)
    top = list(itertools.islice(rows, 2))
    if len(top) == 1 and isinstance(only := top[0][1], dict):
        yield from _wrapped(only, path, is_record) or top
    else:
        yield from itertools.chain(top, rows)


def is_object(line: str) -> bool:
    return bool(OBJECT.match(line.lstrip())) and isinstance(_parse(line), dict)


def start_of(file: TextIO) -> str:
    """The file's first characters, which are left to be read again."""
    start = unfenced(file.read(4096).removeprefix("\ufeff"))
    file.seek(0)
    return start.lstrip()


def _lines(file: TextIO, path: Path) -> Rows:
    for number, line in enumerate(lines(file, path), 1):
        if line.strip() and not FENCE.match(line):
            yield f"{path}, line {number}", _parse(line.rstrip())


def _items(text: str, path: Path) -> Rows:
    items = _document(text, path)
    # The parser keeps no positions, so each item is passed over once more to count the lines above it.
    end, counted, line_number = text.index("["), 0, 1
    for number, item in enumerate(items, 1):
        begin = end + len(_BEFORE_ITEM.match(text, end)[0])  # type: ignore[index]
        line_number += text.count("\n", counted, begin)
        counted, end = begin, _DECODER.raw_decode(text, begin)[1]
        yield f"{path}, line {line_number}, item {number}", item


def _objects(text: str, path: Path) -> Rows:
    """One or more, as a pretty-printer writes them. After a fault there is no telling where the next one starts."""
    end, counted, line_number = 0, 0, 1
    while (begin := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line_number += text.count("\n", counted, begin)
        try:
            counted, (value, end) = begin, _DECODER.raw_decode(text, begin)
        except (RecursionError, ValueError) as error:
            raise HybridError(f"{path} {_fault(error)}.") from None
        yield f"{path}, line {line_number}", value


def _wrapped(document: dict[str, Any], path: Path, is_record: IsRecord) -> list[tuple[str, Any]]:
    """The records of {"version": "1", "data": [{…}, {…}]}, however deep they lie. None, if it has no list of them."""
    lists = dict(_lists_of_records([document], is_record))
    if is_record([*map(plain, document)]):
        if lists:
            raise HybridError(
                f"{path} is one JSON object, which could be a record itself, and has more under {next(iter(lists))!r}. "
                "Save the records that you mean as a JSON array."
            )
        return []
    # With no wanted column anywhere, a list of records at the top may still have one that can be guessed or named.
    lists = lists or {key: value for key, value in document.items() if _is_list_of_objects(value)}
    if len(lists) > 1:
        raise HybridError(
            f"{path} is one JSON object, with lists of records under {' and '.join(map(repr, lists))}. "
            "Save the one that you mean as a file of its own."
        )
    if not lists:
        return []
    [(key, items)] = lists.items()
    logging.getLogger(__name__).info("%s is one JSON object. Reading the records under %r.", path, key)
    return [(f"{path}, item {number} of {key!r}", item) for number, item in enumerate(items, 1)]


def _lists_of_records(objects: list[dict[str, Any]], is_record: IsRecord) -> Iterator[tuple[str, list[Any]]]:
    """Each path of keys, such as "chats.list.messages", that leads to lists of records, with all their items."""
    waiting = [("", objects)]
    while waiting:
        prefix, objects = waiting.pop(0)
        values_by_key: dict[str, list[Any]] = {}
        for key, value in (pair for each in objects for pair in each.items()):
            values_by_key.setdefault(key, []).append(value)
        for key, values in values_by_key.items():
            items = [item for value in values if isinstance(value, list) for item in value]
            if any(isinstance(item, dict) and is_record([*map(plain, item)]) for item in items):
                yield prefix + key, items
            elif inner := [each for each in (*values, *items) if isinstance(each, dict)]:
                waiting.append((f"{prefix}{key}.", inner))


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def read_json(path: Path, *, encoding: str | None = None) -> Any:
    """The one JSON document that a file holds."""
    with open_text(path, encoding) as file:
        return _document(_whole(file, path), path)


def _document(text: str, path: Path) -> Any:
    document = _parse(text)
    if isinstance(document, Broken):
        raise HybridError(f"{path} {document}.")
    return document


def _whole(file: TextIO, path: Path) -> str:
    text = file.read(LONGEST_DOCUMENT + 1)
    if len(text) > LONGEST_DOCUMENT:
        raise HybridError(
            f"{path} is one JSON document of over {LONGEST_DOCUMENT:,} characters. Save it as JSON Lines."
        )
    return unfenced(text.removeprefix("\ufeff"))


def _parse(text: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except (RecursionError, ValueError) as error:
        return _fault(error)


def _fault(error: Exception) -> Broken:
    if not isinstance(error, json.JSONDecodeError):
        return Broken("holds JSON that is nested too deeply, or a number that is too long")
    line = f"line {error.lineno}, " if "\n" in error.doc else ""
    return Broken(f"is not valid JSON ({error.msg}: {line}column {error.colno})")
