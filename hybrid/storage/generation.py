"""A checkpoint's decoding settings, between transformers' names and ours."""

from typing import Any

from hybrid.decoding.settings import Decoding
from hybrid.errors import HybridError
from hybrid.families.keys import keys, unhonoured
from hybrid.kinds.bundle import Bundle

GENERATION = "generation_config.json"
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
    "eos_token_id": "end_tokens",
    "bad_words_ids": "bad_words_ids",
    "suppress_tokens": "suppress_tokens",
    "begin_suppress_tokens": "begin_suppress_tokens",
}
LENGTHS = {"max_length": "max_tokens", "min_length": "min_tokens"}  # these count what the decoder starts from
SAMPLING = {"temperature": 1.0, "top_k": 50, "top_p": 1.0}  # with transformers' defaults
ONLY_IN_SAMPLING = keys("temperature top_k top_p min_p top_h typical_p epsilon_cutoff eta_cutoff")
# Written anew when a model is saved.
OWN = keys("transformers_version _from_model_config pad_token_id bos_token_id decoder_start_token_id")
# How fast transformers gets the same text, and what else it returns.
INERT = keys("""
    use_cache cache_implementation cache_config max_cache_len compile_config disable_compile low_memory
    prefill_chunk_size continuous_batching_config remove_invalid_values return_dict_in_generate output_attentions
    output_hidden_states output_scores output_logits num_assistant_tokens num_assistant_tokens_schedule
    assistant_confidence_threshold assistant_lookbehind target_lookbehind prompt_lookup_num_tokens
    max_matching_ngram_size
""")
# The values that change nothing, where those aren't off or empty. Old files state a max_length of 20 for no reason.
NEUTRAL = dict.fromkeys(keys("typical_p encoder_repetition_penalty guidance_scale num_beam_groups"), 1)
NEUTRAL |= {"num_return_sequences": 1, "max_length": 20}
# Before there was a file for them, these stood in config.json.
IN_CONFIG = {*SAME, *LENGTHS, *SAMPLING, *NEUTRAL} | keys("""
    do_sample diversity_penalty encoder_no_repeat_ngram_size exponential_decay_length_penalty epsilon_cutoff eta_cutoff
    remove_invalid_values output_scores return_dict_in_generate
""")


def generation_in(config: dict[str, Any]) -> dict[str, Any]:
    """The decoding settings of a config.json, for a checkpoint with no file of them."""
    stated = {key: value for key, value in config.items() if key in IN_CONFIG}
    if config.get("force_bos_token_to_be_generated") and stated.get("forced_bos_token_id") is None:
        stated["forced_bos_token_id"] = config.get("bos_token_id", 0)
    return stated


def read_generation(bundle: Bundle, stated: dict[str, Any]) -> None:
    """Set the model's `defaults`. Any other setting is kept for `save`, and noted if it would change the text."""
    rest = {key: value for key, value in stated.items() if value is not None and key not in OWN}
    defaults: dict[str, Any] = {}

    def take(theirs: str, ours: str, value: Any) -> None:
        if _is_valid(ours, value, bundle.network.config.vocabulary):
            defaults[ours] = value
            rest.pop(theirs, None)

    if isinstance(end := rest.get("eos_token_id"), int):
        rest["eos_token_id"] = [end]
    if rest.get("eos_token_id") == [bundle.format.end]:
        del rest["eos_token_id"]
    # A causal model's lengths count its prompt, and its first token is forced only after an empty one.
    causal = not bundle.cross_attends
    for theirs, ours in LENGTHS.items():
        length = rest.get(theirs)
        if isinstance(length, int) and length > 1 and length != NEUTRAL.get(theirs) and not causal:
            take(theirs, ours, length - 1)
    for theirs, ours in SAME.items():
        if theirs in rest and not (causal and ours == "first_token"):
            take(theirs, ours, rest[theirs])
    if defaults.get("min_tokens", 0) > defaults.get("max_tokens", Decoding().max_tokens):
        defaults["min_tokens"] = defaults.setdefault("max_tokens", defaults["min_tokens"])

    samples = rest.get("do_sample") and defaults.get("beams", 1) == 1  # beam search doesn't sample
    if samples:
        del rest["do_sample"]
        for name, default in SAMPLING.items():
            take(name, name, rest.get(name, default))
    overridden = {theirs for theirs, ours in LENGTHS.items() if ours in defaults}
    harmless = INERT | overridden | (frozenset() if samples else ONLY_IN_SAMPLING)
    if causal:  # this is mostly its context's length, and `max_tokens` limits what it writes
        harmless |= {"max_length"}
    bundle.unapplied_generation = unhonoured(rest, harmless, NEUTRAL)
    bundle.defaults, bundle.other_generation = defaults, rest


def _is_valid(name: str, value: Any, vocabulary: int) -> bool:
    try:
        return all(0 <= id < vocabulary for id in Decoding.model_validate({name: value}).token_ids)
    except HybridError:
        return False


def write_generation(bundle: Bundle) -> dict[str, Any]:
    defaults = bundle.defaults
    stated = {theirs: defaults[ours] for theirs, ours in SAME.items() if ours in defaults}
    if defaults.get("temperature"):
        stated |= {"do_sample": True, "top_k": 0} | {name: defaults[name] for name in SAMPLING if name in defaults}
    return bundle.other_generation | stated
