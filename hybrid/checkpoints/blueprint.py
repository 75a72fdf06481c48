"""From transformers' config.json to an empty network of ours, with the place of each weight in their files."""

import copy
import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from transformers import AutoConfig

from hybrid.checkpoints.families import DETECTOR, FAMILIES, T5_ENCODER, Family, Names, looking_back
from hybrid.errors import HybridError
from hybrid.model.config import Config
from hybrid.model.cross import Cross, Shared
from hybrid.model.layers import ACTIVATIONS
from hybrid.model.masked import Masked
from hybrid.model.network import Network
from hybrid.objectives.formats import BlankFormat, OneMask, Plain, Rewrite, Sentinels
from hybrid.objectives.translated import Translated
from hybrid.text.spacing import for_writing
from hybrid.text.tokenizer import Tokenizer

PAIRED = "encoder-decoder"
SHARING = "tie_encoder_decoder"  # transformers' name for halves with the same layers, though it no longer ties them


class Place(NamedTuple):
    names: list[str]  # theirs, to be joined along the outputs
    base: str = ""  # the part of those names that a checkpoint may leave out
    transposed: bool = False


@dataclass(frozen=True)
class Blueprint:
    """`config` is the content of a config.json."""

    config: dict[str, Any]

    @property
    def paired(self) -> bool:
        return bool(self.config.get("model_type") == PAIRED)

    @property
    def shared(self) -> Shared:
        """What the two halves have in common."""
        if not self.paired:
            return "tokens"
        return "layers" if self.config.get(SHARING) else "nothing"

    @property
    def translated(self) -> bool:
        """Whether the decoder is a causal model, with a vocabulary of its own."""
        return self.paired and self.family("decoder").encoder is None

    def half(self, side: str) -> dict[str, Any]:
        half: dict[str, Any] = self.config[side] if self.paired else self.config
        return half

    def family(self, side: str) -> Family:
        kind = self.half(side).get("model_type")
        if kind not in FAMILIES:
            raise HybridError(f"Hybrid can't run models of type {kind!r}. It runs {', '.join(FAMILIES)}.")
        stated = self.half(side)
        if stated.get("is_decoder") and not (self.paired or FAMILIES[kind].decoder):
            return looking_back(FAMILIES[kind])
        classes = stated.get("architectures") or ()
        alone = T5_ENCODER.architecture in classes or stated.get("is_encoder_decoder") is False
        family = T5_ENCODER if kind == "t5" and alone else FAMILIES[kind]
        fits = not family.decoder if side == "encoder" else family.head and not (family.encoder and family.decoder)
        if self.paired and not fits:
            raise HybridError(
                f"Hybrid can't run a {kind!r} as the {side} of a pairing. The encoder is a masked model, and the "
                'decoder is one too, or a GPT-2 (decoder="openai-community/gpt2").'
            )
        return family

    def settings(self, side: str) -> Config | None:
        family = self.family(side)
        translate = family.encoder if self._copies_encoder(side) else family.decoder
        if translate is None:
            return None
        config = translate(_with_defaults(self.half(side)))
        if config.activation not in ACTIVATIONS:
            raise HybridError(f"Hybrid has no activation {config.activation!r}. It has {', '.join(ACTIVATIONS)}.")
        return replace(config, causal=True, cross=True) if self.paired and side == "decoder" else config

    def _copies_encoder(self, side: str) -> bool:
        """Whether this side has an encoder's settings and names."""
        return side == "encoder" or (self.paired and not self.translated)

    def build(self, tokenizer: Tokenizer, writing: Tokenizer | None = None) -> tuple[Network, BlankFormat]:
        """The network, whose weights have shapes but no storage, and its blank format.

        `writing` is the decoder's tokenizer, if it has one of its own.
        """
        encoder, decoder = self.settings("encoder"), self.settings("decoder")
        length = min(config.max_length for config in (encoder, decoder) if config)
        with torch.device("meta"), _Uninitialised():
            if decoder is None:
                assert encoder is not None
                if tokenizer.mask is None and self.family("encoder").head:
                    raise HybridError("The encoder's tokenizer has no mask token. Use the one it was trained with.")
                mask = tokenizer.pad if tokenizer.mask is None else tokenizer.mask  # with no head, nothing is masked
                return Masked(encoder, mask), OneMask(tokenizer, length, encoder.vocabulary)
            first, end = self.ends(writing or tokenizer)
            network = Cross(encoder, decoder, first, self.shared)
        if encoder and writing:
            return network, Translated(writing, length, end, Sentinels(tokenizer, encoder.max_length, end))
        if encoder is None:
            return network, Plain(tokenizer, length, end)
        if self.paired and tokenizer.sentinels:  # a pairing of ours
            tokenizer = for_writing(tokenizer)
        rewrites = not (self.paired or tokenizer.sentinels) and tokenizer.mask is not None
        return network, (Rewrite if rewrites else Sentinels)(tokenizer, length, end)

    def ends(self, tokenizer: Tokenizer) -> tuple[int, int]:
        """The token that the decoder starts from, and the one that ends its output."""
        stated = self.config if self.paired else _with_defaults(self.config).to_dict()
        first = [stated.get("decoder_start_token_id"), stated.get("bos_token_id"), *tokenizer.opening, tokenizer.pad]
        end = [stated.get("eos_token_id"), *tokenizer.closing, tokenizer.raw.eos_token_id]
        return next(id for id in first if isinstance(id, int)), next(id for id in end if isinstance(id, int))

    def place(self, name: str) -> Place:
        """Where our weight `name` stands in a checkpoint."""
        part, name = name.split(".", 1)
        if part == "detector":
            return Place(_look_up(DETECTOR, name))
        if part == "bridge":
            return Place([f"enc_to_dec_proj.{name}"])
        side = "decoder" if part == "head" else part
        family, prefix = self.family(side), f"{side}." if self.paired else ""
        if part == "head":
            return Place([prefix + theirs for theirs in _look_up(family.head, name)])
        table = family.encoder_names if self._copies_encoder(side) else family.decoder_names
        if "blocks.#.mlp.gated_up" in table and "gated" in self.half(side).get("feed_forward_proj", ""):
            name = name.replace("mlp.up", "mlp.gated_up")
        base = "" if self.paired and side == "encoder" else family.base
        transposed = family.transposed and name.startswith("blocks")
        return Place([prefix + base + theirs for theirs in _look_up(table, name)], base, transposed)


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


class _Uninitialised(TorchFunctionMode):
    """Skips `torch.nn.init`, whose first call on the meta device spends seconds importing the compiler."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__module__", None) == "torch.nn.init":
            return kwargs["tensor"]
        return func(*args, **(kwargs or {}))
