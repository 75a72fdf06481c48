"""A corpus, tokenised once into a memory-mapped cache that only its owner can read."""

import hashlib
import itertools
import json
import math
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from hybrid.errors import HybridError
from hybrid.storage.caches import cache_entry, cache_folder
from hybrid.text.broken import refuse
from hybrid.text.files import Corpus
from hybrid.text.paths import corpus_files, file_stamps
from hybrid.text.tokenizer import Tokenizer
from hybrid.training.settings import Settings
from hybrid.training.sources import Row, between_specials, read_rows

# The tokenizer spreads a batch over every core, and needs about a hundred bytes for each character.
BATCH_CHARACTERS = 1 << 20
SEGMENT_CHARACTERS = 1 << 16


@dataclass
class Summary:
    """What became of a corpus. A text longer than `max_length` gives several documents."""

    texts: int = 0
    documents: int = 0
    tokens: int = 0
    unknown: int = 0  # tokens that the vocabulary can't spell
    short: int = 0  # texts skipped for having under two tokens
    broken: int = 0  # rows skipped on request
    first_broken: str = ""
    digest: str = ""
    dtype: str = ""

    def __str__(self) -> str:
        skips = f"{self.short:,} skipped as under two tokens"
        if self.broken:
            skips += f", {self.broken:,} as broken (first: {self.first_broken})"
        return (
            f"{self.texts:,} texts make {self.documents:,} documents of {self.tokens:,} tokens; {skips}; "
            f"{self.unknown / self.tokens:.2%} unknown tokens, 0% padding"
        )


class Documents:
    """A cached corpus. Document i is `tokens[bounds[i] : bounds[i + 1]]`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.summary = Summary(**json.loads((folder / "summary.json").read_text("utf-8")))
        self.tokens = np.memmap(folder / "tokens.bin", self.summary.dtype, "r", shape=self.summary.tokens)
        self.bounds = np.memmap(folder / "bounds.bin", "<i8", "r", shape=self.summary.documents + 1)

    def __len__(self) -> int:
        return self.summary.documents

    def __getitem__(self, index: int) -> list[int]:
        return self.tokens[self.bounds[index] : self.bounds[index + 1]].tolist()

    def lengths(self, indices: np.ndarray) -> np.ndarray:
        return self.bounds[indices + 1] - self.bounds[indices]

    def outlines(self, indices: np.ndarray) -> np.ndarray:
        """A number for each document, from its length and its middle token. Equal documents have equal ones."""
        lengths = self.lengths(indices)
        return lengths << 32 | self.tokens[self.bounds[indices] + lengths // 2].astype(np.int64)


def tokenise(
    corpus: Corpus | None, tokenizer: Tokenizer, settings: Settings, on_batch: Callable[[Summary], None]
) -> Documents:
    """Open the corpus's cache, and make it first if need be. With no corpus it is Python's documentation."""
    source: Corpus = python_docs() if corpus is None else corpus
    files = corpus_files(source)
    with cache_folder("corpora", settings.cache) as root:
        if files is not None:
            reading = settings.column, settings.encoding, settings.unit, settings.skip_broken, settings.max_length
            key = file_stamps(files), reading, tokenizer.fingerprint
            return Documents(cache_entry(root, key, lambda new: _write(new, files, tokenizer, settings, on_batch)))
        # An iterable has no name, and is known only once it has been read.
        with tempfile.TemporaryDirectory(".partial", dir=root) as scratch:
            summary = _write(Path(scratch), source, tokenizer, settings, on_batch)
            written = list(Path(scratch).iterdir())
            return Documents(cache_entry(root, summary, lambda new: [shutil.move(file, new) for file in written]))


def python_docs() -> list[str]:
    """The paragraphs of prose in Python's own help, which every installation has."""
    from pydoc_data.topics import topics

    blocks = (block for _, topic in sorted(topics.items()) for block in re.split(r"\n\s*\n", topic))
    paragraphs = (" ".join(block.split()) for block in blocks if block[:1].isalpha() and block.rstrip()[-1] in ".:")
    return list(dict.fromkeys(paragraphs))


