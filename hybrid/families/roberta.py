"""RoBERTa (Liu et al. 2019): BERT, with positions that start after the padding token's id."""

from dataclasses import replace
from typing import Any

from hybrid.families import bert
from hybrid.families.family import MASKED_SPECIALS, Family, HeadLayout
from hybrid.nn.config import Config


def _settings(c: Any) -> Config:
    offset = c.pad_token_id + 1
    length = c.max_position_embeddings - offset
    return replace(bert.settings(c), position_offset=offset, max_length=length, head_activation="gelu")


FAMILY = Family(
    "roberta",
    "RobertaForMaskedLM",
    "roberta.",
    {"dense": "lm_head.dense", "norm": "lm_head.layer_norm", "out": "lm_head.decoder", "out.bias": "lm_head.bias"},
    encoder=_settings,
    keys=bert.FAMILY.keys,
    encoder_names=bert.NAMES,
    copies={"lm_head.bias": ("lm_head.decoder.bias",)},
    inert_tensors=bert.FAMILY.inert_tensors,
    classifier=HeadLayout("classifier.out_proj", "classifier.dense"),
    specials=MASKED_SPECIALS,
)
