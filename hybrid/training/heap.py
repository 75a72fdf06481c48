"""Keep a pass's memory for the next one. glibc would give it back to the system, and fault each page in again."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h
LARGEST = 2**25  # bytes of a block that glibc will take from the heap. It maps a larger one anew each time


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Afterwards both thresholds are as glibc itself sets them in a program that has freed large blocks."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, LARGEST)
    libc.mallopt(M_TRIM_THRESHOLD, -1)  # never
    try:
        yield
    finally:
        libc.mallopt(M_TRIM_THRESHOLD, 2 * LARGEST)
        libc.malloc_trim(0)
