"""GPT-2 (Radford et al. 2019)."""

from typing import Any

from hybrid.families.family import Family
from hybrid.families.keys import keys
from hybrid.nn.config import Config
from hybrid.text.vocabulary import Specials


def _settings(c: Any) -> Config:
    return Config(
        c.vocab_size,
        c.n_embd,
        c.n_layer,
        c.n_head,
        c.n_embd // c.n_head,
        c.n_inner or 4 * c.n_embd,
        c.n_positions,
        causal=True,
        score_scale=None if c.scale_attn_weights else 1.0,
        scale_by_depth=c.scale_attn_by_inverse_layer_idx,
        norm_eps=c.layer_norm_epsilon,
        pre_norm=True,
        embedding_norm=False,
        activation=c.activation_function,
        head_transform=False,
        head_bias=False,
        tied=c.tie_word_embeddings,
        dropout=c.resid_pdrop,
        attention_dropout=c.attn_pdrop,
    )


FAMILY = Family(
    "gpt2",
    "GPT2LMHeadModel",
    "transformer.",
    {"out": "lm_head"},
    decoder=_settings,
    keys=keys("""
        n_embd n_layer n_head n_inner n_positions layer_norm_epsilon activation_function resid_pdrop attn_pdrop
        scale_attn_weights scale_attn_by_inverse_layer_idx
    """),
    inert_keys=keys("""
        n_ctx n_special predict_special_tokens embd_pdrop hidden_dropout reorder_and_upcast_attn summary_type
        summary_use_proj summary_activation summary_proj_to_labels summary_first_dropout summary_last_dropout
    """),
    decoder_names={
        "tokens": "wte",
        "positions": "wpe",
        "blocks.#.attention.qkv": "h.#.attn.c_attn",
        "blocks.#.attention.out": "h.#.attn.c_proj",
        "blocks.#.attention_norm": "h.#.ln_1",
        "blocks.#.cross.q": "h.#.crossattention.q_attn",
        "blocks.#.cross.kv": "h.#.crossattention.c_attn",
        "blocks.#.cross.out": "h.#.crossattention.c_proj",
        "blocks.#.cross_norm": "h.#.ln_cross_attn",
        "blocks.#.mlp.up": "h.#.mlp.c_fc",
        "blocks.#.mlp.down": "h.#.mlp.c_proj",
        "blocks.#.mlp_norm": "h.#.ln_2",
        "final_norm": "ln_f",
    },
    transposed=True,
    # Old files store the causal mask. With no encoder, transformers skips cross-attention.
    inert_tensors=(r"\.attn\.(masked_)?bias$", r"\.(crossattention|ln_cross_attn)\.", r"^multiple_choice_head\."),
    tasks=(),
    takes_cross_attention=True,
    specials=Specials(opens=True),
)
