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
from hybrid.errors import HybridError
from hybrid.text.broken import refuse, skipping
from hybrid.text.files import Placed, placed_texts, plain_texts
from hybrid.text.paths import corpus_files, format_of

R = TypeVar("R")
Work = Callable[[list[str]], Sequence[R]]

CHUNK = 64  # texts that are read, sorted by length and run together
CHUNK_CHARACTERS = 1 << 20  # or fewer, if they are huge
COUNTED_BYTES = 64 << 20  # the texts of a larger file aren't counted ahead for the progress bar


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
        formats = {format_of(file) for file in corpus_files(self.file) or ()}  # before a model is downloaded
        if self.column is not None and formats <= {"text", None}:
            raise HybridError("--column is for a table. Give --file a .csv, .tsv, .jsonl, .json or .parquet file.")
        if self.text is None and self.file is None and sys.stdin.isatty():
            raise HybridError("There is no text. Give one in quotes, name a file with --file, or pipe lines in.")

    def __iter__(self) -> Iterator[str]:
        with skipping(self.skip_broken) as on_broken:
            yield from (text for _, text in self._placed(on_broken))

    def run(self, work: Work[R]) -> Iterator[tuple[str, R]]:
        """Each text with its result, in order, a chunk at a time. A text that `work` refuses is a broken row."""
        if self.text is not None:
            yield self.text, work([self.text])[0]
            return
        from tqdm import tqdm

        done, shown = False, sys.stderr.isatty()
        total = self._count() if shown else None
        with (
            skipping(self.skip_broken) as on_broken,
            tqdm(total=total, unit=" texts", leave=False, mininterval=0, miniters=1, disable=not shown) as bar,
        ):
            for chunk in _chunks(self._placed(on_broken)):
                texts = [text for _, text in chunk]
                try:
                    results: Iterator[tuple[str, R]] = zip(texts, work(texts), strict=True)
                except HybridError:
                    results = _one_by_one(chunk, work, on_broken if done or self.skip_broken else None)
                bar.clear()
                for result in results:
                    done = True
                    yield result
                bar.update(len(chunk))
        if not done:
            raise HybridError(f"There is no usable text in {self.origin}.")

    @property
    def origin(self) -> str:
        return str(self.file or "standard input")

    def _placed(self, on_broken: Callable[[str], None]) -> Placed:
        if self.text is not None:
            yield "The text", self.text
        elif self.file is not None:
            yield from placed_texts(self.file, column=self.column, encoding=self.encoding, on_broken=on_broken)
        else:
            with decoded(getattr(sys.stdin.buffer, "raw", sys.stdin.buffer), self.origin, self.encoding) as file:
                yield from plain_texts(file, self.origin)

    def _count(self) -> int | None:
        files = corpus_files(self.file) or []
        if files and all(map(Path.is_file, files)) and sum(file.stat().st_size for file in files) <= COUNTED_BYTES:
            return sum(1 for _ in self._placed(lambda _: None))
        return None


def _chunks(placed: Placed) -> Iterator[list[tuple[str, str]]]:
    chunk, size = [], 0
    for place, text in placed:
        chunk.append((place, text))
        size += len(text)
        if len(chunk) == CHUNK or size >= CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _one_by_one(
    chunk: list[tuple[str, str]], work: Work[R], on_broken: Callable[[str], None] | None
) -> Iterator[tuple[str, R]]:
    """Find which texts were refused. Until one has worked the fault may be a setting's, which skipping won't cure."""
    for place, text in chunk:
        try:
            yield text, work([text])[0]
            on_broken = on_broken or refuse
        except HybridError as error:
            if on_broken is None:
                raise HybridError(f"{place}: {error}") from None
            on_broken(f"{place}: {error}")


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
