"""Open a folder in transformers' layout: its config, tokenizer, weights, task head and decoding settings."""

import logging
import re
from pathlib import Path
from typing import Any

from hybrid.errors import HybridError
from hybrid.families.architecture import SHARING, Architecture
from hybrid.kinds.building import empty_bundle
from hybrid.kinds.bundle import WEIGHTS, Bundle, Origin
from hybrid.kinds.electra import with_detector
from hybrid.kinds.task_head import head_layout, label_names, stated_task, with_head
from hybrid.objectives import Rtd
from hybrid.storage.folders import read_json, read_manifest
from hybrid.storage.frozen import frozen_fingerprint, frozen_tokenizer
from hybrid.storage.generation import GENERATION, IN_CONFIG, generation_in, read_generation
from hybrid.storage.hub import download, local_folder, may_lack_pooling
from hybrid.storage.peft import Adapter, read_adapter
from hybrid.storage.sentence import cross_encoder_config, is_sentence_model, read_pooling
from hybrid.storage.tensors import StoredTensors, read_tensors, weight_files
from hybrid.storage.tokenizer_files import DECODER_TOKENIZER, has_tokenizer, read_tokenizer
from hybrid.storage.weights import check_all_read, fill_in_ties, fingerprint, load_head, load_weights, still_shared
from hybrid.text.tokenizer import Tokenizer

log = logging.getLogger("hybrid")

BARE_CLASS = re.compile("(?<!Head)(?<!Decoder)(?<!Bart)Model$")  # such as BertModel, and not GPT2LMHeadModel


def open_checkpoint(folder: Path, name: str, from_hub: bool, frozen: bool = False) -> Bundle:
    """A PEFT adapter's folder gives its base model, with the adapter merged in.

    A hub model that is to be a pairing's `frozen` half is mapped from its files, which the hub's cache never rewrites.
    """
    adapter, manifest = read_adapter(folder), read_manifest(folder)
    mapped = frozen and not adapter
    base = _base_folder(adapter, name) if adapter and not weight_files(folder) else folder
    config = read_json(folder / "config.json") or read_json(base / "config.json")
    config = (adapter.over(config) if adapter else config) | cross_encoder_config(folder)
    generation = read_json(folder / GENERATION) or read_json(base / GENERATION) or generation_in(config)
    if (first := generation.get("decoder_start_token_id")) is not None:
        config["decoder_start_token_id"] = first
    architecture = Architecture(config)
    if unknown := [key for key in architecture.check() if key not in IN_CONFIG]:
        log.warning("Neither transformers nor Hybrid reads %s in the config of %s.", ", ".join(unknown), name)

    if not (files := weight_files(base)):
        raise HybridError(f"{name} has a config.json but no weights. Add its {WEIGHTS}.")
    tokenizer = (frozen_tokenizer if mapped else read_tokenizer)(folder if has_tokenizer(folder) else base, name)
    writing = _decoder_tokenizer(base, name, config["decoder"]) if architecture.two_tokenizers else None
    tensors = StoredTensors(read_tensors(*files), architecture.base)
    if adapter:
        config |= adapter.resize(tensors, architecture)
        architecture = Architecture(config)
    fill_in_ties(tensors, architecture)
    if adapter:
        adapter.merge_into(tensors, architecture)

    task = manifest.get("task") or stated_task(config)
    bundle = empty_bundle(name, config, tokenizer, writing, not task and _has_mlm_head(architecture, tensors))
    if not still_shared(bundle.network, architecture, tensors):
        bundle = empty_bundle(name, config | {SHARING: False}, tokenizer, writing)
    load_weights(bundle, tensors, mapped)
    if "generator" in manifest:
        bundle = with_detector(bundle, Rtd(generator=manifest["generator"]))
    elif task and not architecture.paired:
        bundle = _with_empty_head(bundle, task, tensors, is_sentence_model(folder))
    load_head(bundle, tensors)
    check_all_read(bundle, tensors)
    if bundle.tokenizer.size > bundle.network.config.vocabulary:
        raise HybridError(
            f"The tokenizer of {name} has {bundle.tokenizer.size} tokens, and its weights have room for "
            f"{bundle.network.config.vocabulary}. Use the files that were saved together."
        )

    if bundle.writes:
        read_generation(bundle, generation)
    if (from_hub or frozen) and (bundle.ends_continuations or not (bundle.writes or bundle.task)):
        weights = frozen_fingerprint(bundle.network, folder) if mapped else fingerprint(bundle.network)
        bundle.origin = Origin(name, folder.name, weights)  # by which a pairing that is made of it refers to it
    if from_hub and base == folder and not manifest:
        _check_no_pooling_is_missing(bundle, name, folder)
    if adapter and base != folder and not bundle.task:
        if not local_folder(adapter.base):
            _check_no_pooling_is_missing(bundle, adapter.base, base)
        bundle.pooling = read_pooling(base)
    return bundle


def _check_no_pooling_is_missing(bundle: Bundle, name: str, folder: Path) -> None:
    """A sentence model is saved with no head, though its config may name the class that it was tuned from."""
    classes = read_json(folder / "config.json").get("architectures") or ()
    headless = not (bundle.has_lm_head or bundle.task) or any(map(BARE_CLASS.search, classes))
    if headless and may_lack_pooling(name, folder):
        raise HybridError(
            f"{name} may be a sentence model, but the cache has only the files that transformers reads, and the hub "
            "can't be asked for its pooling. Open it once while online, with HF_HUB_OFFLINE unset. If you know that "
            f"it has no pooling of its own, open its folder: {folder}"
        )


def _base_folder(adapter: Adapter, name: str) -> Path:
    base = adapter.base
    try:
        folder = local_folder(base) or download(base, adapter.config.get("revision"))
    except HybridError as error:
        raise HybridError(f"{name} is an adapter for {base}, which can't be opened: {error}") from None
    if read_adapter(folder) or not weight_files(folder):
        raise HybridError(f"{name} is an adapter for {base}, which isn't a whole model. Save that one merged.")
    return folder


def _decoder_tokenizer(folder: Path, name: str, decoder: dict[str, Any]) -> Tokenizer:
    """transformers saves none, but notes in the decoder's config which model it was made from."""
    if has_tokenizer(folder / DECODER_TOKENIZER):
        return read_tokenizer(folder / DECODER_TOKENIZER, f"the decoder of {name}")
    advice = f"The decoder of {name} has no tokenizer. Save its GPT-2's into the subfolder {DECODER_TOKENIZER}."
    if not (origin := decoder.get("_name_or_path")):
        raise HybridError(advice)
    try:
        return read_tokenizer(local_folder(origin) or download(origin), origin)
    except HybridError as error:
        raise HybridError(f"{advice} It was made from {origin}, which can't be opened: {error}") from None


def _has_mlm_head(architecture: Architecture, tensors: StoredTensors) -> bool:
    if "dense" not in architecture.family("decoder").head:
        return False
    return tensors.get(architecture.tensor_names("head.dense.weight").names[0]) is not None


def _with_empty_head(bundle: Bundle, task: str, tensors: StoredTensors, optional: bool) -> Bundle:
    """A sentence model's config may still name the class of the model that it was tuned from."""
    out = tensors.get(f"{head_layout(bundle, task).out}.weight")
    if out is None and optional:
        return bundle
    outputs = 1 if out is None else len(out)
    if task in ("classify", "tag") and outputs != len(bundle.config.get("id2label") or range(2)):
        bundle.config = bundle.config | label_names([f"LABEL_{id}" for id in range(outputs)])
    return with_head(bundle, task, outputs)
