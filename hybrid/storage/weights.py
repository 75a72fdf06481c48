"""Weights between a checkpoint's files and a network."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, nn

from hybrid.errors import HybridError
from hybrid.families.architecture import Architecture, Side, TensorNames
from hybrid.kinds.bundle import WEIGHTS, Bundle
from hybrid.nn.linear import Linear
from hybrid.nn.network import Network
from hybrid.runtime.digests import release
from hybrid.runtime.mapping import drop_pages, joined
from hybrid.storage.tensors import StoredTensors, read_tensors

# Weights that files may leave out, because they are zero.
OPTIONAL = {"final_logits_bias"}
MAPPED_TYPES = torch.float32, torch.bfloat16, torch.float16
NAMED = 8  # tensors in a message; the rest are counted


def fill_in_ties(tensors: StoredTensors, architecture: Architecture) -> None:
    """Give each tied tensor under all its names."""
    groups = [[name, *copies] for name, copies in architecture.copies().items()]
    side: Side = "decoder" if "decoder" in architecture.stacks else "encoder"
    # A T5 1.1 from transformers 5 is tied, though the published ones aren't.
    tied = architecture.stacks[side].tied or architecture.half(side).get("tie_word_embeddings")
    if tied and architecture.family("decoder").head:
        output = [architecture.tensor_names(name).names[0] for name in (f"{side}.tokens.weight", "head.out.weight")]
        groups = [*groups, output, *groups]  # the embeddings may be stored only as a copy, or only as the output layer
    for group in groups:
        tensors.tie(group)


def load_weights(bundle: Bundle, tensors: StoredTensors, frozen: bool = False) -> None:
    """Fill an empty network with copies in float32. A `frozen` one's matrices stay in their file, and in its type."""
    network, architecture = bundle.network, bundle.architecture
    _take_copies(bundle.name, architecture, tensors)
    if bundle.has_lm_head and network.config.tied:
        _untie_if_different(network, architecture, tensors)
    faults = []
    for name, weight in list(network.named_parameters()):
        place = architecture.tensor_names(name)
        tensor = _gather(tensors, place)
        if place.names[0] in OPTIONAL:
            tensor = torch.zeros(weight.shape) if tensor is None else tensor.flatten()
        if tensor is None:
            faults.append(f"{', '.join(place.names)} is missing")
        elif tensor.shape != weight.shape:
            faults.append(f"{place.names[0]} is {list(tensor.shape)}, not {list(weight.shape)}")
        elif not tensor.is_floating_point():
            faults.append(f"{place.names[0]} is quantised to {str(tensor.dtype).removeprefix('torch.')}")
        else:
            stays = frozen and tensor.dtype in MAPPED_TYPES and _is_matrix(network, name)
            own = tensor.to(tensor.dtype if stays else torch.float32, copy=not stays).contiguous()
            torch.utils.swap_tensors(weight, nn.Parameter(own))  # a swap keeps ties
            drop_pages(tensor)
    if faults:
        raise HybridError(
            f"The weights of {bundle.name} don't fit its config.json: {_listed(faults)}. "
            "Use the files that were saved together."
        )


def _is_matrix(network: Network, name: str) -> bool:
    """Whether it is a linear map's or the token embeddings', which work in any type. The other weights are small."""
    owner, _, leaf = name.rpartition(".")
    return leaf == "weight" and (owner.endswith(".tokens") or isinstance(network.get_submodule(owner), Linear))


def _take_copies(name: str, architecture: Architecture, tensors: StoredTensors) -> None:
    """transformers computes with a tensor's copies, so they stand for it. Here they are one weight."""
    for original, copies in architecture.copies().items():
        stored = [tensor for tensor in map(tensors.get, copies) if tensor is not None]
        if any(each is not stored[0] and not torch.equal(each, stored[0]) for each in stored):
            raise HybridError(
                f"In {name}, {' and '.join(copies)} differ, as they may with tie_word_embeddings=false. Hybrid runs "
                "this family with one table for both. Open this model with transformers."
            )
        if stored:
            tensors.put(original, stored[0])
            tensors.get(original)


