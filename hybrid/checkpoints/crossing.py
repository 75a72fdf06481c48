"""Give an encoder a cross decoder: a copy of its layers, those layers themselves, or a causal model."""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from hybrid.checkpoints.blueprint import PAIRED, SHARING, Blueprint
from hybrid.checkpoints.bundle import Bundle
from hybrid.text.tokenizer import SENTINEL, Tokenizer

SENTINELS = 100


@torch.no_grad()
def cross(encoder: Bundle, causal: Bundle | None = None, shared: bool = False) -> Bundle:
    """The decoder is `causal` or, with none, made of the encoder's layers."""
    raw = copy.deepcopy(encoder.tokenizer.raw)
    raw.add_tokens([SENTINEL.format(index) for index in range(SENTINELS)], special_tokens=True)
    tokenizer = Tokenizer(raw)
    config = _config(encoder, tokenizer, causal) | {SHARING: shared}
    network, format = Blueprint(config).build(tokenizer, causal.tokenizer if causal else None)

    old, generator = encoder.network.state_dict(), torch.Generator().manual_seed(0)
    if causal:
        old = {name: weight for name, weight in old.items() if name.startswith("encoder.")}
        old |= causal.network.state_dict()
    for name, weight in list(network.named_parameters()):
        start = _starting_weight(name, weight, old, network.config.pre_norm).to("cpu", copy=True)
        if name.endswith(("tokens.weight", "head.out.weight", "head.out.bias")) and (not causal or "encoder" in name):
            start = _with_sentinels(start, len(weight), tokenizer, generator)
        torch.utils.swap_tensors(weight, nn.Parameter(start))
    network.use_backend(encoder.network.backend)
    return replace(encoder, network=network.to(encoder.device).eval(), format=format, config=config, origin=None)


def _config(encoder: Bundle, tokenizer: Tokenizer, causal: Bundle | None) -> dict[str, Any]:
    """That of transformers' EncoderDecoderModel."""
    half = encoder.config | {"vocab_size": max(tokenizer.size, encoder.network.config.vocabulary)}
    writer = causal or encoder
    first, end = Blueprint(causal.config).ends(causal.tokenizer) if causal else (*tokenizer.opening, *tokenizer.closing)
    return {
        "model_type": PAIRED,
        "is_encoder_decoder": True,
        "encoder": half,
        "decoder": (causal.config if causal else half) | {"is_decoder": True, "add_cross_attention": True},
        "decoder_start_token_id": first,
        "eos_token_id": end,
        "pad_token_id": writer.tokenizer.pad,
    }


def _starting_weight(name: str, weight: Tensor, old: dict[str, Tensor], pre_norm: bool) -> Tensor:
    twin = name if "decoder.tokens.weight" in old else name.replace("decoder.", "encoder.", 1)
    neutral = torch.ones(weight.shape) if name.endswith("norm.weight") else torch.zeros(weight.shape)
    if ".cross.out." in name or (name.startswith("decoder.") and ".attention_norm." in name and not pre_norm):
        return neutral
    if ".cross_norm." in name:
        return old.get(twin.replace("cross_norm", "attention_norm"), neutral)
    if ".cross." in name:
        qkv = old[twin.replace("cross.kv", "cross.q").replace("cross.q", "attention.qkv")]
        return qkv[: len(weight)] if ".cross.q." in name else qkv[-len(weight) :]
    if name in ("head.dense.weight", "bridge.weight") and name not in old:
        return torch.eye(*weight.shape)
    return old.get(twin, neutral)


def _with_sentinels(table: Tensor, rows: int, tokenizer: Tokenizer, generator: torch.Generator) -> Tensor:
    """Each sentinel starts near the mask token, which the encoder already reads as a blank."""
    if tokenizer.mask is None:
        return table
    table = torch.cat([table, table.new_zeros(rows - len(table), *table.shape[1:])])
    mask = table[tokenizer.mask]
    noise = torch.randn(len(tokenizer.sentinels), *mask.shape, generator=generator)
    table[tokenizer.sentinels] = mask + 0.3 * mask.square().mean().sqrt() * noise * (table.dim() > 1)
    return table
