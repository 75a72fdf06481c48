"""What is made from a user's corpus, kept until they delete it: its tokens, and a vocabulary learned from it.

An entry is written and checked as in `runtime/disk_cache.py`. It may take hours to make, so of several processes one
writes it and the others wait.
"""

import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import xxhash
from filelock import FileLock

from hybrid.errors import HybridError
from hybrid.flags import setting
from hybrid.runtime.disk_cache import PARTIAL, is_whole, make_entry
from hybrid.storage.atomic import flush
from hybrid.text.paths import cache_root

log = logging.getLogger("hybrid")

VERSION = 2  # raise it when the same files come to give other texts
ALWAYS_VERIFIED = 32 << 20  # bytes; a larger entry is read through only when its files' sizes or times have changed


@contextmanager
def cache_folder(name: str, chosen: Path | None) -> Iterator[Path]:
    """The folder that the user has chosen, or else the usual one of this name."""
    root = chosen or cache_root() / name
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        yield root
    except OSError as error:
        raise HybridError(f"Can't cache in {root}: {error}. Make room, or choose another {setting('cache')}.") from None


def cache_entry(root: Path, key: object, write: Callable[[Path], object]) -> Path:
    """The entry's folder, which `write` first fills if it is missing or damaged. `key` is told by its repr."""
    folder = root / xxhash.xxh3_128_hexdigest(ascii((VERSION, key)).encode())
    if not _is_intact(folder):
        with FileLock(folder.with_suffix(".lock")):
            if not _is_intact(folder):
                if folder.exists():
                    log.warning("The cache in %s is damaged, and is made again.", folder)
                for abandoned in root.glob(f"{PARTIAL}{folder.name}*"):  # by a writer that was killed
                    shutil.rmtree(abandoned)
                make_entry(folder, write)
                for file in folder.iterdir():
                    flush(file)  # or a power cut could leave the stamps without the contents
                _note_verified(folder)
    return folder


def _is_intact(folder: Path) -> bool:
    with suppress(FileNotFoundError):  # it is missing, or another process is replacing it
        verified = folder.with_suffix(".verified")
        untouched = verified.exists() and verified.read_bytes() == _stamps(folder)
        if untouched and sum(file.stat().st_size for file in folder.iterdir()) > ALWAYS_VERIFIED:
            return True
        if is_whole(folder):
            if not untouched:
                _note_verified(folder)
            return True
    return False


def _note_verified(folder: Path) -> None:
    with suppress(OSError):  # a read-only cache is verified at every start
        folder.with_suffix(".verified").write_bytes(_stamps(folder))


def _stamps(folder: Path) -> bytes:
    """Changes when a file is written to or copied."""
    statuses = [file.stat() for file in sorted(folder.iterdir())]
    return repr([(each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in statuses]).encode()