def _untie_if_different(network: Network, architecture: Architecture, tensors: StoredTensors) -> None:
    """As transformers does, when a checkpoint has an output layer that isn't its embeddings."""
    out = network.get_submodule("head.out")
    tied = out.get_parameter("weight")
    name = next(name for name, weight in network.named_parameters() if weight is tied)
    stored, shared = (_gather(tensors, architecture.tensor_names(each)) for each in ("head.out.weight", name))
    if stored is not None and shared is not None and stored is not shared and not torch.equal(stored, shared):
        out.weight = nn.Parameter(torch.empty_like(tied))


def load_head(bundle: Bundle, tensors: StoredTensors) -> None:
    """Fill the parts that are stored among the checkpoint's weights, though its family has no names for them."""
    _copy_into(bundle.extra_weights().get(WEIGHTS, {}), tensors, bundle.name)


def load_extra_weights(bundle: Bundle, folder: Path) -> None:
    """Fill the parts that have files of their own."""
    for file, weights in bundle.extra_weights().items():
        if file != WEIGHTS:
            tensors = StoredTensors(read_tensors(folder / file), base="")
            _copy_into(weights, tensors, str(folder / file))
            if tensors.unread:
                raise HybridError(
                    f"{folder / file} has {tensors.unread[0]}, which has no place in its encoder. "
                    "Use the files that were saved together."
                )


@torch.no_grad()
def _copy_into(weights: dict[str, Tensor], tensors: StoredTensors, where: str) -> None:
    for name, weight in weights.items():
        if (stored := tensors.get(name)) is None or stored.shape != weight.shape:
            raise HybridError(f"{where} has no {name} that fits its encoder. Use the files that were saved together.")
        weight.copy_(stored)


def check_all_read(bundle: Bundle, tensors: StoredTensors) -> None:
    """A tensor that nothing reads is a part of the model that Hybrid would leave out."""
    architecture = bundle.architecture
    if unread := [name for name in tensors.unread if not architecture.is_inert(name, bundle.has_lm_head)]:
        faults = _listed([f"{name} has no place" for name in unread])
        raise HybridError(
            f"{bundle.name} holds tensors that Hybrid wouldn't use: {faults}. If they are a task's head, name its "
            "class in the architectures of config.json. Otherwise open the model with the code that saved it."
        )


def _listed(faults: list[str]) -> str:
    return "; ".join(faults[:NAMED]) + (f"; and {len(faults) - NAMED} more" if len(faults) > NAMED else "")


def export_weights(network: Network, architecture: Architecture) -> dict[str, Tensor]:
    """The weights under transformers' names, with any LoRA folded in. Its `own_parts` are left out."""
    tensors, weights = {}, dict(plain_weights(network))
    # transformers gives each half its own copy of what they share.
    weights |= {twin: weights[name] for twin, name in _twins(network, architecture).items()}
    for name, weight in weights.items():
        place = architecture.tensor_names(name)
        if place.names[0] in OPTIONAL:
            weight = weight[None]
        shares = place.shares or [1] * len(place.names)
        parts = weight.split([len(weight) * share // sum(shares) for share in shares])
        for theirs, part in zip(place.names, parts, strict=True):
            tensors[theirs] = (part.t() if place.transposed else part).to("cpu", torch.float32, copy=True).contiguous()
    if architecture.settings["decoder"].get("tie_word_embeddings") is False:  # transformers then ties no copy either
        for original, copies in architecture.copies().items():
            tensors |= {each: tensors[original].clone() for each in copies if original in tensors}
    return tensors


def still_shared(network: Network, architecture: Architecture, tensors: StoredTensors) -> bool:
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
    for _, weight in plain_weights(network):
        for rows in weight.split(1024) if weight.dim() > 1 else [weight]:
            digest.update(rows.float().view(torch.int32).sum(-1, dtype=torch.int32).cpu().numpy().tobytes())
        release(weight)
    return digest.hexdigest()[:16]


def plain_weights(network: Network) -> Iterator[tuple[str, Tensor]]:
    """In the order of their names, with any LoRA folded in."""
    for name, weight in sorted(_named(network)):
        if not name.startswith(network.own_parts):
            owner = network.get_submodule(name.rpartition(".")[0])
            yield name, owner.folded() if isinstance(owner, Linear) and weight is owner.weight else weight.detach()


def _gather(tensors: StoredTensors, place: TensorNames) -> Tensor | None:
    parts = [part.t() if place.transposed else part for part in map(tensors.get, place.names) if part is not None]
    if len(parts) < len(place.names):
        return None
    return joined(parts) if len(parts) > 1 else parts[0]
