"""Open a model by hub name or folder."""

import os
from pathlib import Path

from hybrid.errors import HybridError
from hybrid.kinds.aligned.pairing import align
from hybrid.kinds.bundle import Bundle, Origin, Tuning
from hybrid.kinds.electra import with_detector
from hybrid.objectives import Rtd
from hybrid.settings import build
from hybrid.storage.checkpoints import open_checkpoint, with_stored_head
from hybrid.storage.folders import read_manifest
from hybrid.storage.hub import download, local_folder
from hybrid.storage.sentence import read_pooling
from hybrid.storage.weights import (
    load_extra_weights,
)

SHIPPED = Path(__file__).parent.parent / "shipped"


def load_bundle(name: str | os.PathLike[str] | None = None) -> Bundle:
    """Open a model on the CPU; with no name, the shipped pairing."""
    local = SHIPPED if name is None else local_folder(name)
    folder = local or download(str(name))
    manifest = read_manifest(folder)
    if "encoder" in manifest:
        bundle = _open_origin(Origin(**manifest["encoder"]), folder)
    else:
        bundle = open_checkpoint(folder, str(name), from_hub=not local)
    if "rank" in manifest:
        bundle = align(bundle, manifest["rank"])
    elif "generator" in manifest:
        bundle = with_detector(bundle, Rtd(generator=manifest["generator"]))
    else:
        bundle = with_stored_head(bundle, folder, manifest.get("task"))
    load_extra_weights(bundle, folder)
    bundle.tuning = build(Tuning, manifest.get("tuning", {}), str(folder))
    bundle.pooling = read_pooling(folder)
    bundle.name = "the shipped pairing" if name is None else str(name)
    bundle.defaults = manifest.get("defaults", bundle.defaults)
    bundle.fresh = manifest.get("fresh", False)
    return bundle


def _open_origin(origin: Origin, adapter: Path) -> Bundle:
    bundle = open_checkpoint(download(origin.name, origin.revision), origin.name, from_hub=True)
    if bundle.origin is None or bundle.origin.fingerprint != origin.fingerprint:
        raise HybridError(
            f"The adapter in {adapter} was trained on other weights than those now under the name {origin.name}. "
            "Delete that model from the Hugging Face cache to download it again, or use a copy saved with "
            "standalone=True."
        )
    return bundle
