"""Training steps as something that the harness can time, and our trainer's steps as such."""

import functools
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch

from hybrid.training.order import Batch, derive
from hybrid.training.trainer import Trainer
from hybrid_kernels.bench.harness import Pass

LR = 1e-4

Document = list[int]
Batches = list[list[Document]]


def step_passes(
    batches: Batches,
    steps: Sequence[Callable[[], object]],
    error: Callable[[], float],
    note: Callable[[], str],
    compiled: bool,
    held: Callable[[], int] | None = None,
) -> dict[str, Pass]:
    """One pass, which takes a step for each batch. For CUDA graphs, `held` gives the bytes kept between steps."""

    def run() -> None:
        for step in steps:
            step()

    def uncompiled_error() -> float:
        with torch.compiler.set_stance("force_eager"):  # or the check's shapes would be compiled too
            return error()

    tokens = sum(len(document) for documents in batches for document in documents)
    sample = None if compiled else steps[0]  # a compiler should meet every shape before the timing
    if held:
        sample = _counting_graphs(run, held)
    timed = Pass(run, uncompiled_error, _never_uncompiled, tokens=tokens, sample=sample, note=note)
    return {f"{len(steps)} step{'s' * (len(steps) > 1)}": timed}


def trainer_passes(trainer: Trainer, batches: Batches, error: Callable[[], float]) -> dict[str, Pass]:
    """The trainer's own steps, on documents as the corpus gives them. It corrupts and packs them as it goes."""
    replays = trainer.replays
    waits: list[float] = []
    shares: list[float] = []

    def step(documents: list[Document]) -> None:
        began, seeds = time.perf_counter(), [derive(len(waits), index) for index in range(len(documents))]
        outcome = trainer.step(Batch(documents, seeds), len(waits), LR)
        trainer.optimizer.zero_grad()  # so that the gradients count in the next step's peak memory
        waits.append(outcome.data_seconds)
        shares.append(outcome.data_seconds / (time.perf_counter() - began))

    def note() -> str:
        share, ms = statistics.median(shares), 1e3 * statistics.median(waits)
        graphs = f"; CUDA graphs replayed: {len(replays.graphs)}" if replays else ""
        return f"no padding; corrupting and packing take {share:.1%} of a step ({ms:.2f} ms){graphs}"

    held = (lambda: pool_bytes(replays.pool) + sum(grad.nbytes for grad in trainer.grads)) if replays else None
    steps = [partial(step, documents) for documents in batches]
    return step_passes(batches, steps, error, note, bool(trainer.compiled), held)


def pool_bytes(pool: Any) -> int:
    """The memory that a pool of CUDA graphs has taken."""
    return sum(segment["total_size"] for segment in torch.cuda.memory_snapshot() if segment["segment_pool_id"] == pool)


def _counting_graphs(run: Callable[[], None], held: Callable[[], int]) -> Callable[[], None]:
    """`run` as the harness should see it when it takes the peak memory, which a replay never asks the allocator for."""

    @functools.cache
    def size() -> int:
        for _ in range(2):  # a shape is captured when it comes up a second time
            run()
        return held()

    def sample() -> None:
        ballast = torch.empty(size(), dtype=torch.uint8, device="cuda")
        run()
        del ballast

    return sample


def autocast(device: str, dtype: str) -> torch.autocast:
    return torch.autocast(device, torch.bfloat16, enabled=dtype == "bfloat16")


def _never_uncompiled() -> AbstractContextManager:
    """Contenders share their blocks' code, and so Dynamo's limit on its variants, past which they run uncompiled."""
    return torch._dynamo.config.patch(recompile_limit=64, fail_on_recompile_limit_hit=True)
