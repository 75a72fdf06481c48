"""Find attention's tile sizes for a GPU: sweep the usual shapes, then try the winners' neighbours while that helps.

Compiling a kernel takes seconds and timing it a tenth of one, so each round is first compiled on all the cores.
"""

import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from hybrid_kernels.attention import tiles
from hybrid_kernels.attention.tiles import Tile
from hybrid_kernels.bench.harness import FORWARD, TOLERANCES, TRAINING, Contender, Pass, back_to_back
from hybrid_kernels.bench.replay import as_graph, side_stream
from hybrid_kernels.bench.workers import compile_ahead

SIDES, WARPS, STAGES = (16, 32, 64, 128, 256), (2, 4, 8, 16), (1, 2, 3, 4, 5)
NOISE = 0.01  # a smaller gain than this isn't believed

Passes = Mapping[str, Pass]


class Trial(NamedTuple):
    """One entry with other sizes, and the pass that shows them. The other entries keep theirs."""

    entry: str
    tile: Tile
    timed: str


def sweep(kernel: str, stages: int) -> Iterator[Tile]:
    """The usual shapes. A program of dkv owns keys and walks queries, and the others the reverse."""
    for owned, warps in [(16, 4)] if kernel == "decode" else [(64, 4), (128, 4), (128, 8)]:
        for walked in (32, 64, 128):
            yield Tile(walked, owned, warps, stages) if kernel == "dkv" else Tile(owned, walked, warps, stages)


def neighbours(tile: Tile) -> Iterator[Tile]:
    """The tiles one step away. A side also moves together with the warps, which keeps each thread's registers."""
    queries, keys, warps, stages = tile
    yield from (tile._replace(stages=other) for other in (stages + 1, stages - 1) if other in STAGES)
    for up in (2, 0.5):
        for q, k, w in ((up, 1, 1), (1, up, 1), (1, 1, up), (up, 1, up), (1, up, up)):
            if queries * q in SIDES and keys * k in SIDES and warps * w in WARPS:
                yield Tile(int(queries * q), int(keys * k), int(warps * w), stages)


def tune(
    problems: Sequence[Passes],
    q: Tensor,
    seconds: float,
    masked: bool = False,
    makers: Sequence[Contender] = (),
) -> dict[str, Tile]:
    """The fastest tiles found that give right answers, for the entries that queries like `q` use.

    `makers` build problems that need the same kernels, in the processes that compile them.
    """
    deadline = time.monotonic() + seconds
    decoding = q.shape[2] <= tiles.DECODE_QUERIES
    kernels = {"decode": FORWARD} if decoding else {"forward": FORWARD, "dq": TRAINING, "dkv": TRAINING}
    best: dict[str, Trial] = {}
    shapes: list[Trial] = []
    for kernel, timed in kernels.items():
        entry = tiles.entry(kernel, q.device, q.dtype, q.shape[3], masked)
        start = best[entry] = Trial(entry, Tile(*tiles.lookup(entry)), timed)
        shapes += [start._replace(tile=tile) for tile in sweep(kernel, start.tile.stages)]

    costs: dict[Trial, float] = {}
    trials = list(dict.fromkeys([*best.values(), *shapes]))
    while trials and (left := deadline - time.monotonic()) > 0:
        for trial in _compiled(trials, makers, left):
            costs[trial] = _cost(trial, problems, q)
            if costs[trial] < costs.get(best[trial.entry], 0) * (1 - NOISE):
                best[trial.entry] = trial
        nearby = (winner._replace(tile=tile) for winner in best.values() for tile in neighbours(winner.tile))
        trials = [trial for trial in nearby if trial not in costs]
    return {entry: winner.tile for entry, winner in best.items()}


def _compiled(trials: Sequence[Trial], makers: Sequence[Contender], seconds: float) -> Sequence[Trial]:
    """Those whose kernels were compiled in time."""
    if not makers:
        return trials
    ended = compile_ahead([partial(_rehearse, trial, makers) for trial in trials], seconds)
    return [trial for trial, ready in zip(trials, ended, strict=True) if ready]


def _rehearse(trial: Trial, makers: Sequence[Contender]) -> None:
    with tiles.override({trial.entry: trial.tile}):
        for make in makers:
            make()[trial.timed].run()


def _cost(trial: Trial, problems: Sequence[Passes], q: Tensor) -> float:
    """The problems' geometric mean time, which is infinite for tiles that fail."""
    passes = [problem[trial.timed] for problem in problems]
    ms, verdict = math.inf, "wrong answer"
    try:
        with tiles.override({trial.entry: trial.tile}), side_stream(q.device):
            if all(timed.error is None or timed.error() <= TOLERANCES[q.dtype] for timed in passes):
                ms = statistics.geometric_mean(milliseconds(timed.run, q.device) for timed in passes)
                verdict = f"{ms:.3f} ms"
    except Exception as error:  # most often, more shared memory than the GPU has
        verdict = type(error).__name__
    print(f"{trial.entry} {tuple(trial.tile)}: {verdict}", file=sys.stderr, flush=True)
    return ms


def milliseconds(run: Callable[[], object], device: torch.device) -> float:
    """As a CUDA graph, or the host's time could hide the tiles'."""
    replay = as_graph(run, device)
    return min(back_to_back(replay, device) for _ in range(3))
