"""Task heads: each family's as transformers builds and names it, so that checkpoints pass both ways."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from hybrid.checkpoints.blueprint import Blueprint
from hybrid.checkpoints.bundle import Bundle, Tuning
from hybrid.checkpoints.families import DETECTOR, T5_ENCODER
from hybrid.checkpoints.weights import read_tensors, weight_files
from hybrid.errors import HybridError
from hybrid.model.initial import initialise
from hybrid.model.layers import ACTIVATIONS, make_norm
from hybrid.model.masked import Masked
from hybrid.model.tuned import Headed, Headless, TaskHead
from hybrid.objectives.formats import OneMask
from hybrid.settings import build

CLASSES = {"classify": "ForSequenceClassification", "tag": "ForTokenClassification", "answer": "ForQuestionAnswering"}
ABOUT_A_HEAD = ("architectures", "id2label", "label2id", "num_labels", "_num_labels", "problem_type")


@dataclass(frozen=True)
class Layout:
    """Their names for a head's layers. It has only those that are named."""

    out: str
    dense: str | None = None
    activation: str = "tanh"
    norm: str | None = None
    dense_bias: bool = True
    pooling: str = "cls"


_ROBERTA = Layout("classifier.out_proj", "classifier.dense")
CLASSIFIERS = {
    "bert": Layout("classifier", "bert.pooler.dense"),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "distilbert": Layout("classifier", "pre_classifier", "relu"),
    "electra": replace(_ROBERTA, activation="gelu"),
    "t5": Layout("classifier", pooling="mean"),  # ours: transformers classifies with both of T5's halves
}


def _layout(config: dict[str, Any], task: str) -> Layout:
    if task == "detect":
        return Layout(str(DETECTOR["out"]), str(DETECTOR["dense"]), config.get("hidden_act", "gelu"))
    if config["model_type"] == "modernbert":
        activation, bias = config.get("classifier_activation", "gelu"), config.get("classifier_bias", False)
        return Layout(
            "classifier", "head.dense", activation, "head.norm", bias, config.get("classifier_pooling", "cls")
        )
    if task == "classify":
        return CLASSIFIERS[config["model_type"]]
    return Layout("qa_outputs" if task == "answer" else "classifier")


def encoder_of(bundle: Bundle) -> Bundle:
    """The model's encoder, as a model of its own that shares its weights."""
    network, blueprint = bundle.network, Blueprint(bundle.config)
    config = {key: value for key, value in blueprint.half("encoder").items() if key not in ABOUT_A_HEAD}
    if config["model_type"] == "t5":
        config |= {"architectures": [T5_ENCODER.architecture], "is_encoder_decoder": False}
    if network.encoder is None or Blueprint(config).family("encoder").decoder:
        raise HybridError(
            f"{bundle.name} has no encoder that stands alone. For this task use a masked model such as "
            "distilbert/distilroberta-base, a pairing or a T5."
        )
    tokenizer, own = bundle.format.source_tokenizer, network.encoder.config
    encoder = Headless(network, tokenizer.pad if tokenizer.mask is None else tokenizer.mask)
    return Bundle(
        bundle.name, encoder, OneMask(tokenizer, own.max_length, own.vocabulary), config, tuning=bundle.tuning
    )


@torch.no_grad()
def add_head(bundle: Bundle, task: str, labels: Sequence[str], seed: int) -> Bundle:
    """The bundle's encoder under a new head, with an output for each label."""
    headed = encoder_of(bundle)
    headed.config |= {"id2label": {str(id): name for id, name in enumerate(labels)}}
    headed.config |= {"label2id": {name: id for id, name in enumerate(labels)}}
    architecture = Blueprint(headed.config).family("encoder").architecture
    headed.config["architectures"] = [architecture.replace("ForMaskedLM", CLASSES[task])]
    head = _put_head(headed, task, len(labels))
    initialise(head, headed.network.config, seed)
    # ModernBERT's head goes on from the masked-language head's first layer.
    if head.dense and _layout(headed.config, task).norm and hasattr(bundle.network, "head") and bundle.kind != "cross":
        head.dense.weight.copy_(bundle.network.head.dense.weight)
        head.norm.load_state_dict(bundle.network.head.norm.state_dict())
    head.to(headed.device)
    return headed


