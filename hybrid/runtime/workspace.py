"""The tensors that a decoding session works in and, on a GPU, the CUDA graphs of its steps.

On a GPU a step's time goes on launching kernels, and a graph is one launch. A graph reads and writes fixed addresses,
so there a session keeps all its state in a *static* workspace, whose sizes are rounded up and never change. Live rows
come first, and the rest idle. When the session is gone its runtime keeps the workspace for the next one of like size.
"""

import logging
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hybrid.nn.stack import Stack
from hybrid.runtime.runtime import Runtime
from hybrid_kernels.backends import resolve
from hybrid_kernels.graphs import capture

log = logging.getLogger("hybrid")

MAX_KEPT, MAX_KEPT_BYTES = 8, 2**30  # of the workspaces that a runtime keeps between sessions
SHORTEST = 64  # attention skips hidden keys a tile at a time, so a shorter cache would be no faster

_warned = threading.Event()


class Sizes(NamedTuple):
    sources: int
    source_length: int
    steps: int  # cache slots for each beam


class Workspace:
    """Tensors of just the sizes asked for, which shrink with the batch."""

    static = False

    def __init__(self, sizes: Sizes, device: torch.device) -> None:
        self.sizes, self.device = sizes, device

    def full(self, name: str, shape: Sequence[int], value: int = 0, dtype: torch.dtype = torch.long) -> Tensor:
        return torch.full(shape, value, dtype=dtype, device=self.device)

    def hold(self, name: str, tensor: Tensor, shape: Sequence[int], idle: int = 0) -> Tensor:
        """`tensor`, which a static workspace pads with `idle` to `shape`."""
        return tensor

    def select(self, tensor: Tensor, index: Tensor, dim: int = 0, idle: int = 0) -> Tensor:
        """The entries at `index`, which a static workspace moves to the front and follows with `idle`."""
        chosen = torch.empty_like(tensor.narrow(dim, 0, len(index)))  # laid out in memory as `tensor` is
        return chosen.copy_(tensor.index_select(dim, index))


class StaticWorkspace(Workspace):
    """A name always gives the same tensor, filled anew. A mask alone wouldn't hide a stale NaN, as 0 × NaN is NaN."""

    static = True

    def __init__(self, sizes: Sizes, device: torch.device, key: Hashable) -> None:
        super().__init__(sizes, device)
        self.key = key
        self.tensors: dict[str, Tensor] = {}
        self.warm: set[str] = set()
        self.graphs: dict[str, Callable[[], Tensor] | None] = {}  # None if the capture failed

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())

    def full(self, name: str, shape: Sequence[int], value: int = 0, dtype: torch.dtype = torch.long) -> Tensor:
        if name not in self.tensors:
            self.tensors[name] = torch.empty(shape, dtype=dtype, device=self.device)
        return self.tensors[name].fill_(value)

    def hold(self, name: str, tensor: Tensor, shape: Sequence[int], idle: int = 0) -> Tensor:
        padded = self.full(name, shape, idle, tensor.dtype)
        padded[tuple(map(slice, tensor.shape))] = tensor
        return padded

    def select(self, tensor: Tensor, index: Tensor, dim: int = 0, idle: int = 0) -> Tensor:
        live, rest = tensor.split([len(index), tensor.shape[dim] - len(index)], dim)
        live.copy_(tensor.index_select(dim, index))
        rest.fill_(idle)
        return tensor

    def replay(self, name: str, step: Callable[[], Tensor]) -> Tensor:
        """Run `step`, which reads only this workspace and its runtime. The next call may overwrite the result.

        The first call of a name compiles and checks its kernels. The second captures it, and no later one runs Python.
        """
        if name not in self.warm:
            self.warm.add(name)
            return step()
        if name not in self.graphs:
            self.graphs[name] = _try_capture(step, self.device)
        return (self.graphs[name] or step)()


def replays(stack: Stack) -> bool:
    """Whether steps become CUDA graphs."""
    device = stack.tokens.weight.device
    return device.type == "cuda" and resolve(stack.backend, device) == "triton"


def borrow(runtime: Runtime, stack: Stack, session: object, sizes: Sizes, kind: Hashable) -> Workspace:
    """A workspace of at least these sizes, which is `session`'s alone for as long as that object lives.

    `kind` is whatever else decides the shapes or the code of a step.
    """
    device = stack.tokens.weight.device
    if not torch.is_inference_mode_enabled() or not replays(stack):
        return Workspace(sizes, device)
    sizes = Sizes(bucket(sizes.sources), *(bucket(max(length, SHORTEST)) for length in sizes[1:]))
    # Only a stream's own order puts one session's kernels after the last one's.
    stream = torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else None
    key, pool = (id(stack), sizes, kind, stream), runtime.workspaces
    workspace = _take(pool, key) or StaticWorkspace(sizes, device, key)
    weakref.finalize(session, _give_back, pool, workspace)
    return workspace


def bucket(size: int) -> int:
    """The first of 1, 2, 3, 4, 6, 8, 12, 16, 24, … that is at least `size`."""
    power = 1 << (size - 1).bit_length()
    return power * 3 // 4 if size <= power * 3 // 4 else power


# The pool has no lock, as the garbage collector may end a session in a thread that holds it. Each change is one atomic
# operation on a dict, and whoever pops a workspace owns it.
def _take(pool: dict[int, StaticWorkspace], key: Hashable) -> StaticWorkspace | None:
    for identity, workspace in reversed(pool.copy().items()):
        if workspace.key == key and pool.pop(identity, None) is workspace:
            return workspace
    return None


def _give_back(pool: dict[int, StaticWorkspace], workspace: StaticWorkspace) -> None:
    if workspace.nbytes > MAX_KEPT_BYTES:
        return
    pool[id(workspace)] = workspace
    total = 0
    for newer, (identity, kept) in enumerate(reversed(pool.copy().items())):
        total += kept.nbytes
        if newer >= MAX_KEPT or total > MAX_KEPT_BYTES:
            pool.pop(identity, None)


def _try_capture(step: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor] | None:
    try:
        return capture(step, device)
    except RuntimeError as error:
        if not _warned.is_set():
            _warned.set()
            log.warning("Decoding without a CUDA graph, because its capture failed: %s", error)
        return None
