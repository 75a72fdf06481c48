"""ELECTRA (Clark et al. 2020): BERT, with embeddings that may be narrower than its layers."""

from dataclasses import replace
from typing import Any

from hybrid.families import bert
from hybrid.families.family import MASKED_SPECIALS, Family, HeadLayout
from hybrid.families.keys import keys
from hybrid.nn.config import Config


def _settings(c: Any) -> Config:
    width = None if c.embedding_size == c.hidden_size else c.embedding_size
    return replace(bert.settings(c), embedding_width=width, head_activation="gelu")


FAMILY = Family(
    "electra",
    "ElectraForMaskedLM",
    "electra.",
    {"dense": "generator_predictions.dense", "norm": "generator_predictions.LayerNorm", "out": "generator_lm_head"},
    encoder=_settings,
    keys=bert.FAMILY.keys | {"embedding_size"},
    inert_keys=bert.FAMILY.inert_keys | keys("summary_type summary_use_proj summary_activation summary_last_dropout"),
    encoder_names=bert.NAMES | {"widening": "embeddings_project"},
    # Google's files have a projection even between equal widths, and a generator may have the other's head.
    inert_tensors=(*bert.FAMILY.inert_tensors, r"\bembeddings_project\.", r"\bdiscriminator_predictions\."),
    tasks=(*bert.FAMILY.tasks, "detect"),
    classifier=HeadLayout("classifier.out_proj", "classifier.dense", "gelu"),
    with_detector=lambda config: config | {"architectures": ["ElectraForPreTraining"]},
    specials=MASKED_SPECIALS,
)
