"""Attention with masks and T5's bias, beside eager PyTorch, SDPA, FlexAttention, FlashAttention and TurboT5."""

import argparse
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path

import torch
from torch import Tensor

from hybrid_kernels.attention import attention, prepare_bias, prepare_mask, tiles
from hybrid_kernels.bench.command import Benchmark, ByDevice, Option, kernel_options, positive, share, users_functions
from hybrid_kernels.bench.harness import (
    FORWARD,
    TOLERANCES,
    TRAINING,
    Case,
    Pass,
    Unsupported,
    ours_backend,
    relative_error,
)
from hybrid_kernels.bench.peers import FLEX, WITHOUT_DROPOUT, Attend, peers
from hybrid_kernels.bench.problem import FEATURES, MASKS, Problem, parse_features
from hybrid_kernels.bench.records import OURS
from hybrid_kernels.bench.tune import tune

LENGTHS = ByDevice([512, 1024, 2048, 4096, 8192], [512, 2048])
NEW_MASK = "new mask, forward+backward"

_problem = lru_cache(maxsize=1)(Problem)  # a case's contenders share it


class Attention(Benchmark):
    size, counts_flops, compiling = "length", True, (FLEX, OURS)
    options = (
        Option("--masks", ["none", "packed+bias"], f"cases, each joining any of none, {', '.join(FEATURES)} with '+'"),
        Option("--lengths", LENGTHS, "keys a row; with --tune, the default is 2048"),
        Option("--queries", help="queries a row, as in decoding (default: as many as keys)", type=positive),
        Option("--tokens", ByDevice(16384, 2048), "keys a batch"),
        Option("--heads", ByDevice(12, 4)),
        Option("--head-size", 64),
        Option("--dropout", 0.0, "in every case (default: 0.1 where a case's name has dropout)", type=share),
        Option("--document", 256, "mean length of a packed document"),
        Option("--tune", help="find this GPU's tile sizes", type=Path, nargs="?", const="tiles.json", metavar="FILE"),
        Option("--tune-minutes", 6, "when the search stops"),
        *kernel_options("function(q, k, v, mask=, bias=, dropout=), like hybrid_kernels.attention"),
    )

    def __init__(self, args: argparse.Namespace) -> None:
        if args.tune and args.lengths is LENGTHS:
            args.lengths = [2048]
        super().__init__(args)
        for name in args.masks:
            parse_features(name)
        if args.queries and args.queries > min(args.lengths):
            raise ValueError(f"--queries can't be more than the shortest of --lengths, {min(args.lengths)}")
        if ours_backend(self.device) == "triton":  # for the record, as a file of tuned sizes may be in use
            where = self.device, self.dtype, args.head_size
            entries = [tiles.entry(kernel, *where, masked) for masked in (False, True) for kernel in tiles.KERNELS]
            args.tiles = {entry: tiles.lookup(entry) for entry in entries}

    def cases(self) -> Iterator[Case]:
        others = {label: partial(_like_ours, each) for label, each in users_functions(self.args.against).items()}
        ways: dict[str, Callable[[Problem], Attend]] = {OURS: ours, **peers(self.device), **others}
        for name in self.args.masks:
            for length in self.args.lengths:
                contenders = {label: partial(self._passes, name, length, way) for label, way in ways.items()}
                yield Case(name, length, contenders, TOLERANCES[self.dtype])

    def _problem(self, name: str, length: int) -> Problem:
        args = self.args
        shape = max(args.tokens // length, 1), args.heads, args.queries or length, length, args.head_size
        return _problem(name, shape, args.document, self.dtype, self.device)

    def _passes(self, name: str, length: int, way: Callable[[Problem], Attend]) -> dict[str, Pass]:
        return passes(self._problem(name, length), way, self.args.dropout)

    def run(self) -> None:
        if self.args.tune:
            self._tune(self.args.tune, self.args.lengths)
        else:
            super().run()

    def _tune(self, out: Path, lengths: list[int]) -> None:
        if self.args.device != "cuda":
            raise ValueError("--tune times the Triton kernels, so it needs a GPU")
        groups: dict[bool, list[str]] = {}  # calls with a mask have entries of their own
        for name in self.args.masks:
            groups.setdefault(not parse_features(name).isdisjoint(MASKS), []).append(name)
        best: dict[str, tiles.Tile] = {}
        for masked, names in groups.items():
            q = self._problem(names[0], lengths[0]).q
            problems = [self._passes(name, length, ours) for name in names for length in lengths]
            makers = [partial(self._passes, name, lengths[0], ours) for name in names]
            best |= tune(problems, q, 60 * self.args.tune_minutes / len(groups), masked, makers)
        out.parent.mkdir(parents=True, exist_ok=True)
        tiles.save(out, best)
        print(f"Wrote {out}. To use these sizes, set {tiles.VARIABLE}={out.resolve()}")


def _like_ours(function: Callable[..., Tensor], problem: Problem) -> Attend:
    """The mask's plan and the bias's values are made ahead, as a model makes them and as the peers' are."""
    mask, backend = problem.mask(), ours_backend(problem.device)
    if mask is not None:
        mask = prepare_mask(mask, problem.queries, problem.keys, problem.size, problem.q.dtype, backend)
    # On a CPU a bias keeps what was derived from it for one grad mode, and the passes take turns.
    biases = [None if bias is None else prepare_bias(bias, backend) for bias in (problem.bias(), problem.bias())]

    def call(dropout: float) -> Tensor:
        bias = biases[torch.is_grad_enabled()]
        return function(problem.q, problem.k, problem.v, mask=mask, bias=bias, dropout=dropout)

    def call_anew(dropout: float) -> Tensor:
        return function(problem.q, problem.k, problem.v, mask=problem.mask(), bias=problem.bias(), dropout=dropout)

    return Attend(call, call_anew=call_anew if problem.masks or problem.table is not None else None)


def ours(problem: Problem) -> Attend:
    return _like_ours(partial(attention, backend=ours_backend(problem.device)), problem)


def passes(problem: Problem, way: Callable[[Problem], Attend], dropout: float) -> dict[str, Pass]:
    """Answers are checked without dropout, and on the last head."""
    dropout = dropout or problem.dropout
    if dropout and way in WITHOUT_DROPOUT:
        raise Unsupported("has no dropout")
    attend = way(problem)
    leaves = problem.leaves if attend.bias is None else [*problem.leaves[:3], attend.bias]

    @torch.no_grad()
    def forward(dropout: float) -> list[Tensor]:
        return [attend.call(dropout)]

    def train(dropout: float, call: Callable[[float], Tensor] = attend.call) -> list[Tensor]:
        out = call(dropout)
        return [out, *torch.autograd.grad(out, leaves, problem.upstream)]

    def train_anew() -> list[Tensor]:
        if attend.prepare:
            attend.prepare()
        return train(dropout, attend.call_anew or attend.call)

    def error(compute: Callable[[float], list[Tensor]]) -> float:
        results = compute(0.0)
        if attend.bias is not None and len(results) > 1:
            [results[-1]] = torch.autograd.grad(attend.bias, problem.leaves[-1], results[-1], retain_graph=True)
        return relative_error((x[:, -1:] for x in results), problem.exact[: len(results)])

    flops = 4.0 * problem.visible_pairs * problem.size
    timed = {
        FORWARD: Pass(partial(forward, dropout), partial(error, forward), attend.setting, flops=flops),
        TRAINING: Pass(partial(train, dropout), partial(error, train), attend.setting, flops=3.5 * flops),
    }
    if attend.prepare or attend.call_anew:
        timed[NEW_MASK] = Pass(train_anew, partial(error, train), attend.setting, capturable=False)
    return timed
