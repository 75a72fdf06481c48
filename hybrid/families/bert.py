"""BERT (Devlin et al. 2019)."""

from typing import Any

from hybrid.families.family import MASKED_SPECIALS, Family, HeadLayout, Names
from hybrid.families.keys import keys, with_defaults
from hybrid.nn.config import Config


def settings(c: Any) -> Config:
    return Config(
        c.vocab_size,
        c.hidden_size,
        c.num_hidden_layers,
        c.num_attention_heads,
        c.hidden_size // c.num_attention_heads,
        c.intermediate_size,
        c.max_position_embeddings,
        norm_eps=c.layer_norm_eps,
        activation=c.hidden_act,
        token_types=c.type_vocab_size,
        tied=c.tie_word_embeddings,
        dropout=c.hidden_dropout_prob,
        attention_dropout=c.attention_probs_dropout_prob,
    )


def _as_electra(config: dict[str, Any]) -> dict[str, Any]:
    """A BERT with a detector is transformers' ELECTRA, whose defaults aren't BERT's."""
    config = with_defaults(config)
    electra = {"model_type": "electra", "architectures": ["ElectraForPreTraining"]}
    return config | electra | {"embedding_size": config["hidden_size"]}


NAMES: Names = {
    "tokens": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "types": "embeddings.token_type_embeddings",
    "embedding_norm": "embeddings.LayerNorm",
    "blocks.#.attention.qkv": [f"encoder.layer.#.attention.self.{part}" for part in ("query", "key", "value")],
    "blocks.#.attention.out": "encoder.layer.#.attention.output.dense",
    "blocks.#.attention_norm": "encoder.layer.#.attention.output.LayerNorm",
    "blocks.#.cross.q": "encoder.layer.#.crossattention.self.query",
    "blocks.#.cross.kv": [f"encoder.layer.#.crossattention.self.{part}" for part in ("key", "value")],
    "blocks.#.cross.out": "encoder.layer.#.crossattention.output.dense",
    "blocks.#.cross_norm": "encoder.layer.#.crossattention.output.LayerNorm",
    "blocks.#.mlp.up": "encoder.layer.#.intermediate.dense",
    "blocks.#.mlp.down": "encoder.layer.#.output.dense",
    "blocks.#.mlp_norm": "encoder.layer.#.output.LayerNorm",
}
FAMILY = Family(
    "bert",
    "BertForMaskedLM",
    "bert.",
    {
        "dense": "cls.predictions.transform.dense",
        "norm": "cls.predictions.transform.LayerNorm",
        "out": "cls.predictions.decoder",
        "out.bias": "cls.predictions.bias",
    },
    encoder=settings,
    keys=keys("""
        hidden_size num_hidden_layers num_attention_heads intermediate_size max_position_embeddings type_vocab_size
        layer_norm_eps hidden_act hidden_dropout_prob attention_probs_dropout_prob
    """),
    inert_keys=keys("""
        directionality pooler_type pooler_fc_size pooler_num_fc_layers pooler_num_attention_heads pooler_size_per_head
    """),
    encoder_names=NAMES,
    copies={"cls.predictions.bias": ("cls.predictions.decoder.bias",)},
    # With no encoder, transformers skips a decoder's cross-attention.
    inert_tensors=(r"\bpooler\.", r"\bseq_relationship\.", r"\.(position|token_type)_ids$", r"\.crossattention\."),
    causal_architecture="BertLMHeadModel",
    classifier=HeadLayout("classifier", "bert.pooler.dense"),
    with_detector=_as_electra,
    specials=MASKED_SPECIALS,
)
