"""A corpus that is read and tokenised as the run needs it, and is never cached."""

import copy
import itertools
import json
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from hybrid.errors import HybridError
from hybrid.text.files import Corpus, OnFile
from hybrid.text.tokenizer import Tokenizer
from hybrid.training.checksums import short_digest
from hybrid.training.cluster import join
from hybrid.training.corpus import Summary, broken_counter
from hybrid.training.order import Batch, derive
from hybrid.training.report import Report
from hybrid.training.settings import Settings
from hybrid.training.sources import OnBroken, Row, files_of, read_rows
from hybrid.training.stream_order import CHARACTERS_A_TOKEN, can_shuffle, characters, interleaved, shuffled
from hybrid.training.stream_shares import read_in_shares, tokenise_in_shares

STREAM = "a stream that starts as"  # in a run's record, before the digest of its first document
MOST_EMPTY_ROWS = 1_000_000  # in a row, after which an endless stream is taken to hold no text


@dataclass
class Bookmark:
    """Where the next document is: in the block of rows that starts after `rows`."""

    epoch: int = 0
    rows: int = 0
    source_state: Any = None  # the source's own `state_dict()` at that block, if it has one
    taken: int = 0  # documents of that block
    block_digest: str = ""


class StreamedCorpus:
    """Its first documents are `held_out`. At its end it starts again after them, unless it can be read only once."""

    def __init__(self, corpus: Corpus, tokenizer: Tokenizer, settings: Settings, report: Report) -> None:
        self.corpus, self.tokenizer, self.settings, self.report = corpus, tokenizer, settings, report
        self.summary, self.position, self._cluster = Summary(), 0, join()
        self.shuffles = settings.shuffle and can_shuffle(corpus) and not _keeps_state(corpus)
        self._fixed_rows = math.inf  # at the start, whose order no seed or epoch changes, since they are held out
        self._at = Bookmark()
        self._block: list[list[int]] = []
        self._block_rows: list[Row] = []
        self._open(corpus, Bookmark())

        self._next_block()
        if self.ended:
            raise HybridError("The corpus has nothing to train on: the stream gave no text of two tokens or more.")
        self.digest = f"{STREAM} {short_digest([repr(self._block[:1])])}"
        self.held_out = self.first(settings.eval_tokens if settings.eval_corpus is None else 0)
        if self.ended:
            raise HybridError(
                f"The stream ends within the {settings.eval_tokens:,} tokens that are held out. So small a corpus "
                "needn't be streamed: leave out stream, or lower eval_tokens."
            )
        self._fixed_rows = self._rows_read

    @property
    def ended(self) -> bool:
        return not self._block

    @property
    def bookmark(self) -> dict[str, Any]:
        return asdict(self._at)

    def first(self, room: int) -> Batch:
        """As many of a new stream's documents as fit in `room` tokens. No run's seed changes them or their blanks."""
        batch = Batch([], [])
        while not self.ended and (room := room - len(self._block[self._at.taken])) >= 0:
            batch.seeds.append(derive("held out", len(batch.documents)))
            batch.documents.append(self._next_document())
        return batch

    def take(self, tokens: int) -> Batch:
        """The next documents, until they hold `tokens` or the stream has ended."""
        batch = Batch([], [])
        while not self.ended and (tokens > 0 or not batch.documents):
            batch.documents.append(self._next_document())
            batch.seeds.append(derive(self.settings.seed, "document", self.position))
            tokens -= len(batch.documents[-1])
            self.position += 1
            if self.ended and not isinstance(self.corpus, Iterator):
                self._next_epoch()
        return batch

    def resume(self, position: int, bookmark: dict[str, Any] | None) -> None:
        """Go to where a saved run stood."""
        if bookmark is None:
            return
        saved, self.position = Bookmark(**bookmark), position
        if saved.source_state is not None and _keeps_state(self.corpus):
            self.report.say(f"The stream goes on from its own saved state, after row {saved.rows:,}.")
            source: Any = copy.copy(self.corpus)  # the original must still start at its start, for the next epoch
            source.__dict__ = dict(vars(source))  # a copied data set would share it
            source.load_state_dict(saved.source_state)
            self._open(source, saved)
            self._next_block()
        else:
            rows = max(saved.rows, self._rows_read)
            self.report.say(f"The run has no state of the stream's own, so its first {rows:,} rows are read again.")
            if self.shuffles and saved.epoch:  # which has another order
                self._open(self.corpus, Bookmark(saved.epoch))
                self._next_block()
            self._skip_to(saved.rows)
        if self.ended and not isinstance(self.corpus, Iterator):  # it has become shorter
            self.report.warn(f"The stream now ends before row {saved.rows:,}, where the run stopped.")
            self._at.epoch = saved.epoch
            self._next_epoch()
            if not self.ended:
                return
        if self.ended:
            raise HybridError(
                f"The stream has nothing after row {saved.rows:,}, where the run stopped. Resume with one that starts "
                "alike and is longer, or use the run's model as it is."
            )
        if saved.block_digest not in ("", self._at.block_digest):
            self.report.warn(
                "The stream doesn't go on with the rows that it had here before, as happens after a shuffle buffer. "
                "The run goes on, and some rows may be missed or repeated."
            )
        self._at.epoch, self._at.taken = saved.epoch, min(saved.taken, len(self._block) - 1)

    def _open(self, source: Corpus, at: Bookmark) -> None:
        self._source, self._opened_at, self._rows_read = source, at, at.rows

        counters = broken_counter(self.summary, self.settings), self.summary.count_file

        def read(part: Corpus, on_broken: OnBroken, on_file: OnFile) -> Iterator[Row]:
            return read_rows(part, self.tokenizer, self.settings, on_broken, on_file)

        def read_lanes(lanes: list[list[Path]]) -> list[Iterator[Row]]:
            return read_in_shares(lanes, read, *counters, self._cluster)

        def draw(row: int) -> int:
            return derive("held out", row) if row < self._fixed_rows else derive(self.settings.seed, at.epoch, row)

        if (files := files_of(source, self.settings)) is None:
            rows = read(source, *counters)
        else:
            rows = interleaved(files, read_lanes) if self.shuffles else read_lanes([files])[0]
        self._rows = shuffled(rows, self.settings, draw) if self.shuffles else rows

    def _skip_to(self, row: int) -> None:
        self._rows, self._rows_read = itertools.chain(self._block_rows, self._rows), self._at.rows
        for _ in itertools.islice(self._rows, row - self._rows_read):
            self._rows_read += 1
            if self._rows_read % 1000 == 0:
                self.report.progress(f"reading again: row {self._rows_read:,} of {row:,}", self._rows_read, row)
        self._next_block()

    def _next_document(self) -> list[int]:
        document = self._block[self._at.taken]
        self._at.taken += 1
        if self._at.taken == len(self._block):
            self._next_block()
        return document

    def _next_epoch(self) -> None:
        end = self._at
        self._at = Bookmark(end.epoch + 1)
        self._open(self.corpus, self._at)
        self._next_block()
        for _ in self.held_out.documents:
            if not self.ended:
                self._next_document()
        if self.ended:
            self._at = end
        else:
            self.report.say(f"The stream ended after {end.rows:,} rows, and starts again.")

    def _next_block(self) -> None:
        """Tokenise rows until some give a document. The block is empty only at the stream's end."""
        start = self._rows_read
        while True:
            self._at = Bookmark(self._at.epoch, self._rows_read, self._source_state())
            rows = self._block_rows = self._read_block()
            self._block = tokenise_in_shares(rows, self.tokenizer, self.settings, self.summary, self._cluster)
            if self._block or not rows:
                self._at.block_digest = short_digest([repr(self._block)]) if rows else ""
                return
            if self._rows_read - start > MOST_EMPTY_ROWS:
                raise HybridError(f"The stream gave {MOST_EMPTY_ROWS:,} empty texts in a row. Check its column.")

    def _read_block(self) -> list[Row]:
        """About one step's worth, so that the tokenizer has enough to spread over its cores."""
        rows: list[Row] = []
        room = CHARACTERS_A_TOKEN * self.settings.batch_tokens
        for row in self._rows:
            rows.append(row)
            room -= CHARACTERS_A_TOKEN + characters(row)
            if room <= 0:
                break
        self._rows_read += len(rows)
        return rows

    def _source_state(self) -> Any:
        source: Any = self._source
        if self._rows_read == self._opened_at.rows:  # until it is read, a source reports an earlier reading's state
            return self._opened_at.source_state
        if not _keeps_state(source):
            return None
        try:
            return json.loads(json.dumps(source.state_dict()))
        except TypeError:  # a checkpoint holds no pickles, so such a stream is read again instead
            return None


def _keeps_state(corpus: object) -> bool:
    """As a `datasets.IterableDataset` does."""
    return all(callable(getattr(corpus, name, None)) for name in ("state_dict", "load_state_dict"))
