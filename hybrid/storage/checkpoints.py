"""Open a folder in transformers' layout: its config, tokenizer, weights and decoding settings."""

from pathlib import Path

from hybrid.errors import HybridError
from hybrid.families.architecture import SHARING, Architecture
from hybrid.kinds.building import empty_bundle
from hybrid.kinds.bundle import WEIGHTS, Bundle, Origin
from hybrid.kinds.task_head import head_layout, stated_task, with_head
from hybrid.storage.folders import read_json
from hybrid.storage.generation import read_generation
from hybrid.storage.tokenizer_files import read_decoder_tokenizer, read_tokenizer
from hybrid.storage.weights import fingerprint, has_mlm_head, load_weights, read_tensors, still_shared, weight_files


def open_checkpoint(folder: Path, name: str, from_hub: bool) -> Bundle:
    config = read_json(folder / "config.json")
    generation = read_json(folder / "generation_config.json") or config
    if (first := generation.get("decoder_start_token_id")) is not None:
        config["decoder_start_token_id"] = first
    architecture = Architecture(config)
    architecture.family("encoder")  # refuse an unknown architecture before anything else is read
    if not (files := weight_files(folder)):
        raise HybridError(f"{name} has a config.json but no weights. Add its {WEIGHTS}.")
    tokenizer, tensors = read_tokenizer(folder, name), read_tensors(*files)
    writing = read_decoder_tokenizer(folder, name, config["decoder"]) if architecture.two_tokenizers else None
    bundle = empty_bundle(name, config, tokenizer, writing, has_mlm_head(architecture, tensors))
    if not still_shared(bundle.network, architecture, tensors):
        bundle = empty_bundle(name, config | {SHARING: False}, tokenizer, writing)
    load_weights(bundle, tensors)
    if bundle.tokenizer.size > bundle.network.config.vocabulary:
        raise HybridError(
            f"The tokenizer of {name} has {bundle.tokenizer.size} tokens, and its weights have room for "
            f"{bundle.network.config.vocabulary}. Use the files that were saved together."
        )
    bundle.defaults = read_generation(generation)
    if from_hub and not bundle.writes:
        bundle.origin = Origin(name, folder.name, fingerprint(bundle.network))
    return bundle


def with_stored_head(bundle: Bundle, folder: Path, task: str | None) -> Bundle:
    """With an empty head for `task`, or for the one that its config states, if there is either."""
    if bundle.writes or not (task := task or stated_task(bundle.config)):
        return bundle
    out = read_tensors(*weight_files(folder)).get(f"{head_layout(bundle, task).out}.weight", [0])
    return with_head(bundle, task, len(out))
