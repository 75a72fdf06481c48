"""Give a masked model a decoder."""

import copy
import logging
import os
from dataclasses import replace

from hybrid.errors import HybridError
from hybrid.kinds.aligned.pairing import align
from hybrid.kinds.bundle import Bundle
from hybrid.kinds.crossing import cross
from hybrid.nn.lora import merge_lora
from hybrid.storage.loading import load_bundle

log = logging.getLogger("hybrid")

SAMPLING = {"temperature": 0.6, "top_k": 30, "top_p": 0.95, "repetition_penalty": 1.1, "no_repeat_ngram": 4}
OWN_LAYERS = ("aligned", "cross", "shared")
CHOICES = "Choose 'aligned', 'cross', 'shared', or a GPT-2's name or folder, such as openai-community/gpt2."


def pair_bundle(encoder: Bundle, decoder: str | os.PathLike[str] | Bundle = "aligned", rank: int = 8) -> Bundle:
    """A new model, untrained as a pair. The models that it is made of are left as they are."""
    if encoder.writes:
        raise HybridError(
            f"{encoder.name} already has a decoder. Pair a masked model such as answerdotai/ModernBERT-base, or "
            "train this one as it is (--model)."
        )
    if not (isinstance(rank, int) and rank > 0):
        raise HybridError(f"rank is {rank!r}. Use a whole number above 0, such as 8.")
    causal = None if decoder in OWN_LAYERS else _causal(decoder)
    if not causal and encoder.tokenizer.encode(["A"]) == encoder.tokenizer.encode(["a"]):
        log.warning("%s is uncased, so the pairing will write in lower case.", encoder.name)
    encoder = _merged(encoder)
    paired = align(encoder, rank) if decoder == "aligned" else cross(encoder, causal, shared=decoder == "shared")
    name = f"{encoder.name} + {causal.name if causal else f'{decoder} decoder'}"
    return replace(paired, name=name, defaults=dict(SAMPLING))


def _causal(decoder: str | os.PathLike[str] | Bundle) -> Bundle:
    if not isinstance(decoder, str | os.PathLike | Bundle):
        raise HybridError(f"There is no decoder {decoder!r}. {CHOICES}")
    try:
        bundle = _merged(decoder) if isinstance(decoder, Bundle) else load_bundle(decoder)
    except HybridError as error:
        raise HybridError(f"There is no decoder {str(decoder)!r}. {CHOICES} Read as a model's name: {error}") from None
    if bundle.cross_attends or not bundle.architecture.family("decoder").takes_cross_attention:
        raise HybridError(f"{bundle.name} isn't a GPT-2, so it can't be a decoder. {CHOICES}")
    return bundle


def _merged(bundle: Bundle) -> Bundle:
    bundle = bundle.into(type(bundle), network=copy.deepcopy(bundle.network))
    merge_lora(bundle.network)
    return bundle
