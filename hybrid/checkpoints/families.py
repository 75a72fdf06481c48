"""Each family of checkpoints, as its settings and the names of its weights.

A table maps our modules (or single weights) to theirs, with `#` for a layer's number. Where we fuse several of
their matrices, their names are listed in order.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from hybrid.model.config import Config

Names = dict[str, str | list[str]]


@dataclass(frozen=True)
class Family:
    architecture: str  # the transformers class that opens what we save
    base: str  # the prefix of the stacks' weights, which headless checkpoints leave out
    head: Names
    encoder: Callable[[Any], Config] | None = None  # from a transformers config
    decoder: Callable[[Any], Config] | None = None
    encoder_names: Names = field(default_factory=dict)
    decoder_names: Names = field(default_factory=dict)
    transposed: bool = False  # whether its blocks' matrices are stored [inputs, outputs]


def _bert(c: Any) -> Config:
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


def _roberta(c: Any) -> Config:
    offset = c.pad_token_id + 1
    return replace(_bert(c), position_offset=offset, max_length=c.max_position_embeddings - offset)


_BERT: Names = {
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
BERT = Family(
    "BertForMaskedLM",
    "bert.",
    {
        "dense": "cls.predictions.transform.dense",
        "norm": "cls.predictions.transform.LayerNorm",
        "out": "cls.predictions.decoder",
        "out.bias": "cls.predictions.bias",
    },
    encoder=_bert,
    encoder_names=_BERT,
)
ROBERTA = Family(
    "RobertaForMaskedLM",
    "roberta.",
    {"dense": "lm_head.dense", "norm": "lm_head.layer_norm", "out": "lm_head.decoder", "out.bias": "lm_head.bias"},
    encoder=_roberta,
    encoder_names=_BERT,
)
XLM_ROBERTA = replace(ROBERTA, architecture="XLMRobertaForMaskedLM")


def _electra(c: Any) -> Config:
    return replace(_bert(c), embedding_width=None if c.embedding_size == c.hidden_size else c.embedding_size)


ELECTRA = Family(
    "ElectraForMaskedLM",
    "electra.",
    {"dense": "generator_predictions.dense", "norm": "generator_predictions.LayerNorm", "out": "generator_lm_head"},
    encoder=_electra,
    encoder_names=_BERT | {"widening": "embeddings_project"},
)
# The head that detects replaced tokens has ELECTRA's names, on an encoder of any family.
DETECTOR: Names = {"dense": "discriminator_predictions.dense", "out": "discriminator_predictions.dense_prediction"}


def _distilbert(c: Any) -> Config:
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


DISTILBERT = Family(
    "DistilBertForMaskedLM",
    "distilbert.",
    {"dense": "vocab_transform", "norm": "vocab_layer_norm", "out": "vocab_projector"},
    encoder=_distilbert,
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
)


def _modernbert(c: Any) -> Config:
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


MODERNBERT = Family(
    "ModernBertForMaskedLM",
    "model.",
    {"dense": "head.dense", "norm": "head.norm", "out": "decoder"},
    encoder=_modernbert,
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
)


def _t5(c: Any) -> Config:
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
        head_scale=c.d_model**-0.5 if c.scale_decoder_outputs else 1.0,
        tied=c.scale_decoder_outputs,  # `tie_word_embeddings` reads True whatever the file says
        dropout=c.dropout_rate,
        attention_dropout=c.dropout_rate,
        inner_dropout=c.dropout_rate,
        final_dropout=c.dropout_rate,
    )


def _t5_names(side: str, mlp: int) -> Names:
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


T5 = Family(
    "T5ForConditionalGeneration",
    "",
    {"out": "lm_head"},
    encoder=_t5,
    decoder=lambda c: replace(_t5(c), layers=c.num_decoder_layers, causal=True, cross=True),
    encoder_names=_t5_names("encoder", mlp=1),
    decoder_names=_t5_names("decoder", mlp=2),
)
T5_ENCODER = Family("T5EncoderModel", "", {}, encoder=_t5, encoder_names=T5.encoder_names)


def _bart(c: Any, side: str) -> Config:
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
        dropout=c.dropout,
        attention_dropout=c.attention_dropout,
        inner_dropout=c.activation_dropout,
    )


def _bart_names(side: str) -> Names:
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


BART = Family(
    "BartForConditionalGeneration",
    "model.",
    {"out": "lm_head", "out.bias": "final_logits_bias"},
    encoder=lambda c: _bart(c, "encoder"),
    decoder=lambda c: _bart(c, "decoder"),
    encoder_names=_bart_names("encoder"),
    decoder_names=_bart_names("decoder"),
)


def _gpt2(c: Any) -> Config:
    return Config(
        c.vocab_size,
        c.n_embd,
        c.n_layer,
        c.n_head,
        c.n_embd // c.n_head,
        c.n_inner or 4 * c.n_embd,
        c.n_positions,
        causal=True,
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


GPT2 = Family(
    "GPT2LMHeadModel",
    "transformer.",
    {"out": "lm_head"},
    decoder=_gpt2,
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
)

# By transformers' `model_type`.
FAMILIES = {
    "bert": BERT,
    "roberta": ROBERTA,
    "xlm-roberta": XLM_ROBERTA,
    "distilbert": DISTILBERT,
    "electra": ELECTRA,
    "modernbert": MODERNBERT,
    "t5": T5,
    "bart": BART,
    "gpt2": GPT2,
}


def looking_back(family: Family) -> Family:
    """A masked model's stack as a causal model, which is what `is_decoder` asks for."""
    translate = family.encoder
    assert translate is not None
    return replace(
        family,
        architecture="BertLMHeadModel" if family is BERT else family.architecture.replace("MaskedLM", "CausalLM"),
        encoder=None,
        decoder=lambda c: replace(translate(c), causal=True),
        decoder_names=family.encoder_names,
    )
