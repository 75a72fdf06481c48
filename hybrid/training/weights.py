"""Which of a network's weights a run trains, and how it knows them again."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from hybrid.kinds.bundle import Bundle
from hybrid.nn.layers import dropout_rate
from hybrid.runtime.digests import release
from hybrid.training.heap import keeping_freed_memory
from hybrid.training.settings import Settings

PROJECTIONS = 8
ROWS = 512  # of a matrix, that are held in float64 at once


def describe(network: nn.Module, part: str, trained: list[str]) -> str:
    sizes = {name: weight.numel() for name, weight in network.named_parameters()}
    if part == "all":
        return f"all {sum(sizes.values()):,} weights"
    return f"{part}, {sum(sizes[name] for name in trained):,} of {sum(sizes.values()):,} weights; the rest stay frozen"


def fingerprint(network: nn.Module, trained: list[str]) -> str:
    """Identifies what a checkpoint leaves out: every weight's shape, and a sample of each frozen one's values."""
    digest = hashlib.sha256()
    for name, weight in network.named_parameters():
        digest.update(f"{name} {tuple(weight.shape)}".encode())
        if name not in trained:
            values = weight.detach().flatten()
            digest.update(values[:: len(values) // 256 + 1].float().cpu().numpy().tobytes())
            release(weight)
    return digest.hexdigest()[:16]


def sketch(network: nn.Module) -> list[float]:
    """A few random projections of all the weights.

    A hash would not do: one seed's random weights differ in their last bits from one kind of processor to another,
    and a run must resume on either.
    """
    total = torch.zeros(PROJECTIONS, dtype=torch.float64)
    for name, weight in network.named_parameters():
        matrix = torch.atleast_2d(weight.detach()).flatten(1)
        left, right = _signs(f"{name} rows", matrix.shape[0]), _signs(f"{name} columns", matrix.shape[1])
        projected = torch.cat([rows.cpu().double() @ right for rows in matrix.split(ROWS)])
        total += (left * projected).sum(0) / math.sqrt(matrix.numel())
        release(weight)
    return total.tolist()


def _signs(seed: str, count: int) -> Tensor:
    """[count, PROJECTIONS] of ±1. They come from a hash, which no version of any library changes."""
    octets = np.frombuffer(hashlib.shake_128(seed.encode()).digest(count * PROJECTIONS), np.uint8)
    return torch.from_numpy(np.where(octets < 128, 1.0, -1.0)).view(count, PROJECTIONS)


@contextmanager
def training(bundle: Bundle, settings: Settings, names: list[str]) -> Iterator[None]:
    """Ready the network for a run, and for inference again afterwards. The caller's random state is kept."""
    network = bundle.network
    was_trainable = {weight: weight.requires_grad for weight in network.parameters()}
    for name, weight in network.named_parameters():
        weight.requires_grad_(name in names)
        if weight.requires_grad and weight.itemsize == 2:  # frozen until now. An update would be lost in 16 bits
            weight.data = weight.data.float()
    for stack in network.stacks:
        stack.checkpointing = settings.activation_checkpointing
    dropout = nullcontext() if settings.dropout is None else dropout_rate(network, settings.dropout)
    try:
        with (
            dropout,
            keeping_freed_memory() if bundle.trains_in_int8 and bundle.device.type == "cpu" else nullcontext(),
            torch.random.fork_rng([bundle.device] if bundle.device.type == "cuda" else []),
            torch.enable_grad(),
        ):
            yield
    finally:
        network.eval().zero_grad()
        for stack in network.stacks:
            stack.checkpointing = False
        for weight, trainable in was_trainable.items():
            weight.requires_grad_(trainable)
