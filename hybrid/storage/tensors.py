"""A checkpoint's tensors, as its files hold them."""

import json
import pickle
import re
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from hybrid.errors import HybridError
from hybrid.kinds.bundle import WEIGHTS
from hybrid.runtime.mapping import MappedFile
from hybrid.storage.folders import read_json

OLD_WEIGHTS = "pytorch_model.bin"


def weight_files(folder: Path, names: Sequence[str] = (WEIGHTS, OLD_WEIGHTS)) -> list[Path]:
    """The first of `names` that the folder has, or its shards."""
    for name in names:
        if (folder / name).is_file():
            return [folder / name]
        if (index := folder / f"{name}.index.json").is_file():
            shards = read_json(index).get("weight_map", {}).values()
            return [folder / Path(shard).name for shard in sorted(set(shards))]
    return []


def read_tensors(*files: Path) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for file in files:
        try:
            tensors |= _map(file) if file.suffix == ".safetensors" else torch.load(file, "cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise HybridError(f"{file} holds more than weights, and Hybrid runs no checkpoint's code.") from None
        except (SafetensorError, RuntimeError, OSError, EOFError) as error:
            raise HybridError(
                f"{file} is missing, cut short or damaged ({error}). Copy or download it again."
            ) from None
    return {_usual_name(name): tensor for name, tensor in tensors.items()}


def _map(path: Path) -> dict[str, Tensor]:
    """safetensors checks the file and maps it too, but can't be told to give a tensor's memory back."""
    checked, file = load_file(path), MappedFile(path)
    start = 8 + int.from_bytes(file.memory[:8], "little")
    header = json.loads(file.memory[8:start])
    return {
        name: file.tensor(start + header[name]["data_offsets"][0], tensor.dtype, tensor.shape)
        for name, tensor in checked.items()
    }


def _usual_name(name: str) -> str:
    """Without what DistributedDataParallel and torch.compile add, or TensorFlow's names for a norm's weights."""
    name = name.replace("_orig_mod.", "").removeprefix("module.")
    return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))


class StoredTensors:
    """Tensors by transformers' names, with or without the `base` that starts most. It notes which ones are read."""

    def __init__(self, tensors: dict[str, Tensor], base: str) -> None:
        self.base = base
        self._tensors: dict[str, Tensor] = {}
        self._unread: dict[str, str] = {}  # each one's name as it was given
        for name, tensor in tensors.items():
            self.put(name, tensor)

    def put(self, name: str, tensor: Tensor) -> None:
        key = name.removeprefix(self.base)
        self._tensors[key], self._unread[key] = tensor, name

    def get(self, name: str) -> Tensor | None:
        key = name.removeprefix(self.base)
        self._unread.pop(key, None)
        return self._tensors.get(key)

    def tie(self, names: Sequence[str]) -> None:
        """Files hold tied tensors under any one of their names. Give the others the first that is there."""
        keys = [name.removeprefix(self.base) for name in names]
        if present := [self._tensors[key] for key in keys if key in self._tensors]:
            self._tensors = dict.fromkeys(keys, present[0]) | self._tensors

    @property
    def unread(self) -> list[str]:
        return list(self._unread.values())
