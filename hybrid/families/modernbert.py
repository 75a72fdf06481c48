"""ModernBERT (Warner et al. 2024): rotary positions, a gated MLP, and local attention in most layers."""

from typing import Any

from hybrid.families.family import MASKED_SPECIALS, Family, HeadLayout
from hybrid.nn.config import Config


def _settings(c: Any) -> Config:
    return Config(
        c.vocab_size,
        c.hidden_size,
        c.num_hidden_layers,
        c.num_attention_heads,
        c.hidden_size // c.num_attention_heads,
        c.intermediate_size,
        c.max_position_embeddings,
        window=c.local_attention // 2,
        local_layers=tuple(index for index, kind in enumerate(c.layer_types) if kind == "sliding_attention"),
        norm_eps=c.norm_eps,
        norm_bias=c.norm_bias,
        pre_norm=True,
        activation=c.hidden_activation,
        gated=True,
        bias=c.attention_bias,
        positions="rotary",
        theta=c.rope_parameters["full_attention"]["rope_theta"],
        local_theta=c.rope_parameters["sliding_attention"]["rope_theta"],
        head_bias=c.decoder_bias,
        tied=c.tie_word_embeddings,
        attention_dropout=c.attention_dropout,
        inner_dropout=c.mlp_dropout,
    )


def _task_head(config: dict[str, Any]) -> HeadLayout:
    return HeadLayout(
        out="classifier",
        dense="head.dense",
        activation=config.get("classifier_activation", "gelu"),
        norm="head.norm",
        dense_bias=config.get("classifier_bias", False),
        pooling=config.get("classifier_pooling", "cls"),
    )


FAMILY = Family(
    "modernbert",
    "ModernBertForMaskedLM",
    "model.",
    {"dense": "head.dense", "norm": "head.norm", "out": "decoder"},
    encoder=_settings,
    encoder_names={
        "tokens": "embeddings.tok_embeddings",
        "embedding_norm": "embeddings.norm",
        "blocks.#.attention.qkv": "layers.#.attn.Wqkv",
        "blocks.#.attention.out": "layers.#.attn.Wo",
        "blocks.#.attention_norm": "layers.#.attn_norm",
        "blocks.#.cross.q": "layers.#.cross_attn.Wq",  # these four are ours: transformers has no such decoder
        "blocks.#.cross.kv": "layers.#.cross_attn.Wkv",
        "blocks.#.cross.out": "layers.#.cross_attn.Wo",
        "blocks.#.cross_norm": "layers.#.cross_attn_norm",
        "blocks.#.mlp.up": "layers.#.mlp.Wi",
        "blocks.#.mlp.down": "layers.#.mlp.Wo",
        "blocks.#.mlp_norm": "layers.#.mlp_norm",
        "final_norm": "final_norm",
    },
    every_task_head=_task_head,
    specials=MASKED_SPECIALS,
    token_aliases={"cls_token_id": "bos_token_id", "sep_token_id": "eos_token_id"},
)
