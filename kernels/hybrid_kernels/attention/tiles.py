"""Tile sizes: a committed table by GPU generation, and ways to override it. Nothing is tuned at run time.

An entry is named like "sm90/16bit/64/forward": generation, precision, largest head size, kernel. To try other sizes:

    with tiles.override({tiles.entry("forward", q.device, q.dtype, 64): Tile(128, 128, warps=8, stages=3)}):
        attention(q, k, v).sum().backward()

To keep them, `tiles.save(path, {...})` and set the environment variable HYBRID_KERNELS_TILES to that path.
"""

import functools
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch

from hybrid_kernels.backends import capability, traced_as_constant

VARIABLE = "HYBRID_KERNELS_TILES"
KERNELS = ("forward", "decode", "dq", "dkv")
LARGEST_TILE = 256
DECODE_QUERIES = 16  # "decode" is the forward kernel for this many queries or fewer


class Tile(NamedTuple):
    queries: int
    keys: int
    warps: int
    stages: int

    @property
    def options(self) -> dict[str, int]:
        return {"num_warps": self.warps, "num_stages": self.stages, "enable_fp_fusion": True}


# Chosen from the compiler's reports, not from timings: large tiles that fit, and spill nothing at head size 64.
_ROWS = {
    #                  forward          decode          dq               dkv
    "sm90/16bit/64": ((128, 64, 8, 3), (16, 64, 4, 3), (128, 64, 8, 3), (64, 128, 8, 3)),
    "sm90/16bit/128": ((128, 64, 8, 3), (16, 64, 4, 3), (128, 32, 8, 3), (32, 128, 8, 3)),
    "sm80/16bit/64": ((128, 64, 8, 3), (16, 64, 4, 3), (64, 32, 4, 3), (32, 64, 4, 3)),
    "sm80/16bit/128": ((128, 32, 8, 3), (16, 64, 4, 3), (64, 32, 4, 3), (16, 64, 4, 3)),
    "sm89/16bit/64": ((128, 64, 8, 3), (16, 64, 4, 3), (64, 32, 4, 3), (32, 64, 4, 3)),
    "sm89/16bit/128": ((128, 32, 8, 2), (16, 64, 4, 2), (64, 32, 4, 2), (16, 64, 4, 2)),
    **{
        f"{generation}/32bit/{size}": ((32, 32, 4, 2), (16, 32, 4, 2), (32, 32, 4, 2), (32, 32, 4, 2))
        for generation in ("sm80", "sm89", "sm90")
        for size in (64, 128)
    },
}
TABLE: Mapping[str, Tile] = {
    f"{row}/{kernel}": Tile(*sizes)
    for row, cells in _ROWS.items()
    for kernel, sizes in zip(KERNELS, cells, strict=True)
}

_overrides: list[Mapping[str, Tile]] = []


def entry(kernel: str, device: torch.device, dtype: torch.dtype, head_size: int) -> str:
    """The name of the entry that a call uses. Other GPUs take sm_89's, which ask for the least shared memory."""
    generation = {80: "sm80", 90: "sm90"}.get(capability(device), "sm89")
    return f"{generation}/{'32bit' if dtype == torch.float32 else '16bit'}/{64 if head_size <= 64 else 128}/{kernel}"


@traced_as_constant
def lookup(name: str) -> tuple[int, int, int, int]:
    """The fields of an entry's `Tile`: from the innermost `override`, else the user's file, else the table."""
    layers = [*reversed(_overrides), _load(os.environ.get(VARIABLE, "")), TABLE]
    queries, keys, warps, stages = next(layer[name] for layer in layers if name in layer)
    return queries, keys, warps, stages


@contextmanager
def override(tiles: Mapping[str, Tile]) -> Iterator[None]:
    """Use these entries for calls made inside the block, and for their backward passes."""
    _overrides.append(_checked(tiles))
    try:
        yield
    finally:
        _overrides.pop()


def save(path: str | Path, tiles: Mapping[str, Tile]) -> None:
    """Write entries as the JSON file that HYBRID_KERNELS_TILES names."""
    Path(path).write_text(json.dumps({name: tile._asdict() for name, tile in _checked(tiles).items()}, indent=2) + "\n")


@functools.cache
def _load(path: str) -> Mapping[str, Tile]:
    if not path:
        return {}
    try:
        return _checked({name: Tile(**fields) for name, fields in json.loads(Path(path).read_text()).items()})
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"{VARIABLE} names {path}, which isn't a file of tile sizes: {error}") from error


def _checked(tiles: Mapping[str, Tile]) -> dict[str, Tile]:
    for name, (queries, keys, warps, stages) in tiles.items():
        if name not in TABLE:
            raise ValueError(f'no tile entry is named "{name}"; names look like "{next(iter(TABLE))}"')
        if not ({queries, keys} <= {16, 32, 64, 128, 256} and warps in (1, 2, 4, 8, 16) and stages >= 1):
            raise ValueError(
                f"{name} needs powers of two, from 16 to 256 for queries and keys and up to 16 for warps, "
                f"and at least 1 stage; got {tiles[name]}"
            )
    return {name: Tile(*tile) for name, tile in tiles.items()}
