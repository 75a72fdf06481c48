"""Where a command's texts come from, and how its results are printed."""

import json
import logging
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import typer

from hybrid.charset import decoded
from hybrid.cli.jobs import OnBroken, run_job
from hybrid.errors import HybridError
from hybrid.text.files import Placed, placed_texts, plain_texts, sniffed_format
from hybrid.text.paths import corpus_files

R = TypeVar("R")


@dataclass(frozen=True)
class Texts:
    """One text, the texts of a file, or the lines of standard input."""

    text: str | None
    file: Path | None
    column: str | None
    encoding: str | None
    skip_broken: bool = False

    def __post_init__(self) -> None:
        if self.text is not None and self.file is not None:
            raise HybridError("Give either a text or --file, not both.")
        files = corpus_files(self.file) or ()  # before a model is downloaded
        if self.column is not None and all(sniffed_format(file, self.encoding) == "text" for file in files):
            raise HybridError("--column is for a table. Give --file a .csv, .tsv, .jsonl, .json or .parquet file.")
        if self.text is None and self.file is None and sys.stdin.isatty():
            raise HybridError("There is no text. Give one in quotes, name a file with --file, or pipe lines in.")

    def run(self, work: Callable[[list[str]], Sequence[R]]) -> Iterator[tuple[str, R]]:
        """Each text with its result, in order."""
        if self.text is not None:
            return zip([self.text], work([self.text]), strict=True)
        return run_job(self._read, work, self.file, self.skip_broken)

    def _read(self, on_broken: OnBroken) -> Placed:
        if self.file is not None:
            yield from placed_texts(self.file, column=self.column, encoding=self.encoding, on_broken=on_broken)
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
        if record.levelno >= logging.WARNING:
            self.warned.add(message)
