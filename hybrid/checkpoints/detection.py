"""Give an encoder what replaced-token detection trains, and keep its generator beside it in its folder."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import nn
from transformers import AutoConfig

from hybrid.checkpoints.blueprint import Blueprint
from hybrid.checkpoints.bundle import Bundle
from hybrid.checkpoints.weights import WEIGHTS, read_tensors
from hybrid.errors import HybridError
from hybrid.model.detecting import Detecting
from hybrid.model.masked import Masked
from hybrid.objectives import Rtd
from hybrid.objectives.formats import Detection

GENERATOR = "generator.safetensors"


def add_detector(bundle: Bundle, objective: Rtd, seed: int = 0) -> None:
    """In place. The encoder loses its masked-language head, which this training would leave behind."""
    network = bundle.network
    assert isinstance(network, Masked)
    if not isinstance(network, Detecting):
        network = bundle.network = Detecting(network, objective.generator, seed).eval()
        bundle.format = Detection(bundle.tokenizer, bundle.max_length, bundle.format.end)
        bundle.config, bundle.origin = _without_head(bundle.config), None
    if network.share != objective.generator:
        raise HybridError(f"This model already has a generator. Give the objective rtd:generator={network.share}.")
    network.weight = objective.weight


def save_generator(network: Detecting, folder: Path) -> None:
    save_file({name: weight.detach().cpu() for name, weight in _own(network, "generator.").items()}, folder / GENERATOR)


@torch.no_grad()
def load_detector(bundle: Bundle, folder: Path, share: float) -> None:
    add_detector(bundle, Rtd(generator=share))
    stored, blueprint = read_tensors(folder / WEIGHTS, folder / GENERATOR), Blueprint(bundle.config)
    detector = {blueprint.place(name).names[0]: weight for name, weight in _own(bundle.network, "detector.").items()}
    for name, weight in (detector | _own(bundle.network, "generator.")).items():
        if name not in stored or stored[name].shape != weight.shape:
            raise HybridError(f"{folder} has no {name} that fits its encoder. Use the files that were saved together.")
        weight.copy_(stored[name])


def _own(network: nn.Module, prefix: str) -> dict[str, nn.Parameter]:
    """The embeddings are listed once, as the encoder's, and so aren't among these."""
    return {name: weight for name, weight in network.named_parameters() if name.startswith(prefix)}


def _without_head(config: dict[str, Any]) -> dict[str, Any]:
    """A BERT with a detector is transformers' ELECTRA. Any other encoder opens there with `AutoModel`."""
    config = {key: value for key, value in config.items() if key != "architectures"}
    if config["model_type"] == "bert":
        config = AutoConfig.for_model(**config).to_diff_dict()  # ELECTRA's defaults aren't BERT's
        config |= {"model_type": "electra", "embedding_size": config["hidden_size"]}
    return config | ({"architectures": ["ElectraForPreTraining"]} if config["model_type"] == "electra" else {})
