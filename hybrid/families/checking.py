"""Refuse a config.json that asks for something which Hybrid doesn't do, and name it."""

import re
from typing import Any

from hybrid.errors import HybridError
from hybrid.families.family import TASK_CLASSES, Family
from hybrid.families.keys import HONOURED, INERT, UNDECLARED, defaults_of, keys, quoted, unhonoured
from hybrid.nn.config import Config
from hybrid.nn.layers import ACTIVATIONS

LANGUAGE_MODELS = ("ForMaskedLM", "ForPreTraining", "ForCausalLM", "ForConditionalGeneration")
PAIRING = keys("encoder decoder is_encoder_decoder tie_encoder_decoder")
CURE = "Open this model with transformers, or choose another."


def check_keys(family: Family, stated: dict[str, Any], settings: dict[str, Any]) -> list[str]:
    """`settings` is the `stated` config with its defaults. It gives the keys that nothing is known about."""
    known = HONOURED | INERT | family.keys | family.inert_keys
    undeclared = UNDECLARED | dict(family.undeclared)
    undeclared["is_causal"] = None if family.encoder and family.decoder else bool(family.decoder)
    defaults = defaults_of(family.model_type) | undeclared
    settings = settings | {key: stated[key] for key in undeclared if key in stated}

    refused = unhonoured({key: settings[key] for key in defaults if key in settings}, known, defaults)
    if family.encoder and family.decoder and settings.get("is_causal") is not None:
        refused["is_causal"] = settings["is_causal"]
    unknown = {
        key: value for key, value in settings.items() if key not in known | defaults.keys() and value is not None
    }
    if stated.get("auto_map"):  # the checkpoint has code of its own, which these keys are for
        refused |= unknown
    if refused:
        raise HybridError(f"Hybrid can't run a {family.model_type} whose config has {quoted(refused)}. {CURE}")
    return list(unknown)


def check_pairing_keys(stated: dict[str, Any]) -> list[str]:
    """As `check_keys`, for those of an EncoderDecoderModel that are in neither half."""
    others = unhonoured(stated, HONOURED | INERT | PAIRING, UNDECLARED)
    if refused := {key: value for key, value in others.items() if key in UNDECLARED}:
        raise HybridError(f"Hybrid can't run an encoder-decoder whose config has {quoted(refused)}. {CURE}")
    return list(others)


def check_class(family: Family, stated: dict[str, Any]) -> None:
    """The class that transformers saved it from must be a bare model, a language model, or a head that Hybrid runs."""
    endings = (*LANGUAGE_MODELS, *(TASK_CLASSES[task] for task in family.tasks))
    for name in stated.get("architectures") or ():
        if re.search("For[A-Z]", name) and not name.endswith(endings):
            causal = " with is_decoder=true" * bool(stated.get("is_decoder"))
            runs = "".join(f", or …{TASK_CLASSES[task]}" for task in family.tasks)
            raise HybridError(
                f"Hybrid can't run the head of a {name}{causal}. Of this family it runs {family.architecture}{runs}. "
                f"{CURE}"
            )
        # Hybrid can make any masked model causal, but transformers only those that declare the key.
        ignored = stated.get("is_decoder") and "is_decoder" not in defaults_of(family.model_type)
        if ignored and family.decoder_names is family.encoder_names and name != family.architecture:
            raise HybridError(f"transformers ignores is_decoder=true in a {name}. Remove it from the config.json.")


def check_activations(config: Config, settings: dict[str, Any]) -> None:
    for activation in config.activation, config.head_activation:
        if activation is not None and activation not in ACTIVATIONS:
            named = {key: value for key, value in settings.items() if value in (activation, f"gated-{activation}")}
            raise HybridError(
                f"Hybrid has no activation {activation!r} ({quoted(named)}). It has {', '.join(ACTIVATIONS)}. {CURE}"
            )
