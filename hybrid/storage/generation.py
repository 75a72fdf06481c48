"""A checkpoint's decoding settings, between transformers' names and ours."""

from typing import Any

SAME = {
    "num_beams": "beams",
    "length_penalty": "length_penalty",
    "early_stopping": "early_stopping",
    "repetition_penalty": "repetition_penalty",
    "no_repeat_ngram_size": "no_repeat_ngram",
    "forced_bos_token_id": "first_token",
    "forced_eos_token_id": "last_token",
    "max_new_tokens": "max_tokens",
    "min_new_tokens": "min_tokens",
}
SAMPLING = {"temperature": 1.0, "top_k": 50, "top_p": 1.0}  # with transformers' defaults


def read_generation(stated: dict[str, Any]) -> dict[str, Any]:
    stated = {key: value for key, value in stated.items() if value is not None}
    # Their lengths count the token that the decoder starts from. Old files state 20, once the default, for no reason.
    lengths = {"max_tokens": stated.get("max_length", 20), "min_tokens": stated.get("min_length", 0)}
    defaults = {
        ours: length - 1 for ours, length in lengths.items() if length > 1 and (ours, length) != ("max_tokens", 20)
    }
    defaults |= {ours: stated[theirs] for theirs, ours in SAME.items() if theirs in stated}
    if "early_stopping" in defaults:
        defaults["early_stopping"] = defaults["early_stopping"] is True
    if stated.get("do_sample"):
        defaults |= {name: stated.get(name, default) for name, default in SAMPLING.items()}
    return defaults


def write_generation(defaults: dict[str, Any]) -> dict[str, Any]:
    stated = {theirs: defaults[ours] for theirs, ours in SAME.items() if ours in defaults}
    if defaults.get("temperature"):
        stated |= {"do_sample": True, "top_k": 0} | {name: defaults[name] for name in SAMPLING if name in defaults}
    return stated
