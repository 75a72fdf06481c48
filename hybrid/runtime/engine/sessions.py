"""Open a graph in ONNX Runtime, converting it first unless the cache folder has it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from hybrid.runtime.digests import digest
from hybrid.runtime.disk_cache import cached
from hybrid.runtime.threads import all_threads, thread_count

if TYPE_CHECKING:
    from hybrid.runtime.engine.converting import Converter

GRAPH, WEIGHTS = "graph.onnx", "weights.bin"


class LazySession:
    """It is opened at the first pass that needs it, so a part of a network that never gets one costs nothing."""

    def __init__(
        self, convert: Callable[[Converter], None], settings: object, weights: Iterable[Tensor], precision: str
    ) -> None:
        """`settings` and `weights` are all that `convert` reads."""
        self.convert, self.settings, self.weights = convert, settings, list(weights)
        self.bits, self.threads = weight_bits(precision), thread_count()
        self.lock, self.session = threading.Lock(), None

    def __call__(self) -> Any:
        with self.lock:
            if self.session is None:
                key = self.bits, self.settings, [(weight.shape, digest(weight)) for weight in self.weights]
                self.session = cached(key, self._write, self._load)
            return self.session

    def _write(self, folder: Path) -> None:
        from hybrid.runtime.engine.converting import Converter  # a warm start has no need of onnx
        from hybrid.runtime.engine.graph import Graph

        with (folder / WEIGHTS).open("wb") as weights, torch.autocast("cpu", enabled=False), all_threads():
            graph = Graph(weights)
            self.convert(Converter(graph, self.bits))
        (folder / GRAPH).write_bytes(graph.model.SerializeToString())

    def _load(self, folder: Path) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # it is written fused
        options.enable_mem_pattern = False  # it would keep a plan for every shape
        # Each graph has its own threads, which must give way to the next graph's.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        return onnxruntime.InferenceSession(folder / GRAPH, options, ["CPUExecutionProvider"])


def weight_bits(precision: str) -> int:
    """Without VNNI an x86 processor adds each two products in 16 bits, which 8-bit weights would overflow."""
    if precision == "float32":
        return 32
    cpu = torch.cpu.get_capabilities()
    return 8 if cpu["architecture"] != "x86_64" or cpu.get("avx512_vnni") or cpu.get("avx_vnni") else 7
