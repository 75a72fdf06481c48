"""Put a graph's weights in huge pages, on Linux.

Each token reads all the weights once. In small pages, which lie scattered in a machine that has run for a while, that
takes about a tenth longer. ONNX Runtime allocates its copy of the weights itself, so we find it by what is new.
"""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MAPS = Path("/proc/self/maps")
HUGE = 2**21  # bytes
MADV_COLLAPSE = 25  # it changes no byte. A kernel before 6.1, or one with no huge page to spare, just declines


@contextmanager
def in_huge_pages() -> Iterator[None]:
    """The memory that is allocated inside it is moved afterwards, in the background, so that no start is slower."""
    before = _private_memory()
    yield
    if new := sorted(_private_memory() - before):
        threading.Thread(target=_collapse, args=(new,), name="hybrid huge pages", daemon=True).start()


def _private_memory() -> set[int]:
    """The address of each huge page that would lie wholly in this process's own writable memory."""
    pages: set[int] = set()
    for line in MAPS.read_bytes().splitlines() if MAPS.exists() else ():
        span, access, _, _, inode, *_ = line.split()
        if access == b"rw-p" and inode == b"0":
            start, end = (int(address, 16) for address in span.split(b"-"))
            pages.update(range(start + -start % HUGE, end - HUGE + 1, HUGE))
    return pages


def _collapse(pages: list[int]) -> None:
    madvise = ctypes.CDLL(None).madvise
    for page in pages:
        madvise(ctypes.c_void_p(page), ctypes.c_size_t(HUGE), MADV_COLLAPSE)
