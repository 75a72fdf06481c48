"""Find attention's tile sizes for a GPU: from the table's, move one field at a time for as long as that helps."""

import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from torch import Tensor

from hybrid_kernels.attention import tiles
from hybrid_kernels.attention.tiles import Tile
from hybrid_kernels.bench.harness import FORWARD, TOLERANCES, TRAINING, Pass, milliseconds

SIDES, WARPS, STAGES = (16, 32, 64, 128, 256), (2, 4, 8, 16), (1, 2, 3, 4, 5)
NOISE = 0.01  # a smaller gain than this isn't believed


def neighbours(tile: Tile) -> Iterator[Tile]:
    """The tiles one step away. A side also moves together with the warps, which keeps each thread's registers."""
    queries, keys, warps, stages = tile
    for up in (2, 0.5):
        for q, k, w in ((up, 1, 1), (1, up, 1), (1, 1, up), (up, 1, up), (1, up, up)):
            if queries * q in SIDES and keys * k in SIDES and warps * w in WARPS:
                yield Tile(int(queries * q), int(keys * k), int(warps * w), stages)
    yield from (tile._replace(stages=other) for other in (stages + 1, stages - 1) if other in STAGES)


def descend(start: Tile, cost: Callable[[Tile], float], seconds: float) -> Tile:
    """Move to the first cheaper neighbour until there is none, or the time is up."""
    deadline = time.monotonic() + seconds
    best, least, tried = start, cost(start), {start}
    while time.monotonic() < deadline and (tile := next((t for t in neighbours(best) if t not in tried), None)):
        tried.add(tile)
        if (candidate := cost(tile)) < least * (1 - NOISE):
            best, least = tile, candidate
    return best


def tune(problems: Sequence[Mapping[str, Pass]], q: Tensor, seconds: float) -> dict[str, Tile]:
    """The fastest tiles found that give right answers, for the entries that queries like `q` use."""
    decoding = q.shape[2] <= tiles.DECODE_QUERIES
    kernels = {"decode": FORWARD} if decoding else {"forward": FORWARD, "dq": TRAINING, "dkv": TRAINING}
    deadline = time.monotonic() + seconds
    best: dict[str, Tile] = {}
    for index, (kernel, label) in enumerate(kernels.items()):
        entry = tiles.entry(kernel, q.device, q.dtype, q.shape[3])

        def cost(tile: Tile, entry: str = entry, label: str = label) -> float:
            with tiles.override({**best, entry: tile}):
                ms, verdict = _time([passes[label] for passes in problems], q)
            print(f"{entry} {tuple(tile)}: {verdict}", file=sys.stderr, flush=True)
            return ms

        best[entry] = descend(Tile(*tiles.lookup(entry)), cost, (deadline - time.monotonic()) / (len(kernels) - index))
    return best


def _time(passes: Sequence[Pass], q: Tensor) -> tuple[float, str]:
    """The passes' geometric mean time, which is infinite for tiles that fail, and the same in words."""
    try:
        if not all(timed.error is None or timed.error() <= TOLERANCES[q.dtype] for timed in passes):
            return math.inf, "wrong answer"
        ms = statistics.geometric_mean(min(milliseconds(timed.run, q.device) for _ in range(3)) for timed in passes)
    except Exception as error:  # most often, more shared memory than the GPU has
        return math.inf, type(error).__name__
    return ms, f"{ms:.3f} ms"
