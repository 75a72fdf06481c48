"""An encoder under a task's head, which is built and named as in transformers, so that checkpoints pass both ways."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hybrid.errors import HybridError
from hybrid.families.family import TASK_CLASSES, HeadLayout
from hybrid.kinds.bundle import WEIGHTS, Bundle
from hybrid.kinds.electra import DETECTOR
from hybrid.kinds.encoder import Encoder, EncoderNetwork, encoder_of
from hybrid.nn.initial import initialise
from hybrid.nn.layers import ACTIVATIONS, Dropout, make_norm
from hybrid.nn.network import IGNORED, Output
from hybrid.nn.pooling import Pooling
from hybrid.nn.rows import Rows, spans
from hybrid.nn.stack import Stack
from hybrid.objectives.formats import OneMask

# What a CrossEncoder may apply to its one logit, by the name of its class in torch.
SCORE_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "Identity": lambda logit: logit,
    "Sigmoid": torch.sigmoid,
    "Tanh": torch.tanh,
}
ABOUT_A_SCORE = ("sentence_transformers", "sbert_ce_default_activation_function")  # the keys that name one


class TaskHead(nn.Module):
    """A regression's outputs are times `scale` plus `shift`, so that it learns numbers of any size alike."""

    def __init__(
        self, dense: nn.Linear | None, activation: Callable[[Tensor], Tensor], norm: nn.Module | None, out: nn.Linear
    ) -> None:
        super().__init__()
        self.dense, self.activation, self.norm, self.out = dense, activation, norm or nn.Identity(), out
        self.dropout, self.scale, self.shift = Dropout(0.0), 1.0, 0.0

    def forward(self, hidden: Tensor) -> Tensor:
        x = hidden.float() if self.dense is None else self.norm(self.activation(self.dense(hidden.float())).float())
        return self.out(self.dropout(x)).float() * self.scale + self.shift


class TaskNetwork(EncoderNetwork):
    """Scores each text (`classify`), or each token (`tag`, `answer` and `detect`).

    A target is a text's class or number, each token's class, or the places of an answer's first and last tokens.
    """

    own_parts = ("task_head.",)

    def __init__(self, encoder: Stack, task: str, head: TaskHead, pooling: str, separator: int | None) -> None:
        """The tokens after a text's first `separator` are of the second type. None is for models with only one."""
        super().__init__(encoder)
        self.task, self.task_head, self.separator = task, head, separator
        self.pool = Pooling(self.config.width, [pooling])

    def logits(self, source: Tensor, lengths: Tensor) -> Tensor:
        """[N, C] for `classify`, and otherwise [S, C]."""
        hidden = self.read(Rows.packed(source, lengths))[0]
        return self.task_head(self.pool(hidden, lengths) if self.task == "classify" else hidden)

    def read(self, rows: Rows) -> Tensor:
        """What the head stands on, [1, S, W]."""
        types = None
        if self.separator is not None:
            before = F.pad((rows.tokens[0] == self.separator).cumsum(0), (1, 0))
            types = (before[:-1] > before[rows.start]).long()
        return self.encoder.read(rows, types=types).hidden

    def forward(self, source: Tensor, source_lengths: Tensor, target: Tensor, target_lengths: Tensor) -> Output:
        logits, count = self.logits(source, source_lengths), (target != IGNORED).sum()
        if target.is_floating_point():
            loss = F.mse_loss(logits[:, 0], target) / self.task_head.scale**2
            return Output(loss, target_lengths.sum())
        if self.task == "answer":
            # Each text's first and last token are chosen from the whole row, with the other texts hidden.
            ends = source_lengths.cumsum(0)[:, None, None]
            starts, columns = ends - source_lengths[:, None, None], torch.arange(len(source), device=source.device)
            logits = logits.T.where((starts <= columns) & (columns < ends), -torch.inf).flatten(0, 1)
            target = (target + starts.expand(-1, 2, 1).flatten()).where(target != IGNORED, IGNORED)
        return Output(F.cross_entropy(logits, target, reduction="sum") / count.clamp(min=1), count)


class Seq2SeqTaskNetwork(TaskNetwork):
    """BART's classifier. Its decoder reads the text again, after the token `first`, and the head reads the decoder."""

    def __init__(self, encoder: Stack, decoder: Stack, first: int, head: TaskHead, pooling: str) -> None:
        super().__init__(encoder, "classify", head, pooling, None)
        self.decoder, self.first = decoder, first

    def read(self, rows: Rows) -> Tensor:
        encoded, positions = super().read(rows), rows.positions
        x = self.decoder.embed(rows.tokens.roll(1, 1).masked_fill(positions == 0, self.first), positions)
        masks = self.decoder.masks(rows.columns, rows.start, rows.end, spans((rows.start, rows.end)))
        return self.decoder(x, positions, masks, source=[encoded] * self.decoder.config.layers).hidden


