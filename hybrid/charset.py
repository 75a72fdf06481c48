"""Open a file or a pipe as text, in whichever of the usual encodings it was saved."""

import io
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO, cast

from hybrid.errors import HybridError
from hybrid.flags import setting

ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
COMPRESSED = {".gz": "gzip", ".bz2": "bzip2", ".xz": "xz", ".zst": "Zstandard"}
ARCHIVES = (".zip", ".7z", ".rar", ".lz4", ".br", ".tgz", ".tar", *(f".tar{suffix}" for suffix in COMPRESSED))
SAMPLE_BYTES = 16 << 20
FENCE = re.compile(r"```\w*[ \t]*$", re.MULTILINE)  # a line above and below what was copied from Markdown


@contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[TextIO]:
    """Open a plain or compressed file. A failure while it is being read becomes a HybridError that names it."""
    if path.name.lower().endswith(ARCHIVES):
        raise HybridError(f"{path} is an archive, or compressed in a way that Hybrid doesn't read. Unpack it first.")
    compression = COMPRESSED.get(path.suffix.lower())
    try:
        with (
            path.open("rb", buffering=0) as stored,
            _decompressed(stored, path, compression) if compression else stored as raw,
            decoded(raw, str(path), encoding) as text,
        ):
            yield text
    except OSError as error:
        raise HybridError(f"Can't read {path}: {error.strerror or error}.") from None


@contextmanager
def _decompressed(stored: Any, path: Path, compression: str) -> Iterator[Any]:
    from xopen import xopen

    try:
        with xopen(stored, "rb", threads=0, format=cast(Any, path.suffix.lower()[1:])) as raw:
            yield raw
    except HybridError:
        raise
    except Exception as error:  # each codec has its own
        raise HybridError(f"{path} is not a whole {compression} file ({error}). Copy or compress it again.") from None


@contextmanager
def decoded(raw: Any, name: str, encoding: str | None = None) -> Iterator[TextIO]:
    """A stream of bytes as text, in which every kind of line end reads as a line feed. It needn't be seekable."""
    buffered = io.BufferedReader(raw, SAMPLE_BYTES)
    encoding = encoding or _detect(buffered.peek(), name)
    try:
        text = io.TextIOWrapper(buffered, encoding)
    except LookupError:
        raise HybridError(f"'{encoding}' is not a known encoding. Try utf-8, utf-16 or cp1252.") from None
    try:
        with text:
            yield text
    except UnicodeError as error:
        raise HybridError(
            f"{name} is not all {encoding} ({error}). Name its encoding with {setting('encoding')}."
        ) from None


def unfenced(text: str) -> str:
    """A document without the Markdown fence around it, if it has one. Its lines keep their numbers."""
    if not FENCE.match(text[:4096].lstrip()):
        return text
    return FENCE.sub("", text, count=1).rstrip().removesuffix("```")


def _detect(sample: bytes, name: str) -> str:
    import chardet

    encoding = chardet.detect(sample, include_encodings=ENCODINGS, max_bytes=SAMPLE_BYTES)["encoding"]
    if encoding is None:
        raise HybridError(
            f"{name} doesn't look like text in UTF-8, UTF-16 or Windows-1252. If it is text, give "
            f"{setting('encoding')}. Save a spreadsheet as CSV, and a document as plain text."
        )
    if encoding == "Windows-1252":  # nearly any bytes decode as this, so a wrong guess would go unseen
        logging.getLogger(__name__).warning(
            "Reading %s as Windows-1252. If it isn't, give %s.", name, setting("encoding")
        )
    return "utf-8" if encoding == "ascii" else encoding  # ASCII so far may still be UTF-8 further on
