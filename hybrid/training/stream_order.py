"""Shuffle a stream in bounded memory: its files are read side by side, and rows are drawn from a large window.

The order depends only on the corpus and on the caller's draws, so reading again from the start repeats it.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sized
from operator import itemgetter
from pathlib import Path

import numpy as np

from hybrid.text.charset import COMPRESSED
from hybrid.text.cutting import segments
from hybrid.text.files import Corpus
from hybrid.text.paths import corpus_files
from hybrid.training.order import derive
from hybrid.training.settings import Settings
from hybrid.training.sources import Row

CHARACTERS_A_TOKEN = 4  # roughly; it only sizes blocks and windows
WINDOW = 64_000_000  # characters, with ROW_COST more for each row
ROW_COST = 64  # what Python takes to hold a row, in bytes
OPEN_FILES = 16
PIECE = 4  # documents, roughly, in a piece of a long text
COMPRESSION = 3  # about how much more text a compressed file holds than its size says

ReadLanes = Callable[[list[list[Path]]], list[Iterator[Row]]]


def can_shuffle(corpus: Corpus) -> bool:
    """A generator or a pipe may be slow or endless, so no window is read ahead of what the run needs."""
    files = corpus_files(corpus)
    return isinstance(corpus, Sized) if files is None else all(map(Path.is_file, files))


def shuffled(rows: Iterator[Row], settings: Settings, draw: Callable[[int], int]) -> Iterator[Row]:
    """`draw(n)` is a large random number, which picks the row that comes after n others."""
    given = 0
    pieces = (piece for row in rows for piece in _pieces(row, PIECE * settings.max_length, settings.layout))
    while window := _window(pieces):
        while window:
            at = draw(given) % len(window)
            window[at], window[-1] = window[-1], window[at]
            given += 1
            yield window.pop()


def characters(row: Row) -> int:
    return len(row) * (1 if isinstance(row, str) else CHARACTERS_A_TOKEN)


def interleaved(files: list[Path], read: ReadLanes) -> Iterator[Row]:
    """The files are dealt at random into lanes. Each lane is read at the pace that makes all end together."""
    order = sorted(range(len(files)), key=lambda number: derive("file", number))
    lanes = [[files[number] for number in order[first::OPEN_FILES]] for first in range(min(OPEN_FILES, len(files)))]

    def with_progress(lane: list[Path], rows: Iterator[Row]) -> Iterator[tuple[float, Row]]:
        done, total = 0, 1 + sum(map(_size, lane))
        for row in rows:
            yield done / total, row
            done += 1 + (len(row.encode(errors="replace")) if isinstance(row, str) else characters(row))

    return (row for _, row in heapq.merge(*map(with_progress, lanes, read(lanes)), key=itemgetter(0)))


def _size(file: Path) -> int:
    return file.stat().st_size * (COMPRESSION if file.suffix.lower() in (*COMPRESSED, ".parquet") else 1)


def _pieces(row: Row, tokens: int, layout: bool) -> Iterable[Row]:
    """A row that is a whole book would otherwise fill many steps on end."""
    if isinstance(row, str):
        return segments(row, CHARACTERS_A_TOKEN * tokens, layout)
    return np.array_split(row, max(1, len(row) // tokens))


def _window(rows: Iterator[Row]) -> list[Row]:
    window, room = [], WINDOW
    while room > 0 and (row := next(rows, None)) is not None:
        window.append(row)
        room -= ROW_COST + characters(row)
    return window
