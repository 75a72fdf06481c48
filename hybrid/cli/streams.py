"""Where a command's texts come from, and how its results are printed."""

import json
import logging
import math
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeVar

import typer
from pydantic import model_validator

from hybrid.cli.jobs import OnBroken, run_job
from hybrid.errors import HybridError
from hybrid.requests.reading import TextReading
from hybrid.settings import UserPath, option
from hybrid.text.charset import decoded
from hybrid.text.files import Placed, placed_texts, plain_texts, sniffed_format
from hybrid.text.paths import corpus_files
from hybrid.text.tables import RowText

R = TypeVar("R")


class Texts(TextReading):
    """One text, the texts of a file, or the lines of standard input."""

    text: str | None = option(None, "The text. With none, --file or standard input.", flags=("TEXT",))
    file: UserPath | None = option(None, "A file of one text a line, or a table with a text column.", "Input")
    as_json: bool = option(False, "Print a line of JSON for each result, with its row's columns.", flags=("--json",))

    @model_validator(mode="after")
    def _can_be_read(self) -> Self:
        if self.text is not None and self.file is not None:
            raise HybridError("Give either a text or --file, not both.")
        files = corpus_files(self.file) or ()  # before a model is downloaded
        if self.column is not None and all(sniffed_format(file, self.encoding) == "text" for file in files):
            raise HybridError("--column is for a table. Give --file a .csv, .tsv, .jsonl, .json or .parquet file.")
        if self.text is None and self.file is None and sys.stdin.isatty():
            raise HybridError("There is no text. Give one in quotes, name a file with --file, or pipe lines in.")
        return self

    def run(self, work: Callable[[list[str]], Sequence[R]]) -> Iterator[tuple[str, R]]:
        """Each text with its result, in order."""
        if self.text is not None:
            return zip([self.text], work([self.text]), strict=True)
        return run_job(self._read, work, self.file, self.skip_broken)

    def show(self, source: str | tuple[str, ...], record: Mapping[str, Any], line: str) -> None:
        """A text's result, in the form that was asked for."""
        if self.as_json:
            show_result(source, record)
        else:
            show(line)

    def _read(self, on_broken: OnBroken) -> Placed:
        if self.file is not None:
            reading: dict[str, Any] = {"column": self.column, "encoding": self.encoding, "on_broken": on_broken}
            yield from placed_texts(self.file, other_columns=self.as_json, **reading)
            return
        name = "standard input"
        with decoded(getattr(sys.stdin.buffer, "raw", sys.stdin.buffer), name, self.encoding) as file:
            yield from plain_texts(file, name)


def printable(text: str) -> str:
    """On a terminal, control characters are spelled out, so that no text can act as an escape sequence."""
    if not (sys.stdout.isatty() or sys.stderr.isatty()):
        return text
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: f"\\x{ord(found[0]):02x}", text)


def one_line(text: str) -> str:
    """So that a job's output has a line for each input."""
    return text.replace("\n", "\\n")


def show(text: str, end: str = "\n") -> None:
    typer.echo(printable(text) + end, nl=False, color=True)


def show_result(source: str | tuple[str, ...], result: Mapping[str, Any]) -> None:
    """A line of JSON: the other columns of the input's row, the input, and the result."""
    show_json(with_columns(source if isinstance(source, str) else source[0], {"input": source, **result}))


def with_columns(source: str, record: Mapping[str, Any]) -> dict[str, Any]:
    """A column with the name of one of the record's keys, such as a true `label`, becomes `input_label`."""
    columns, kept = source.columns if isinstance(source, RowText) else {}, {}
    for name, value in columns.items():
        free = name
        while free in record or free in kept or (free != name and free in columns):
            free = f"input_{free}"
        kept[free] = _as_json(value)
    return kept | dict(record)


def _as_json(value: Any) -> Any:
    """Parquet has dates, decimals and NaN, which JSON lacks."""
    if isinstance(value, Mapping):
        return {str(name): _as_json(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(each) for each in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    return value.hex() if isinstance(value, bytes) else str(value)


def show_json(record: Any) -> None:
    """Letters stay readable. What a terminal acts on, or a reader of lines might split at, is escaped."""
    line = json.dumps(record, ensure_ascii=False)
    typer.echo(re.sub(r"[\x7f-\x9f\u2028\u2029\ud800-\udfff]", lambda found: f"\\u{ord(found[0]):04x}", line))


class Notices(logging.Handler):
    """Prints to standard error, above any progress bar. A file may be read twice, so a warning is given once."""

    def __init__(self) -> None:
        super().__init__()
        self.warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        message = self.format(record)
        if message not in self.warned:
            tqdm.write(printable(message), sys.stderr)
        if record.levelno >= logging.WARNING or record.name.startswith("hybrid.text."):
            self.warned.add(message)
