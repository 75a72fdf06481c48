"""Files that are slow to make, kept in the cache folder under a hash of all that made them."""

import json
import logging
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import xxhash
from filelock import FileLock

from hybrid.atomic import flush
from hybrid.errors import HybridError
from hybrid.text.paths import cache_root

log = logging.getLogger("hybrid")

T = TypeVar("T")

CHECKSUM = "checksum"
MAX_BYTES, MAX_ENTRIES = 8 * 2**30, 300  # past either, the entries that were used longest ago are deleted
MAPPED = (
    ".pt"  # such a file is read only where it is needed, so it is flushed to the disk, and only its size is checked
)


def cached(key: object, write: Callable[[Path], object], read: Callable[[Path], T]) -> T:
    """`read` a folder, which `write` first fills unless the cache has it whole. `key` is told by its repr."""
    root = cache_root() / "converted"
    try:
        root.mkdir(parents=True, exist_ok=True)
        with _lock(root):
            folder = root / xxhash.xxh3_128_hexdigest(repr((_versions(), key)).encode())
            if not _is_whole(folder):
                _make(folder, write)
                _evict(folder)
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


def stamps(files: list[Path]) -> list[tuple[Path, int, int]]:
    """A key for what is made from these files."""
    return [(file.resolve(), file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(files)]


@cache
def _lock(root: Path) -> FileLock:
    """One object for each folder, so that a thread that holds it may take it again."""
    return FileLock(root / ".lock")


@cache
def _versions() -> tuple[str, ...]:
    """So that no entry outlives the code that wrote it."""
    package = Path(__file__).parent.parent
    writers = "families", "kinds/guided", "nn", "runtime/engine", "storage", "text"
    source = b"".join(file.read_bytes() for part in writers for file in sorted((package / part).glob("*.py")))
    return xxhash.xxh3_64_hexdigest(source), version("transformers"), version("tokenizers")


def _make(folder: Path, write: Callable[[Path], object]) -> None:
    """What a killed writer leaves has no checksum, and is evicted in its turn."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        write(folder)
        for file in folder.glob(f"*{MAPPED}"):
            flush(file)
        (folder / CHECKSUM).write_bytes(_checksum(folder))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _checksum(folder: Path) -> bytes:
    digest = xxhash.xxh3_64()
    for file in sorted(set(folder.iterdir()) - {folder / CHECKSUM}):
        digest.update(f"{file.name} {file.stat().st_size}".encode())
        with file.open("rb", buffering=0) as content:
            while file.suffix != MAPPED and (chunk := content.read(2**18)):
                digest.update(chunk)
    return digest.digest()


def _is_whole(folder: Path) -> bool:
    return (folder / CHECKSUM).is_file() and (folder / CHECKSUM).read_bytes() == _checksum(folder)


def _evict(newest: Path) -> None:
    folders = sorted(newest.parent.glob("[!.]*"), key=lambda folder: (folder != newest, -folder.stat().st_mtime))
    total = 0
    for newer, folder in enumerate(folders):
        total += sum(file.stat().st_size for file in folder.iterdir())
        if newer and (total > MAX_BYTES or newer >= MAX_ENTRIES):
            shutil.rmtree(folder, ignore_errors=True)


@cache
def _warn_once(message: str) -> None:
    log.warning(message)
