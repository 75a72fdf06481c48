"""Open a graph in ONNX Runtime, converting it first unless the cache folder has it."""

from __future__ import annotations

import ctypes
import logging
import os
import threading
import weakref
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from hybrid.errors import HybridError
from hybrid.runtime.digests import digest
from hybrid.runtime.disk_cache import cached
from hybrid.runtime.huge_pages import in_huge_pages
from hybrid.runtime.quantising import int8_bits
from hybrid.runtime.threads import all_threads, thread_count

if TYPE_CHECKING:
    from hybrid.runtime.engine.converting import Converter

log = logging.getLogger("hybrid")

FORMAT = 4  # of the graphs that `converting.py` writes
GRAPH, WEIGHTS = "graph.onnx", "weights.bin"
SLOW = 30_000_000  # weights, whose conversion takes long enough to be announced. As many bytes are worth huge pages
CONVERTING = "Converting %s to %s for this CPU, once: %s MB in %s."

_opened: weakref.WeakSet[LazySession] = weakref.WeakSet()


class LazySession:
    """It is opened at the first pass that needs it, so a part of a network that never gets one costs nothing."""

    def __init__(
        self,
        what: str,
        convert: Callable[[Converter], None],
        settings: object,
        weights: Iterable[Tensor],
        precision: str,
    ) -> None:
        """`settings` and `weights` are all that `convert` reads. `what` names the part for a user."""
        self.what, self.convert, self.settings, self.weights = what, convert, settings, list(weights)
        self.bits, self.threads = 32 if precision == "float32" else int8_bits(), thread_count()
        self.lock, self.session = threading.Lock(), None

    def __call__(self) -> Any:
        with self.lock:
            if self.session is None:
                self.session = cached(key := self._key(), partial(self._write, key), self._load, user=self)
                _opened.add(self)
            return self.session

    def _key(self) -> object:
        return FORMAT, self.bits, self.settings, [(each.shape, each.dtype, digest(each)) for each in self.weights]

    def _write(self, key: object, folder: Path) -> None:
        from hybrid.runtime.engine.converting import Converter  # a warm start has no need of onnx
        from hybrid.runtime.engine.graph import Graph

        if (count := sum(weight.numel() for weight in self.weights)) > SLOW:
            precision, megabytes = ("float32", 4 * count / 1e6) if self.bits == 32 else ("int8", count / 1e6)
            log.warning(CONVERTING, self.what, precision, f"{megabytes:,.0f}", folder.parent)
        with (folder / WEIGHTS).open("wb") as weights, torch.autocast("cpu", enabled=False), all_threads():
            graph = Graph(weights)
            self.convert(Converter(graph, self.bits))
        (folder / GRAPH).write_bytes(graph.model.SerializeToString())
        if self._key() != key:  # the graph would be kept under the name of healthy weights
            raise HybridError(
                "This model's weights aren't those that its files held when they were first read. Delete it from the "
                "Hugging Face cache to download it again. To change a weight, use torch.no_grad() and not `.data`."
            )

    def _load(self, folder: Path) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # it is written fused
        options.enable_mem_pattern = False  # it would keep a plan for every shape
        # Each graph has its own threads, which must give way to the next graph's.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        with in_huge_pages() if (folder / WEIGHTS).stat().st_size > SLOW else nullcontext():
            return onnxruntime.InferenceSession(folder / GRAPH, options, ["CPUExecutionProvider"])


def _abandon_sessions() -> None:
    """A forked process has none of its parent's threads, and a session would wait for them even to close.

    So the child never frees the sessions that it inherits, and opens its own. OpenMP waits for its lost threads too,
    unless it is held to one, as it is in a DataLoader's workers.
    """
    for each in list(_opened):
        torch.set_num_threads(1)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(each.session))
        each.lock, each.session, each.threads = threading.Lock(), None, 1
    _opened.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_sessions)
