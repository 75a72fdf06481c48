"""From a model's name to a folder on this machine."""

import logging
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

import huggingface_hub as hub
from huggingface_hub.errors import CachedRepoTreeNotFoundError, HFValidationError

from hybrid.errors import HybridError
from hybrid.families.architecture import Architecture
from hybrid.kinds.bundle import WEIGHTS
from hybrid.storage.atomic import settled
from hybrid.storage.folders import ENCODER, MANIFEST, read_json
from hybrid.storage.heads import HEADS
from hybrid.storage.hub_errors import is_refusal, why_not_downloaded
from hybrid.storage.peft import ADAPTER_CONFIG, ADAPTER_WEIGHTS, read_adapter
from hybrid.storage.sentence import MODULES, check_modules, has_all_modules
from hybrid.storage.tensors import OLD_WEIGHTS, weight_files
from hybrid.storage.tokenizer_files import DECODER_TOKENIZER, has_tokenizer, read_tokenizer

log = logging.getLogger("hybrid")

SETTINGS_FILES = ("*.json", "*.txt", "*.model", "chat_template.jinja")
OUR_WEIGHTS = ("adapter.safetensors", "generator.safetensors", HEADS)
DESCRIPTIONS = (MANIFEST, "config.json", ADAPTER_CONFIG)  # a model's folder has one at least
HALVES = (ENCODER, "causal")  # a pairing's subfolders
FOLDERS = re.compile("|".join([r"\.", r"\d+_\w+", DECODER_TOKENIZER, HEADS, *HALVES]))  # 1_Pooling: sentence models
COMMIT = re.compile("[0-9a-f]{40}")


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
    """The copy in the hub's cache, if it lacks no file that is known to be needed. This makes no request."""
    with suppress(HFValidationError):
        for file in DESCRIPTIONS:
            if isinstance(found := hub.try_to_load_from_cache(name, file, revision=revision), str):
                folder = Path(found).parent
                listed = _needed_files(_cached_listing(name, folder))
                return folder if _is_whole(folder) and all((folder / each).is_file() for each in listed) else None
    return None


def _cached_listing(name: str, folder: Path) -> dict[str, int]:
    """The sizes of all of a commit's files. There are none if it was cached file by file, as transformers does it."""
    try:
        return {file.path: file.size for file in hub.get_cached_repo_tree(name, revision=folder.name)}
    except CachedRepoTreeNotFoundError:
        return {}


def may_lack_pooling(name: str, folder: Path) -> bool:
    """Whether the hub may have a modules.json that this cached copy doesn't: transformers never fetches one."""
    return not (_cached_listing(name, folder) or hub.try_to_load_from_cache(name, MODULES, revision=folder.name))


def _is_whole(folder: Path) -> bool:
    manifest = read_json(folder / MANIFEST)
    if not all((folder / name).exists() for name in OUR_WEIGHTS if name in manifest.get("files", ())):
        return False
    held = [half for half in HALVES if half in manifest.get("files", ())]
    if not all(_is_whole(folder / half) for half in held):
        return False
    if ENCODER in manifest or ENCODER in held:  # a pairing, whose encoder is on the hub or in its subfolder
        return True
    if (folder / ADAPTER_CONFIG).is_file():
        return bool(weight_files(folder, ADAPTER_WEIGHTS)) and has_all_modules(folder)
    weights = weight_files(folder)
    return has_tokenizer(folder) and bool(weights) and all(map(Path.is_file, weights)) and has_all_modules(folder)


def download_size(name: str, revision: str | None = None) -> int:
    """How many bytes opening this model would download."""
    if local_folder(name) or cached_folder(name, revision):
        return 0
    try:
        return sum(_needed_files(_listing(name, revision)[1]).values())
    except Exception as error:  # whichever HTTP client the hub library uses
        raise _not_downloaded(error, name, revision) from error


