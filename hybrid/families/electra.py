"""ELECTRA (Clark et al. 2020): BERT, with embeddings that may be narrower than its layers."""

from dataclasses import replace
from typing import Any

from hybrid.families import bert
from hybrid.families.family import MASKED_SPECIALS, Family, HeadLayout
from hybrid.nn.config import Config


def _settings(c: Any) -> Config:
    return replace(bert.settings(c), embedding_width=None if c.embedding_size == c.hidden_size else c.embedding_size)


FAMILY = Family(
    "electra",
    "ElectraForMaskedLM",
    "electra.",
    {"dense": "generator_predictions.dense", "norm": "generator_predictions.LayerNorm", "out": "generator_lm_head"},
    encoder=_settings,
    encoder_names=bert.NAMES | {"widening": "embeddings_project"},
    classifier=HeadLayout("classifier.out_proj", "classifier.dense", "gelu"),
    with_detector=lambda config: config | {"architectures": ["ElectraForPreTraining"]},
    specials=MASKED_SPECIALS,
)
