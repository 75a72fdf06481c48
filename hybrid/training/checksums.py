"""Checksums, by which a checkpoint or a run's model is known to be as it was written."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

CHECKSUMS = "checksums.json"  # in a folder, those of its other files by name


def short_digest(texts: Iterable[str]) -> str:
    """How a run's record knows the texts, taken end to end."""
    digest = hashlib.sha256()
    for text in texts:
        digest.update(text.encode())
    return digest.hexdigest()[:16]


def checksum(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def checksums(files: Iterable[Path]) -> dict[str, str]:
    return {file.name: checksum(file) for file in sorted(files)}


def verify(folder: Path, expected: Mapping[str, str]) -> None:
    """Raise a ValueError that names the first file that is missing or has changed."""
    for name, value in dict(expected).items():
        if not (folder / name).is_file():
            raise ValueError(f"{name} is missing")
        if checksum(folder / name) != value:
            raise ValueError(f"{name} doesn't match its checksum")
