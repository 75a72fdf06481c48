"""Open a model by hub name or folder."""

import logging
import os
from pathlib import Path
from typing import Any

from hybrid.errors import HybridError
from hybrid.kinds.aligned.pairing import align
from hybrid.kinds.bundle import Bundle, Origin, Tuning
from hybrid.kinds.guided.pairing import guide
from hybrid.kinds.provenance import Provenance
from hybrid.nn.lora import add_lora
from hybrid.settings import build
from hybrid.storage import hub
from hybrid.storage.checkpoints import open_checkpoint
from hybrid.storage.folders import ENCODER, read_manifest
from hybrid.storage.heads import read_heads
from hybrid.storage.hub import cached_folder, download, local_folder
from hybrid.storage.sentence import read_pooling
from hybrid.storage.shipped import DEFAULT, SHIPPED, SMALL, shipped_folder, shown_name
from hybrid.storage.weights import load_extra_weights

log = logging.getLogger("hybrid")

Name = str | os.PathLike[str] | None


def load_bundle(name: Name = None, revision: str | None = None, frozen: bool = False) -> Bundle:
    """Open a model on the CPU; with no name, the shipped pairing. A `frozen` one is to be a half of a pairing."""
    name = DEFAULT if name is None else name
    local = shipped_folder(name) or local_folder(name)
    if local and revision is not None:
        raise HybridError(f"revision is for a model on the hub, and {name} isn't one. Leave it out.")
    folder = local or download(str(name), revision)
    manifest = read_manifest(folder)
    _announce(name, folder)
    if "encoder" in manifest:
        bundle = _open_origin(Origin(**manifest["encoder"]), folder)
    elif ENCODER in manifest.get("files", ()):
        bundle = open_checkpoint(folder / ENCODER, str(name), from_hub=False)
    else:
        bundle = open_checkpoint(folder, str(name), from_hub=not local, frozen=frozen and not local)
    if "causal_lora" in manifest:
        bundle = guide(align(bundle, manifest["rank"]), _open_causal(folder, manifest))
    elif "rank" in manifest:
        bundle = align(bundle, manifest["rank"])
    load_extra_weights(bundle, folder)
    bundle.heads = read_heads(folder, manifest)
    tuning = {"keep": bundle.format.source_tokenizer.keep} | manifest.get("tuning", {})
    bundle.tuning = build(Tuning, tuning, str(folder))
    bundle.pooling = read_pooling(folder) or bundle.pooling
    bundle.name, bundle.shipped = shown_name(name), shipped_folder(name) is not None
    bundle.provenance = _provenance(manifest, bundle.name, local)
    bundle.name += f"@{revision}" if revision else ""
    bundle.defaults = manifest.get("defaults", bundle.defaults)
    bundle.fresh = manifest.get("fresh", False)
    return bundle


def hub_sources(name: Name) -> list[tuple[str, str | None]]:
    """The names and revisions of what opening a model reads from the hub: itself, or the halves of its adapter."""
    folder = shipped_folder(name or DEFAULT) or local_folder(name or DEFAULT)
    return [(str(name), None)] if folder is None else _origins(read_manifest(folder))


def download_size(name: Name) -> int:
    """How many bytes opening this model would download."""
    sources = hub_sources(name)
    try:
        return sum(hub.download_size(*source) for source in sources)
    except HybridError as error:
        if name in (None, DEFAULT) and cached_folder(*sources[0]):
            raise HybridError(f"{error} Or open {SMALL}, which needs only the encoder that you have.") from error
        raise


def _origins(manifest: dict[str, Any]) -> list[tuple[str, str | None]]:
    return [(manifest[half]["name"], manifest[half]["revision"]) for half in ("encoder", "causal") if half in manifest]


def _provenance(manifest: dict[str, Any], name: str, local: Path | None) -> Provenance:
    """A model that holds no record of its own is itself the base. Nothing of a `local` folder's path is kept."""
    if "provenance" in manifest:
        return build(Provenance, manifest["provenance"], name)
    if local is None:
        return Provenance([name])
    itself = "an adapter that comes with Hybrid" if local.is_relative_to(SHIPPED) else "a local model"
    return Provenance([origin for origin, _ in _origins(manifest)], [itself])


def _announce(name: Name, folder: Path) -> None:
    """Each download says its own size. With two to come, the total is said before the first."""
    missing = [source[0] for source in hub_sources(folder) if not cached_folder(*source)]
    if missing and (size := download_size(name if name == DEFAULT else folder)) and len(missing) > 1:
        halves = " and ".join(missing)
        log.warning("Opening %s needs %s: %s MB, downloaded once.", shown_name(name), halves, f"{size / 1e6:,.0f}")


def _open_origin(origin: Origin, adapter: Path) -> Bundle:
    """Open the hub model that an adapter belongs to."""
    bundle = open_checkpoint(download(origin.name, origin.revision), origin.name, from_hub=False, frozen=True)
    if not bundle.origin or bundle.origin.fingerprint != origin.fingerprint:
        raise HybridError(
            f"The adapter in {adapter} was trained on other weights than those now under the name {origin.name}. "
            "Delete that model from the Hugging Face cache to download it again, or use a copy saved with "
            "standalone=True."
        )
    bundle.origin = origin
    return bundle


def _open_causal(folder: Path, manifest: dict[str, Any]) -> Bundle:
    if "causal" in manifest:
        causal = _open_origin(Origin(**manifest["causal"]), folder)
    else:
        causal = open_checkpoint(folder / "causal", str(folder / "causal"), from_hub=False)
    if manifest["causal_lora"]:
        add_lora(causal.network, manifest["rank"])
    return causal
