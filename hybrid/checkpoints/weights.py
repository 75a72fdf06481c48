"""Weights between a checkpoint's files and a network."""

import hashlib
import pickle
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from hybrid.checkpoints.blueprint import Blueprint, Place
from hybrid.checkpoints.folders import read_json
from hybrid.errors import HybridError
from hybrid.model.linear import Linear
from hybrid.model.masked import Masked
from hybrid.model.network import Network

WEIGHTS, OLD_WEIGHTS = "model.safetensors", "pytorch_model.bin"
# Weights that files may leave out, because they are zero.
OPTIONAL = {"final_logits_bias"}


def weight_files(folder: Path) -> list[Path]:
    for name in (WEIGHTS, OLD_WEIGHTS):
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
            tensors |= load_file(file) if file.suffix == ".safetensors" else torch.load(file, "cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise HybridError(f"{file} holds more than weights, and Hybrid runs no checkpoint's code.") from None
        except (SafetensorError, RuntimeError, OSError, EOFError) as error:
            raise HybridError(
                f"{file} is missing, cut short or damaged ({error}). Copy or download it again."
            ) from None
    old = {"gamma": "weight", "beta": "bias"}
    return {re.sub(r"(?<=\.)(gamma|beta)$", lambda m: old[m[0]], name): tensor for name, tensor in tensors.items()}


def load_weights(network: Network, blueprint: Blueprint, tensors: dict[str, Tensor], where: str) -> None:
    """Fill an empty network. An encoder that was saved without its MLM head loses its own."""
    out = network.head.out
    if isinstance(network, Masked) and (
        not blueprint.family("encoder").head
        or _gather(tensors, blueprint.place("head.dense.weight")) is None
        or "classifier.weight" in tensors  # ModernBERT's task heads start with a layer of the same name
    ):
        del network.head
    elif network.config.tied and (stored := _gather(tensors, blueprint.place("head.out.weight"))) is not None:
        name = next(name for name, weight in network.named_parameters() if weight is out.weight)
        if (shared := _gather(tensors, blueprint.place(name))) is not None and not torch.equal(stored, shared):
            out.weight = nn.Parameter(torch.empty_like(out.weight))

    places = {name: blueprint.place(name) for name, _ in network.named_parameters()}
    faults = [f"{name} has no place" for name in _spare_layers(tensors, places.values())]
    for name, weight in list(network.named_parameters()):
        place = places[name]
        tensor = _gather(tensors, place)
        if place.names[0] in OPTIONAL:
            tensor = torch.zeros(weight.shape) if tensor is None else tensor.flatten()
        if tensor is None:
            faults.append(f"{', '.join(place.names)} is missing")
        elif tensor.shape != weight.shape:
            faults.append(f"{place.names[0]} is {list(tensor.shape)}, not {list(weight.shape)}")
        else:
            # A copy, as a mapped file's tensors may be unaligned, which slows matrix products. A swap keeps ties.
            copy = tensor.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
            torch.utils.swap_tensors(weight, nn.Parameter(copy))
    if faults:
        more = f"; and {len(faults) - 8} more" if len(faults) > 8 else ""
        raise HybridError(
            f"The weights of {where} don't fit its config.json: {'; '.join(faults[:8])}{more}. "
            "Use the files that were saved together."
        )


def export_weights(network: Network, blueprint: Blueprint) -> dict[str, Tensor]:
    """The weights under transformers' names, with any LoRA folded in. An aligned decoder's are left out."""
    tensors, weights = {}, _plain_weights(network)
    # transformers gives each half its own copy of what they share.
    weights |= {twin: weights[name] for twin, name in _twins(network, blueprint).items()}
    for name, weight in weights.items():
        place = blueprint.place(name)
        if place.names[0] in OPTIONAL:
            weight = weight[None]
        for theirs, part in zip(place.names, weight.chunk(len(place.names)), strict=True):
            tensors[theirs] = (part.t() if place.transposed else part).to("cpu", copy=True).contiguous()
    return tensors


def still_shared(network: Network, blueprint: Blueprint, tensors: dict[str, Tensor]) -> bool:
    """False if the copies of a shared weight differ, as they do after training in transformers."""
    for names in _twins(network, blueprint).items():
        one, other = (_gather(tensors, blueprint.place(name)) for name in names)
        if one is not None and other is not None and not torch.equal(one, other):
            return False
    return True


def _twins(network: Network, blueprint: Blueprint) -> dict[str, str]:
    """For each weight of a paired decoder that is the encoder's too, the encoder's name for it."""
    if blueprint.shared != "layers":
        return {}
    first = {weight: name for name, weight in _named(network)}
    own = _named(network.get_submodule("decoder"), "decoder")
    return {name: first[weight] for name, weight in own if first[weight] != name}


def _named(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Parameter]]:
    return ((name, weight) for name, weight in module.named_parameters(prefix) if "lora" not in name)


def fingerprint(network: Network) -> str:
    """Changes with any weight of the encoder or the head. It sums each row's bits, which is quick and exact."""
    digest = hashlib.sha256()
    for _, weight in sorted(_plain_weights(network).items()):
        digest.update(weight.float().view(torch.int32).sum(-1, dtype=torch.int32).cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def _plain_weights(network: Network) -> dict[str, Tensor]:
    weights = {}
    for name, weight in _named(network):
        if not name.startswith("decoder." if network.kind == "aligned" else "generator."):
            owner = network.get_submodule(name.rpartition(".")[0])
            weights[name] = owner.folded() if isinstance(owner, Linear) and weight is owner.weight else weight.detach()
    return weights


def _spare_layers(tensors: dict[str, Tensor], places: Iterable[Place]) -> list[str]:
    """Stored weights of layers that the config doesn't have. Other spare weights, such as a pooler's, do no harm."""
    wanted = {each for place in places for name in place.names for each in (name, name.removeprefix(place.base))}
    kinds = {re.sub(r"\d+", "#", name, count=1) for name in wanted}
    return [name for name in tensors if name not in wanted and re.sub(r"\d+", "#", name, count=1) in kinds]


def _gather(tensors: dict[str, Tensor], place: Place) -> Tensor | None:
    for names in (place.names, [name.removeprefix(place.base) for name in place.names]):
        if all(name in tensors for name in names):
            parts = [tensors[name].t() if place.transposed else tensors[name] for name in names]
            return torch.cat(parts) if len(parts) > 1 else parts[0]
    return None
