"""Where a command's texts come from, and how its results are printed."""

import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import typer

from hybrid.errors import HybridError

R = TypeVar("R")
CHUNK = 64  # texts that are read, sorted by length and run together


@dataclass(frozen=True)
class Texts:
    """One text, the texts of a file, or the lines of standard input."""

    text: str | None
    file: Path | None
    column: str | None
    encoding: str | None

    def __post_init__(self) -> None:
        if self.text is not None and self.file is not None:
            raise HybridError("Give either a text or --file, not both.")
        if self.text is None and self.file is None and sys.stdin.isatty():
            raise HybridError("There is no text. Give one in quotes, name a file with --file, or pipe lines in.")

    def __iter__(self) -> Iterator[str]:
        if self.text is not None:
            return iter([self.text])
        if self.file is None:
            return (line.rstrip("\r\n") for line in sys.stdin if line.strip())
        from hybrid.text.files import read_texts

        return read_texts(self.file, column=self.column, encoding=self.encoding)

    def run(self, work: Callable[[list[str]], Sequence[R]]) -> Iterator[tuple[str, R]]:
        """Each text with its result, in order, a chunk at a time."""
        from tqdm import tqdm

        texts, count = iter(self), 0
        with tqdm(
            unit=" texts", leave=False, disable=True if self.text is not None or sys.stdout.isatty() else None
        ) as bar:
            while chunk := list(islice(texts, CHUNK)):
                try:
                    yield from zip(chunk, work(chunk), strict=True)
                except HybridError:
                    if self.text is not None:
                        raise
                    yield from self.one_by_one(chunk, work, count)
                count += len(chunk)
                bar.update(len(chunk))
        if not count:
            raise HybridError(f"There is no text in {self.origin}.")

    @property
    def origin(self) -> str:
        return str(self.file or "standard input")

    def one_by_one(
        self, chunk: list[str], work: Callable[[list[str]], Sequence[R]], before: int
    ) -> Iterator[tuple[str, R]]:
        """Find which text was refused, after giving the results of those before it."""
        for number, text in enumerate(chunk, before + 1):
            try:
                yield text, work([text])[0]
            except HybridError as error:
                raise HybridError(f"Text {number} of {self.origin}, {text[:40]!r}: {error}") from None


def printable(text: str) -> str:
    """On a terminal, control characters are spelled out, so that no text can act as an escape sequence."""
    if not (sys.stdout.isatty() or sys.stderr.isatty()):
        return text
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: f"\\x{ord(found[0]):02x}", text)


def show(text: str, end: str = "\n") -> None:
    typer.echo(printable(text) + end, nl=False, color=True)


def show_json(record: Any) -> None:
    typer.echo(json.dumps(record, ensure_ascii=False))
