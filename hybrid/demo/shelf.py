"""The models that visitors may use. Each is loaded once, in a thread of its own."""

import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import constants

from hybrid import api
from hybrid.api import Model
from hybrid.demo.stopping import make_stoppable
from hybrid.errors import HybridError
from hybrid.storage.folders import read_manifest
from hybrid.storage.hub import download_size, local_folder
from hybrid.storage.shipped import SHIPPED

DEFAULT = "the shipped pairing"
PEER = "facebook/bart-base"  # about as large as the shipped pairing, so that the comparison is fair


class Shelf:
    """`names` are offered on every tab, and `peer` on Compare alone ("" is none). `options` go to `hybrid.load`."""

    def __init__(self, names: Sequence[str | Path] = (), peer: str | Path | None = None, **options: Any) -> None:
        self.names = list(dict.fromkeys(map(str, names))) or [DEFAULT]
        self.peer = PEER if peer is None else str(peer)
        self._options = options
        self._loads: dict[str, Future[Model]] = {}
        self._encoders: dict[str, Model] = {}
        self._lock = threading.Lock()
        for name in filter(None, [*self.names, self.peer]):
            local_folder(name)  # a wrong path is refused now, not at a visitor's first click

    def __getitem__(self, name: str) -> Model:
        return self.start_loading(name).result()

    def bare_encoder(self, name: str) -> Model:
        """The encoder of an aligned pairing, on the same weights."""
        pairing = self[name]
        with self._lock:
            if name not in self._encoders:
                self._encoders[name] = Model(pairing.bundle.masked_lm())
            return self._encoders[name]

    def stages(self, name: str) -> list[Model]:
        """The simpler models inside this one, on the same weights, and then itself."""
        bundle = self[name].bundle
        return [*([self.bare_encoder(name)] if bundle.paired and bundle.has_mlm_head else []), self[name]]

    def download_size(self, name: str) -> int:
        """How many bytes are still to be downloaded before the model can be used."""
        source = None if self.is_loaded(name) else _hub_source(name)
        return download_size(*source) if source else 0

    def loading(self, name: str) -> Iterator[str]:
        """Load the model, saying twice a second how far that has got. For one that is loaded, it says nothing."""
        if self.is_loaded(name):
            return
        source, size, start = _hub_source(name), self.download_size(name), time.monotonic()
        load = self.start_loading(name)
        while not load.done():
            if source and (arrived := _cached_bytes(source[0])) < size:
                yield f"Downloading {source[0]}, once: {arrived / 1e6:,.0f} of {megabytes(size)}…"
            else:
                yield f"Loading {name}… {time.monotonic() - start:.0f} s"
            wait([load], timeout=0.5)
        load.result()

    def is_loaded(self, name: str) -> bool:
        if name not in self.names and not (name and name == self.peer):
            raise HybridError(f"That model isn't served here. Choose from {', '.join(self.names)}.")
        load = self._loads.get(name)
        return bool(load and load.done() and not load.exception())

    def start_loading(self, name: str) -> Future[Model]:
        """A load has its own thread, so it outlives a visitor who leaves. One that failed is tried again."""
        with self._lock:
            load = self._loads.get(name)
            running = load is not None and not load.done()
            if not running and not self.is_loaded(name):
                self._loads[name] = Future()
                threading.Thread(target=self._open, args=(name, self._loads[name]), daemon=True).start()
            return self._loads[name]

    def _open(self, name: str, load: Future[Model]) -> None:
        try:
            load.set_result(make_stoppable(api.load(None if name == DEFAULT else name, **self._options)))
        except Exception as error:  # raised again for each visitor who waits
            load.set_exception(error)


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"


def _hub_source(name: str) -> tuple[str, str | None] | None:
    """The hub name and revision of what opening `name` reads from the hub: the model, or an adapter's encoder."""
    folder = SHIPPED / "base" if name == DEFAULT else local_folder(name)
    if folder is None:
        return name, None
    encoder = read_manifest(folder).get("encoder")
    return (encoder["name"], encoder["revision"]) if encoder else None


def _cached_bytes(name: str) -> int:
    total = 0
    for blob in Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}", "blobs").glob("*"):
        with suppress(FileNotFoundError):  # a file is renamed when it is complete
            total += blob.stat().st_size
    return total
