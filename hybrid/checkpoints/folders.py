"""A model's folder: its manifest, and replacing it whole or not at all."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hybrid.errors import HybridError

MANIFEST, ADAPTER = "hybrid.json", "adapter.safetensors"
FORMAT = 1


def read_json(path: Path) -> dict[str, Any]:
    """The file's settings, or none if there is no such file."""
    try:
        content = json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise HybridError(f"{path} is cut short or damaged ({error}). Copy or download it again.") from None
    if not isinstance(content, dict):
        raise HybridError(f"{path} holds no settings. Copy or download it again.")
    return content


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def read_manifest(folder: Path) -> dict[str, Any]:
    manifest = read_json(folder / MANIFEST)
    if manifest.get("format", FORMAT) != FORMAT:
        raise HybridError(
            f"{folder} is in format {manifest['format']}, and this Hybrid reads format {FORMAT}. Upgrade Hybrid."
        )
    return manifest


def settled(folder: Path) -> Path:
    """The folder or, if a save was killed between its two renames, the one that it was replacing."""
    previous = _beside(folder, "old")
    return previous if not folder.exists() and previous.is_dir() else folder


@contextmanager
def replacing(folder: Path, manifest: dict[str, Any]) -> Iterator[Path]:
    """Give an empty folder to write in, which then takes the place of `folder`. Files that aren't ours stay."""
    folder = folder.expanduser().resolve()
    new, old = _beside(folder, "new"), _beside(folder, "old")
    if settled(folder) == old:
        old.rename(folder)
    if folder.exists() and not (folder / MANIFEST).is_file() and (folder.is_file() or any(folder.iterdir())):
        raise HybridError(f"{folder} holds something other than a model that Hybrid saved. Choose a new folder.")
    ours = {MANIFEST, *read_json(folder / MANIFEST).get("files", [])}
    for leftover in (new, old):
        shutil.rmtree(leftover, ignore_errors=True)
    new.mkdir(parents=True)
    try:
        yield new
        write_json(new / MANIFEST, {"format": FORMAT, **manifest, "files": sorted(file.name for file in new.iterdir())})
        for file in filter(Path.is_file, new.rglob("*")):
            shutil.copymode(new / MANIFEST, file)  # safetensors leaves its files to their owner, whatever the umask
            with file.open("rb+") as written:
                os.fsync(written.fileno())
        if folder.exists():
            ours.update(file.name for file in new.iterdir())
            shutil.copytree(
                folder, new, symlinks=True, dirs_exist_ok=True, ignore=lambda at, _: ours if Path(at) == folder else ()
            )
            folder.rename(old)
        new.rename(folder)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(new, ignore_errors=True)


def _beside(folder: Path, suffix: str) -> Path:
    return folder.parent / f".{folder.name}.{suffix}"
