import threading

import pytest

from hybrid.demo import Shelf
from hybrid.demo.stopping import Stopped, stoppable


@pytest.mark.parametrize("method", ["fill", "score"])
@pytest.mark.parametrize("bare", [False, True])
def test_work_ends_when_nobody_waits_for_it(pairing, until, method, bare):
    shelf = Shelf([pairing], "", device="cpu")
    call = getattr(shelf.bare_encoder(pairing) if bare else shelf[pairing], method)
    begun, left, outcomes = threading.Event(), threading.Event(), []

    def work():
        begun.set()
        left.wait()
        try:
            outcomes.append(call("It is ___."))
        except Stopped:
            outcomes.append("stopped")

    waiting = stoppable(work, "working")
    assert next(waiting) == "working" and begun.wait(120)
    waiting.close()
    left.set()
    until(lambda: outcomes)
    assert outcomes == ["stopped"]

    list(stoppable(work, "working"))
    assert outcomes[1] == call("It is ___.")