def labels_of(bundle: Bundle) -> list[str]:
    assert isinstance(bundle.network, Headed)
    names = bundle.config.get("id2label") or {}
    return [str(names.get(str(id), f"LABEL_{id}")) for id in range(bundle.network.task_head.out.out_features)]


def has_labels(bundle: Bundle, task: str, labels: Iterable[str]) -> bool:
    """Whether the bundle already has a head for this task that knows all the labels."""
    return isinstance(bundle.network, Headed) and bundle.network.task == task and {*labels} <= {*labels_of(bundle)}


@torch.no_grad()
def attach_head(bundle: Bundle, folder: Path, manifest: dict[str, Any]) -> None:
    """Give a model that was just opened its task's head, if it has one, and the record of its fine-tuning."""
    bundle.tuning = build(Tuning, manifest.get("tuning", {}), str(folder))
    task = manifest.get("task") or _task(bundle.config)
    if task is None or type(bundle.network) is not Masked:
        return
    stored, layout = read_tensors(*weight_files(folder)), _layout(bundle.config, task)
    head = _put_head(bundle, task, len(stored.get(f"{layout.out}.weight", [0])))
    for name, weight in head.named_parameters():
        theirs = _their_name(layout, name)
        if theirs not in stored or stored[theirs].shape != weight.shape:
            raise HybridError(
                f"{folder} has no {theirs} that fits its encoder. Use the files that were saved together."
            )
    tensors = {name: stored[_their_name(layout, name)].to(torch.float32, copy=True) for name in head.state_dict()}
    head.load_state_dict(tensors, assign=True)
    bundle.origin = None


def export_head(bundle: Bundle) -> dict[str, Tensor]:
    assert isinstance(bundle.network, Headed)
    head, layout = bundle.network.task_head, _layout(bundle.config, bundle.network.task)
    tensors = head.state_dict()
    tensors["out.weight"] = tensors["out.weight"] * head.scale
    tensors["out.bias"] = tensors["out.bias"] * head.scale + head.shift
    return {_their_name(layout, name): tensor.cpu() for name, tensor in tensors.items()}


def _task(config: dict[str, Any]) -> str | None:
    architecture = "".join(config.get("architectures") or ())
    known = CLASSES | {"detect": "ElectraForPreTraining"}
    return next((task for task, ending in known.items() if architecture.endswith(ending)), None)


def _their_name(layout: Layout, name: str) -> str:
    layer, leaf = name.split(".")
    return f"{getattr(layout, layer)}.{leaf}"


def _put_head(bundle: Bundle, task: str, outputs: int) -> TaskHead:
    """In place. The head's weights have shapes but no storage."""
    assert isinstance(bundle.network, Masked)
    config, layout = bundle.network.config, _layout(bundle.config, task)
    with torch.device("meta"):
        dense = nn.Linear(config.width, config.width, layout.dense_bias) if layout.dense else None
        activation = torch.tanh if layout.activation == "tanh" else ACTIVATIONS[layout.activation]
        head = TaskHead(dense, activation, make_norm(config) if layout.norm else None, nn.Linear(config.width, outputs))
    head.dropout.p = 0.0 if task == "answer" else config.dropout
    pair = bundle.tokenizer.raw("a", "a")
    types = pair.get("token_type_ids", []) if config.token_types > 1 else []
    separator = pair["input_ids"][types.index(1) - 1] if 1 in types else None
    bundle.network = Headed(bundle.network, task, head, layout.pooling, separator).eval()
    return head
