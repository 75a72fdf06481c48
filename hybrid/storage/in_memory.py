"""Open a model of transformers' that is already in memory."""

import copy
import tempfile
from pathlib import Path
from typing import Any

import transformers

from hybrid.errors import HybridError
from hybrid.kinds.bundle import Bundle
from hybrid.kinds.provenance import Provenance
from hybrid.storage.hub import cached_folder, download, local_folder
from hybrid.storage.loading import load_bundle
from hybrid.storage.tokenizer_files import read_tokenizer, save_tokenizer


def from_transformers(model: Any, tokenizer: Any = None) -> Bundle:
    """A copy, made through `save_pretrained`, so that it is checked and read as any checkpoint is."""
    if not isinstance(model, transformers.PreTrainedModel):
        raise HybridError(
            f"load takes a hub name, a folder or a transformers model, not a {type(model).__name__}. Of a pipeline "
            "give its .model, and of a PEFT model its merge_and_unload()."
        )
    source = model.name_or_path or ""
    if tokenizer is None:
        tokenizer = _own_tokenizer(source)
    elif not isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
        raise HybridError(f"tokenizer is a {type(tokenizer).__name__}. Get one from AutoTokenizer.from_pretrained.")

    name = f"a {type(model).__name__} in memory"
    with tempfile.TemporaryDirectory() as scratch:
        config = copy.deepcopy(model.config)
        try:
            model.save_pretrained(scratch)
        except OSError as error:
            raise HybridError(f"Can't copy the model through {scratch}: {error}. Make room, or set TMPDIR.") from None
        finally:
            vars(model.config).update(vars(config))  # saving writes into the config
        save_tokenizer(tokenizer, Path(scratch), tokenizer.truncation_side)
        try:
            bundle = load_bundle(Path(scratch))
        except HybridError as error:
            raise HybridError(str(error).replace(scratch, name)) from None
    from_hub = not Path(source).exists() and cached_folder(source)  # a folder may have moved since
    bundle.name = name
    bundle.provenance = Provenance(hub_models=(source,)) if from_hub else Provenance(other_models=(name,))
    return bundle


def _own_tokenizer(source: str) -> Any:
    advice = "Give its tokenizer too: hybrid.load(model, tokenizer=tokenizer)."
    if not source:
        raise HybridError(f"This model wasn't loaded from a checkpoint, so its tokenizer isn't known. {advice}")
    try:
        # The cached commit is the one that transformers loaded, though the hub may have a later one by now.
        return read_tokenizer(local_folder(source) or cached_folder(source) or download(source), source).raw
    except HybridError as error:
        raise HybridError(f"{error} {advice}") from None
