"""From a model's name to a folder on this machine."""

import logging
import os
import re
from contextlib import suppress
from pathlib import Path, PurePosixPath

import huggingface_hub as hub
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    RemoteEntryNotFoundError,
)

from hybrid.atomic import settled
from hybrid.errors import HybridError
from hybrid.families.architecture import Architecture
from hybrid.kinds.bundle import WEIGHTS
from hybrid.storage.folders import MANIFEST, read_json
from hybrid.storage.peft import ADAPTER_CONFIG, ADAPTER_WEIGHTS, read_adapter
from hybrid.storage.sentence import MODULES, check_modules, has_all_modules
from hybrid.storage.tensors import OLD_WEIGHTS, weight_files
from hybrid.storage.tokenizer_files import DECODER_TOKENIZER, has_tokenizer, read_tokenizer

log = logging.getLogger("hybrid")

SETTINGS_FILES = ("*.json", "*.txt", "*.model")
OUR_WEIGHTS = ("adapter.safetensors", "generator.safetensors")
DESCRIPTIONS = (MANIFEST, "config.json", ADAPTER_CONFIG)  # a model's folder has one at least
FOLDERS = re.compile(rf"\.|\d+_\w+|{DECODER_TOKENIZER}|causal")  # the top one, a sentence model's, and a pairing's


def local_folder(name: str | os.PathLike[str]) -> Path | None:
    """The model's folder, if `name` is a path rather than a hub name. A run folder stands for its latest model."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    try:
        for folder in (settled(path / "model"), settled(path)):
            if any((folder / file).is_file() for file in DESCRIPTIONS):
                return folder
    except OSError as error:
        raise HybridError(f"Can't open {path}: {error.strerror}. Check the path, and its permissions.") from None
    if any(path.glob("checkpoint-*/state.json")):
        raise HybridError(f"The run in {path} has lost its model. Repeat its command, which writes the model again.")
    if path.is_dir():
        raise HybridError(
            f"{path} isn't a model: it has no config.json or {MANIFEST}. Give a folder that Hybrid, transformers or "
            "PEFT saved, a run that has reached its first checkpoint, or a hub name."
        )
    if path.exists():
        raise HybridError(f"{path} is a file. Give the folder that holds the model.")
    if isinstance(name, os.PathLike) or path.is_absolute() or str(name).startswith("."):
        raise HybridError(f"There is no folder {path}. Check the path.")
    return None


def cached_folder(name: str, revision: str | None = None) -> Path | None:
    with suppress(LocalEntryNotFoundError, HFValidationError):
        for file in DESCRIPTIONS:
            found = hub.try_to_load_from_cache(name, file, revision=revision)
            if isinstance(found, str) and _is_whole(Path(found).parent):
                return Path(found).parent
    return None


def _is_whole(folder: Path) -> bool:
    manifest = read_json(folder / MANIFEST)
    if not all((folder / name).exists() for name in OUR_WEIGHTS if name in manifest.get("files", ())):
        return False
    if "causal" in manifest.get("files", ()) and not _is_whole(folder / "causal"):
        return False
    if "encoder" in manifest:  # a pairing that was pushed without its encoder
        return True
    if (folder / ADAPTER_CONFIG).is_file():
        return bool(weight_files(folder, ADAPTER_WEIGHTS)) and has_all_modules(folder)
    weights = weight_files(folder)
    return has_tokenizer(folder) and bool(weights) and all(map(Path.is_file, weights)) and has_all_modules(folder)


def download_size(name: str, revision: str | None = None) -> int:
    """How many bytes opening this model would download."""
    if local_folder(name) or cached_folder(name, revision):
        return 0
    return sum(_needed_files(name, revision).values())


def download(name: str, revision: str | None = None) -> Path:
    """A cached model is used as it is, with no request to the hub."""
    if folder := cached_folder(name, revision):
        _ask_for_modules(name, folder)
        if has_all_modules(folder):
            return folder
    files = _needed_files(name, revision)
    settings = [file for file in files if any(map(PurePosixPath(file).match, SETTINGS_FILES))]
    if not set(settings) & set(DESCRIPTIONS):
        raise HybridError(f"{name} has no config.json, so it isn't in transformers' layout. Choose a model that is.")
    folder = _fetch(name, revision, settings)
    _check_settings(folder, name)
    megabytes = round(sum(files.values()) / 1e6)  # a mirror may not say
    log.info("Downloading %s%s from the Hugging Face hub, once.", name, f" ({megabytes} MB)" if megabytes else "")
    return _fetch(name, folder.name, list(files))


def _fetch(name: str, revision: str | None, files: list[str]) -> Path:
    try:
        return Path(hub.snapshot_download(name, revision=revision, allow_patterns=files))
    except GatedRepoError:
        raise _gated(name) from None
    except Exception as error:  # whichever HTTP client the hub library uses
        raise HybridError(f"The download of {name} broke off ({error}). Run again to resume it.") from error


def _gated(name: str) -> HybridError:
    return HybridError(
        f"{name} is gated. Accept its terms at https://huggingface.co/{name}, and log in with `hf auth login`."
    )


def _check_settings(folder: Path, name: str) -> None:
    """Refuse, before its weights are downloaded, a model whose other files show that it won't open."""
    check_modules(folder)
    adapter = read_adapter(folder)
    if config := read_json(folder / "config.json"):
        Architecture(adapter.over(config) if adapter else config).check()
        if not adapter:
            read_tokenizer(folder, name)


