"""Save a model so that Hybrid opens it, and transformers too wherever it has the architecture."""

import logging
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import save_file

from hybrid.errors import HybridError
from hybrid.kinds.bundle import WEIGHTS, Bundle, Tuning
from hybrid.storage.card import BARE_ENCODER, model_card, opens_as_bare_encoder
from hybrid.storage.folders import CARD, replacing, write_card, write_json
from hybrid.storage.generation import write_generation
from hybrid.storage.sentence import write_pooling
from hybrid.storage.tokenizer_files import write_tokenizer
from hybrid.storage.weights import export_weights, fingerprint


def save_bundle(
    bundle: Bundle, folder: str | os.PathLike[str], standalone: bool = False, hub_name: str | None = None
) -> None:
    """A pairing whose hub models are unchanged saves only its adapter, unless it is to be `standalone`.

    `hub_name` is what its card calls it.
    """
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
        else:
            models[name] = model
    try:
        with replacing(Path(folder), manifest) as new:
            for name, model in models.items():
                save_bundle(model, new / name)
                (new / name / CARD).unlink()  # the pairing's covers it
            for file, weights in files.items():
                save_file(
                    {name: weight.detach().cpu() for name, weight in weights.items()}, new / file, {"format": "pt"}
                )
            if bundle.pooling:
                write_pooling(bundle.pooling, new)
            if WEIGHTS in files:
                write_tokenizer(bundle, new)
                _write_configs(bundle, new)
            write_card(new, model_card(bundle, WEIGHTS in files, hub_name))
    except (OSError, SafetensorError) as error:
        raise HybridError(
            f"The model couldn't be saved in {folder} ({error}). What was there is unchanged. Free some space, or "
            "choose a folder that you may write to."
        ) from error


def warn_of_bare_encoder(bundle: Bundle, folder: str | os.PathLike[str]) -> None:
    """For a model that its user has just saved, and may well try in transformers."""
    if opens_as_bare_encoder(bundle) and Path(os.path.expanduser(folder), WEIGHTS).exists():  # noqa: PTH111
        logging.getLogger("hybrid").warning(BARE_ENCODER)


def _write_configs(bundle: Bundle, folder: Path) -> None:
    config, tokens = bundle.transformers_configs()
    config = {key: value for key, value in config.items() if key != "torch_dtype"} | {"dtype": "float32"}
    write_json(folder / "config.json", config)
    if tokens:
        write_json(folder / "generation_config.json", tokens | write_generation(bundle))
