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

from hybrid.errors import HybridError
from hybrid.families.architecture import Architecture, TensorNames
from hybrid.kinds.bundle import WEIGHTS, Bundle
from hybrid.nn.linear import Linear
from hybrid.nn.network import Network
from hybrid.storage.folders import read_json

OLD_WEIGHTS = "pytorch_model.bin"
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


def has_mlm_head(architecture: Architecture, tensors: dict[str, Tensor]) -> bool:
    """ModernBERT's task heads start with a layer of the same name, so a classifier rules it out."""
    if "dense" not in architecture.family("decoder").head or "classifier.weight" in tensors:
        return False
    return _gather(tensors, architecture.tensor_names("head.dense.weight")) is not None


def load_weights(bundle: Bundle, tensors: dict[str, Tensor]) -> None:
    """Fill an empty network."""
    network, architecture = bundle.network, bundle.architecture
    if bundle.has_lm_head and network.config.tied:
        _untie_if_different(network, architecture, tensors)
    places = {name: architecture.tensor_names(name) for name, _ in network.named_parameters()}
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
            f"The weights of {bundle.name} don't fit its config.json: {'; '.join(faults[:8])}{more}. "
            "Use the files that were saved together."
        )


def _untie_if_different(network: Network, architecture: Architecture, tensors: dict[str, Tensor]) -> None:
    """As transformers does, when a checkpoint has an output layer that isn't its embeddings."""
    out = network.get_submodule("head.out")
    tied = out.get_parameter("weight")
    name = next(name for name, weight in network.named_parameters() if weight is tied)
    stored, shared = (_gather(tensors, architecture.tensor_names(each)) for each in ("head.out.weight", name))
    if stored is not None and shared is not None and not torch.equal(stored, shared):
        out.weight = nn.Parameter(torch.empty_like(tied))


@torch.no_grad()
def load_extra_weights(bundle: Bundle, folder: Path) -> None:
    for file, weights in bundle.extra_weights().items():
        stored = read_tensors(*weight_files(folder) if file == WEIGHTS else [folder / file])
        unfit = (name for name in weights if name not in stored or stored[name].shape != weights[name].shape)
        faults = [f"no {name} that fits" for name in unfit]
        faults += [f"{name}, which has no place in" for name in stored if name not in weights and file != WEIGHTS]
        if faults:
            raise HybridError(f"{folder / file} has {faults[0]} its encoder. Use the files that were saved together.")
        for name, weight in weights.items():
            weight.copy_(stored[name])


def export_weights(network: Network, architecture: Architecture) -> dict[str, Tensor]:
    """The weights under transformers' names, with any LoRA folded in. Its `own_parts` are left out."""
    tensors, weights = {}, _plain_weights(network)
    # transformers gives each half its own copy of what they share.
    weights |= {twin: weights[name] for twin, name in _twins(network, architecture).items()}
    for name, weight in weights.items():
        place = architecture.tensor_names(name)
        if place.names[0] in OPTIONAL:
            weight = weight[None]
        shares = place.shares or [1] * len(place.names)
        parts = weight.split([len(weight) * share // sum(shares) for share in shares])
        for theirs, part in zip(place.names, parts, strict=True):
            tensors[theirs] = (part.t() if place.transposed else part).to("cpu", copy=True).contiguous()
    return tensors


def still_shared(network: Network, architecture: Architecture, tensors: dict[str, Tensor]) -> bool:
    """False if the copies of a shared weight differ, as they do after training in transformers."""
    for names in _twins(network, architecture).items():
        one, other = (_gather(tensors, architecture.tensor_names(name)) for name in names)
        if one is not None and other is not None and not torch.equal(one, other):
            return False
    return True


def _twins(network: Network, architecture: Architecture) -> dict[str, str]:
    """For each weight of a paired decoder that is the encoder's too, the encoder's name for it."""
    if architecture.shared != "layers":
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
        if not name.startswith(network.own_parts):
            owner = network.get_submodule(name.rpartition(".")[0])
            weights[name] = owner.folded() if isinstance(owner, Linear) and weight is owner.weight else weight.detach()
    return weights


def _spare_layers(tensors: dict[str, Tensor], places: Iterable[TensorNames]) -> list[str]:
    """Stored weights of layers that the config doesn't have. Other spare weights, such as a pooler's, do no harm."""
    wanted = {each for place in places for name in place.names for each in (name, name.removeprefix(place.base))}
    kinds = {re.sub(r"\d+", "#", name, count=1) for name in wanted}
    return [name for name in tensors if name not in wanted and re.sub(r"\d+", "#", name, count=1) in kinds]


def _gather(tensors: dict[str, Tensor], place: TensorNames) -> Tensor | None:
    for names in (place.names, [name.removeprefix(place.base) for name in place.names]):
        if all(name in tensors for name in names):
            parts = [tensors[name].t() if place.transposed else tensors[name] for name in names]
            return torch.cat(parts) if len(parts) > 1 else parts[0]
    return None
