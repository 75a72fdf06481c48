"""Llama (Touvron et al. 2023) and SmolLM2: RMSNorm, rotary positions, a gated MLP, and grouped-query attention."""

from typing import Any

from hybrid.errors import HybridError
from hybrid.families.family import Family
from hybrid.families.keys import keys
from hybrid.families.rope import read_rope
from hybrid.nn.config import Config
from hybrid.text.vocabulary import Specials


def _settings(c: Any) -> Config:
    theta, scaling = read_rope(c.rope_parameters, ("default", "linear", "llama3"))
    if c.num_attention_heads % c.num_key_value_heads:
        raise HybridError("num_attention_heads must be a multiple of num_key_value_heads. Change one.")
    return Config(
        c.vocab_size,
        c.hidden_size,
        c.num_hidden_layers,
        c.num_attention_heads,
        c.head_dim,
        c.intermediate_size,
        c.max_position_embeddings,
        causal=True,
        query_groups=c.num_attention_heads // c.num_key_value_heads,
        norm="rms",
        norm_eps=c.rms_norm_eps,
        pre_norm=True,
        embedding_norm=False,
        activation=c.hidden_act,
        gated=True,
        bias=c.attention_bias,
        mlp_bias=c.mlp_bias,
        positions="rotary",
        theta=theta,
        rope_scaling=scaling,
        head_transform=False,
        head_bias=False,
        tied=c.tie_word_embeddings,
        attention_dropout=c.attention_dropout or 0.0,
    )


FAMILY = Family(
    "llama",
    "LlamaForCausalLM",
    "model.",
    {"out": "lm_head"},
    decoder=_settings,
    suits_int8=True,
    keys=keys("""
        hidden_size num_hidden_layers num_attention_heads num_key_value_heads head_dim intermediate_size hidden_act
        max_position_embeddings rms_norm_eps rope_parameters attention_bias mlp_bias attention_dropout
    """),
    inert_keys=keys("pretraining_tp is_llama_config max_sequence_length"),
    undeclared={"rope_interleaved": False},
    decoder_names={
        "tokens": "embed_tokens",
        "blocks.#.attention.qkv": [f"layers.#.self_attn.{part}_proj" for part in "qkv"],
        "blocks.#.attention.out": "layers.#.self_attn.o_proj",
        "blocks.#.attention_norm": "layers.#.input_layernorm",
        "blocks.#.mlp.up": ["layers.#.mlp.gate_proj", "layers.#.mlp.up_proj"],
        "blocks.#.mlp.down": "layers.#.mlp.down_proj",
        "blocks.#.mlp_norm": "layers.#.post_attention_layernorm",
        "final_norm": "norm",
    },
    inert_tensors=(r"\.rotary_emb\.inv_freq$",),
    tasks=(),
    specials=Specials(opens=True),
    any_head_size=True,
)
