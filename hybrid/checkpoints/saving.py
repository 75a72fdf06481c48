"""Save a model so that Hybrid opens it, and transformers too wherever it has the architecture."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import save_file

from hybrid.checkpoints.aligning import save_adapter
from hybrid.checkpoints.blueprint import Blueprint
from hybrid.checkpoints.bundle import Bundle, Tuning
from hybrid.checkpoints.detection import save_generator
from hybrid.checkpoints.folders import ADAPTER, replacing, write_json
from hybrid.checkpoints.generation import write_generation
from hybrid.checkpoints.heads import export_head
from hybrid.checkpoints.sentence import write_pooling
from hybrid.checkpoints.tokenizer_files import write_tokenizer
from hybrid.checkpoints.weights import WEIGHTS, export_weights, fingerprint
from hybrid.errors import HybridError
from hybrid.model.aligned import Aligned
from hybrid.model.cross import Cross
from hybrid.model.detecting import Detecting
from hybrid.model.tuned import Headed, Headless


def save_bundle(bundle: Bundle, folder: str | os.PathLike[str], standalone: bool = False) -> None:
    """An aligned pairing whose hub encoder is unchanged saves only its adapter, unless it is to be `standalone`."""
    network = bundle.network
    manifest: dict[str, Any] = {"kind": bundle.kind, "defaults": bundle.defaults}
    if bundle.fresh:
        manifest["fresh"] = True
    if isinstance(network, Aligned):
        manifest["rank"] = network.rank
        if not standalone and bundle.origin and bundle.origin.fingerprint == fingerprint(network):
            manifest["encoder"] = asdict(bundle.origin)
    if isinstance(network, Detecting):
        manifest["generator"] = network.share
    if isinstance(network, Headed):
        manifest["task"] = network.task
    if bundle.tuning != Tuning():
        manifest["tuning"] = asdict(bundle.tuning)
    try:
        with replacing(Path(folder), manifest) as new:
            if isinstance(network, Detecting):
                save_generator(network, new)
            if isinstance(network, Aligned):
                save_adapter(network, new / ADAPTER)
            if bundle.pooling:
                write_pooling(bundle.pooling, new)
            if "encoder" not in manifest:
                _write_transformers_files(bundle, new)
    except (OSError, SafetensorError) as error:
        raise HybridError(
            f"The model couldn't be saved in {folder} ({error}). What was there is unchanged. Free some space, or "
            "choose a folder that you may write to."
        ) from error


def _write_transformers_files(bundle: Bundle, folder: Path) -> None:
    network, blueprint = bundle.network, Blueprint(bundle.config)
    weights = export_weights(Headless(network, network.mask) if isinstance(network, Headless) else network, blueprint)
    save_file(
        weights | (export_head(bundle) if isinstance(network, Headed) else {}), folder / WEIGHTS, {"format": "pt"}
    )
    write_tokenizer(bundle, folder)

    config = {key: value for key, value in bundle.config.items() if key != "torch_dtype"} | {"dtype": "float32"}
    if hasattr(network, "head"):
        config["architectures"] = [
            "EncoderDecoderModel" if blueprint.paired else blueprint.family("encoder").architecture
        ]
    if isinstance(network, Cross):
        tokens = {"eos_token_id": bundle.format.end, "pad_token_id": bundle.tokenizer.pad}
        tokens["decoder_start_token_id" if network.encoder else "bos_token_id"] = network.first
        config = tokens | config
        write_json(folder / "generation_config.json", tokens | write_generation(bundle.defaults))
    write_json(folder / "config.json", config)
