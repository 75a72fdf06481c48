"""Files that are slow to make, kept in the cache folder under a hash of all that made them.

An entry is written under a hidden name and then renamed, so nothing is ever locked. No process waits for another, and
a read-only cache serves as well as any. Two processes that miss the same entry both make it, and one copy is kept.
"""

import json
import logging
import os
import shutil
import tempfile
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import xxhash

from hybrid.errors import HybridError
from hybrid.text.paths import cache_root, file_stamps
from hybrid_kernels.garbage import no_collection

log = logging.getLogger("hybrid")

T = TypeVar("T")

CHECKSUM, PARTIAL = "checksum", ".partial-"
MAX_BYTES, MAX_ENTRIES = 8 * 2**30, 300  # of the entries that this process isn't using. The oldest make room
ABANDONED = 24 * 3600  # seconds after which a partial entry is taken for a killed writer's

_in_use: "weakref.WeakKeyDictionary[Any, set[Path]]" = weakref.WeakKeyDictionary()  # by their user


def cached(key: object, write: Callable[[Path], object], read: Callable[[Path], T], user: object = None) -> T:
    """`read` a folder, which `write` first fills unless the cache has it whole.

    `key` is told by its repr, and holds a format version that rises whenever `write` would write something else.
    This process won't evict the entry while `user` lives or, with no user, at all.
    """
    root = cache_root() / "converted"
    folder = root / xxhash.xxh3_128_hexdigest(repr(key).encode())
    _in_use.setdefault(user or cached, set()).add(folder)
    try:
        if not is_whole(folder):
            root.mkdir(0o700, parents=True, exist_ok=True)
            with suppress(PermissionError):  # it may be another user's
                root.chmod(0o700)
            # Imports and vocabularies make millions of objects that stay, and searching them took over a second.
            with no_collection():
                make_entry(folder, write)
            _evict(root)
        with suppress(OSError):  # the cache may be read-only
            os.utime(folder)
        return read(folder)
    except OSError as error:
        _warn_once(f"Can't keep converted models in {root} ({error.strerror}). Set HYBRID_CACHE to start sooner.")
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
            write(Path(temporary))
            return read(Path(temporary))
    except OSError as error:
        raise HybridError(
            f"The model can't be converted ({error.strerror}). Set HYBRID_CACHE to a folder with room for a copy of it."
        ) from error


def cached_json(key: object, make: Callable[[], Any]) -> Any:
    def write(folder: Path) -> None:
        (folder / "value.json").write_text(json.dumps(make()), encoding="utf-8")

    return cached(key, write, lambda folder: json.loads((folder / "value.json").read_bytes()))


def stamps(folder: Path) -> list[tuple[Path, int, int]]:
    """A key for what is made from a folder's files."""
    return file_stamps(sorted(filter(Path.is_file, folder.iterdir())))


@cache
def transformers_version() -> tuple[str, str]:
    """A part of the key for what transformers was asked. Importing it would take seconds."""
    return version("transformers"), version("tokenizers")


def make_entry(folder: Path, write: Callable[[Path], object]) -> None:
    """An entry is a copy of weights or texts that may be private, so only its owner can read it."""
    shutil.rmtree(folder, ignore_errors=True)
    with tempfile.TemporaryDirectory(
        prefix=PARTIAL + folder.name, dir=folder.parent, ignore_cleanup_errors=True
    ) as name:
        partial = Path(name)
        write(partial)
        (partial / CHECKSUM).write_bytes(_checksum(partial))
        for file in partial.iterdir():
            file.chmod(0o600)
        try:
            partial.rename(folder)
        except OSError:
            if not is_whole(folder):  # or else another process was quicker
                raise


def _checksum(folder: Path) -> bytes:
    digest = xxhash.xxh3_64()
    for file in sorted(set(folder.iterdir()) - {folder / CHECKSUM}):
        digest.update(f"{file.name} {file.stat().st_size}".encode())
        with file.open("rb", buffering=0) as content:
            while chunk := content.read(2**18):
                digest.update(chunk)
    return digest.digest()


def is_whole(folder: Path) -> bool:
    return (folder / CHECKSUM).is_file() and (folder / CHECKSUM).read_bytes() == _checksum(folder)


def _evict(root: Path) -> None:
    used, others = {folder for each in _in_use.copy().values() for folder in each.copy()}, []
    for folder in set(root.iterdir()) - used:
        with suppress(OSError):  # another process may be evicting it too
            files = [file.stat() for file in folder.iterdir()]
            if not folder.name.startswith(PARTIAL):
                others.append((folder.stat().st_mtime, sum(file.st_size for file in files), folder))
            elif folder.stat().st_mtime < time.time() - ABANDONED:
                shutil.rmtree(folder)
    total = 0
    for newer, (_, size, folder) in enumerate(sorted(others, reverse=True)):
        total += size
        if total > MAX_BYTES or newer >= MAX_ENTRIES:
            shutil.rmtree(folder, ignore_errors=True)


@cache
def _warn_once(message: str) -> None:
    log.warning(message)
