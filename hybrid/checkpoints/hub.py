"""From a model's name to a folder on this machine."""

import logging
import os
from contextlib import suppress
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError

from hybrid.checkpoints.folders import MANIFEST, settled
from hybrid.checkpoints.weights import OLD_WEIGHTS, WEIGHTS, weight_files
from hybrid.errors import HybridError

log = logging.getLogger("hybrid")

SMALL_FILES = ("*.json", "*.txt", "*.model", "adapter.safetensors")


def local_folder(name: str | os.PathLike[str]) -> Path | None:
    """The model's folder, if `name` is a path rather than a hub name. A run folder stands for its latest model."""
    path = Path(name).expanduser()
    for folder in (settled(path / "model"), settled(path)):
        if (folder / MANIFEST).is_file() or (folder / "config.json").is_file():
            return folder
    if path.is_dir():
        raise HybridError(
            f"{path} isn't a model: it has no config.json or {MANIFEST}. Give a folder that Hybrid or transformers "
            "saved, a run that has reached its first checkpoint, or a hub name."
        )
    if path.exists():
        raise HybridError(f"{path} is a file. Give the folder that holds the model.")
    if isinstance(name, os.PathLike) or path.is_absolute() or str(name).startswith("."):
        raise HybridError(f"There is no folder {path}. Check the path.")
    return None


def has_tokenizer(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in ("tokenizer.json", "vocab.*", "*.model"))


def cached_folder(name: str, revision: str | None = None) -> Path | None:
    with suppress(LocalEntryNotFoundError, HFValidationError):
        config = hub.try_to_load_from_cache(name, "config.json", revision=revision)
        if isinstance(config, str):
            folder = Path(config).parent
            weights = weight_files(folder)
            if has_tokenizer(folder) and weights and all(file.is_file() for file in weights):
                return folder
    return None


def download_size(name: str, revision: str | None = None) -> int:
    """How many bytes opening this model would download."""
    if local_folder(name) or cached_folder(name, revision):
        return 0
    return sum(_needed_files(name, revision).values())


def download(name: str, revision: str | None = None) -> Path:
    """A cached model is used as it is, with no request to the hub."""
    if folder := cached_folder(name, revision):
        return folder
    files = _needed_files(name, revision)
    log.info("Downloading %s (%.0f MB) from the Hugging Face hub, once.", name, sum(files.values()) / 1e6)
    try:
        return Path(hub.snapshot_download(name, revision=revision, allow_patterns=list(files)))
    except Exception as error:  # whichever HTTP client the hub library uses
        raise HybridError(f"The download of {name} broke off ({error}). Run again to resume it.") from error


def _needed_files(name: str, revision: str | None) -> dict[str, int]:
    try:
        listing = hub.model_info(name, revision=revision, files_metadata=True, timeout=30).siblings or []
    except Exception as error:  # whichever HTTP client the hub library uses
        refused = isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403, 404)
        if refused or isinstance(error, HFValidationError):
            raise HybridError(
                f"'{name}' is neither a folder nor a model that the Hugging Face hub offers. Check the spelling, as in "
                "google-t5/t5-small; a private model needs `hf auth login`."
            ) from None
        raise HybridError(
            f"'{name}' is no folder and hasn't been downloaded yet, and the Hugging Face hub can't be reached. "
            "Connect to the internet for its first use, with HF_HUB_OFFLINE unset, or give the model's folder."
        ) from error
    sizes = {file.rfilename: file.size or 0 for file in listing if "/" not in file.rfilename}
    weights = WEIGHTS if any(file.startswith(WEIGHTS) for file in sizes) else OLD_WEIGHTS
    patterns = (*SMALL_FILES, weights, weights.replace(".", "-*."))
    return {file: size for file, size in sizes.items() if any(Path(file).match(pattern) for pattern in patterns)}
