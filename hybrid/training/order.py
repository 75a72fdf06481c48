"""Which documents a step gets, and which are held out. It is all a function of the seed and a position."""

import hashlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hybrid.training.corpus import Documents

BLOCK, SCAN = 1024, 2**20  # documents that are shuffled at once, and searched at once
MOST_HELD_OUT = 0.05
ENOUGH_FILES = 20  # to hold out whole ones; and as many are held out, where the corpus can spare them

# A document is whatever the run's objective takes, and its `len` is its tokens.
Indexed = Documents | Sequence[Any]


class Batch(NamedTuple):
    documents: list[Any]
    seeds: list[int]

    @property
    def tokens(self) -> int:
        return sum(map(len, self.documents))


def derive(*parts: int | str) -> int:
    """A 63-bit seed from any numbers and labels, the same on every machine."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "little") >> 1


def permute(indices: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Where a shuffle of `range(size)` sends `indices`, without holding the shuffle in memory.

    A Feistel network permutes the next even power of two; what lands outside the range goes round again.
    """
    bits = (size - 1).bit_length()
    half = np.uint64(max(4, math.ceil(bits / 2)))
    low = (np.uint64(1) << half) - np.uint64(1)
    keys = [np.uint64(derive(seed, turn)) for turn in range(6)]
    values = indices.astype(np.uint64)
    outside = np.ones(len(values), bool)
    while outside.any():
        left, right = values[outside] >> half, values[outside] & low
        for key in keys:
            mixed = (right + key) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
            left, right = right, left ^ (mixed >> (np.uint64(64) - half))
        values[outside] = (left << half) | right
        outside = values >= size
    return values.astype(np.int64)


def sample(documents: "Documents | Part", tokens: int) -> Batch:
    """As many documents as fit in `tokens`. No run's seed changes them or their blanks, so losses compare."""
    chosen, total = [], 0
    for start in range(0, len(documents), BLOCK):
        indices = _ranked(documents, np.arange(start, min(start + BLOCK, len(documents))))
        totals = total + np.cumsum(documents.lengths(indices))
        chosen += indices[totals <= tokens].tolist()
        if (total := totals[-1]) > tokens:
            break
    return Batch([documents[index] for index in chosen], [derive("held out", rank) for rank in range(len(chosen))])


def spare_tokens(documents: Documents) -> int:
    return int(MOST_HELD_OUT * documents.summary.tokens)


def hold_out(documents: Documents, tokens: int) -> Batch:
    """A sample that training can spare: none, when the corpus is tiny."""
    held = sample(documents, min(tokens, spare_tokens(documents)))
    return held if len(held.documents) > 1 else Batch([], [])


def spare_files(sizes: Sequence[int], least: int) -> list[int]:
    """Which files to hold out, given their sizes. None, unless two or more can be spared that come near to `least`."""
    room, chosen, total = MOST_HELD_OUT * sum(sizes), list[int](), 0
    if least and np.count_nonzero(sizes) >= ENOUGH_FILES:
        for file in permute(np.arange(len(sizes)), len(sizes), derive("files")).tolist():
            if (len(chosen) < ENOUGH_FILES or total < least) and 0 < sizes[file] <= room - total:
                chosen.append(file)
                total += sizes[file]
    return sorted(chosen) if len(chosen) > 1 and total >= min(least, room) / 2 else []


class Part:
    """The documents of some of a corpus's files."""

    def __init__(self, documents: Documents, files: Sequence[int] | np.ndarray) -> None:
        self.documents, self.starts = documents, documents.file_bounds[files]
        self.before = np.cumsum([0, *np.diff(documents.file_bounds)[files]])  # how many documents, for each file

    def __len__(self) -> int:
        return int(self.before[-1])

    def __getitem__(self, index: int) -> list[int]:
        return self.documents[int(self.in_corpus(np.asarray(index)))]

    def lengths(self, indices: np.ndarray) -> np.ndarray:
        return self.documents.lengths(self.in_corpus(indices))

    def indices(self) -> np.ndarray:
        """Where all its documents are in the corpus."""
        return self.in_corpus(np.arange(len(self)))

    def in_corpus(self, indices: np.ndarray) -> np.ndarray:
        file = np.searchsorted(self.before, indices, "right") - 1
        return self.starts[file] + indices - self.before[file]


def first_ranks(documents: Documents, count: int) -> np.ndarray:
    """Where the documents of a `sample` are in their corpus."""
    return _ranked(documents, np.arange(count))


def never_trained_on(documents: Documents, held: Batch, withheld: np.ndarray) -> Batch:
    """Those of the held-out documents that the corpus repeats only among the `withheld`. A repeat flatters a model."""
    unseen, outlines = set(map(tuple, held.documents)), np.unique(documents.outlines(withheld))
    for start in range(0, len(documents) if unseen else 0, SCAN):
        indices = np.arange(start, min(start + SCAN, len(documents)))
        for index in np.setdiff1d(indices[np.isin(documents.outlines(indices), outlines)], withheld):
            unseen.discard(tuple(documents[index]))
    kept = [at for at, document in enumerate(held.documents) if tuple(document) in unseen]
    return Batch([held.documents[at] for at in kept], [held.seeds[at] for at in kept])


def _ranked(documents: Indexed | Part, ranks: np.ndarray) -> np.ndarray:
    """One fixed shuffle of the corpus. Its first documents are the ones held out."""
    return permute(ranks, len(documents), derive("ranks"))


class Shuffled:
    """The corpus less its first `held` documents, in a new order each epoch, without end."""

    ended = False
    bookmark = None  # `position` is all that it needs to resume

    def __init__(self, documents: Indexed | Part, held: int, seed: int, position: int = 0) -> None:
        self.documents, self.held, self.seed, self.position = documents, held, seed, position
        self._indices = self._walk(position)

    def take(self, tokens: int) -> Batch:
        """The next documents, until they hold `tokens`. There is always one."""
        batch = Batch([], [])
        while tokens > 0 or not batch.documents:
            batch.documents.append(self.documents[next(self._indices)])
            batch.seeds.append(derive(self.seed, "document", self.position))
            tokens -= len(batch.documents[-1])
            self.position += 1
        return batch

    def _walk(self, position: int) -> Iterator[int]:
        size = len(self.documents) - self.held
        first_epoch, first = divmod(position, size)
        for epoch in itertools.count(first_epoch):
            for start in range(first if epoch == first_epoch else 0, size, BLOCK):
                ranks = permute(np.arange(start, min(start + BLOCK, size)), size, derive(self.seed, "epoch", epoch))
                yield from _ranked(self.documents, self.held + ranks).tolist()