class TaskModel(Encoder):
    network: TaskNetwork

    @property
    def task(self) -> str:
        return self.network.task

    @property
    def labels(self) -> list[str]:
        names = self.config.get("id2label") or {}
        return [str(names.get(str(id), f"LABEL_{id}")) for id in range(self.network.task_head.out.out_features)]

    def manifest(self) -> dict[str, Any]:
        return {"task": self.task}

    def extra_weights(self) -> dict[str, dict[str, Tensor]]:
        head, layout = self.network.task_head, head_layout(self, self.task)
        weights = head.state_dict()
        if (head.scale, head.shift) != (1, 0):
            weights["out.weight"] = weights["out.weight"] * head.scale
            weights["out.bias"] = weights["out.bias"] * head.scale + head.shift
        named = (name.split(".") for name in weights)
        return {WEIGHTS: {f"{getattr(layout, layer)}.{leaf}": weights[f"{layer}.{leaf}"] for layer, leaf in named}}


def stated_task(config: dict[str, Any]) -> str | None:
    architecture = "".join(config.get("architectures") or ())
    return next((task for task, ending in TASK_CLASSES.items() if architecture.endswith(ending)), None)


def score_activation(config: dict[str, Any]) -> Callable[[Tensor], Tensor] | None:
    """What sentence-transformers applies to a CrossEncoder's logit, if the config says."""
    stated = (config.get("sentence_transformers") or {}).get("activation_fn")
    if not (stated := stated or config.get("sbert_ce_default_activation_function")):
        return None
    if (name := stated.split(".")[-1]) not in SCORE_ACTIVATIONS:
        raise HybridError(
            f"This CrossEncoder's activation_fn is {stated}, and Hybrid has {', '.join(SCORE_ACTIVATIONS)}. "
            "Open it with sentence-transformers."
        )
    return SCORE_ACTIVATIONS[name]


def label_names(labels: Sequence[str]) -> dict[str, Any]:
    """As a config.json has them."""
    return {
        "id2label": {str(id): name for id, name in enumerate(labels)},
        "label2id": {name: id for id, name in enumerate(labels)},
    }


def head_layout(bundle: Bundle, task: str) -> HeadLayout:
    family = bundle.architecture.family("encoder")
    if task == "detect":
        return HeadLayout(DETECTOR["out"], DETECTOR["dense"], bundle.config.get("hidden_act", "gelu"))
    if family.every_task_head:
        return family.every_task_head(bundle.config)
    return family.classifier if task == "classify" else HeadLayout("qa_outputs" if task == "answer" else "classifier")


def with_head(encoder: Bundle, task: str, outputs: int, seed: int = 0) -> TaskModel:
    """The head has random weights."""
    stack, layout = encoder.network.encoder, head_layout(encoder, task)
    assert stack is not None
    config = stack.config
    with torch.device("meta"):
        dense = nn.Linear(config.width, config.width, layout.dense_bias) if layout.dense else None
        activation = torch.tanh if layout.activation == "tanh" else ACTIVATIONS[layout.activation]
        head = TaskHead(dense, activation, make_norm(config) if layout.norm else None, nn.Linear(config.width, outputs))
    initialise(head, config, seed)
    head.dropout.p = 0.0 if task == "answer" else config.dropout
    head, tokenizer = head.to(encoder.device), encoder.tokenizer
    if encoder.cross_attends:
        decoder, [first] = cast(Stack, encoder.network.decoder), encoder.decoder_start
        both = Seq2SeqTaskNetwork(stack, decoder, first, head, layout.pooling)
        return encoder.into(
            TaskModel, network=both.eval(), format=OneMask(tokenizer, config.max_length, config.vocabulary)
        )
    network = TaskNetwork(stack, task, head, layout.pooling, tokenizer.separator if config.token_types > 1 else None)
    return encoder.into(TaskModel, network=network.eval(), origin=None)


def add_head(bundle: Bundle, task: str, labels: Sequence[str], seed: int) -> TaskModel:
    """The model's encoder under a new head, with an output for each label."""
    encoder = encoder_of(bundle)
    name = encoder.architecture.transformers_class.replace("ForMaskedLM", TASK_CLASSES[task])
    kept = {key: value for key, value in encoder.config.items() if key not in ABOUT_A_SCORE}
    encoder.config = kept | label_names(labels) | {"architectures": [name]}
    model = with_head(encoder, task, len(labels), seed)
    if bundle.has_mlm_head and head_layout(model, task).norm:  # it goes on from the masked-language head's first layer
        head, pretrained = model.network.task_head, bundle.network.get_submodule("head").state_dict()
        names = [name for name in head.state_dict() if name == "dense.weight" or name.startswith("norm.")]
        head.load_state_dict({name: pretrained[name] for name in names}, strict=False)
    return model
