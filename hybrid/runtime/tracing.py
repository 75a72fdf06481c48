"""Decoding steps on a CPU, recorded once and then replayed with no Python between their operations.

A step is some hundreds of small operations, and calling them from Python takes a third of its time. A trace runs the
same operations, so it gives the same bits. `torch.compile` gains no more, and takes a minute and a C++ compiler where a
trace takes a fraction of a second. `torch.jit` is deprecated, so it stays in this file.
"""

import logging
import threading
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn

from hybrid.nn.layers import AttentionInputs
from hybrid.nn.stack import AttentionMasks, Stack
from hybrid.runtime.float32 import FEW_ROWS
from hybrid.runtime.packing import packed_weights
from hybrid_kernels import Mask, RelativeBias
from hybrid_kernels.backends import resolve

log = logging.getLogger("hybrid")

PATIENCE = 32  # passes of one shape before it is recorded, which costs about what so many would have saved

_recording = threading.Lock()  # torch.jit keeps its state in globals


def traceable(stack: Stack, x: Tensor) -> bool:
    decoding = torch.is_inference_mode_enabled() and x.shape[0] * x.shape[1] <= FEW_ROWS
    return decoding and x.is_cpu and resolve(stack.backend, x.device) == "sdpa"


def step(
    traces: dict[tuple[int, ...], Callable[..., Tensor]],
    stack: Stack,
    x: Tensor,
    positions: Tensor,
    masks: AttentionMasks,
    kv: Tensor,
    slots: Tensor,
    source: Sequence[Tensor],
) -> Tensor:
    """Run rows [B, L, W], and keep their keys and values at `slots` [L] of `kv` [layers, 2, B, H, used, D].

    Whatever depends on the number of keys is worked out here, so that one trace serves texts of every length.
    """
    shape = *x.shape, source[0].shape[1] if source else 0
    if shape not in traces:
        traces[shape] = _Replay()
    inputs = tuple(
        (_addend(each.mask, each.bias, x.shape[1], kv.shape[4]), *each.rotation)
        for each in stack.attention_inputs(positions, masks)
    )
    crossing = (_addend(masks.source, None, 1, source[0].shape[3]), *source) if source else ()
    return traces[shape](stack, x, kv, slots, inputs, crossing)


def _addend(mask: Mask | Tensor | None, bias: RelativeBias | None, queries: int, keys: int) -> Tensor:
    """What attention adds to its scores, [B, H, Lq, Lk] or a shape that broadcasts to it."""
    addend = torch.zeros(1, 1, 1, keys) if bias is None else bias.dense(queries, keys)
    return addend.where(mask.dense(keys)[:, None], -torch.inf) if isinstance(mask, Mask) else addend


def _run(
    stack: Stack, x: Tensor, kv: Tensor, slots: Tensor, inputs: Sequence[Sequence[Tensor]], crossing: Sequence[Tensor]
) -> Tensor:
    source_addend, source = (crossing[0], crossing[1:]) if crossing else (None, None)
    dense = [AttentionInputs(addend, None, rotation, source_addend, "sdpa") for addend, *rotation in inputs]
    return stack.run(x, dense, [partial(layer.index_copy_, 3, slots) for layer in kv.unbind()], source).hidden


class _Replay:
    """`_run`, for one shape of rows."""

    def __init__(self) -> None:
        self.passes = count(1)
        self.trace: Callable[..., Tensor] | None = None

    def __call__(self, stack: Stack, *inputs: Any) -> Tensor:
        if next(self.passes) == PATIENCE:
            try:
                with _recording, warnings.catch_warnings(action="ignore"):
                    self.trace = torch.jit.trace(_Step(stack), inputs, check_trace=False)
            except (AttributeError, RuntimeError) as error:
                log.warning("Decoding more slowly, because a step couldn't be traced: %s", error)
        if self.trace is None:
            return _run(stack, *inputs)
        with torch.jit.optimized_execution(False):  # it would fuse operations, and compile anew for each length
            return self.trace(*inputs)


class _Step(nn.Module):
    """It holds every weight, as a trace would keep any other for ever. Holding the stack itself would be far slower."""

    def __init__(self, stack: Stack) -> None:
        super().__init__()
        self.run = partial(_run, stack)
        weights = {id(weight): weight for weight in [*stack.parameters(), *packed_weights(stack)]}
        for index, weight in enumerate(weights.values()):
            if type(weight) is Tensor:
                self.register_buffer(f"weight{index}", weight)
            else:
                setattr(self, f"weight{index}", weight)

    def forward(self, *inputs: Any) -> Tensor:
        return self.run(*inputs)
