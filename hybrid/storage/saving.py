"""Save a model so that Hybrid opens it, and transformers too wherever it has the architecture."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from hybrid.errors import HybridError
from hybrid.kinds.bundle import WEIGHTS, Bundle, Tuning
from hybrid.storage.card import model_card
from hybrid.storage.folders import CARD, ENCODER, replacing, write_card, write_json
from hybrid.storage.generation import write_generation
from hybrid.storage.heads import write_heads
from hybrid.storage.sentence import write_pooling
from hybrid.storage.tokenizer_files import write_tokenizer
from hybrid.storage.weights import export_weights, fingerprint


def save_bundle(
    bundle: Bundle, folder: str | os.PathLike[str], standalone: bool = False, hub_name: str | None = None
) -> None:
    """A pairing whose hub models are unchanged saves only its adapter, unless it is to be `standalone`.

    `hub_name` is what its card calls it.
    """
    bundle = bundle.to_save()
    manifest: dict[str, Any] = {"kind": bundle.kind, "defaults": bundle.defaults} | bundle.manifest()
    manifest["provenance"] = asdict(bundle.provenance)
    if bundle.fresh:
        manifest["fresh"] = True
    if bundle.tuning != Tuning():
        manifest["tuning"] = asdict(bundle.tuning)
    files, origin = bundle.extra_weights(), bundle.origin
    if bundle.paired and not standalone and origin and origin.fingerprint == fingerprint(bundle.network):
        manifest["encoder"] = asdict(origin)
    else:
        files[WEIGHTS] = export_weights(bundle.network, bundle.architecture) | files.get(WEIGHTS, {})
    models = {}
    for name, model in bundle.extra_models().items():
        if not standalone and model.origin and model.origin.fingerprint == fingerprint(model.network):
            manifest[name] = asdict(model.origin)
        else:  # with its LoRA folded in, so that the subfolder is the trained model wherever it is opened
            models[name] = model.into(type(model), network=bundle.network.get_submodule(name), heads={})
            files = {file: _with_lora_reset(weights, name) for file, weights in files.items()}
    try:
        with replacing(Path(folder), manifest) as new:
            for name, model in models.items():
                save_bundle(model, new / name)
                (new / name / CARD).unlink()  # the pairing's covers it
            # At the top, transformers would take an aligned pairing's encoder for the whole model.
            checkpoint = new / ENCODER if bundle.paired and not bundle.cross_attends else new
            if WEIGHTS in files:
                checkpoint.mkdir(exist_ok=True)
                write_tokenizer(bundle, checkpoint)
                write_configs(bundle, checkpoint)
            for file, weights in files.items():
                tensors = {name: weight.detach().cpu() for name, weight in weights.items()}
                save_file(tensors, (checkpoint if file == WEIGHTS else new) / file, {"format": "pt"})
            if bundle.has_lm_head:
                write_heads(bundle.heads, new)
            if bundle.pooling:
                write_pooling(bundle.pooling, new)
            write_card(new, model_card(bundle, WEIGHTS in files, hub_name))
    except (OSError, SafetensorError) as error:
        raise HybridError(
            f"The model couldn't be saved in {folder} ({error}). What was there is unchanged. Free some space, or "
            "choose a folder that you may write to."
        ) from error


def _with_lora_reset(weights: dict[str, Tensor], part: str) -> dict[str, Tensor]:
    """The same weights, in which the LoRA of the network's `part` makes no change."""
    return {
        name: torch.zeros_like(weight) if name.startswith(f"{part}.") and name.endswith(".lora_up") else weight
        for name, weight in weights.items()
    }


def _without_paths(config: dict[str, Any]) -> dict[str, Any]:
    """transformers notes in a config, and in each half's, the folder that it was loaded from."""
    kept = {key: value for key, value in config.items() if key != "_name_or_path"}
    return {key: _without_paths(value) if isinstance(value, dict) else value for key, value in kept.items()}


def write_configs(bundle: Bundle, folder: Path, dtype: str = "float32") -> None:
    config, tokens = bundle.transformers_configs()
    config = {key: value for key, value in config.items() if key != "torch_dtype"} | {"dtype": dtype}
    write_json(folder / "config.json", _without_paths(config))
    if tokens:
        write_json(folder / "generation_config.json", tokens | write_generation(bundle))
