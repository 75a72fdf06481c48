"""Give a masked model a decoder."""

import copy
import logging
from dataclasses import replace

import torch
from torch import Tensor, nn

from hybrid.checkpoints.aligning import SAMPLING, align
from hybrid.checkpoints.blueprint import PAIRED, Blueprint
from hybrid.checkpoints.bundle import Bundle
from hybrid.errors import HybridError
from hybrid.model.lora import merge_lora
from hybrid.text.tokenizer import SENTINEL, Tokenizer

log = logging.getLogger("hybrid")

SENTINELS = 100


def pair_bundle(encoder: Bundle, decoder: str = "aligned", rank: int = 8) -> Bundle:
    """A new model, untrained as a pair. `encoder` is left as it is."""
    if decoder not in ("aligned", "cross"):
        raise HybridError(f"There is no decoder {decoder!r}. Choose 'aligned' or 'cross'.")
    if encoder.kind != "encoder":
        raise HybridError(
            f"{encoder.name} already has a decoder. Pair a masked model such as answerdotai/ModernBERT-base, or "
            "train this one as it is (--model)."
        )
    if not (isinstance(rank, int) and rank > 0):
        raise HybridError(f"rank is {rank!r}. Use a whole number above 0, such as 8.")
    if encoder.tokenizer.encode(["A"]) == encoder.tokenizer.encode(["a"]):
        log.warning("%s is uncased, so the pairing will write in lower case.", encoder.name)
    encoder = replace(encoder, network=copy.deepcopy(encoder.network))
    merge_lora(encoder.network)
    paired = align(encoder, rank) if decoder == "aligned" else _cross(encoder)
    return replace(paired, name=f"{encoder.name} + {decoder} decoder", defaults=dict(SAMPLING))


@torch.no_grad()
def _cross(encoder: Bundle) -> Bundle:
    """The decoder is a copy of the encoder, and its cross-attention starts as no change."""
    raw = copy.deepcopy(encoder.tokenizer.raw)
    raw.add_tokens([SENTINEL.format(index) for index in range(SENTINELS)], special_tokens=True)
    tokenizer = Tokenizer(raw)
    half = encoder.config | {"vocab_size": max(tokenizer.size, encoder.network.config.vocabulary)}
    config = {
        "model_type": PAIRED,
        "is_encoder_decoder": True,
        "encoder": half,
        "decoder": half | {"is_decoder": True, "add_cross_attention": True},
        "decoder_start_token_id": tokenizer.opening[0],
        "eos_token_id": tokenizer.closing[0],
        "pad_token_id": tokenizer.pad,
    }
    network, format = Blueprint(config).build(tokenizer)
    old, generator = encoder.network.state_dict(), torch.Generator().manual_seed(0)
    for name, weight in list(network.named_parameters()):
        start = _starting_weight(name, weight, old, network.config.pre_norm).to("cpu", copy=True)
        if name.endswith(("tokens.weight", "head.out.weight", "head.out.bias")):
            start = _with_sentinels(start, len(weight), tokenizer, generator)
        torch.utils.swap_tensors(weight, nn.Parameter(start))
    network.use_backend(encoder.network.backend)
    return replace(encoder, network=network.to(encoder.device).eval(), format=format, config=config, origin=None)


def _starting_weight(name: str, weight: Tensor, old: dict[str, Tensor], pre_norm: bool) -> Tensor:
    """Cross-attention asks as self-attention does, and its output is zero.

    In a post-norm stack its norm comes after self-attention's. So it takes that norm's weights, and that one is reset.
    """
    twin = name.replace("decoder.", "encoder.", 1)
    neutral = torch.ones(weight.shape) if name.endswith("norm.weight") else torch.zeros(weight.shape)
    if ".cross.out." in name or (name.startswith("decoder.") and ".attention_norm." in name and not pre_norm):
        return neutral
    if ".cross_norm." in name:
        return old.get(twin.replace("cross_norm", "attention_norm"), neutral)
    if ".cross." in name:
        qkv = old[twin.replace("cross.kv", "cross.q").replace("cross.q", "attention.qkv")]
        return qkv[: len(weight)] if ".cross.q." in name else qkv[-len(weight) :]
    if name == "head.dense.weight" and name not in old:
        return torch.eye(len(weight))
    return old.get(twin, neutral)


def _with_sentinels(table: Tensor, rows: int, tokenizer: Tokenizer, generator: torch.Generator) -> Tensor:
    """Each sentinel starts near the mask token, which the encoder already reads as a blank."""
    table = torch.cat([table, table.new_zeros(rows - len(table), *table.shape[1:])])
    mask = table[tokenizer.mask]
    noise = torch.randn(len(tokenizer.sentinels), *mask.shape, generator=generator)
    table[tokenizer.sentinels] = mask + 0.3 * mask.square().mean().sqrt() * noise * (table.dim() > 1)
    return table
