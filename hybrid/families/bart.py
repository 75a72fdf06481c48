"""BART (Lewis et al. 2020)."""

from typing import Any

from hybrid.families.family import MASKED_SPECIALS, Family, HeadLayout, Names
from hybrid.families.keys import keys
from hybrid.nn.config import Config


def _settings(c: Any, side: str) -> Config:
    heads = getattr(c, f"{side}_attention_heads")
    return Config(
        c.vocab_size,
        c.d_model,
        getattr(c, f"{side}_layers"),
        heads,
        c.d_model // heads,
        getattr(c, f"{side}_ffn_dim"),
        c.max_position_embeddings,
        causal=side == "decoder",
        cross=side == "decoder",
        activation=c.activation_function,
        position_offset=2,
        embedding_scale=c.d_model**0.5 if c.scale_embedding else 1.0,
        head_transform=False,
        tied=c.tie_word_embeddings,
        dropout=c.dropout,
        attention_dropout=c.attention_dropout,
        inner_dropout=c.activation_dropout,
    )


def _names(side: str) -> Names:
    layer = f"{side}.layers.#"
    return {
        "tokens": "shared",
        "positions": f"{side}.embed_positions",
        "embedding_norm": f"{side}.layernorm_embedding",
        "blocks.#.attention.qkv": [f"{layer}.self_attn.{part}_proj" for part in "qkv"],
        "blocks.#.attention.out": f"{layer}.self_attn.out_proj",
        "blocks.#.attention_norm": f"{layer}.self_attn_layer_norm",
        "blocks.#.cross.q": f"{layer}.encoder_attn.q_proj",
        "blocks.#.cross.kv": [f"{layer}.encoder_attn.{part}_proj" for part in "kv"],
        "blocks.#.cross.out": f"{layer}.encoder_attn.out_proj",
        "blocks.#.cross_norm": f"{layer}.encoder_attn_layer_norm",
        "blocks.#.mlp.up": f"{layer}.fc1",
        "blocks.#.mlp.down": f"{layer}.fc2",
        "blocks.#.mlp_norm": f"{layer}.final_layer_norm",
    }


FAMILY = Family(
    "bart",
    "BartForConditionalGeneration",
    "model.",
    {"out": "lm_head", "out.bias": "final_logits_bias"},
    encoder=lambda c: _settings(c, "encoder"),
    decoder=lambda c: _settings(c, "decoder"),
    keys=keys("""
        d_model max_position_embeddings activation_function scale_embedding dropout attention_dropout activation_dropout
        encoder_layers encoder_attention_heads encoder_ffn_dim decoder_layers decoder_attention_heads decoder_ffn_dim
        forced_eos_token_id force_bos_token_to_be_generated
    """),
    inert_keys=keys("init_std encoder_layerdrop decoder_layerdrop classif_dropout"),
    # Pegasus, Marian and mBART once had the type "bart", and differed from it by these.
    undeclared={
        "normalize_before": False,
        "normalize_embedding": True,
        "add_final_layer_norm": False,
        "add_bias_logits": False,
        "static_position_embeddings": False,
        "do_blenderbot_90_layernorm": False,
        "extra_pos_embeddings": 2,
    },
    encoder_names=_names("encoder"),
    decoder_names=_names("decoder"),
    copies={"model.shared.weight": ("model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight")},
    inert_tensors=(r"\.version$",),
    tasks=("classify",),
    classifier=HeadLayout("classification_head.out_proj", "classification_head.dense", pooling="lasttoken"),
    specials=MASKED_SPECIALS,
    token_aliases={"decoder_start_token_id": "eos_token_id", "forced_eos_token_id": "eos_token_id"},
)
