"""A model's folder: its manifest, and replacing it whole or not at all."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from hybrid.errors import HybridError
from hybrid.storage.atomic import beside, whole_folder

MANIFEST = "hybrid.json"
FORMATS = (1, 2)  # in the second, a pairing that holds its encoder has it in a subfolder
ENCODER = "encoder"
CARD = "README.md"


def read_json(path: Path) -> dict[str, Any]:
    """The file's settings, or none if there is no such file."""
    try:
        content = json.loads(path.read_bytes()) if path.is_file() else {}
    except OSError as error:
        raise HybridError(f"Can't read {path}: {error.strerror}. Check its permissions.") from None
    except ValueError as error:
        raise HybridError(f"{path} is cut short or damaged ({error}). Copy or download it again.") from None
    if not isinstance(content, dict):
        raise HybridError(f"{path} holds no settings. Copy or download it again.")
    return content


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def read_manifest(folder: Path) -> dict[str, Any]:
    manifest = read_json(folder / MANIFEST)
    if manifest.get("format", 1) not in FORMATS:
        raise HybridError(
            f"{folder} is in format {manifest['format']}, and this Hybrid reads up to {FORMATS[-1]}. Upgrade Hybrid."
        )
    manifest.get("tuning", {}).pop("unicode_words", None)  # format 1 had it, when there were two rules for words
    return manifest


def write_card(folder: Path, text: str) -> None:
    (folder / CARD).write_bytes(text.encode() + _seal(text.encode()))


def is_users_card(path: Path) -> bool:
    """Whether someone wrote or edited this card. Hybrid's own ends with a checksum of the rest."""
    if not path.is_file():
        return False
    content = path.read_bytes().replace(b"\r\n", b"\n")  # git may have changed its line ends
    text = content[: -len(_seal(b""))]
    return content != text + _seal(text)


def _seal(text: bytes) -> bytes:
    digest = hashlib.sha256(text).hexdigest()[:16]
    return f"\n<!-- Hybrid writes this card again with the model, unless you edit it. {digest} -->\n".encode()


@contextmanager
def locked(path: Path, busy: str) -> Iterator[None]:
    """Hold a lock that dies with the process, and then remove its file. `busy` is the error if another holds it."""
    lock = FileLock(path, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise HybridError(busy) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows can't remove an open file, but there the release does
            path.unlink()
        lock.release()


@contextmanager
def replacing(folder: Path, manifest: dict[str, Any]) -> Iterator[Path]:
    """Give an empty folder to write in, which then takes the place of `folder`. Files that aren't ours stay.

    The card is not among the manifest's files, since a model does without it, and it is ours only until it is edited.
    """
    folder = Path(os.path.expanduser(folder)).resolve()  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    new, busy = beside(folder, "new"), f"Another process is saving a model in {folder}. Choose another folder."
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(beside(folder, "lock"), busy), whole_folder(folder, new):
        if folder.exists() and not (folder / MANIFEST).is_file() and (folder.is_file() or any(folder.iterdir())):
            raise HybridError(f"{folder} holds something other than a model that Hybrid saved. Choose a new folder.")
        ours = {MANIFEST, *read_json(folder / MANIFEST).get("files", [])}
        ours |= set() if is_users_card(folder / CARD) else {CARD}
        new.mkdir()
        yield new
        files = sorted(file.name for file in new.iterdir() if file.name != CARD)
        write_json(new / MANIFEST, {"format": 2 if ENCODER in files else 1, **manifest, "files": files})
        for file in filter(Path.is_file, new.rglob("*")):
            shutil.copymode(new / MANIFEST, file)  # safetensors leaves its files to their owner, whatever the umask
        if folder.exists():
            _copy_others(folder, new, ours.union(files))


def _copy_others(folder: Path, new: Path, ours: set[str]) -> None:
    shutil.copytree(
        folder, new, symlinks=True, dirs_exist_ok=True, ignore=lambda at, _: ours if Path(at) == folder else ()
    )
