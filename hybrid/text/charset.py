"""Open a file or a pipe as text, in the encoding that chardet finds."""

import io
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO, cast

from hybrid.errors import HybridError
from hybrid.flags import setting

COMPRESSED = {".gz": "gzip", ".bz2": "bzip2", ".xz": "xz", ".zst": "Zstandard"}
ARCHIVES = (".zip", ".7z", ".rar", ".lz4", ".br", ".tgz", ".tar", *(f".tar{suffix}" for suffix in COMPRESSED))
SAMPLE_BYTES = 16 << 20
FEW_BYTES = 4  # beyond ASCII, which are too few to tell one code page from another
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

    found = chardet.detect(_evidence(sample), max_bytes=SAMPLE_BYTES)
    encoding = found["encoding"]
    if encoding is None:
        raise HybridError(
            f"{name} doesn't look like text. If it is text, give {setting('encoding')}. Save a spreadsheet as CSV, "
            "and a document as plain text."
        )
    if encoding == "ascii":
        return "utf-8"  # which it may turn out to be further on
    if not encoding.lower().startswith("utf"):
        few = len(sample.translate(None, bytes(range(128)))) <= FEW_BYTES
        if few and found["confidence"] < chardet.MINIMUM_THRESHOLD:
            encoding = "Windows-1252"  # by far the commonest, where chardet would take the ë of Zoë for a Greek λ
        _refuse_damaged_utf8(sample, name, encoding)
        logging.getLogger(__name__).info("Reading %s as %s.", name, encoding)
    return encoding


def _evidence(sample: bytes) -> bytes:
    """The sample without what misleads chardet.

    It scores only the first 16 KB, so a long start of plain ASCII is left out. It takes colour codes for binary data,
    and a lone CR for a sign of Mac Roman.
    """
    first = None if sample.isascii() else re.search(rb"[\x80-\xff]", sample)
    start = max(0, first.start() - 64) // 4 * 4 if first else 0  # the units of UTF-16 and UTF-32 stay whole
    return sample[start:].replace(b"\x1b[", b"").replace(b"\r", b"\n")


def _refuse_damaged_utf8(sample: bytes, name: str, detected: str) -> None:
    """One stray byte makes chardet rule UTF-8 out, and any other encoding would garble all the rest."""
    text = sample.decode("utf-8", "surrogateescape")
    whole = len(sample.decode("utf-8", "ignore"))
    stray, beyond_ascii = len(text) - whole, whole - len(text.encode("ascii", "ignore"))
    if beyond_ascii >= stray and (first := re.search("[\udc80-\udcff]", text)):
        line = text.count("\n", 0, first.start()) + 1
        raise HybridError(
            f"{name} is UTF-8, but for a stray byte in line {line:,} ({stray:,} in all). Mend it or, if all of it is "
            f"in another encoding, name that, as in {setting('encoding', detected)}."
        )
