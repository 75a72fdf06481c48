"""A model's trained heads: a file in its `heads` folder for each operation that has some."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor

from hybrid.errors import HybridError
from hybrid.storage.tensors import read_tensors

HEADS = "heads"


def read_heads(folder: Path, manifest: Mapping[str, Any]) -> dict[str, Tensor]:
    if HEADS not in manifest.get("files", ()):
        return {}
    if not (files := sorted((folder / HEADS).glob("*.safetensors"))):
        raise HybridError(f"{folder / HEADS} is missing or empty. Copy or download the model again.")
    return {name: weight.clone() for name, weight in read_tensors(*files).items()}  # the files may be replaced


def write_heads(heads: Mapping[str, Tensor], folder: Path) -> None:
    for operation in {name.partition(".")[0] for name in heads}:
        own = {name: weight.cpu().contiguous() for name, weight in heads.items() if name.startswith(f"{operation}.")}
        (folder / HEADS).mkdir(exist_ok=True)
        save_file(own, folder / HEADS / f"{operation}.safetensors")
