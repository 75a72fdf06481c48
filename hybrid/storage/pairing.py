"""Give a masked model a decoder."""

import copy
import logging
import os
from dataclasses import replace
from typing import cast

from hybrid.errors import HybridError
from hybrid.kinds.aligned.pairing import AlignedPairing, align
from hybrid.kinds.bundle import Bundle
from hybrid.kinds.crossing import cross
from hybrid.kinds.guided.pairing import guide
from hybrid.kinds.guided.prefix import SUFFIX
from hybrid.storage.loading import load_bundle

log = logging.getLogger("hybrid")

SAMPLING = {"temperature": 0.6, "top_k": 30, "top_p": 0.95, "repetition_penalty": 1.1, "no_repeat_ngram": 4}
SHORTEST = 4  # tokens of a guided pairing's continuation, whose causal model may otherwise end a text at once
OWN_LAYERS = ("aligned", "cross", "shared")
CHOICES = "Choose 'aligned', 'cross', 'shared', or a causal model's name or folder, such as HuggingFaceTB/SmolLM2-360M."

Half = str | os.PathLike[str] | Bundle


def pair_bundle(encoder: Half, decoder: Half = "aligned", rank: int = 8, guided: bool | None = None) -> Bundle:
    """A new model, untrained as a pair. The models that it is made of are left as they are.

    A pairing can be given a causal model too, or another one, and keeps its adapter and any gate.
    """
    encoder = _own(encoder)
    has_adapter = isinstance(encoder, AlignedPairing)
    if encoder.writes and (not has_adapter or decoder in OWN_LAYERS or guided is False):
        raise HybridError(
            f"{encoder.name} already has a decoder. Pair a masked model such as answerdotai/ModernBERT-base, or "
            "train this one as it is."
        )
    if guided and decoder in OWN_LAYERS:
        raise HybridError("A guided pairing needs a causal model as its decoder, such as HuggingFaceTB/SmolLM2-360M.")
    causal = None if decoder in OWN_LAYERS else _causal(decoder)
    if causal:
        crosses = causal.architecture.family("decoder").takes_cross_attention
        if guided is False and not crosses:
            raise HybridError(f"{causal.name} isn't a GPT-2, so it can't be a cross decoder. Leave out guided.")
        guided = has_adapter or not crosses if guided is None else guided
    if (guided or not causal) and encoder.tokenizer.encode(["A"]) == encoder.tokenizer.encode(["a"]):
        log.warning("%s is uncased, so the pairing will write in lower case.", encoder.name)

    paired: Bundle
    defaults = dict(SAMPLING)
    if guided or decoder == "aligned":
        aligned = cast(AlignedPairing, encoder) if has_adapter else align(encoder, rank)
        paired = guide(aligned, causal) if causal else aligned
        if encoder.causal_half():
            paired.network.get_submodule("gate").load_state_dict(encoder.network.get_submodule("gate").state_dict())
        defaults |= {"min_tokens": SHORTEST} if causal else {}
    else:
        paired = cross(encoder, causal, shared=decoder == "shared")
    name = f"{encoder.name} + {causal.name if causal else f'{decoder} decoder'}"
    provenance = encoder.provenance
    if (replaced := encoder.causal_half()) and replaced.origin:
        kept = [name for name in provenance.hub_models if name != replaced.origin.name]
        provenance = replace(provenance, hub_models=kept)
    provenance = provenance.with_decoder(causal.provenance) if causal else provenance
    # Heads weigh evidence from the same kinds of half, but a prefix means nothing to another causal model.
    heads = {name: each for name, each in encoder.heads.items() if replaced and not name.endswith(SUFFIX)}
    return replace(paired, name=name, defaults=defaults, heads=heads, shipped=False, provenance=provenance)


def _causal(decoder: Half) -> Bundle:
    if not isinstance(decoder, str | os.PathLike | Bundle):
        raise HybridError(f"There is no decoder {decoder!r}. {CHOICES}")
    try:
        bundle = _own(decoder)
    except HybridError as error:
        raise HybridError(f"There is no decoder {str(decoder)!r}. {CHOICES} Read as a model's name: {error}") from None
    if not bundle.ends_continuations or bundle.network.config.local_layers:
        raise HybridError(f"{bundle.name} isn't a GPT-2 or a Llama, so it can't be a decoder. {CHOICES}")
    return bundle


def _own(half: Half) -> Bundle:
    """The model with weights that no other has, and any LoRA merged."""
    if not isinstance(half, Bundle):
        return load_bundle(half, frozen=True)
    bundle = half.into(type(half), network=copy.deepcopy(half.network))
    bundle.merge_lora()
    return bundle
