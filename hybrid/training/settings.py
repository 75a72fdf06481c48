"""The settings of a run, and what stands in for those that are left out."""

from typing import Any

from hybrid.errors import HybridError
from hybrid.kinds.bundle import Bundle
from hybrid.requests.training import LENGTHS, PretrainRequest

Settings = PretrainRequest  # what the loop runs on: a request whose defaults have been chosen

DECISIVE = (
    *LENGTHS,
    *("objective", "seed", "batch_tokens", "max_length", "eval_tokens", "train", "lora_rank", "dropout"),
    *("optimizer", "lr", "betas", "weight_decay", "clip", "warmup", "decay", "rehearsal"),
)


def decisive(settings: Settings) -> dict[str, Any]:
    """The settings that decide a run's result. A stored run is resumed only with the same.

    Those of reading aren't among them: a run compares the tokens that they lead to, so its files may move.
    """
    return {name: getattr(settings, name) for name in DECISIVE}


def choose(bundle: Bundle, request: PretrainRequest, fresh: bool) -> Settings:
    """Fill in what the user left out. `fresh` says whether the model was untrained when the run began."""
    defaults = bundle.pretraining_defaults(request.given_settings, fresh)
    if request.model_fields_set & set(LENGTHS):
        defaults |= dict.fromkeys(LENGTHS)
    elif not defaults.keys() & LENGTHS:
        defaults["epochs"] = 1.0

    likely = request.with_defaults(defaults)
    longest = bundle.format.longest_document
    defaults["max_length"] = min(likely.max_length, likely.batch_tokens, longest)
    defaults["eval_tokens"] = min(4 * likely.batch_tokens, 100_000)
    settings = request.with_defaults(defaults)
    if settings.max_length > longest:
        raise HybridError(
            f"max_length is {settings.max_length}, but this model has room for documents of {longest} tokens. "
            "Lower it: longer documents are split, and no text is lost."
        )
    if settings.rehearsal and not (bundle.causal_half() and settings.train == "lora"):
        raise HybridError("rehearsal is for a guided pairing whose causal model trains a LoRA. Leave it out.")
    return checked(settings, bundle)


def checked(settings: Settings, bundle: Bundle) -> Settings:
    bundle.check_training(settings.lora_rank, settings.parallel)
    bundle.check_dtype(settings.dtype)
    return settings