def _write(
    folder: Path, corpus: Corpus, tokenizer: Tokenizer, settings: Settings, on_batch: Callable[[Summary], None]
) -> Summary:
    summary = Summary(dtype="<u2" if tokenizer.size <= 1 << 16 else "<u4")
    rows = read_rows(corpus, tokenizer, settings, broken_counter(summary, settings))
    digest = hashlib.sha256()
    with (folder / "tokens.bin").open("wb") as tokens_file, (folder / "bounds.bin").open("wb") as bounds_file:
        bounds_file.write(bytes(8))
        for batch in _batches(_parts(rows, summary)):
            written = summary.tokens
            documents = _documents(batch, tokenizer, settings.max_length, summary)
            flat = np.array([token for document in documents for token in document], summary.dtype)
            bounds = (written + np.cumsum([len(document) for document in documents])).astype("<i8")
            for file, array in (tokens_file, flat), (bounds_file, bounds):
                file.write(array.tobytes())
                digest.update(array.tobytes())
            on_batch(summary)
    if not summary.documents:
        cause = f"all {summary.short:,} of its texts are under two tokens" if summary.short else "it is empty"
        raise HybridError(f"The corpus has nothing to train on: {summary.first_broken or cause + '.'}")
    summary.digest = digest.hexdigest()[:16]
    (folder / "summary.json").write_text(json.dumps(asdict(summary)), "utf-8")
    return summary


def broken_counter(summary: Summary, settings: Settings) -> Callable[[str], None]:
    """A reader's `on_broken`."""

    def count(message: str) -> None:
        if not settings.skip_broken:
            refuse(message)
        summary.broken += 1
        summary.first_broken = summary.first_broken or message

    return count


def documents_of(rows: Iterable[Row], tokenizer: Tokenizer, max_length: int, summary: Summary) -> list[list[int]]:
    """Tokenise and split a few rows, and count them in `summary`."""
    batches = _batches(_parts(rows, summary))
    return [document for batch in batches for document in _documents(batch, tokenizer, max_length, summary)]


def _documents(batch: list[Row], tokenizer: Tokenizer, max_length: int, summary: Summary) -> list[list[int]]:
    encoded = iter(tokenizer.encode([row for row in batch if isinstance(row, str)]))
    documents = []
    for row in batch:
        for tokens in [next(encoded)] if isinstance(row, str) else between_specials(row, tokenizer):
            if len(tokens) < 2:
                summary.short += 1
                continue
            edges = itertools.accumulate(split(tokens, max_length, tokenizer), initial=0)
            documents += [tokens[start:end] for start, end in itertools.pairwise(edges)]
            summary.tokens += len(tokens)
            summary.unknown += 0 if tokenizer.unk is None else tokens.count(tokenizer.unk)
    summary.documents += len(documents)
    return documents


def _parts(rows: Iterable[Row], summary: Summary) -> Iterator[Row]:
    """Each row, or the segments of a huge text."""
    for row in rows:
        summary.texts += 1
        if not isinstance(row, str):
            yield row
        elif not row.isascii() and re.search("[\ud800-\udfff]", row):
            raise HybridError(f"Text {summary.texts:,} of the corpus holds half of a surrogate pair: {row[:60]!a}.")
        else:
            yield from segments(row.strip(), SEGMENT_CHARACTERS)


def _batches(parts: Iterable[Row]) -> Iterator[list[Row]]:
    batch: list[Row] = []
    size = 0
    for part in parts:
        batch.append(part)
        size += len(part) + 16  # an empty text costs memory too
        if size >= BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def segments(text: str, size: int) -> Iterator[str]:
    """A long text in parts of about `size` characters that start at a space, none of them tiny."""
    start = 0
    while len(text) - start > 2 * size:
        space = text.rfind(" ", start + size // 2, start + size)
        end = start + size if space < 0 else space
        yield text[start:end]
        start = end
    yield text[start:]


def split(tokens: list[int], max_length: int, tokenizer: Tokenizer) -> list[int]:
    """The lengths of a text's documents. They are about even, so that no scrap is left, and start at words."""
    lengths, start = [], 0
    while (rest := len(tokens) - start) > max_length:
        parts = math.ceil(rest / max_length)
        even = math.ceil(rest / parts)
        # Cut at the word that starts nearest to there, and leave two tokens or more on each side.
        shortest, longest = max(2, even - 16), min(max_length, even + 16, rest - 2)
        cuts = sorted(range(shortest, longest + 1), key=lambda cut: abs(cut - even))
        lengths.append(next((cut for cut in cuts if tokenizer.starts_word[tokens[start + cut]]), even))
        start += lengths[-1]
    return [*lengths, rest]
