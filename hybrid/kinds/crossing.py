"""Give an encoder a cross decoder: a copy of its layers, those layers themselves, or a causal model."""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from hybrid.families.architecture import PAIRED, SHARING
from hybrid.kinds.building import empty_bundle
from hybrid.kinds.bundle import Bundle
from hybrid.text.tokenizer import SENTINEL, Tokenizer

SENTINELS = 100
TABLES = ("encoder.tokens.weight", "decoder.tokens.weight", "head.out.weight", "head.out.bias")  # a row for each token


class Gains(NamedTuple):
    """The scales of cross-attention's values and of its output."""

    values: float
    out: float


# A copy of the encoder speaks its language, and reads it from the first step. A causal model is left as it is, and
# larger values let it learn to read sooner.
COPY, CAUSAL = Gains(1.0, 0.5), Gains(2.0, 0.0)


@torch.no_grad()
def cross(encoder: Bundle, causal: Bundle | None = None, shared: bool = False) -> Bundle:
    """The decoder is `causal` or, with none, made of the encoder's layers."""
    raw = copy.deepcopy(encoder.tokenizer.raw)
    raw.add_tokens([SENTINEL.format(index) for index in range(SENTINELS)], special_tokens=True)
    tokenizer = Tokenizer(raw)
    config = _config(encoder, tokenizer, causal) | {SHARING: shared}
    pairing = empty_bundle(encoder.name, config, tokenizer, causal.tokenizer if causal else None)
    network = pairing.network

    old, generator = _pretrained(encoder, causal), torch.Generator().manual_seed(0)
    for name, weight in list(network.named_parameters()):
        start = _starting_weight(name, weight, old, network.config.pre_norm, CAUSAL if causal else COPY)
        start = start.to("cpu", torch.float32, copy=True)
        if name in (TABLES[:1] if causal else TABLES):
            start = _with_sentinels(start, len(weight), tokenizer, generator)
        torch.utils.swap_tensors(weight, nn.Parameter(start))
    network.to(encoder.device).use_backend(encoder.network.backend)
    return encoder.into(type(pairing), network=network, format=pairing.format, config=config, origin=None)


def _config(encoder: Bundle, tokenizer: Tokenizer, causal: Bundle | None) -> dict[str, Any]:
    """That of transformers' EncoderDecoderModel."""
    half = encoder.config | {"vocab_size": max(tokenizer.size, encoder.network.config.vocabulary)}
    writer = causal or encoder
    first, end = writer.architecture.ends(writer.tokenizer)
    if not causal:
        first, end = next(iter(tokenizer.opening), first), next(iter(tokenizer.closing), end)
    return {
        "model_type": PAIRED,
        "is_encoder_decoder": True,
        "encoder": half,
        "decoder": (causal.config if causal else half) | {"is_decoder": True, "add_cross_attention": True},
        "decoder_start_token_id": first,
        "eos_token_id": end,
        "pad_token_id": writer.tokenizer.pad,
    }


def _pretrained(encoder: Bundle, causal: Bundle | None) -> dict[str, Tensor]:
    """The weights that there are already, by their names in the pairing."""
    weights = encoder.network.state_dict()
    stack = {name: weight for name, weight in weights.items() if name.startswith("encoder.")}
    if causal:
        return stack | causal.network.state_dict()
    return weights | {name.replace("encoder.", "decoder.", 1): weight for name, weight in stack.items()}


def _starting_weight(name: str, weight: Tensor, old: dict[str, Tensor], pre_norm: bool, gains: Gains) -> Tensor:
    """Cross-attention starts as identity maps: a row finds the source's rows that are like it, and copies them.

    In a post-norm stack its norm comes after self-attention's. So it takes that norm's weights, and that one is reset.
    """
    neutral = torch.ones(weight.shape) if name.endswith("norm.weight") else torch.zeros(weight.shape)
    if name.startswith("decoder.") and ".attention_norm." in name and not pre_norm:
        return neutral
    if name.endswith("cross.kv.weight"):
        return torch.cat([gain * torch.eye(len(weight) // 2, weight.shape[1]) for gain in (1, gains.values)])
    if weight.dim() == 2 and name not in old:  # also a bridge between two widths, and a head that was missing
        return torch.eye(*weight.shape) * (gains.out if ".cross.out." in name else 1)
    return old.get(name.replace("cross_norm", "attention_norm"), neutral)


def _with_sentinels(table: Tensor, rows: int, tokenizer: Tokenizer, generator: torch.Generator) -> Tensor:
    """Each sentinel starts near the mask token, which the encoder already reads as a blank."""
    if tokenizer.mask is None:  # a T5's encoder, which knows its sentinels
        return table
    table = torch.cat([table, table.new_zeros(rows - len(table), *table.shape[1:])])
    mask = table[tokenizer.mask]
    noise = torch.randn(len(tokenizer.sentinels), *mask.shape, generator=generator)
    table[tokenizer.sentinels] = mask + 0.3 * mask.square().mean().sqrt() * noise * (table.dim() > 1)
    return table
