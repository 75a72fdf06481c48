"""Span corruption of a batch of full rows, beside a NumPy collator."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hybrid_kernels.bench.command import Benchmark, Option, kernel_options, users_functions
from hybrid_kernels.bench.harness import Case, Pass, ours_backend
from hybrid_kernels.bench.records import OURS
from hybrid_kernels.spans import corrupt_spans, corrupted_lengths

FIRST_SENTINEL, EOS, VOCABULARY = 32099, 1, 16000  # generated tokens stay clear of the sentinels of any length


class Spans(Benchmark):
    size, compiling = "length", (OURS,)
    options = (
        Option("--batch", 256, "rows"),
        Option("--lengths", [568], "tokens a row, of which 568 give a source of 512"),
        *kernel_options("function(tokens, lengths), returning T5's inputs and targets first"),
    )

    def cases(self) -> Iterator[Case]:
        if not all(2 <= length <= 300_000 for length in self.args.lengths):
            raise ValueError(f"--lengths must be from 2 to 300,000, not {self.args.lengths}")
        ours = partial(corrupt_spans, sentinels=None)  # every id from VOCABULARY up is free to be one
        functions: dict[str, Callable[..., Any] | None] = {OURS: partial(ours, backend=ours_backend(self.device))}
        if ours_backend(self.device) == "triton":
            functions["hybrid's PyTorch path"] = partial(ours, backend="sdpa")
        functions |= {**users_functions(self.args.against), "NumPy collator": None}
        for length in self.args.lengths:
            contenders = {name: partial(self._passes, length, function) for name, function in functions.items()}
            yield Case(f"{self.args.batch} rows", length, contenders, wall_clock=True)

    def _passes(self, length: int, function: Callable[..., Any] | None) -> dict[str, Pass]:
        """With no `function`, the collator's, whose rows stay on the host."""
        tokens = torch.randint(2, VOCABULARY, (self.args.batch, length), generator=torch.Generator().manual_seed(0))
        if function:
            corrupt = partial(function, tokens.to(self.device), torch.full((len(tokens),), length, device=self.device))
        else:
            from hybrid_kernels.bench.collator import NumpyCollator

            corrupt = partial(NumpyCollator(FIRST_SENTINEL, EOS).corrupt, tokens.numpy())
        return {"corrupt": Pass(corrupt, lambda: share_wrong(tokens, *corrupt()[:2]), tokens=tokens.numel())}


def share_wrong(tokens: Tensor, inputs: Any, targets: Any) -> float:
    """The share of rows that haven't T5's lengths, or whose spans, put back, don't give the tokens."""

    def right(text: list[int], source: list[int], target: list[int]) -> bool:
        spans: dict[int, list[int]] = {}
        span: list[int] = []
        for token in target[:-1]:
            if token >= VOCABULARY:
                spans[token] = span = []
            else:
                span.append(token)
        restored = [token for piece in source for token in spans.get(piece, [piece])]
        return restored == [*text, EOS] and (len(source), len(target)) == corrupted_lengths(len(text))

    rows = zip(tokens.tolist(), inputs.tolist(), targets.tolist(), strict=True)
    return sum(not right(*row) for row in rows) / len(tokens)
