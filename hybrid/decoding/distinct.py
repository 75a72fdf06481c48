"""Run a step once for all the rows that have written the same tokens."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hybrid.decoding.session import Session


class DistinctRows:
    """A session over another, whose `select` takes any number of rows for each source, up to its first.

    All of a source's beams start alike, draws often share their first words, and a search with few live beams repeats
    them. On a CPU a step's time goes by its rows. A source's distinct rows come first, so they are the same rows alone
    and in a batch.
    """

    def __init__(self, session: Session, sources: int, beams: int) -> None:
        session.select(range(0, sources * beams, beams))
        self.session, self.width = session, 1
        self.places = [row // beams for row in range(sources * beams)]  # of each row, among the other session's

    def step(self, tokens: Tensor | None) -> Tensor:
        if tokens is not None:
            tokens = self._merge(list(zip(self.places, tokens.tolist(), strict=True)))
        scores = self.session.step(tokens)
        return scores if self.places == list(range(len(scores))) else scores.index_select(0, torch.tensor(self.places))

    def select(self, rows: Sequence[int]) -> None:
        self.places = [self.places[row] for row in rows]

    def _merge(self, moves: list[tuple[int, int]]) -> Tensor:
        """Select a row for each distinct pair of a place and a token, and give their tokens."""
        by_source: dict[int, list[tuple[int, int]]] = {}
        for place, token in dict.fromkeys(moves):
            by_source.setdefault(place // self.width, []).append((place, token))
        self.width = max(map(len, by_source.values()))
        run = [move for own in by_source.values() for move in (own * self.width)[: self.width]]
        self.places = list(map(run.index, moves))
        places, tokens = zip(*run, strict=True)
        self.session.select(places)
        return torch.tensor(tokens)
