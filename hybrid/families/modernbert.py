"""ModernBERT (Warner et al. 2024): rotary positions, a gated MLP, and local attention in most layers."""

from typing import Any

from hybrid.families.family import MASKED_SPECIALS, Family, HeadLayout
from hybrid.families.keys import keys
from hybrid.families.rope import read_rope
from hybrid.nn.config import Config


def _settings(c: Any) -> Config:
    theta, local_theta = (read_rope(c.rope_parameters[kind])[0] for kind in ("full_attention", "sliding_attention"))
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
        mlp_bias=c.mlp_bias,
        positions="rotary",
        theta=theta,
        local_theta=local_theta,
        head_activation=c.classifier_activation,
        head_dense_bias=c.classifier_bias,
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
    suits_int8=True,
    keys=keys("""
        hidden_size num_hidden_layers num_attention_heads intermediate_size max_position_embeddings hidden_activation
        local_attention layer_types global_attn_every_n_layers rope_parameters norm_eps norm_bias attention_bias
        mlp_bias decoder_bias classifier_bias classifier_activation classifier_pooling attention_dropout mlp_dropout
    """),
    # Published configs have a layer_norm_eps and a position_embedding_type, which ModernBERT has never read.
    inert_keys=keys("""
        initializer_cutoff_factor embedding_dropout deterministic_flash_attn sparse_prediction sparse_pred_ignore_index
        reference_compile repad_logits_with_grad layer_norm_eps position_embedding_type
    """),
    undeclared={"head_dim": None},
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
    inherited_keys={
        "mlp_bias": "attention_bias",
        "classifier_bias": "attention_bias",
        "classifier_activation": "hidden_activation",
    },
    token_aliases={"cls_token_id": "bos_token_id", "sep_token_id": "eos_token_id"},
)