def download(name: str, revision: str | None = None) -> Path:
    """The folder of the commit that `revision` names now. If the hub can't answer, that of the one it named last."""
    cached, pinned = cached_folder(name, revision), COMMIT.fullmatch(revision or "")
    if cached and (hub.constants.HF_HUB_OFFLINE or (pinned and _cached_listing(name, cached))):
        return cached
    try:
        commit, sizes = _listing(name, revision)
    except Exception as error:  # whichever HTTP client the hub library uses
        if not cached:
            raise _not_downloaded(error, name, revision) from error
        if pinned:
            return cached
        cause = why_not_downloaded(error, name, revision)
        if is_refusal(error):
            raise HybridError(f"{cause} To open the copy of {name} in the cache, set HF_HUB_OFFLINE=1.") from error
        log.warning("Opening the cached copy of %s, from commit %s. %s", name, cached.name[:7], cause)
        return cached
    if cached and cached.name == commit and _cached_listing(name, cached):
        return cached
    try:
        return _download_commit(name, revision, commit, _needed_files(sizes))
    except HybridError:
        raise
    except Exception as error:
        raise HybridError(why_not_downloaded(error, name, revision, started=True)) from error


def _listing(name: str, revision: str | None) -> tuple[str, dict[str, int]]:
    """The commit that `revision` names, and the sizes of its files. A mirror may give them all as 0."""
    info = hub.model_info(name, revision=revision, files_metadata=True, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
    return str(info.sha), {file.rfilename: file.size or 0 for file in info.siblings or ()}


def _not_downloaded(error: Exception, name: str, revision: str | None) -> HybridError:
    cause = why_not_downloaded(error, name, revision)
    if (parent := Path(name).parent).name and parent.is_dir():
        return HybridError(
            f"The folder {parent} has no {Path(name).name}. Check the path. If it is a hub name: {cause}"
        )
    if is_refusal(error) or isinstance(error, HFValidationError):
        return HybridError(cause)
    return HybridError(f"'{name}' is no folder and hasn't been downloaded yet. {cause}")


def _download_commit(name: str, revision: str | None, commit: str, files: Mapping[str, int]) -> Path:
    settings = [file for file in files if any(map(PurePosixPath(file).match, SETTINGS_FILES))]
    if not (descriptions := [file for file in DESCRIPTIONS if file in files]):
        raise HybridError(f"{name} has no config.json, so it isn't in transformers' layout. Choose a model that is.")
    folder = _fetch(name, commit, settings)
    _check_settings(folder, name)
    if missing := [file for file in files if not (folder / file).is_file()]:
        megabytes = round(sum(files[file] for file in missing) / 1e6)
        log.info("Downloading %s%s from the Hugging Face hub.", name, f" ({megabytes} MB)" if megabytes else "")
        _fetch(name, commit, missing)
    if cached_folder(name, revision) != folder:
        # This points the cache's branch at the commit. It comes last, so a broken download leaves the old one usable.
        hub.hf_hub_download(name, descriptions[0], revision=revision)
    return folder


def _fetch(name: str, commit: str, files: list[str]) -> Path:
    folder = Path(hub.snapshot_download(name, revision=commit, allow_patterns=files))
    for file in files:
        if not (folder / file).is_file():  # if its listing fails, snapshot_download gives whatever is cached
            hub.hf_hub_download(name, file, revision=commit)
    return folder


def _check_settings(folder: Path, name: str) -> None:
    """Refuse, before its weights are downloaded, a model whose other files show that it won't open."""
    check_modules(folder)
    adapter = read_adapter(folder)
    if config := read_json(folder / "config.json"):
        Architecture(adapter.over(config) if adapter else config).check()
        if not adapter:
            read_tokenizer(folder, name)


def _needed_files(listing: Mapping[str, int]) -> dict[str, int]:
    sizes = {PurePosixPath(file): size for file, size in listing.items()}
    needed = {}
    for file, size in sizes.items():
        wanted = any(map(file.match, (*SETTINGS_FILES, *OUR_WEIGHTS, f"{HEADS}/*.safetensors")))
        for safe, pickled in (WEIGHTS, OLD_WEIGHTS), ADAPTER_WEIGHTS:
            has_safe = any(other.parent == file.parent and other.name.startswith(safe) for other in sizes)
            weights = safe if has_safe else pickled
            wanted |= file.match(weights) or file.match(weights.replace(".", "-*."))
        if wanted and FOLDERS.fullmatch(str(file.parent)):
            needed[str(file)] = size
    return needed
