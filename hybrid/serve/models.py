"""The models that clients may use. Each is loaded once, in a thread of its own."""

import asyncio
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from huggingface_hub import constants

from hybrid import api
from hybrid.api import Model
from hybrid.serve.refusals import Refusal
from hybrid.storage.hub import cached_folder
from hybrid.storage.loading import download_size, hub_sources
from hybrid.storage.shipped import LARGE, shown_name

DEFAULT = shown_name(None)
PEER = "facebook/bart-base"  # about as large as the shipped pairing's encoder


@dataclass
class _Load:
    future: Future[Model] = field(default_factory=Future)
    start: float = field(default_factory=time.monotonic)
    missing: Sequence[tuple[str, str | None]] = ()  # the hub names and revisions that weren't cached at the start
    size: int = 0  # their bytes, or 0 if the hub doesn't say

    def status(self, name: str) -> str:
        arrived = sum(_cached_bytes(source) for source, _ in self.missing)
        pending = [source for source, revision in self.missing if not cached_folder(source, revision)]
        if not (pending and (self.size or arrived)):
            return f"Loading {name}… {time.monotonic() - self.start:.0f} s"
        progress = f"{arrived / 1e6:,.0f} of {megabytes(self.size)}" if self.size else f"{megabytes(arrived)} so far"
        return f"Downloading {pending[0]}, once: {progress}…"


class ServedModels:
    """`names` are offered everywhere, and `peer` only on the demo's Compare tab ("" is none).

    With no names, the page also offers those `on_request`, after saying their size. No route of the API loads them.
    The other settings are those of `hybrid.load`.
    """

    def __init__(
        self,
        names: Sequence[str | Path] = (),
        peer: str | Path | None = None,
        *,
        device: str = "auto",
        dtype: str = "auto",
        backend: str = "auto",
        quantize: str | None = "auto",
    ) -> None:
        self.names = list(dict.fromkeys(map(str, names))) or [DEFAULT]
        self.peer = PEER if peer is None else str(peer)
        self.on_request = [] if names else [LARGE]
        self._placement = device, dtype, backend, quantize
        self._loads: dict[str, _Load] = {}
        self._stages: dict[str, list[Model]] = {}
        self._lock = threading.Lock()
        for name in filter(None, [*self.names, self.peer]):
            hub_sources(_given(name))  # a wrong path is refused now, not at a visitor's first click

    def __getitem__(self, name: str) -> Model:
        return self._load(name).future.result()

    def chosen(self, name: str | None) -> str:
        """The name of the model that a request asks for, which is by default the first."""
        name = name if name is None or name in self.names else shown_name(name)  # the default has two names
        if name is not None and name not in self.names:
            served = ", ".join(map(repr, self.names))
            raise Refusal(f"That model isn't served here. Choose from {served}.", 404, "model", "model_not_found")
        return self.names[0] if name is None else name

    async def loaded(self, name: str | None) -> Model:
        """The chosen model. A request waits for it outside the queue, so that a download holds up nobody else."""
        return await asyncio.shield(asyncio.wrap_future(self._load(self.chosen(name)).future))

    def stages(self, name: str) -> list[Model]:
        """The simpler models inside this one, on the same weights, and then itself."""
        model = self[name]
        with self._lock:
            if name not in self._stages:
                bundle = model.bundle
                encoder = [Model(bundle.masked_lm())] if bundle.paired and bundle.has_mlm_head else []
                aligned = [Model(bundle.aligned_half())] if bundle.causal_half() else []
                self._stages[name] = [*encoder, *aligned, model]
            return self._stages[name]

    def is_loaded(self, name: str) -> bool:
        load = self._loads.get(name)
        return bool(load and load.future.done() and not load.future.exception())

    def is_loading(self, name: str) -> bool:
        return name in self._loads and not self._loads[name].future.done()

    def is_downloaded(self, name: str) -> bool:
        return not _missing(name)

    def download_size(self, name: str) -> int:
        """How many bytes are still to be downloaded before the model can be used. A mirror may not say, and give 0."""
        return 0 if self.is_loaded(name) else download_size(_given(name))

    def start_loading(self, name: str) -> None:
        self._load(name)

    def loading(self, name: str) -> Iterator[str]:
        """Load the model, saying twice a second how far that has got. For one that is loaded, it says nothing."""
        load = self._load(name)
        while not load.future.done():
            yield load.status(name)
            wait([load.future], timeout=0.5)
        load.future.result()

    def _load(self, name: str) -> _Load:
        """A load has its own thread, so it outlives a visitor who leaves. One that failed is tried again."""
        if not (name and name in (self.peer, *self.on_request)):
            self.chosen(name)
        with self._lock:
            if not (self.is_loading(name) or self.is_loaded(name)):
                self._loads[name] = _Load()
                threading.Thread(target=self._open, args=(name, self._loads[name]), daemon=True).start()
            return self._loads[name]

    def _open(self, name: str, load: _Load) -> None:
        try:
            load.size, load.missing = download_size(_given(name)), _missing(name)
            load.future.set_result(api.load(_given(name), *self._placement))
        except Exception as error:  # raised again for each visitor who waits
            load.future.set_exception(error)


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"


def _given(name: str) -> str | None:
    """The name as `hybrid.load` takes it."""
    return None if name == DEFAULT else name


def _missing(name: str) -> list[tuple[str, str | None]]:
    return [source for source in hub_sources(_given(name)) if not cached_folder(*source)]


def _cached_bytes(name: str) -> int:
    total = 0
    for blob in Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}", "blobs").glob("*"):
        with suppress(FileNotFoundError):  # a file is renamed when it is complete
            total += blob.stat().st_size
    return total
