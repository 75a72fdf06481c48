"""T5 (Raffel et al. 2020) and Flan-T5: relative positions, RMSNorm, and no scale in attention."""

from dataclasses import replace
from typing import Any

from hybrid.families.family import Family, HeadLayout, Names
from hybrid.families.keys import keys
from hybrid.nn.config import Config
from hybrid.text.vocabulary import Specials


def encoder_settings(c: Any) -> Config:
    return Config(
        c.vocab_size,
        c.d_model,
        c.num_layers,
        c.num_heads,
        c.d_kv,
        c.d_ff,
        max_length=8192,  # relative positions set no limit, but time and memory do
        score_scale=1.0,
        norm="rms",
        norm_eps=c.layer_norm_epsilon,
        pre_norm=True,
        embedding_norm=False,
        activation=c.dense_act_fn,
        gated=c.is_gated_act,
        bias=False,
        positions="relative",
        buckets=c.relative_attention_num_buckets,
        max_distance=c.relative_attention_max_distance,
        head_transform=False,
        head_bias=False,
        dropout=c.dropout_rate,
        attention_dropout=c.dropout_rate,
        inner_dropout=c.dropout_rate,
        final_dropout=c.dropout_rate,
    )


def decoder_settings(c: Any) -> Config:
    return replace(encoder_settings(c), layers=c.num_decoder_layers, causal=True, cross=True)


def _decoder_and_head(c: Any) -> Config:
    """The original T5 ties its output layer to its embeddings, and scales what it reads. T5 v1.1 does neither."""
    original = c.scale_decoder_outputs  # `tie_word_embeddings` reads True whatever the file says
    return replace(decoder_settings(c), tied=original, head_scale=c.d_model**-0.5 if original else 1.0)


def _names(side: str, mlp: int) -> Names:
    layer = f"{side}.block.#.layer"
    return {
        "tokens": "shared",
        "distances": f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias",
        "blocks.#.attention.qkv": [f"{layer}.0.SelfAttention.{part}" for part in "qkv"],
        "blocks.#.attention.out": f"{layer}.0.SelfAttention.o",
        "blocks.#.attention_norm": f"{layer}.0.layer_norm",
        "blocks.#.cross.q": f"{layer}.1.EncDecAttention.q",
        "blocks.#.cross.kv": [f"{layer}.1.EncDecAttention.{part}" for part in "kv"],
        "blocks.#.cross.out": f"{layer}.1.EncDecAttention.o",
        "blocks.#.cross_norm": f"{layer}.1.layer_norm",
        "blocks.#.mlp.up": f"{layer}.{mlp}.DenseReluDense.wi",
        "blocks.#.mlp.gated_up": [f"{layer}.{mlp}.DenseReluDense.wi_{part}" for part in "01"],
        "blocks.#.mlp.down": f"{layer}.{mlp}.DenseReluDense.wo",
        "blocks.#.mlp_norm": f"{layer}.{mlp}.layer_norm",
        "final_norm": f"{side}.final_layer_norm",
    }


FAMILY = Family(
    "t5",
    "T5ForConditionalGeneration",
    "",
    {"out": "lm_head"},
    encoder=encoder_settings,
    decoder=_decoder_and_head,
    keys=keys("""
        d_model d_kv d_ff num_layers num_decoder_layers num_heads layer_norm_epsilon dropout_rate scale_decoder_outputs
        feed_forward_proj dense_act_fn is_gated_act relative_attention_num_buckets relative_attention_max_distance
    """),
    inert_keys=keys("initializer_factor n_positions"),
    encoder_names=_names("encoder", mlp=1),
    decoder_names=_names("decoder", mlp=2),
    copies={"shared.weight": ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight")},
    inert_tensors=(r"\.EncDecAttention\.relative_attention_bias\.",),  # old files have one that was never used
    tasks=(),
    encoder_architecture="T5EncoderModel",
    classifier=HeadLayout("classifier", pooling="mean"),  # ours: transformers classifies with both of T5's halves
    overflows_float16=True,
    large_weights=True,
    specials=Specials(closes=True, sentinels=100),
    token_aliases={"decoder_start_token_id": "pad_token_id"},
    any_head_size=True,
)
