"""What the contenders of `hybrid bench step` share, and their steps as something that the harness can time."""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from hybrid.bench.random_models import random_checkpoint
from hybrid.training.order import Batch, derive
from hybrid.training.settings import Settings
from hybrid.training.trainer import Trainer
from hybrid_kernels.bench.harness import Pass, peak_bytes

LR = 1e-4

Document = list[int]
Batches = list[list[Document]]


@dataclass(frozen=True)
class Entry:
    """A contender, in a form that can be sent to another process.

    Two that differ only in their batches, or in using CUDA graphs, are equal. They are compiled once, and share a
    model and its optimizer, so that all fit on one GPU.
    """

    passes: Callable[["Arena", "Entry"], dict[str, Pass]]
    batches: Batches = field(compare=False)
    attention: str  # our backend; or for transformers "eager", "sdpa", or "patched" with our kernels
    compile: bool
    our_loss: bool = False
    graph: bool = field(default=False, compare=False)  # each batch's whole step as a CUDA graph

    def enter(self, arena: "Arena") -> dict[str, Pass]:
        return self.passes(arena, self)


class Arena(ExitStack):
    """A case's random starting weights, and the models that its contenders share, for as long as the `with` block."""

    def __init__(self, model: str, args: argparse.Namespace, layers: int | None = None) -> None:
        super().__init__()
        self.args, self.device = args, torch.device(args.device)
        self.shared: dict[object, Any] = {}
        self.callback(self.shared.clear)
        config = {"dropout_rate": args.dropout} if model.startswith("t5") else {}
        self.folder = self.enter_context(random_checkpoint(model, self.device, layers=layers, **config))


def whole_batches(entry: Entry, dtype: str) -> Settings:
    """The trainer's settings for taking each batch in one pass."""
    most = max(sum(map(len, documents)) for documents in entry.batches) + 4
    return Settings.of(batch_tokens=most, micro_batch=most, dtype=dtype, compile=entry.compile)


def adamw(model: Any) -> torch.optim.Optimizer:
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    return torch.optim.AdamW(trained, LR, weight_decay=0, fused=True, capturable=trained[0].is_cuda)


def step_passes(
    batches: Batches,
    steps: Sequence[Callable[[], object]],
    error: Callable[[], float],
    note: Callable[[], str],
    compiled: bool,
    held: Callable[[], int] | None = None,
) -> dict[str, Pass]:
    """One pass, which takes a step for each batch. For CUDA graphs, `held` gives the bytes kept between steps."""

    def run(times: int = 1) -> None:
        for step in [*steps] * times:
            step()

    def uncompiled_error() -> float:
        with torch.compiler.set_stance("force_eager"):  # or the check's shapes would be compiled too
            return error()

    tokens = sum(len(document) for documents in batches for document in documents)
    # A compiler should meet every shape before the timing, and a shape is captured when it comes up a second time.
    sample = partial(run, times=2) if held else None if compiled else steps[0]
    # A replay never asks the allocator for its memory.
    memory = (lambda: held() + peak_bytes(run, torch.device("cuda"))) if held else None
    timed = Pass(run, uncompiled_error, _never_uncompiled, tokens, sample=sample, note=note, memory=memory)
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
        int8 = "in int8; " * (trainer.precision == "int8")
        return f"{int8}no padding; corrupting and packing take {share:.1%} of a step ({ms:.2f} ms){graphs}"

    held = (lambda: pool_bytes(replays.pool) + sum(grad.nbytes for grad in trainer.grads)) if replays else None
    steps = [partial(step, documents) for documents in batches]
    return step_passes(batches, steps, error, note, bool(trainer.compiled), held)


def pool_bytes(pool: Any) -> int:
    """The memory that a pool of CUDA graphs has taken."""
    return sum(segment["total_size"] for segment in torch.cuda.memory_snapshot() if segment["segment_pool_id"] == pool)


def _never_uncompiled() -> AbstractContextManager:
    """Contenders share their blocks' code, and so Dynamo's limit on its variants, past which they run uncompiled."""
    return torch._dynamo.config.patch(recompile_limit=64, fail_on_recompile_limit_hit=True)
