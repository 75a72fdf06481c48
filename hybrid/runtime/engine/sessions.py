"""Open a graph in ONNX Runtime. A converted graph is kept in the cache folder, under a hash of all that made it."""

from __future__ import annotations

import logging
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import xxhash
from filelock import FileLock
from torch import Tensor

from hybrid.errors import HybridError
from hybrid.text.paths import cache_root

if TYPE_CHECKING:
    from hybrid.runtime.engine.converting import Converter

log = logging.getLogger("hybrid")

GRAPH, WEIGHTS, CHECKSUM = "graph.onnx", "weights.bin", "checksum"
MAX_BYTES, MAX_GRAPHS = 6 * 2**30, 200  # past either, those that were used longest ago are deleted


class LazySession:
    """It is opened at the first pass that needs it, so a part of a network that never gets one costs nothing."""

    def __init__(
        self, convert: Callable[[Converter], None], settings: object, weights: Iterable[Tensor], precision: str
    ):
        """`settings` and `weights` are all that `convert` reads."""
        self.convert, self.settings, self.weights = convert, settings, list(weights)
        self.bits, self.threads = weight_bits(precision), torch.get_num_threads()
        self.lock, self.session = threading.Lock(), None

    def __call__(self) -> Any:
        with self.lock:
            if self.session is None:
                self.session = self._open()
            return self.session

    def _open(self) -> Any:
        root = cache_root() / "graphs"
        try:
            root.mkdir(parents=True, exist_ok=True)
            with FileLock(root / ".lock"):
                return self._from_cache(root / self._key())
        except OSError as error:
            _warn_once(f"Can't keep converted models in {root} ({error.strerror}). Set HYBRID_CACHE to start sooner.")
        try:
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                self._write(Path(folder))
                return self._load(Path(folder))
        except OSError as error:
            raise HybridError(
                f"The model can't be converted for the CPU ({error.strerror}). Set HYBRID_CACHE to a folder with room "
                "for a copy of it, or use backend='sdpa'."
            ) from error

    def _from_cache(self, folder: Path) -> Any:
        if not _is_whole(folder):
            # Nothing is flushed to the disk, which would take longer than converting: the checksum finds what is lost.
            new = folder.with_name(".new")
            for stale in (new, folder):
                shutil.rmtree(stale, ignore_errors=True)
            try:
                new.mkdir()
                self._write(new)
                new.rename(folder)
            finally:
                shutil.rmtree(new, ignore_errors=True)
            _evict(folder)
        os.utime(folder)
        return self._load(folder)

    def _key(self) -> str:
        digest = xxhash.xxh3_128(repr((_source_digest(), self.bits, self.settings)).encode())
        for weight in self.weights:
            digest.update(f"{weight.shape} {contents(weight)}".encode())
        return digest.hexdigest()

    def _write(self, folder: Path) -> None:
        from hybrid.runtime.engine.converting import Converter  # a warm start has no need of onnx
        from hybrid.runtime.engine.graph import Graph

        with (folder / WEIGHTS).open("wb") as weights, torch.autocast("cpu", enabled=False):
            graph = Graph(weights)
            self.convert(Converter(graph, self.bits))
        (folder / GRAPH).write_bytes(graph.model.SerializeToString())
        (folder / CHECKSUM).write_bytes(_checksum(folder))

    def _load(self, folder: Path) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # it is written fused
        options.enable_mem_pattern = False  # it would keep a plan for every shape
        # Each graph has its own threads, which must give way to the next graph's.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        return onnxruntime.InferenceSession(folder / GRAPH, options, ["CPUExecutionProvider"])


def contents(weight: Tensor) -> str:
    return xxhash.xxh3_128_hexdigest(weight.detach().contiguous().numpy().data)


def weight_bits(precision: str) -> int:
    """Without VNNI an x86 processor adds each two products in 16 bits, which 8-bit weights would overflow."""
    if precision == "float32":
        return 32
    cpu = torch.cpu.get_capabilities()
    return 8 if cpu["architecture"] != "x86_64" or cpu.get("avx512_vnni") or cpu.get("avx_vnni") else 7


@cache
def _source_digest() -> str:
    """So that no graph outlives the code that wrote it."""
    return xxhash.xxh3_64_hexdigest(b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))))


def _checksum(folder: Path) -> bytes:
    digest = xxhash.xxh3_64((folder / GRAPH).read_bytes())
    with (folder / WEIGHTS).open("rb", buffering=0) as weights:
        while chunk := weights.read(2**18):
            digest.update(chunk)
    return digest.digest()


def _is_whole(folder: Path) -> bool:
    try:
        return (folder / CHECKSUM).read_bytes() == _checksum(folder)
    except FileNotFoundError:
        return False


def _evict(newest: Path) -> None:
    folders = sorted(newest.parent.glob("[!.]*"), key=lambda folder: (folder != newest, -folder.stat().st_mtime))
    total = 0
    for newer, folder in enumerate(folders):
        total += sum(file.stat().st_size for file in folder.glob("*"))
        if newer and (total > MAX_BYTES or newer >= MAX_GRAPHS):
            shutil.rmtree(folder, ignore_errors=True)


@cache
def _warn_once(message: str) -> None:
    log.warning(message)
