"""A worker whose memory is measured from outside."""

from collections.abc import Callable
from contextlib import suppress

import psutil

from hybrid_kernels.bench.workers import Worker


class WatchedWorker(Worker):
    """`peak` is the most that `memory` has given for its process."""

    def __init__(self, memory: Callable[[psutil.Process], int]) -> None:
        super().__init__()
        self.memory, self.peak = memory, 0

    def watch(self) -> None:
        with suppress(psutil.NoSuchProcess):  # the call's own error will say why
            self.peak = max(self.peak, self.memory(psutil.Process(self.pid.result())))

    def kill(self) -> None:
        for helper in psutil.Process(self.pid.result()).children(recursive=True):  # a compiler has some
            with suppress(psutil.NoSuchProcess):
                helper.kill()
        super().kill()
