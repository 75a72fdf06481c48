"""Open a model by hub name or folder."""

import os
from pathlib import Path

from hybrid.errors import HybridError
from hybrid.families.architecture import SHARING, Architecture
from hybrid.kinds.aligned.pairing import align
from hybrid.kinds.building import empty_bundle
from hybrid.kinds.bundle import WEIGHTS, Bundle, Origin, Tuning
from hybrid.kinds.electra import with_detector
from hybrid.kinds.task_head import head_layout, stated_task, with_head
from hybrid.objectives import Rtd
from hybrid.settings import build
from hybrid.storage.folders import read_json, read_manifest
from hybrid.storage.generation import read_generation
from hybrid.storage.hub import download, local_folder
from hybrid.storage.sentence import read_pooling
from hybrid.storage.tokenizer_files import read_decoder_tokenizer, read_tokenizer
from hybrid.storage.weights import (
    fingerprint,
    has_mlm_head,
    load_extra_weights,
    load_weights,
    read_tensors,
    still_shared,
    weight_files,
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
        bundle = _open(folder, str(name), from_hub=not local)
    if "rank" in manifest:
        bundle = align(bundle, manifest["rank"])
    elif "generator" in manifest:
        bundle = with_detector(bundle, Rtd(generator=manifest["generator"]))
    elif not bundle.writes and (task := manifest.get("task") or stated_task(bundle.config)):
        out = read_tensors(*weight_files(folder)).get(f"{head_layout(bundle, task).out}.weight", [0])
        bundle = with_head(bundle, task, len(out))
    load_extra_weights(bundle, folder)
    bundle.tuning = build(Tuning, manifest.get("tuning", {}), str(folder))
    bundle.pooling = read_pooling(folder)
    bundle.name = "the shipped pairing" if name is None else str(name)
    bundle.defaults = manifest.get("defaults", bundle.defaults)
    bundle.fresh = manifest.get("fresh", False)
    return bundle


def _open(folder: Path, name: str, from_hub: bool) -> Bundle:
    config = read_json(folder / "config.json")
    generation = read_json(folder / "generation_config.json") or config
    if (first := generation.get("decoder_start_token_id")) is not None:
        config["decoder_start_token_id"] = first
    architecture = Architecture(config)
    architecture.family("encoder")  # refuse an unknown architecture before anything else is read
    if not (files := weight_files(folder)):
        raise HybridError(f"{name} has a config.json but no weights. Add its {WEIGHTS}.")
    tokenizer, tensors = read_tokenizer(folder, name), read_tensors(*files)
    writing = read_decoder_tokenizer(folder, name, config["decoder"]) if architecture.two_tokenizers else None
    bundle = empty_bundle(name, config, tokenizer, writing, has_mlm_head(architecture, tensors))
    if not still_shared(bundle.network, architecture, tensors):
        bundle = empty_bundle(name, config | {SHARING: False}, tokenizer, writing)
    load_weights(bundle, tensors)
    if bundle.tokenizer.size > bundle.network.config.vocabulary:
        raise HybridError(
            f"The tokenizer of {name} has {bundle.tokenizer.size} tokens, and its weights have room for "
            f"{bundle.network.config.vocabulary}. Use the files that were saved together."
        )
    bundle.defaults = read_generation(generation)
    if from_hub and not bundle.writes:
        bundle.origin = Origin(name, folder.name, fingerprint(bundle.network))
    return bundle


def _open_origin(origin: Origin, adapter: Path) -> Bundle:
    bundle = _open(download(origin.name, origin.revision), origin.name, from_hub=True)
    if bundle.origin is None or bundle.origin.fingerprint != origin.fingerprint:
        raise HybridError(
            f"The adapter in {adapter} was trained on other weights than those now under the name {origin.name}. "
            "Delete that model from the Hugging Face cache to download it again, or use a copy saved with "
            "standalone=True."
        )
    return bundle
