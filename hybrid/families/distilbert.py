"""DistilBERT (Sanh et al. 2019)."""

from typing import Any

from hybrid.families.family import Family, HeadLayout
from hybrid.families.keys import keys
from hybrid.nn.config import Config


def _settings(c: Any) -> Config:
    return Config(
        c.vocab_size,
        c.dim,
        c.n_layers,
        c.n_heads,
        c.dim // c.n_heads,
        c.hidden_dim,
        c.max_position_embeddings,
        norm_eps=1e-12,
        activation=c.activation,
        tied=c.tie_word_embeddings,
        dropout=c.dropout,
        attention_dropout=c.attention_dropout,
    )


FAMILY = Family(
    "distilbert",
    "DistilBertForMaskedLM",
    "distilbert.",
    {"dense": "vocab_transform", "norm": "vocab_layer_norm", "out": "vocab_projector"},
    encoder=_settings,
    keys=keys("dim n_layers n_heads hidden_dim max_position_embeddings activation dropout attention_dropout"),
    inert_keys=keys("sinusoidal_pos_embds qa_dropout seq_classif_dropout tie_weights_"),  # sinusoids are stored too
    encoder_names={
        "tokens": "embeddings.word_embeddings",
        "positions": "embeddings.position_embeddings",
        "embedding_norm": "embeddings.LayerNorm",
        "blocks.#.attention.qkv": [f"transformer.layer.#.attention.{part}_lin" for part in "qkv"],
        "blocks.#.attention.out": "transformer.layer.#.attention.out_lin",
        "blocks.#.attention_norm": "transformer.layer.#.sa_layer_norm",
        "blocks.#.cross.q": "transformer.layer.#.cross.q_lin",  # these four are ours: transformers has no such decoder
        "blocks.#.cross.kv": [f"transformer.layer.#.cross.{part}_lin" for part in "kv"],
        "blocks.#.cross.out": "transformer.layer.#.cross.out_lin",
        "blocks.#.cross_norm": "transformer.layer.#.cross_layer_norm",
        "blocks.#.mlp.up": "transformer.layer.#.ffn.lin1",
        "blocks.#.mlp.down": "transformer.layer.#.ffn.lin2",
        "blocks.#.mlp_norm": "transformer.layer.#.output_layer_norm",
    },
    inert_tensors=(r"\.position_ids$",),
    classifier=HeadLayout("classifier", "pre_classifier", "relu"),
)
