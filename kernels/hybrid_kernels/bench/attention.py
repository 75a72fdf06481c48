"""Attention with masks and T5's bias, beside eager PyTorch, SDPA, FlexAttention, FlashAttention and TurboT5."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from hybrid_kernels.attention import attention, prepare_bias, prepare_mask, tiles
from hybrid_kernels.bench.command import defaults, positive, report, share, users_functions, warmed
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

SIGNATURE = "function(q, k, v, mask=, bias=, dropout=), like hybrid_kernels.attention"
SIZE = "length"
COMPILING = (FLEX, OURS)
NEW_MASK = "new mask, forward+backward"


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--masks",
        nargs="+",
        default=["none", "packed+bias"],
        help=f"cases, each joining any of none, {', '.join(FEATURES)} with '+' (default: none packed+bias)",
    )
    add("--lengths", type=positive, nargs="+", help="keys a row (default: 512 to 8192 on a GPU; 512 and 2048 on a CPU)")
    add("--queries", type=positive, help="queries a row, for cross-attention or decoding (default: as many as keys)")
    add("--tokens", type=positive, help="keys a batch (default: 16384 on a GPU, 2048 on a CPU)")
    add("--heads", type=positive, help="default: 12 on a GPU, 4 on a CPU")
    add("--head-size", type=positive, default=64, help="default: %(default)s")
    add("--dropout", type=share, default=0.0, help="in every case (default: 0.1 where a case's name has dropout)")
    add("--document", type=positive, default=256, help="mean length of a packed document (default: %(default)s)")
    add("--tune", type=Path, nargs="?", const=Path("tiles.json"), metavar="FILE", help="find tile sizes for this GPU")
    add("--tune-minutes", type=positive, default=6, help="when the search stops (default: %(default)s)")


def run(args: argparse.Namespace) -> None:
    makers = cases(args)
    if args.tune:
        _tune(args)
    else:
        report("attention", SIZE, warmed(makers, COMPILING, args), args)


def cases(args: argparse.Namespace) -> list[Callable[[], Case]]:
    """Settle the options, and give a function for each case that builds it, in this process or another."""
    lengths = [2048] if args.tune else [512, 1024, 2048, 4096, 8192]
    defaults(args, lengths=(lengths, [512, 2048]), tokens=(16384, 2048), heads=(12, 4))
    for name in args.masks:
        parse_features(name)
    if args.queries and args.queries > min(args.lengths):
        raise ValueError(f"--queries can't be more than the shortest of --lengths, {min(args.lengths)}")
    users_functions(args.against)
    if ours_backend(torch.device(args.device)) == "triton":  # for the record, as a file of tuned sizes may be in use
        where = torch.device(args.device), getattr(torch, args.dtype), args.head_size
        entries = [tiles.entry(kernel, *where, masked) for masked in (False, True) for kernel in tiles.KERNELS]
        args.tiles = {entry: tiles.lookup(entry) for entry in entries}
    return [partial(_case, name, length, args) for name in args.masks for length in args.lengths]


def _tune(args: argparse.Namespace) -> None:
    if args.device != "cuda":
        raise ValueError("--tune times the Triton kernels, so it needs a GPU")
    groups: dict[bool, list[str]] = {}  # calls with a mask have entries of their own
    for name in args.masks:
        groups.setdefault(not parse_features(name).isdisjoint(MASKS), []).append(name)
    best: dict[str, tiles.Tile] = {}
    for masked, names in groups.items():
        q = _problem(names[0], args.lengths[0], args).q
        problems = [_our_passes(name, length, args) for name in names for length in args.lengths]
        makers = [partial(_our_passes, name, args.lengths[0], args) for name in names]
        best |= tune(problems, q, 60 * args.tune_minutes / len(groups), masked, makers)
    args.tune.parent.mkdir(parents=True, exist_ok=True)
    tiles.save(args.tune, best)
    print(f"Wrote {args.tune}. To use these sizes, set {tiles.VARIABLE}={args.tune.resolve()}")


def _our_passes(name: str, length: int, args: argparse.Namespace) -> dict[str, Pass]:
    return passes(_problem(name, length, args), ours, args.dropout)


def _problem(name: str, length: int, args: argparse.Namespace) -> Problem:
    shape = max(args.tokens // length, 1), args.heads, args.queries or length, length, args.head_size
    return Problem(name, shape, args.document, getattr(torch, args.dtype), torch.device(args.device))


def _case(name: str, length: int, args: argparse.Namespace) -> Case:
    problem = _problem(name, length, args)
    others = {label: partial(_like_ours, function) for label, function in users_functions(args.against).items()}
    ways: dict[str, Callable[[Problem], Attend]] = {OURS: ours, **peers(problem.device), **others}
    contenders = {label: partial(passes, problem, way, args.dropout) for label, way in ways.items()}
    forward = 4.0 * problem.visible_pairs * problem.size
    return Case(name, length, contenders, TOLERANCES[problem.q.dtype], {FORWARD: forward, TRAINING: 3.5 * forward})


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

    timed = {
        name: Pass(partial(compute, dropout), partial(error, compute), attend.setting)
        for name, compute in ((FORWARD, forward), (TRAINING, train))
    }
    if attend.prepare or attend.call_anew:
        timed[NEW_MASK] = Pass(train_anew, partial(error, train), attend.setting, capturable=False)
    return timed
