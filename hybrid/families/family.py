"""What a family of checkpoints says about itself: its settings, the names of its weights, and its limits."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from hybrid.nn.config import Config
from hybrid.text.vocabulary import Specials

# Our modules, or single weights, and transformers' names for them, with `#` for a layer's number. Where we fuse
# several of their matrices, their names are listed in order.
Names = dict[str, str | list[str]]

# How the name of each task's class in transformers ends.
TASK_CLASSES = {
    "classify": "ForSequenceClassification",
    "tag": "ForTokenClassification",
    "answer": "ForQuestionAnswering",
    "detect": "ElectraForPreTraining",
}
MASKED_SPECIALS = Specials(opens=True, closes=True, mask=True)


@dataclass(frozen=True)
class HeadLayout:
    """transformers' names for the layers of a task's head. It has only those that are named."""

    out: str
    dense: str | None = None
    activation: str = "tanh"
    norm: str | None = None
    dense_bias: bool = True
    pooling: str = "cls"


@dataclass(frozen=True)
class Family:
    model_type: str  # as in config.json
    architecture: str  # the transformers class that opens what we save
    base: str  # the prefix of the stacks' weights, which headless checkpoints leave out
    head: Names  # the language-model head's

    # Each takes a config.json with its defaults, as attributes.
    encoder: Callable[[Any], Config] | None = None
    decoder: Callable[[Any], Config] | None = None

    # With those of keys.py, all that a config may set. Any other of transformers' keys must have its default.
    keys: frozenset[str] = frozenset()  # honoured
    inert_keys: frozenset[str] = frozenset()  # they can't change a result, though some would change training's noise
    undeclared: Mapping[str, Any] = field(default_factory=dict)  # as in keys.py

    encoder_names: Names = field(default_factory=dict)
    decoder_names: Names = field(default_factory=dict)
    transposed: bool = False  # whether its blocks' matrices are stored [inputs, outputs]
    # Tensors that transformers ties to another, and then computes with. A file may hold any of them.
    copies: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    inert_tensors: tuple[str, ...] = ()  # patterns of those that can't change a result; any other must be read

    encoder_architecture: str | None = None  # the class of a seq2seq model's encoder, if that can stand alone
    causal_architecture: str | None = None  # of a masked model with `is_decoder`, if it isn't …ForCausalLM
    tasks: tuple[str, ...] = ("classify", "tag", "answer")  # whose heads open as transformers saves them
    classifier: HeadLayout = HeadLayout("classifier")
    every_task_head: Callable[[dict[str, Any]], HeadLayout] | None = None  # where all tasks have one layout
    with_detector: Callable[[dict[str, Any]], dict[str, Any]] = dict  # its config.json under ELECTRA's head

    takes_cross_attention: bool = False  # whether it is a causal model that can be a cross pairing's decoder
    overflows_float16: bool = False
    suits_int8: bool = False  # whether pairings of its models were measured to lose little by writing in int8
    large_weights: bool = False  # it then needs larger steps, and from scratch plain AdamW diverges on it

    # For `create`, which needs `specials`.
    specials: Specials | None = None
    token_aliases: Mapping[str, str] = field(default_factory=dict)  # config keys that repeat another token's id
    inherited_keys: Mapping[str, str] = field(default_factory=dict)  # unless they are given, they follow another
    any_head_size: bool = False  # whether heads × head size may differ from the width

    def encoder_alone(self) -> "Family":
        assert self.encoder_architecture is not None
        return replace(
            self,
            architecture=self.encoder_architecture,
            head={},
            decoder=None,
            keys=self.keys | {"is_encoder_decoder"},
            inert_tensors=(*self.inert_tensors, r"^(decoder|lm_head)\."),
        )

    def as_causal(self) -> "Family":
        """A masked model's stack as a causal model, which is what `is_decoder` asks for."""
        settings = self.encoder
        assert settings is not None
        return replace(
            self,
            architecture=self.causal_architecture or self.architecture.replace("MaskedLM", "CausalLM"),
            encoder=None,
            decoder=lambda c: replace(settings(c), causal=True),
            decoder_names=self.encoder_names,
            tasks=(),
        )


@cache
def families() -> dict[str, Family]:
    """Every family, by its `model_type`."""
    modules = (import_module(f"{__package__}.{each.name}") for each in pkgutil.iter_modules([Path(__file__).parent]))
    return {module.FAMILY.model_type: module.FAMILY for module in modules if "FAMILY" in vars(module)}
