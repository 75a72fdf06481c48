"""Open a model by hub name or folder."""

import os
from pathlib import Path

from hybrid.checkpoints.aligning import align, load_adapter
from hybrid.checkpoints.blueprint import SHARING, Blueprint
from hybrid.checkpoints.bundle import Bundle, Origin
from hybrid.checkpoints.detection import load_detector
from hybrid.checkpoints.folders import ADAPTER, read_json, read_manifest
from hybrid.checkpoints.generation import read_generation
from hybrid.checkpoints.heads import attach_head
from hybrid.checkpoints.hub import download, local_folder
from hybrid.checkpoints.sentence import read_pooling
from hybrid.checkpoints.tokenizer_files import read_decoder_tokenizer, read_tokenizer
from hybrid.checkpoints.weights import WEIGHTS, fingerprint, load_weights, read_tensors, still_shared, weight_files
from hybrid.errors import HybridError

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
        load_adapter(bundle, folder / ADAPTER)
    if "generator" in manifest:
        load_detector(bundle, folder, manifest["generator"])
    attach_head(bundle, folder, manifest)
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
    blueprint = Blueprint(config)
    blueprint.family("encoder")  # refuse an unknown architecture before anything else is read
    if not (files := weight_files(folder)):
        raise HybridError(f"{name} has a config.json but no weights. Add its {WEIGHTS}.")
    tokenizer, tensors = read_tokenizer(folder, name), read_tensors(*files)
    writing = read_decoder_tokenizer(folder, name, config["decoder"]) if blueprint.translated else None
    network, format = blueprint.build(tokenizer, writing)
    if not still_shared(network, blueprint, tensors):
        config[SHARING] = False
        network, format = blueprint.build(tokenizer, writing)
    load_weights(network, blueprint, tensors, name)
    if format.tokenizer.size > network.config.vocabulary:
        raise HybridError(
            f"The tokenizer of {name} has {format.tokenizer.size} tokens, and its weights have room for "
            f"{network.config.vocabulary}. Use the files that were saved together."
        )
    origin = Origin(name, folder.name, fingerprint(network)) if from_hub and network.kind == "encoder" else None
    return Bundle(name, network.eval(), format, config, read_generation(generation), origin)


def _open_origin(origin: Origin, adapter: Path) -> Bundle:
    bundle = _open(download(origin.name, origin.revision), origin.name, from_hub=True)
    if bundle.origin is None or bundle.origin.fingerprint != origin.fingerprint:
        raise HybridError(
            f"The adapter in {adapter} was trained on other weights than those now under the name {origin.name}. "
            "Delete that model from the Hugging Face cache to download it again, or use a copy saved with "
            "standalone=True."
        )
    return bundle
