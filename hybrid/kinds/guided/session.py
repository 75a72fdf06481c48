"""Cached decoding with both halves.

The causal model reads the fill in its own tokens, so a step waits for the device once, to learn what was written.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from hybrid.kinds.aligned.decoder import are_continued
from hybrid.kinds.aligned.tree_session import start_aligned
from hybrid.kinds.guided.expectations import Expectations
from hybrid.kinds.guided.network import GuidedNetwork
from hybrid.kinds.guided.reading import Reading
from hybrid.runtime.prefix_tree import PrefixTrees, Tree
from hybrid.runtime.runtime import Runtime
from hybrid.runtime.transfer import send

FORGET_AT = 1024  # slots of a text's tree beyond those that its beams read, which are of beams that were dropped


class GuidedSession:
    def __init__(
        self, runtime: Runtime[GuidedNetwork], sources: Sequence[Sequence[int]], beams: int, steps: int
    ) -> None:
        network = self.network = runtime.network
        self.beams, self.continuing = beams, are_continued(sources, network.mask)
        # The mixing reads Python's values, so it stays out of the aligned decoder's step, which may be replayed.
        self.aligned = start_aligned(runtime, sources, beams, steps, lambda hidden, _: hidden)
        self.causal_cache = PrefixTrees(runtime, network.causal.decoder, len(sources), room=beams * steps)
        self.sources = list(range(len(sources)))  # those that are still being written
        self.ended: dict[int, PrefixTrees] = {}  # the causal caches of the others
        self.readings = [each for source in sources for each in [Reading.start(network.vocabularies, source)] * beams]
        self.expectations: Expectations | None = None  # of the last step, whose rows are `parents` of the readings
        self.parents: Sequence[int] = range(len(self.readings))

    def step(self, tokens: Tensor | None) -> Tensor:
        written = []
        if tokens is not None and self.expectations is not None:
            written = self.expectations.fetch(send(self.parents, tokens.device), tokens)
        hidden = self.aligned.step(tokens)  # a GPU runs it while the text is tokenised
        for row, (token, expected, causal) in enumerate(written):
            reading = self.readings[row]
            if token == self.network.end:
                self.readings[row] = reading.next_blank()
            else:
                self.readings[row] = reading.write(token).expecting(reading.left_pending(token, expected, causal))
        nodes = [self.nodes(text) for text in range(len(self.causal_cache.trees))]
        halves = self.network.halves(hidden, self.causal_cache.states(nodes))
        self.expectations, self.parents = halves.expectations, range(len(self.readings))
        logprobs, end = self.network.mix(hidden, halves, self.readings)
        return logprobs if self.continuing else torch.cat([logprobs, end[:, None]], 1)

    def nodes(self, text: int) -> list[int]:
        trees, readings = self.causal_cache.trees, self.readings[text * self.beams :][: self.beams]
        if len(trees[text].tokens) > FORGET_AT + sum(len(reading.tokens) for reading in readings):
            trees[text] = Tree()
        return [trees[text].add(reading.tokens)[-1] for reading in readings]

    def select(self, rows: Sequence[int]) -> None:
        texts = list(dict.fromkeys(row // self.beams for row in rows))
        self.aligned.select(rows)
        if self.causal_cache.runtime.on_engine:
            ending = [(text, source) for text, source in enumerate(self.sources) if text not in texts]
            self.ended |= {source: self.causal_cache.alone(text, copy=True) for text, source in ending}
        self.causal_cache.keep(texts)
        self.sources = [self.sources[text] for text in texts]
        self.beams = len(rows) // len(texts)
        self.readings, self.parents = [self.readings[row] for row in rows], [self.parents[row] for row in rows]

    def causal_caches(self) -> dict[int, PrefixTrees]:
        """By source. The session can't go on afterwards."""
        return self.ended | {source: self.causal_cache.alone(at, copy=False) for at, source in enumerate(self.sources)}
