"""MPNet (Song et al. 2020): RoBERTa's layers, with T5's relative bias as well as learned positions."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from hybrid.families import bert, roberta
from hybrid.families.family import Family
from hybrid.nn.config import Config

POSITION_OFFSET = 2  # whatever the padding token's id


def _settings(c: Any) -> Config:
    return replace(
        bert.settings(SimpleNamespace(**vars(c) | {"type_vocab_size": 0})),
        max_length=c.max_position_embeddings - POSITION_OFFSET,
        positions="relative",
        learned_positions_too=True,
        position_offset=POSITION_OFFSET,
        head_activation="gelu",
    )


FAMILY = Family(
    "mpnet",
    "MPNetForMaskedLM",
    "mpnet.",
    roberta.FAMILY.head,
    encoder=_settings,
    keys=bert.FAMILY.keys - {"type_vocab_size"},  # transformers uses 32 buckets, whatever the config says
    encoder_names=bert.NAMES
    | {
        "distances": "encoder.relative_attention_bias",
        "blocks.#.attention.qkv": [f"encoder.layer.#.attention.attn.{part}" for part in "qkv"],
        "blocks.#.attention.out": "encoder.layer.#.attention.attn.o",
        "blocks.#.attention_norm": "encoder.layer.#.attention.LayerNorm",
    },
    copies=roberta.FAMILY.copies,
    inert_tensors=bert.FAMILY.inert_tensors,
    classifier=roberta.FAMILY.classifier,
)
