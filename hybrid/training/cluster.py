"""The processes of one run. There is just one, unless torchrun started them."""

import atexit
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import distributed as dist

from hybrid.errors import HybridError

T = TypeVar("T")


@dataclass(frozen=True)
class Cluster:
    rank: int = 0
    size: int = 1

    def total(self, values: Sequence[float]) -> list[float]:
        """Each value summed over the processes."""
        sums = torch.tensor(values, dtype=torch.float64)
        if self.size > 1:
            dist.all_reduce(sums)
        return sums.tolist()

    def on_each(self, job: Callable[[], T]) -> list[T]:
        """Run `job` in every process. All of them get all its results, by rank, or its first HybridError."""
        if self.size == 1:
            return [job()]
        outcomes: list[Any] = [None] * self.size
        try:
            own: object = job()
        except HybridError as error:
            own = error
        dist.all_gather_object(outcomes, own)
        for outcome in outcomes:
            if isinstance(outcome, HybridError):
                raise outcome
        return outcomes

    def on_first(self, job: Callable[[], T]) -> T:
        """Run `job` in the first process only. All of them get its result, or its HybridError."""
        if self.size == 1:
            return job()
        outcome: list[Any] = [None]
        if self.rank == 0:
            try:
                outcome = [job()]
            except HybridError as error:
                outcome = [error]
        dist.broadcast_object_list(outcome, device=torch.device("cpu"))
        if isinstance(outcome[0], HybridError):
            raise outcome[0]
        return outcome[0]


def join() -> Cluster:
    """Meet the other processes, and take this one's GPU. Call it before a model is loaded, or the model is moved."""
    if not dist.is_available():
        return Cluster()
    if not dist.is_initialized() and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
        nccl = torch.cuda.is_available() and dist.is_nccl_available()  # Windows has none
        dist.init_process_group("cpu:gloo,cuda:nccl" if nccl else "gloo")
        atexit.register(_leave)
    return Cluster(dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else Cluster()


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
    # Gloo's threads may still need the interpreter to free their last tensors, and abort the process if it has gone.
    time.sleep(0.5)
