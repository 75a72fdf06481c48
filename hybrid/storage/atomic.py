"""Write a file or a folder whole or not at all: under another name, onto the disk, and only then into its place."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def whole_file(path: Path, partial: Path) -> Iterator[BinaryIO]:
    """Open `partial` for writing, and then rename it to `path`."""
    try:
        with partial.open("wb") as file:
            yield file
        flush(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, text: str) -> None:
    """For one writer at a time. A kill may leave `<name>.partial`, which the next write takes over."""
    with whole_file(path, path.with_name(f"{path.name}.partial")) as file:
        file.write(text.encode())


@contextmanager
def whole_folder(folder: Path, partial: Path) -> Iterator[None]:
    """The body makes and fills `partial`, which then takes the place of `folder`. The caller keeps other writers out.

    On entry, what a killed writer left is cleared away, and a folder that it had moved aside is put back.
    """
    _recover(folder, partial)
    try:
        yield
        for file in partial.rglob("*"):
            if file.is_file() and not file.is_symlink() and os.access(file, os.W_OK):
                flush(file)
        if folder.exists():
            folder.rename(beside(folder, "old"))
        partial.rename(folder)
    finally:
        _recover(folder, partial)


def settled(folder: Path) -> Path:
    """The folder or, if a writer was killed between its two renames, the one that it was replacing."""
    old = beside(folder, "old")
    return old if not folder.exists() and old.is_dir() else folder


def flush(path: Path) -> None:
    """Get a file onto the disk, so that a power cut can't leave a later rename without it."""
    with path.open("ab") as file:
        os.fsync(file.fileno())


def beside(path: Path, suffix: str) -> Path:
    """A hidden name in the same folder, and so on the same file system."""
    return path.parent / f".{path.name}.{suffix}"


def _recover(folder: Path, partial: Path) -> None:
    shutil.rmtree(partial, ignore_errors=True)
    if (old := beside(folder, "old")).is_dir():
        # It is deleted under the other name, so that `settled` never finds half of it.
        old.rename(partial if folder.exists() else folder)
        shutil.rmtree(partial, ignore_errors=True)
