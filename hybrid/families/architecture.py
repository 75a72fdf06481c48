"""What a config.json describes: each half's family and settings, and the names of its weights in a checkpoint."""

import copy
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from transformers import AutoConfig

from hybrid.errors import HybridError
from hybrid.families.family import Family, Names, families
from hybrid.nn.config import Config
from hybrid.nn.layers import ACTIVATIONS
from hybrid.text.tokenizer import Tokenizer

PAIRED = "encoder-decoder"
SHARING = "tie_encoder_decoder"  # transformers' name for halves with the same layers, though it no longer ties them

Side = Literal["encoder", "decoder"]
SIDES: tuple[Side, Side] = "encoder", "decoder"
Shared = Literal["nothing", "tokens", "layers"]


class TensorNames(NamedTuple):
    """Where one of our weights stands in a checkpoint."""

    names: list[str]  # to be joined along the outputs
    base: str = ""  # the part of those names that a checkpoint may leave out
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
            raise HybridError(f"Hybrid can't run models of type {model_type!r}. It runs {', '.join(families())}.")
        family = families()[model_type]
        if stated.get("is_decoder") and not (self.paired or family.decoder):
            return family.as_causal()
        named_alone = family.encoder_architecture in (stated.get("architectures") or ())
        if family.encoder_architecture and (named_alone or stated.get("is_encoder_decoder") is False):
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
    def stacks(self) -> dict[Side, Config]:
        """The settings of each half that it has."""
        stacks: dict[Side, Config] = {}
        for side in SIDES:
            family = self.family(side)
            if settings := family.encoder if self._copies_encoder(side) else family.decoder:
                stacks[side] = settings(_with_defaults(self.half(side)))
        for config in stacks.values():
            if config.activation not in ACTIVATIONS:
                raise HybridError(f"Hybrid has no activation {config.activation!r}. It has {', '.join(ACTIVATIONS)}.")
        if self.paired:
            stacks["decoder"] = replace(stacks["decoder"], causal=True, cross=True)
        return stacks

    def _copies_encoder(self, side: Side) -> bool:
        """Whether this side has an encoder's settings and names."""
        return side == "encoder" or (self.paired and not self.two_tokenizers)

    def ends(self, tokenizer: Tokenizer) -> tuple[int, int]:
        """The token that the decoder starts from, and the one that ends its output."""
        stated = self.config if self.paired else _with_defaults(self.config).to_dict()
        first = [stated.get("decoder_start_token_id"), stated.get("bos_token_id"), *tokenizer.opening, tokenizer.pad]
        end = [stated.get("eos_token_id"), *tokenizer.closing, tokenizer.raw.eos_token_id]
        return next(id for id in first if isinstance(id, int)), next(id for id in end if isinstance(id, int))

    def tensor_names(self, name: str) -> TensorNames:
        """For our weight `name`."""
        part, name = name.split(".", 1)
        if part == "bridge":
            return TensorNames([f"enc_to_dec_proj.{name}"])
        side: Side = "encoder" if part == "encoder" else "decoder"
        family, prefix = self.family(side), f"{side}." if self.paired else ""
        if part == "head":
            return TensorNames([prefix + theirs for theirs in _look_up(family.head, name)])
        table, config = family.encoder_names if self._copies_encoder(side) else family.decoder_names, self.stacks[side]
        if "blocks.#.mlp.gated_up" in table and config.gated:
            name = name.replace("mlp.up", "mlp.gated_up")
        base = "" if self.paired and side == "encoder" else family.base
        names = [prefix + base + theirs for theirs in _look_up(table, name)]
        shares = (config.query_groups, 1, 1) if ".qkv." in name and len(names) == 3 else None
        return TensorNames(names, base, family.transposed and name.startswith("blocks"), shares)


def _look_up(table: Names, name: str) -> list[str]:
    layer = re.search(r"\d+|$", name)
    assert layer is not None
    name = re.sub(r"\d+", "#", name)
    module, _, leaf = name.rpartition(".")
    theirs, suffix = (table[name], "") if name in table else (table[module], f".{leaf}")
    return [each.replace("#", layer[0]) + suffix for each in ([theirs] if isinstance(theirs, str) else theirs)]


def _with_defaults(config: dict[str, Any]) -> Any:
    """Files leave out the settings that have their family's default."""
    return AutoConfig.for_model(**copy.deepcopy(config))
