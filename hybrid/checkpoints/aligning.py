"""Put the aligned decoder on a masked model, and take it off."""

from dataclasses import replace
from pathlib import Path

import torch
from safetensors.torch import save_file

from hybrid.checkpoints.bundle import Bundle
from hybrid.checkpoints.weights import read_tensors
from hybrid.errors import HybridError
from hybrid.model.aligned import Aligned
from hybrid.model.masked import Masked
from hybrid.objectives.aligned import Masks
from hybrid.objectives.formats import OneMask
from hybrid.text.spacing import for_writing

SAMPLING = {"temperature": 0.6, "top_k": 30, "top_p": 0.95, "repetition_penalty": 1.1, "no_repeat_ngram": 4}


def align(encoder: Bundle, rank: int) -> Bundle:
    assert isinstance(encoder.network, Masked)
    if not hasattr(encoder.network, "head"):
        raise HybridError(
            f"{encoder.name} has no masked-language head, which the aligned decoder writes with. "
            'Pair the model that it was tuned from, or use decoder="cross".'
        )
    network = Aligned(encoder.network, rank).eval()
    format = Masks(for_writing(encoder.tokenizer), encoder.max_length, network.end)
    return replace(encoder, network=network, format=format)


def unpair(pairing: Bundle) -> Bundle:
    """The bare encoder of an aligned pairing. It shares the pairing's layers, so it takes no more memory."""
    aligned = pairing.network
    assert isinstance(aligned, Aligned)
    with torch.device("meta"):
        network = Masked(aligned.config, aligned.mask)
    network.encoder, network.head = aligned.encoder, aligned.head
    name = pairing.origin.name if pairing.origin else f"the encoder of {pairing.name}"
    format = OneMask(pairing.tokenizer.plain, pairing.max_length, aligned.end)
    return replace(pairing, name=name, network=network.eval(), format=format, defaults={})


@torch.no_grad()
def load_adapter(bundle: Bundle, file: Path) -> None:
    assert isinstance(bundle.network, Aligned)
    adapter, stored = bundle.network.adapter(), read_tensors(file)
    if {name: weight.shape for name, weight in adapter.items()} != {name: each.shape for name, each in stored.items()}:
        raise HybridError(f"{file} doesn't fit its encoder. Use the files that were saved together.")
    for name, weight in adapter.items():
        weight.copy_(stored[name])


def save_adapter(network: Aligned, file: Path) -> None:
    save_file({name: weight.detach().cpu() for name, weight in network.adapter().items()}, file)
