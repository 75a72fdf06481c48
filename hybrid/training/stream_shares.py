"""The processes of a cluster divide the work on a stream: each reads some of its files, and tokenises some rows.

They exchange the results, which are small beside a step's gradients. So every process sees the stream that one process
would, and a run resumes on any number of them. All must call these functions at the same points.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from hybrid.errors import HybridError
from hybrid.text.files import OnFile
from hybrid.text.tokenizer import Tokenizer
from hybrid.training.cluster import Cluster
from hybrid.training.corpus import Summary, documents_of
from hybrid.training.settings import Settings
from hybrid.training.sources import OnBroken, Row

AHEAD = 1 << 18  # characters of each lane that are read before they are needed

ReadFiles = Callable[[list[Path], OnBroken, OnFile], Iterator[Row]]
# What happens as a lane is read. It is passed on in order, so that each process meets a fault at the same row.
Event = tuple[Literal["row", "broken", "file", "error", "end"], Row | HybridError | None]


def read_in_shares(
    lanes: Sequence[list[Path]], read: ReadFiles, on_broken: OnBroken, on_file: OnFile, cluster: Cluster
) -> list[Iterator[Row]]:
    """The rows of each lane of files. Only one process opens a lane."""
    if cluster.size == 1:
        return [read(lane, on_broken, on_file) for lane in lanes]
    waiting: list[deque[Event]] = [deque() for _ in lanes]
    own = {number: _events(lanes[number], read) for number in range(cluster.rank, len(lanes), cluster.size)}

    def read_ahead() -> dict[int, list[Event]]:
        return {number: _next(events, AHEAD - sum(map(_size, waiting[number]))) for number, events in own.items()}

    def rows(queue: deque[Event]) -> Iterator[Row]:
        while True:
            if not queue:
                for share in cluster.on_each(read_ahead):
                    for number, events in share.items():
                        waiting[number] += events
            kind, value = queue.popleft()
            if isinstance(value, HybridError):
                raise value
            if value is None:
                return
            if kind == "row":
                yield value
            else:
                (on_broken if kind == "broken" else on_file)(str(value))

    return list(map(rows, waiting))


def tokenise_in_shares(
    rows: list[Row], tokenizer: Tokenizer, settings: Settings, summary: Summary, cluster: Cluster
) -> list[list[int]]:
    """As `documents_of`. Each process tokenises one slice of the rows."""

    def own_share() -> tuple[list[list[int]], Summary]:
        start, end = (len(rows) * rank // cluster.size for rank in (cluster.rank, cluster.rank + 1))
        counts = Summary(texts=summary.texts + start)  # so that an error gives a text's true number
        documents = documents_of(rows[start:end], tokenizer, settings, counts)
        counts.texts = end - start
        return documents, counts

    shares = cluster.on_each(own_share)
    for _, counts in shares:
        summary.add(counts)
    return [document for documents, _ in shares for document in documents]


def _events(lane: list[Path], read: ReadFiles) -> Iterator[Event]:
    notes: list[Event] = []
    last: Event = "end", None
    try:
        for row in read(lane, lambda fault: notes.append(("broken", fault)), lambda way: notes.append(("file", way))):
            yield from notes
            notes.clear()
            yield "row", row
    except HybridError as error:
        last = "error", error
    yield from [*notes, last]


def _next(events: Iterator[Event], room: int) -> list[Event]:
    taken = []
    while room > 0 and (event := next(events, None)):
        taken.append(event)
        room -= _size(event)
    return taken


def _size(event: Event) -> int:
    _, value = event
    return 64 + (0 if value is None or isinstance(value, HybridError) else len(value))
