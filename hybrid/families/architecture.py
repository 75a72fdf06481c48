"""What a config.json describes: each half's family and settings, and the names of its weights in a checkpoint."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

from hybrid.errors import HybridError
from hybrid.families.checking import check_activations, check_class, check_keys, check_pairing_keys
from hybrid.families.family import Family, Names, families
from hybrid.families.keys import with_defaults
from hybrid.nn.config import Config
from hybrid.nn.layers import ALIASES
from hybrid.text.tokenizer import Tokenizer

PAIRED = "encoder-decoder"
SHARING = "tie_encoder_decoder"  # transformers' name for halves with the same layers, though it no longer ties them

Side = Literal["encoder", "decoder"]
SIDES: tuple[Side, Side] = "encoder", "decoder"
Shared = Literal["nothing", "tokens", "layers"]


class TensorNames(NamedTuple):
    """Where one of our weights stands in a checkpoint."""

    names: list[str]  # to be joined along the outputs
    transposed: bool = False
    shares: tuple[int, ...] | None = None  # each one's part of the outputs, if they aren't equal


@dataclass(frozen=True)
class Architecture:
    """`config` is the content of a config.json."""

    config: dict[str, Any]

    @property
    def paired(self) -> bool:
        """Whether it is an EncoderDecoderModel, with a config for each half."""
        return bool(self.config.get("model_type") == PAIRED)

    @property
    def shared(self) -> Shared:
        """What the two halves have in common."""
        if not self.paired:
            return "tokens"
        return "layers" if self.config.get(SHARING) else "nothing"

    @property
    def two_tokenizers(self) -> bool:
        """Whether the decoder is a causal model, with a vocabulary of its own."""
        return self.paired and self.family("decoder").encoder is None

    @property
    def transformers_class(self) -> str:
        return "EncoderDecoderModel" if self.paired else self.family("encoder").architecture

    @property
    def overflows_float16(self) -> bool:
        return any(self.family(side).overflows_float16 for side in SIDES)

    def half(self, side: Side) -> dict[str, Any]:
        half: dict[str, Any] = self.config[side] if self.paired else self.config
        return half

    def family(self, side: Side) -> Family:
        stated = self.half(side)
        if (model_type := stated.get("model_type")) not in families():
            raise HybridError(f"Hybrid can't run models of type {model_type!r}. {_what_runs()}")
        family, classes = families()[model_type], stated.get("architectures") or ()
        if stated.get("is_decoder") and not (self.paired or family.decoder):
            return family.as_causal()
        no_decoder = stated.get("is_encoder_decoder") is False and family.architecture not in classes
        if family.encoder_architecture and (family.encoder_architecture in classes or no_decoder):
            family = family.encoder_alone()
        masked = family.decoder is None
        fits = masked if side == "encoder" else family.takes_cross_attention or (masked and family.head)
        if self.paired and not fits:
            raise HybridError(
                f"Hybrid can't run a {model_type!r} as the {side} of a pairing. The encoder is a masked model, and the "
                'decoder is one too, or a GPT-2 (decoder="openai-community/gpt2").'
            )
        return family

    @cached_property
    def settings(self) -> dict[Side, dict[str, Any]]:
        """Each half's config with its defaults, which files leave out."""
        self.family("encoder"), self.family("decoder")  # for an unknown type, our message and not transformers'
        if self.paired:
            return {side: with_defaults(self.half(side)) for side in SIDES}
        return dict.fromkeys(SIDES, with_defaults(self.config))

    def check(self) -> list[str]:
        """Refuse what the config asks for and Hybrid doesn't do. Give the keys that even transformers doesn't know."""
        unknown = []
        if self.paired:
            unknown += check_pairing_keys(self.config)
        for side in SIDES if self.paired else SIDES[:1]:
            unknown += check_keys(self.family(side), self.half(side), self.settings[side])
        if not self.paired:
            check_class(self.family("encoder"), self.config)
        elif self.half("encoder").get("is_decoder"):
            raise HybridError(
                "Hybrid can't run a pairing whose encoder has is_decoder=true. Open it with transformers."
            )
        for side, config in self.stacks.items():
            check_activations(config, self.settings[side])
        return unknown

    @cached_property
    def stacks(self) -> dict[Side, Config]:
        """The settings of each half that it has."""
        stacks: dict[Side, Config] = {}
        for side in SIDES:
            family = self.family(side)
            if settings := family.encoder if self._copies_encoder(side) else family.decoder:
                config = settings(SimpleNamespace(**self.settings[side]))
                stacks[side] = replace(config, activation=ALIASES.get(config.activation, config.activation))
        if self.paired:
            stacks["decoder"] = replace(stacks["decoder"], causal=True, cross=True)
        return stacks

    def _copies_encoder(self, side: Side) -> bool:
        """Whether this side has an encoder's settings and names."""
        return side == "encoder" or (self.paired and not self.two_tokenizers)

    def ends(self, tokenizer: Tokenizer) -> tuple[int, int]:
        """The token that the decoder starts from, and the one that ends its output."""
        stated = self.config if self.paired else self.settings["decoder"]
        first = [stated.get("decoder_start_token_id"), stated.get("bos_token_id"), *tokenizer.opening, tokenizer.pad]
        end = [stated.get("eos_token_id"), *tokenizer.closing, tokenizer.eos]
        return next(id for id in first if isinstance(id, int)), next(id for id in end if isinstance(id, int))

    @property
    def base(self) -> str:
        """The start of its tensors' names that a checkpoint may leave out."""
        return "" if self.paired else self.family("encoder").base

    def prefix(self, side: Side) -> str:
        return f"{side}." if self.paired else ""

    def copies(self) -> dict[str, list[str]]:
        """The families' `copies`, by their names in this checkpoint."""
        return {
            self.prefix(side) + name: [self.prefix(side) + each for each in copies]
            for side in SIDES
            for name, copies in self.family(side).copies.items()
        }

    def with_inherited_keys(self) -> dict[str, Any]:
        """The config, with the family's `inherited_keys` stated if `create` made the model."""
        if self.paired:
            return self.config | {side: Architecture(self.half(side)).with_inherited_keys() for side in SIDES}
        inherited = self.family("encoder").inherited_keys if "pretraining" in self.config else {}
        return {key: self.config[source] for key, source in inherited.items() if source in self.config} | self.config

    def is_transposed(self, name: str) -> bool:
        """Whether a checkpoint's linear map of this name is stored [inputs, outputs]."""
        side: Side = "encoder" if name.startswith("encoder.") else "decoder"
        return self.family(side).transposed and bool(re.search(r"\.\d+\.", name))

    def is_inert(self, name: str, uses_lm_head: bool) -> bool:
        """Whether a checkpoint's tensor of this name may go unread: if its family says so, or in an unused LM head."""
        for side in SIDES:
            family, own = self.family(side), name.removeprefix(self.prefix(side))
            in_head = own in family.head.values() or own.rpartition(".")[0] in family.head.values()
            listed = any(re.search(pattern, own) for pattern in family.inert_tensors)
            if name.startswith(self.prefix(side)) and (listed or (in_head and not uses_lm_head)):
                return True
        return False

    def tensor_names(self, name: str) -> TensorNames:
        """For our weight `name`."""
        part, name = name.split(".", 1)
        if part == "bridge":
            return TensorNames([f"enc_to_dec_proj.{name}"])
        side: Side = "encoder" if part == "encoder" else "decoder"
        family, prefix = self.family(side), self.prefix(side)
        if part == "head":
            return TensorNames([prefix + theirs for theirs in _look_up(family.head, name)])
        table, config = family.encoder_names if self._copies_encoder(side) else family.decoder_names, self.stacks[side]
        if "blocks.#.mlp.gated_up" in table and config.gated:
            name = name.replace("mlp.up", "mlp.gated_up")
        base = "" if self.paired and side == "encoder" else family.base
        names = [prefix + base + theirs for theirs in _look_up(table, name)]
        shares = (config.query_groups, 1, 1) if ".qkv." in name and len(names) == 3 else None
        return TensorNames(names, family.transposed and name.startswith("blocks"), shares)


def _look_up(table: Names, name: str) -> list[str]:
    layer = re.search(r"\d+|$", name)
    assert layer is not None
    name = re.sub(r"\d+", "#", name)
    module, _, leaf = name.rpartition(".")
    theirs, suffix = (table[name], "") if name in table else (table[module], f".{leaf}")
    return [each.replace("#", layer[0]) + suffix for each in ([theirs] if isinstance(theirs, str) else theirs)]


def _what_runs() -> str:
    def types(encoder: bool, decoder: bool) -> str:
        return ", ".join(
            name for name, each in families().items() if (bool(each.encoder), bool(each.decoder)) == (encoder, decoder)
        )

    return (
        f"It runs encoders of the types {types(True, False)} (such as answerdotai/ModernBERT-base), seq2seq models of "
        f"{types(True, True)} (google/flan-t5-small), and causal models of {types(False, True)} "
        "(HuggingFaceTB/SmolLM2-360M). Choose one of those, or open this one with transformers."
    )
