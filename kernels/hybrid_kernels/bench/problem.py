"""One attention problem: its tensors, its mask in each contender's terms, and its answer in fp64."""

import functools
import itertools
import math
import operator
import random
from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from hybrid_kernels.attention import Mask, RelativeBias

MASKS = ("causal", "prefix", "window", "padding", "packed")
FEATURES = (*MASKS, "bias", "frozen", "dropout")  # "frozen" is a bias whose table takes no gradient
BUCKETS, MAX_DISTANCE, RADIUS, DROPOUT = 32, 128, 64, 0.1


def parse_features(name: str) -> frozenset[str]:
    """The parts of a name such as "packed+causal+bias"."""
    features = frozenset(name.split("+")) - {"none"}
    if not features <= set(FEATURES):
        raise ValueError(f"--masks joins any of none, {', '.join(FEATURES)} with '+', unlike {name!r}")
    return features


def document_lengths(total: int, mean: int, draw: random.Random) -> list[int]:
    """Log-normal lengths, as real documents roughly have, with the last cut to fit."""
    lengths: list[int] = []
    while (room := total - sum(lengths)) > 0:
        lengths.append(min(math.ceil(draw.lognormvariate(math.log(mean) - 0.32, 0.8)), room))
    return lengths


class Problem:
    """`shape` is B, H, Lq, Lk and D. The queries stand at the last Lq keys."""

    def __init__(
        self, name: str, shape: tuple[int, int, int, int, int], document: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        self.batch, self.heads, self.queries, self.keys, self.size = shape
        features = parse_features(name)
        self.masks, self.device = features & set(MASKS), device
        self.dropout = DROPOUT if "dropout" in features else 0.0

        torch.manual_seed(0)
        # Tokens lie before heads in memory, as they do in a model.
        self.q, self.k, self.v, self.upstream = (
            torch.randn(self.batch, length, self.heads, self.size, dtype=dtype, device=device).transpose(1, 2)
            for length in (self.queries, self.keys, self.keys, self.queries)
        )
        self.table = torch.randn(BUCKETS, self.heads, device=device) if features & {"bias", "frozen"} else None
        self.learns_bias = self.table is not None and "frozen" not in features
        self.bidirectional = "causal" not in features
        self.leaves = [x.requires_grad_() for x in (self.q, self.k, self.v)]
        if self.table is not None and self.learns_bias:
            self.leaves.append(self.table.requires_grad_())

        draw = random.Random(0)
        self.documents = [document_lengths(self.keys, document, draw) for _ in range(self.batch)]
        self.ids = torch.stack([torch.repeat_interleave(torch.tensor(row)).int() for row in self.documents]).to(device)
        self.lengths = torch.tensor([draw.randint(-(-self.keys // 2), self.keys) for _ in self.ids], device=device)
        self.prefixes = self.lengths // 2

    def mask(self) -> Mask | None:
        queries, keys, device = self.queries, self.keys, self.device
        makers = {
            "causal": lambda: Mask.causal(queries, keys, device),
            "prefix": lambda: Mask.prefix(self.prefixes, queries, keys),
            "window": lambda: Mask.window(queries, RADIUS, keys, device),
            "padding": lambda: Mask.padding(self.lengths),
            "packed": lambda: Mask.documents(self.ids[:, -queries:], None if queries == keys else self.ids),
        }
        parts = [makers[name]() for name in MASKS if name in self.masks]
        return functools.reduce(operator.and_, parts) if parts else None

    def bias(self) -> RelativeBias | None:
        return None if self.table is None else RelativeBias(self.table, self.bidirectional, MAX_DISTANCE)

    def sees(self, row: Tensor, query: Tensor, key: Tensor) -> Tensor:
        """The same mask as a predicate on indices, which is FlexAttention's form."""
        place = query + (self.keys - self.queries)
        visible = key >= 0
        if "causal" in self.masks:
            visible = visible & (key <= place)
        if "prefix" in self.masks:
            visible = visible & ((key <= place) | (key < self.prefixes[row]))
        if "window" in self.masks:
            visible = visible & ((key - place).abs() <= RADIUS)
        if "padding" in self.masks:
            visible = visible & (key < self.lengths[row])
        if "packed" in self.masks:
            visible = visible & (self.ids[row, place] == self.ids[row, key])
        return visible

    def dense_mask(self, queries: slice = slice(None)) -> Tensor:
        """Bool [B or 1, Lq or 1, Lk]."""
        row, query, key = (torch.arange(n, device=self.device) for n in (self.batch, self.queries, self.keys))
        return self.sees(row[:, None, None], query[None, queries, None], key[None, None])

    def bias_by_diagonal(self, table: Tensor) -> Tensor:
        """[H, Lq + Lk − 1]: the bias of query i and key j stands at j − i + Lq − 1."""
        diagonals = torch.arange(self.queries + self.keys - 1, device=self.device)
        buckets = RelativeBias(table, self.bidirectional, MAX_DISTANCE).buckets(diagonals[:1], diagonals, self.keys - 1)
        return table.T[:, buckets[0, 0]]

    def dense_bias(self, table: Tensor, queries: slice = slice(None)) -> Tensor:
        """[1, H, Lq, Lk]."""
        return self.bias_by_diagonal(table).flip(1).unfold(1, self.keys, 1)[None, :, queries].flip(3)

    def _query_blocks(self) -> Iterator[slice]:
        step = max(2**26 // (self.batch * self.keys), 1)
        return (slice(start, start + step) for start in range(0, self.queries, step))

    @cached_property
    def visible_pairs(self) -> int:
        """Over all rows and heads."""
        shapes = ((block, (self.batch, len(range(self.queries)[block]), self.keys)) for block in self._query_blocks())
        return self.heads * sum(int(self.dense_mask(block).expand(shape).sum()) for block, shape in shapes)

    def cumulative_lengths(self) -> tuple[Tensor, int]:
        """The documents' bounds with all rows laid end to end, and the longest one's length."""
        lengths = list(itertools.chain.from_iterable(self.documents))
        return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device=self.device), max(lengths)

    @cached_property
    def exact(self) -> list[Tensor]:
        """The last head's output and gradients in fp64, a block of queries at a time, so that any length fits."""
        with torch.enable_grad():
            q, k, v, *table = leaves = [x[:, -1:].detach().double().requires_grad_() for x in self.leaves]
            if self.table is not None and not self.learns_bias:
                table = [self.table[:, -1:].double()]
            outs = []
            for block in self._query_blocks():
                scores = q[:, :, block] @ k.mT / math.sqrt(self.size)
                if table:
                    scores = scores + self.dense_bias(table[0], block)
                visible = self.dense_mask(block)[:, None]
                out = (scores.masked_fill(~visible, -1e30).softmax(-1) * visible) @ v
                out.backward(self.upstream[:, -1:, block].double())
                outs.append(out.detach())
        return [torch.cat(outs, 2), *(leaf.grad for leaf in leaves if leaf.grad is not None)]