def _ask_for_modules(name: str, folder: Path) -> None:
    """transformers caches a sentence model without its pooling. The cache keeps the answer, so this asks once."""
    kinds = read_json(folder / "config.json").get("architectures") or ()
    bare = any(re.search("(?<!Head)(?<!Decoder)(?<!Bart)Model$", kind) for kind in kinds)
    if not bare or (folder / MANIFEST).is_file() or hub.try_to_load_from_cache(name, MODULES, revision=folder.name):
        return
    try:
        hub.hf_hub_download(name, MODULES, revision=folder.name)
    except RemoteEntryNotFoundError:
        pass
    except Exception:  # whichever HTTP client the hub library uses
        log.warning("The hub can't be asked if %s is a sentence model. If it embeds, it will pool by the mean.", name)


def _needed_files(name: str, revision: str | None) -> dict[str, int]:
    try:
        listing = hub.model_info(name, revision=revision, files_metadata=True, timeout=30).siblings or []
    except GatedRepoError:
        raise _gated(name) from None
    except Exception as error:  # whichever HTTP client the hub library uses
        refused = isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403, 404)
        if refused and revision:
            raise HybridError(
                f"The Hugging Face hub offers no revision '{revision}' of '{name}'. Check both; a private model needs "
                "`hf auth login`."
            ) from None
        if refused or isinstance(error, HFValidationError):
            raise HybridError(
                f"'{name}' is neither a folder nor a model that the Hugging Face hub offers. Check the spelling, as in "
                "google-t5/t5-small; a private model needs `hf auth login`."
            ) from None
        raise HybridError(
            f"'{name}' is no folder and hasn't been downloaded yet, and the Hugging Face hub can't be reached. "
            "Connect to the internet for its first use, with HF_HUB_OFFLINE unset, or give the model's folder."
        ) from error
    sizes = {PurePosixPath(file.rfilename): file.size or 0 for file in listing}
    needed = {}
    for file, size in sizes.items():
        wanted = any(map(file.match, (*SETTINGS_FILES, *OUR_WEIGHTS)))
        for safe, pickled in (WEIGHTS, OLD_WEIGHTS), ADAPTER_WEIGHTS:
            has_safe = any(other.parent == file.parent and other.name.startswith(safe) for other in sizes)
            weights = safe if has_safe else pickled
            wanted |= file.match(weights) or file.match(weights.replace(".", "-*."))
        if wanted and FOLDERS.fullmatch(str(file.parent)):
            needed[str(file)] = size
    return needed
