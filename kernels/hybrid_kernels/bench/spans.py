"""Span corruption of a batch of full rows, beside a NumPy collator."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hybrid_kernels.bench.command import defaults, positive, report, users_functions, warmed
from hybrid_kernels.bench.harness import Case, Pass, ours_backend
from hybrid_kernels.bench.records import OURS
from hybrid_kernels.spans import corrupt_spans, corrupted_lengths

SIGNATURE = "function(tokens, lengths), returning T5's inputs and targets first"
SIZE = "length"
COMPILING = (OURS,)
FIRST_SENTINEL, EOS, VOCABULARY = 32099, 1, 16000  # generated tokens stay clear of the sentinels of any length


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--batch", type=positive, default=256, help="rows (default: %(default)s)")
    parser.add_argument("--lengths", type=positive, nargs="+", help="tokens a row (default: 568, which gives 512)")


def run(args: argparse.Namespace) -> None:
    report("spans", SIZE, warmed(cases(args), COMPILING, args), args)


def cases(args: argparse.Namespace) -> list[Callable[[], Case]]:
    defaults(args, lengths=([568], [568]))
    if not all(2 <= length <= 300_000 for length in args.lengths):
        raise ValueError(f"--lengths must be from 2 to 300,000, not {args.lengths}")
    users_functions(args.against)
    return [partial(_case, length, args) for length in args.lengths]


def _case(length: int, args: argparse.Namespace) -> Case:
    others = users_functions(args.against)
    on_host = torch.randint(2, VOCABULARY, (args.batch, length), generator=torch.Generator().manual_seed(0))
    tokens, lengths = on_host.to(args.device), torch.full((args.batch,), length, device=args.device)

    def passes(corrupt: Callable[[], Any]) -> dict[str, Pass]:
        return {"corrupt": Pass(corrupt, lambda: share_wrong(on_host, *corrupt()[:2]), tokens=tokens.numel())}

    def numpy() -> dict[str, Pass]:
        from hybrid_kernels.bench.collator import NumpyCollator

        return passes(partial(NumpyCollator(FIRST_SENTINEL, EOS).corrupt, on_host.numpy()))

    ours = partial(corrupt_spans, sentinels=None)  # every id from VOCABULARY up is free to be one
    functions: dict[str, Callable[..., Any]] = {OURS: partial(ours, backend=ours_backend(tokens.device))}
    if ours_backend(tokens.device) == "triton":
        functions["hybrid's PyTorch path"] = partial(ours, backend="sdpa")
    contenders = {name: partial(passes, partial(f, tokens, lengths)) for name, f in (functions | others).items()}
    return Case(f"{args.batch} rows", length, {**contenders, "NumPy collator": numpy}, tolerance=0, wall_clock=True)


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
