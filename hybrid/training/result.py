"""What a run leaves: its model and, once it has finished, a record that lets it do without its checkpoint."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from hybrid.errors import HybridError
from hybrid.flags import setting, train_further
from hybrid.kinds.bundle import Bundle
from hybrid.storage import load_bundle
from hybrid.storage.atomic import settled, write_whole
from hybrid.storage.card import RECIPE
from hybrid.storage.folders import MANIFEST
from hybrid.training import checkpoint
from hybrid.training.checkpoint import State
from hybrid.training.checksums import checksum, short_digest, verify
from hybrid.training.folder import MODEL, RESULT, has_model, writing


def note_run(bundle: Bundle, record: Mapping[str, Any], state: State) -> None:
    """Note the run's recipe and figures in its model, for the card. `record` names files, so it isn't taken whole."""
    if not state.step:
        return
    run = {name: record.get(name) for name in RECIPE}
    run["id"] = short_digest([json.dumps(record, sort_keys=True)])
    run["task"] = f"fine-tuning to {record['task']}" if "task" in record else "pretraining"
    run |= {"step": state.step, "steps": state.steps, "tokens": state.tokens}
    measured = [(step, loss) for step, loss, _ in state.held_out]
    run["held_out"] = [measured[0], measured[-1]] if len(measured) > 1 else None
    bundle.provenance = bundle.provenance.with_run(run)


def write(folder: Path, state: State) -> None:
    with writing(folder):
        model = settled(folder / MODEL)
        weights = {file.relative_to(model).as_posix(): checksum(file) for file in sorted(model.rglob("*.safetensors"))}
        write_whole(folder / RESULT, json.dumps({"state": asdict(state), "model": weights}) + "\n")


def inspect(folder: Path) -> State | None:
    """Refuse a folder in which going on would lose or hide something.

    Gives the state of a finished run that has only its model left, and None for a run that the loop is to take up.
    """
    latest, (finished, weights) = checkpoint.latest(folder), _read(folder)
    if has_model(folder):
        _check_model(settled(folder / MODEL), weights, mendable=latest is not None)
    if finished and (latest is None or latest.name != f"checkpoint-{finished.step}"):
        if has_model(folder):
            return finished
        raise HybridError(
            f"The run in {folder} has finished, but its model and its last checkpoint are both gone. Put either back, "
            f"or delete {folder} to train it again."
        )
    if latest is None and has_model(folder):
        raise HybridError(
            f"{folder} holds a model but no checkpoint to resume from, and starting again would replace that model. "
            f"To use it or train it further, {train_further(folder)}. To start again, delete {folder}."
        )
    return None


@torch.no_grad()
def restore(bundle: Bundle, folder: Path) -> None:
    """Give the bundle the weights of the run's model."""
    saved = load_bundle(folder)
    bundle.merge_lora()
    weights = saved.network.state_dict()
    for name, weight in bundle.network.named_parameters():
        weight.data = weights[name].to(weight.device)  # a copy into a frozen 16-bit weight would round what was trained
    bundle.note_new_weights()
    bundle.provenance = saved.provenance


def _read(folder: Path) -> tuple[State | None, dict[str, str]]:
    try:
        result = json.loads((folder / RESULT).read_bytes())
        return State(**result["state"]), result["model"]
    except FileNotFoundError:
        return None, {}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise HybridError(
            f"{folder / RESULT} is damaged ({error}). Delete it, and the same command writes it from the checkpoint."
        ) from None


def _check_model(model: Path, weights: dict[str, str], mendable: bool) -> None:
    """A model that has changed is not replaced unasked, as its owner may have trained it further."""
    try:
        for name in json.loads((model / MANIFEST).read_bytes())["files"]:
            (model / name).stat()
        verify(model, weights)
    except (OSError, ValueError, KeyError, TypeError) as error:
        cure = (
            "Move it away or delete it, and the same command writes it again from the checkpoint."
            if mendable
            else "The run has no checkpoint to write it again from: put back a copy of it, "
            f"or give another {setting('out')}."
        )
        raise HybridError(f"{model} is damaged, or has changed since the run saved it ({error}). {cure}") from None
