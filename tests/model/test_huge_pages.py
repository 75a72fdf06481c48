import mmap
import threading

import numpy as np
import pytest

from hybrid.runtime import huge_pages


@pytest.mark.skipif(not huge_pages.MAPS.exists(), reason="needs Linux")
def test_only_the_new_memory_is_moved_and_no_byte_changes(monkeypatch):
    asked, collapse, moved = [], huge_pages._collapse, threading.Event()
    monkeypatch.setattr(huge_pages, "_collapse", lambda pages: (asked.extend(pages), collapse(pages), moved.set()))

    def allocate():
        memory = np.frombuffer(mmap.mmap(-1, 5 * huge_pages.HUGE, mmap.MAP_PRIVATE), np.int64)
        memory[:] = np.arange(len(memory))
        return memory

    def pages_in(memory):
        return sum(0 <= page - memory.ctypes.data <= memory.nbytes - huge_pages.HUGE for page in asked)

    old = allocate()
    with huge_pages.in_huge_pages():
        new = allocate()
    assert moved.wait(60) and pages_in(new) >= 4 and pages_in(old) == 0
    assert np.array_equal(new, old)
