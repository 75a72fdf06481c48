"""Llama (Touvron et al. 2023) and SmolLM2: RMSNorm, rotary positions, a gated MLP, and grouped-query attention."""

from typing import Any

from hybrid.errors import HybridError
from hybrid.families.family import Family
from hybrid.nn.config import Config
from hybrid.text.vocabulary import Specials


def _settings(c: Any) -> Config:
    if (scaling := c.rope_parameters["rope_type"]) != "default":
        raise HybridError(f"Hybrid can't run a Llama whose rope_type is {scaling!r}. Use one without, such as SmolLM2.")
    if c.attention_bias != c.mlp_bias:
        raise HybridError("Hybrid can't run a Llama with only one of attention_bias and mlp_bias. Use another model.")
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
        positions="rotary",
        theta=c.rope_parameters["rope_theta"],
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
    specials=Specials(opens=True),
    any_head_size=True,
)
