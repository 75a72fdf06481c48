"""A corpus, tokenised once into a memory-mapped cache that only its owner can read."""

import hashlib
import itertools
import json
import math
import re
import shutil
import sys
import tempfile
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from hybrid.errors import HybridError
from hybrid.storage.caches import cache_entry, cache_folder
from hybrid.text.broken import refuse
from hybrid.text.cutting import Span, passages, segments
from hybrid.text.files import Corpus
from hybrid.text.paths import file_stamps
from hybrid.text.tokenizer import Tokenizer
from hybrid.training.settings import Settings
from hybrid.training.sources import Row, between_specials, files_of, is_prose, read_rows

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
    files: dict[str, int] = field(default_factory=dict)  # how many were read in each way

    def count_file(self, way: str) -> None:
        self.files[way] = self.files.get(way, 0) + 1

    def add(self, other: "Summary") -> None:
        """Count what another process has tokenised."""
        for name in "texts", "documents", "tokens", "unknown", "short":
            setattr(self, name, getattr(self, name) + getattr(other, name))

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
        # File i gave the documents from file_bounds[i] up to the next bound. It is [0] unless all the files are prose.
        self.file_bounds = np.fromfile(folder / "files.bin", "<i8")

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
    files = files_of(source, settings)
    with cache_folder("corpora", settings.cache) as root:
        if files is not None:
            reading = settings.column, settings.encoding, settings.unit, settings.skip_broken, settings.max_length
            key = file_stamps(files), reading, settings.layout, tokenizer.fingerprint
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
    on_broken, files = broken_counter(summary, settings), files_of(corpus, settings)
    by_file = files is not None and all(map(is_prose, files))
    sources: list[Corpus] = [[file] for file in files] if files and by_file else [corpus]
    in_file = np.zeros(len(sources), "<i8")  # documents
    parts = (
        (number, part)
        for number, source in enumerate(sources)
        for part in _parts(
            read_rows(source, tokenizer, settings, on_broken, summary.count_file), summary, settings.layout
        )
    )
    digest = hashlib.sha256()
    with (folder / "tokens.bin").open("wb") as tokens_file, (folder / "bounds.bin").open("wb") as bounds_file:
        bounds_file.write(bytes(8))
        for batch in _batches(parts):
            written = summary.tokens
            of_rows = _documents([row for _, row in batch], tokenizer, settings, summary)
            np.add.at(in_file, [number for number, _ in batch], [len(each) for each in of_rows])
            documents = list(itertools.chain.from_iterable(of_rows))
            flat = np.array([token for document in documents for token in document], summary.dtype)
            bounds = (written + np.cumsum([len(document) for document in documents])).astype("<i8")
            for file, array in (tokens_file, flat), (bounds_file, bounds):
                file.write(array.tobytes())
                digest.update(array.tobytes())
            on_batch(summary)
    if not summary.documents:
        cause = f"all {summary.short:,} of its texts are under two tokens" if summary.short else "it is empty"
        raise HybridError(f"The corpus has nothing to train on: {summary.first_broken or cause + '.'}")
    np.cumsum([0, *in_file] if by_file else [0]).astype("<i8").tofile(folder / "files.bin")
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


def documents_of(rows: Iterable[Row], tokenizer: Tokenizer, settings: Settings, summary: Summary) -> list[list[int]]:
    """Tokenise and split a few rows, and count them in `summary`."""
    batches = ([row for _, row in batch] for batch in _batches(enumerate(_parts(rows, summary, settings.layout))))
    return [each for batch in batches for of_row in _documents(batch, tokenizer, settings, summary) for each in of_row]


def _documents(batch: list[Row], tokenizer: Tokenizer, settings: Settings, summary: Summary) -> list[list[list[int]]]:
    """Each row's."""
    of_rows = []
    for cut in _passages(batch, tokenizer, settings):
        documents = []
        for tokens in cut:
            if len(tokens) < 2:
                summary.short += 1
                continue
            edges = itertools.accumulate(split(tokens, settings.max_length, tokenizer), initial=0)
            documents += [tokens[start:end] for start, end in itertools.pairwise(edges)]
            summary.tokens += len(tokens)
            summary.unknown += 0 if tokenizer.unk is None else tokens.count(tokenizer.unk)
        summary.documents += len(documents)
        of_rows.append(documents)
    return of_rows


def _passages(batch: list[Row], tokenizer: Tokenizer, settings: Settings) -> Iterator[list[list[int]]]:
    """Each row's tokens, cut where its layout allows. Only a very long clause is then still over `max_length`."""
    encode = tokenizer.backend.encode_batch if settings.layout else tokenizer.backend.encode_batch_fast  # no offsets
    encodings = iter(encode([row for row in batch if isinstance(row, str)], add_special_tokens=False))
    most = settings.max_length if settings.layout else sys.maxsize
    for row in batch:
        if isinstance(row, str):
            each = next(encodings)
            yield [each.ids] if len(each) <= most else _cut(row, each.ids, each.offsets, tokenizer, most)
            continue
        cut = []
        for tokens in between_specials(row, tokenizer):
            if len(tokens) <= most:
                cut.append(tokens)
                continue
            pieces = tokenizer.texts_of(tokens)
            offsets = list(itertools.pairwise(itertools.accumulate(map(len, pieces), initial=0)))
            cut += _cut("".join(pieces), tokens, offsets, tokenizer, most)
        yield cut


def _cut(text: str, tokens: list[int], offsets: list[Span], tokenizer: Tokenizer, most: int) -> list[list[int]]:
    """Each token is in one passage, but for the line ends between two."""
    starts, ends = zip(*offsets, strict=True)

    def covering(start: int, end: int) -> range:
        first = bisect_right(ends, start)
        while first and set(tokenizer.pieces[tokens[first - 1]]) == {" "}:  # the space before a word, or its indent
            first -= 1
        return range(first, bisect_left(starts, end) if end < len(text) else len(tokens))

    cut: list[list[int]] = []
    done = 0
    for span in passages(text, lambda start, end: len(covering(start, end)), most):
        own = covering(*span)
        # Only space is left out. A token may also have characters of two passages.
        first = own.start if own.start > done and tokenizer.decode(tokens[done : own.start]).isspace() else done
        if cut and min(len(cut[-1]), own.stop - first) < 2:  # one token would be no document, so it joins its neighbour
            cut[-1] += tokens[done : own.stop]
        else:
            cut.append(tokens[first : own.stop])
        done = max(done, own.stop)
    return cut or [tokens]


def _parts(rows: Iterable[Row], summary: Summary, layout: bool) -> Iterator[Row]:
    """Each row, or the segments of a huge text."""
    for row in rows:
        summary.texts += 1
        if not isinstance(row, str):
            yield row
        elif not row.isascii() and re.search("[\ud800-\udfff]", row):
            raise HybridError(f"Text {summary.texts:,} of the corpus holds half of a surrogate pair: {row[:60]!a}.")
        else:
            yield from segments(row.strip(), SEGMENT_CHARACTERS, layout)


def _batches(parts: Iterable[tuple[int, Row]]) -> Iterator[list[tuple[int, Row]]]:
    """Each part comes after a number of the caller's, which stays with it."""
    batch, size = [], 0
    for number, part in parts:
        batch.append((number, part))
        size += len(part) + 16  # an empty text costs memory too
        if size >= BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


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
