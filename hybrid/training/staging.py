"""A recipe's folder. Each stage is a run in a subfolder, and `model/` is a copy of the furthest one's."""

import json
import shutil
from pathlib import Path

from hybrid.errors import HybridError
from hybrid.flags import train_further
from hybrid.storage.atomic import settled, write_whole
from hybrid.storage.folders import CARD, read_json, read_manifest, replacing
from hybrid.training import checkpoint, folder
from hybrid.training.folder import MODEL, has_model

SOURCE = "stage.json"  # names the stage that `model/` was copied from


def begin(out: Path, names: list[str]) -> None:
    """Refuse to train a stage again when `model/` is all that is left of it."""
    folder.begin(out, {"stages": names})
    source = _source(out, names)
    if has_model(out) and not (has_model(out / source) or checkpoint.latest(out / source)):
        raise HybridError(
            f"{out} holds a model whose stage, {source}, is gone, and training that again would replace the model. To "
            f"use it or train it further, {train_further(out)}. To train the stage again, delete {out / MODEL}."
        )


def publish(out: Path, names: list[str]) -> None:
    """Copy the furthest stage's saved model to `model/`, unless what is there came from a later stage."""
    first = names.index(_source(out, names)) if has_model(out) else 0
    saved = [name for name in names[first:] if has_model(out / name)]
    if not saved:
        return
    model = settled(out / saved[-1] / MODEL)
    manifest = read_manifest(model)
    with folder.writing(out):
        write_whole(out / SOURCE, json.dumps({"stage": saved[-1]}))
        with replacing(out / MODEL, manifest) as new:
            for name in manifest["files"]:
                copy = shutil.copytree if (model / name).is_dir() else shutil.copyfile
                copy(model / name, new / name)
            if (model / CARD).is_file():
                shutil.copyfile(model / CARD, new / CARD)


def _source(out: Path, names: list[str]) -> str:
    """With no note of the stage, the first is the one that must have run."""
    return read_json(out / SOURCE).get("stage", names[0])
