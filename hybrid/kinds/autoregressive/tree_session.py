"""Decoding with a causal model on the CPU engine, where its prompts and beams share one tree of keys and values."""

from collections.abc import Sequence

from torch import Tensor

from hybrid.kinds.autoregressive.network import AutoregressiveNetwork
from hybrid.runtime.prefix_tree import ROOT, PrefixTrees
from hybrid.runtime.runtime import Runtime


class TreeSession:
    def __init__(
        self,
        runtime: Runtime[AutoregressiveNetwork],
        prefixes: Sequence[Sequence[int]],
        beams: int,
        steps: int,
        learned: Tensor | None = None,
    ) -> None:
        """A lone prompt may follow `learned` keys and values."""
        network = runtime.network
        self.head, self.beams = network.head, beams
        self.cache = PrefixTrees(runtime, network.decoder, len(prefixes), fewest_rows=min(beams, 2), room=beams * steps)
        root = ROOT if learned is None else self.cache.start_with(learned)
        prompts = zip(self.cache.trees, prefixes, strict=True)
        self.nodes = [node for tree, each in prompts for node in tree.add(each or [network.first], root)[-1:] * beams]

    def step(self, tokens: Tensor | None) -> Tensor:
        for row, token in enumerate(() if tokens is None else tokens.tolist()):
            [self.nodes[row]] = self.cache.trees[row // self.beams].add([token], self.nodes[row])
        by_text = [self.nodes[first : first + self.beams] for first in range(0, len(self.nodes), self.beams)]
        return self.head(self.cache.states(by_text))

    def select(self, rows: Sequence[int]) -> None:
        self.nodes = [self.nodes[row] for row in rows]
        self.cache.keep([row // self.beams for row in rows[:: self.beams]])
