"""Run a model over a stream of inputs: a chunk at a time, in order, with a progress bar."""

import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from hybrid.errors import HybridError
from hybrid.text.broken import refuse, skipping
from hybrid.text.paths import corpus_files

T = TypeVar("T")
R = TypeVar("R")
OnBroken = Callable[[str], None]

CHUNK = 64  # inputs that are read, sorted by length and run together
CHUNK_CHARACTERS = 1 << 20  # or fewer, if they are huge
COUNTED_BYTES = 64 << 20  # the inputs of a larger file aren't counted ahead for the bar


def run_job(
    read: Callable[[OnBroken], Iterator[tuple[str, T]]],
    work: Callable[[list[T]], Sequence[R]],
    file: Path | None,
    skip_broken: bool,
) -> Iterator[tuple[T, R]]:
    """Each input with its result. `read` gives each after its place, and one that `work` refuses is a broken row."""
    from tqdm import tqdm

    done, shown = False, sys.stderr.isatty()
    total = sum(1 for _ in read(lambda _: None)) if shown and _quick_to_count(file) else None
    with (
        skipping(skip_broken) as on_broken,
        tqdm(total=total, unit=" texts", leave=False, mininterval=0, miniters=1, disable=not shown) as bar,
    ):
        for chunk in _chunks(read(on_broken)):
            inputs = [each for _, each in chunk]
            try:
                results: Iterator[tuple[T, R]] = zip(inputs, work(inputs), strict=True)
            except HybridError:
                results = _one_by_one(chunk, work, on_broken if done or skip_broken else None)
            for result in results:
                done = True
                bar.clear()
                yield result
            bar.update(len(chunk))
    if not done:
        raise HybridError(f"There is no usable text in {file or 'standard input'}.")


def _quick_to_count(name: Path | None) -> bool:
    files = corpus_files(name)
    return bool(files and all(map(Path.is_file, files)) and sum(each.stat().st_size for each in files) <= COUNTED_BYTES)


def _chunks(placed: Iterator[tuple[str, T]]) -> Iterator[list[tuple[str, T]]]:
    chunk, size = [], 0
    for place, each in placed:
        chunk.append((place, each))
        size += len(str(each))
        if len(chunk) == CHUNK or size >= CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _one_by_one(
    chunk: list[tuple[str, T]], work: Callable[[list[T]], Sequence[R]], on_broken: OnBroken | None
) -> Iterator[tuple[T, R]]:
    """Find which inputs were refused. Until one has worked the fault may be a setting's, which skipping won't cure."""
    for place, each in chunk:
        try:
            yield each, work([each])[0]
            on_broken = on_broken or refuse
        except HybridError as error:
            if on_broken is None:
                raise HybridError(f"{place}: {error}") from None
            on_broken(f"{place}: {error}")
