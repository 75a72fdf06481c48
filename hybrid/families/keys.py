"""The keys of a settings file: each is honoured, or can't change a result, or must have its default."""

import copy
import json
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

from hybrid.errors import HybridError
from hybrid.runtime.disk_cache import cached_json, transformers_version


def keys(names: str) -> frozenset[str]:
    return frozenset(names.split())


# These three are about the config.json of every family.
HONOURED = keys("""
    model_type architectures vocab_size tie_word_embeddings is_decoder id2label label2id problem_type
    pad_token_id bos_token_id eos_token_id decoder_start_token_id
    sentence_transformers sbert_ce_default_activation_function pretraining
""")
# Where a model came from, how transformers should store, run or train it, and what it should return.
INERT = keys("""
    transformers_version _name_or_path _num_labels finetuning_task task_specific_params prefix tokenizer_class auto_map
    transformers.js_config unsloth_version unsloth_fixed sep_token_id cls_token_id mask_token_id unk_token_id
    dtype torch_dtype use_bfloat16 torchscript tf_legacy_loss use_cache output_past gradient_checkpointing
    chunk_size_feed_forward _attn_implementation_autoset initializer_range classifier_dropout add_cross_attention
    return_dict output_attentions output_hidden_states
""")
# No config class declares these, but transformers reads them, or once did. Each has the value that changes nothing.
UNDECLARED = {
    "quantization_config": None,
    "per_layer_config": None,
    "transformers_weights": None,
    "cross_attention_hidden_size": None,
    "pruned_heads": None,
    "tie_encoder_decoder": False,
    "position_embedding_type": "absolute",
}


def with_defaults(config: dict[str, Any]) -> dict[str, Any]:
    """A config.json as transformers reads it, as plain JSON: with every default, and old spellings renewed."""
    key = "config", transformers_version(), config
    settings: dict[str, Any] = cached_json(key, lambda: _read_by_transformers(config))
    return settings


def _read_by_transformers(config: dict[str, Any]) -> Any:
    """Importing transformers takes seconds, so its answer is kept."""
    from transformers import AutoConfig

    try:
        read = AutoConfig.for_model(**copy.deepcopy(config))
    except Exception as error:  # transformers checks its settings with exceptions of the hub library's
        raise HybridError(f"transformers refuses this config.json: {' '.join(str(error).split())}") from error
    return read.to_dict()


@cache
def defaults_of(model_type: str) -> dict[str, Any]:
    return with_defaults({"model_type": model_type})


def unhonoured(stated: Mapping[str, Any], known: Collection[str], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that aren't `known`, and are away from their defaults. One with no default must be off or empty."""
    return {
        key: value
        for key, value in stated.items()
        if key not in known and value is not None and (value or None) != (defaults.get(key) or None)
    }


def quoted(settings: Mapping[str, Any]) -> str:
    """For a message: `mlp_bias=true, …`, with long values cut."""
    values = {key: json.dumps(value) for key, value in settings.items()}
    return ", ".join(f"{key}={value if len(value) <= 60 else value[:59] + '…'}" for key, value in values.items())
