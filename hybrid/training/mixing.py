"""Several corpora in one run, each giving its share of the tokens."""

from collections.abc import Sequence
from typing import Any

from hybrid.training.order import Batch, Shuffled
from hybrid.training.streaming import StreamedCorpus


class Mixed:
    """Each document comes from the corpus that is furthest below its share, so the shares hold within every step.

    A corpus that runs out starts its next epoch. The mix ends with the first stream that can't start again.
    """

    def __init__(
        self, corpora: Sequence[Shuffled | StreamedCorpus], weights: Sequence[float], given: Sequence[int]
    ) -> None:
        """`given` has the tokens that each corpus has given so far."""
        self.corpora, self.weights, self.given = corpora, weights, list(given)

    @property
    def ended(self) -> bool:
        return any(corpus.ended for corpus in self.corpora)

    @property
    def position(self) -> int:
        return sum(corpus.position for corpus in self.corpora)

    @property
    def bookmark(self) -> dict[str, Any]:
        return {"given": list(self.given), "places": [(corpus.position, corpus.bookmark) for corpus in self.corpora]}

    def take(self, tokens: int) -> Batch:
        """The next documents, until they hold `tokens` or the mix has ended."""
        batch = Batch([], [])
        while not self.ended and (tokens > 0 or not batch.documents):
            behind = min(range(len(self.corpora)), key=lambda number: self.given[number] / self.weights[number])
            [document], [seed] = self.corpora[behind].take(1)
            batch.documents.append(document)
            batch.seeds.append(seed)
            self.given[behind] += len(document)
            tokens -= len(document)
        return batch
