"""Tile sizes: a committed table by GPU generation, and ways to override it. Nothing is tuned at run time.

An entry is named like "sm90/16bit/64/forward": generation, precision, largest head size, kernel. A call with a mask
looks first for the same name with "/masked" after it. To try other sizes:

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

from hybrid_kernels import backends
from hybrid_kernels.backends import capability, traced_as_constant

VARIABLE = "HYBRID_KERNELS_TILES"
KERNELS = ("forward", "decode", "dq", "dkv")
MASKED = "/masked"
LARGEST_TILE = 256
DECODE_QUERIES = 16  # "decode" is the forward kernel for this many queries or fewer


class Tile(NamedTuple):
    queries: int
    keys: int
    warps: int
    stages: int

    @property
    def options(self) -> dict[str, int]:
        return {"num_warps": self.warps, "num_stages": self.stages}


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
# Under a mask a program visits few tiles, and smaller ones waste fewer pairs at a document's edges.
_MASKED_ROWS = {
    "sm90/16bit/64": ((64, 64, 4, 3), (16, 64, 4, 3), (64, 64, 4, 3), (64, 64, 4, 2)),
}
TABLE: Mapping[str, Tile] = {
    f"{row}/{kernel}{suffix}": Tile(*sizes)
    for rows, suffix in ((_ROWS, ""), (_MASKED_ROWS, MASKED))
    for row, cells in rows.items()
    for kernel, sizes in zip(KERNELS, cells, strict=True)
}

_overrides: list[Mapping[str, Tile]] = []


def entry(kernel: str, device: torch.device, dtype: torch.dtype, head_size: int, masked: bool = False) -> str:
    """The name of the entry that a call uses. Other GPUs take sm_89's, which ask for the least shared memory."""
    generation = {80: "sm80", 90: "sm90"}.get(capability(device), "sm89")
    precision = "32bit" if dtype == torch.float32 else "16bit"
    return f"{generation}/{precision}/{64 if head_size <= 64 else 128}/{kernel}{MASKED if masked else ''}"


@traced_as_constant
def lookup(name: str) -> tuple[int, int, int, int]:
    """The fields of an entry's `Tile`: from the innermost `override`, else the user's file, else the table."""
    layers = [*reversed(_overrides), _load(os.environ.get(VARIABLE, "")), TABLE]
    names = name, name.removesuffix(MASKED)
    queries, keys, warps, stages = next(layer[each] for layer in layers for each in names if each in layer)
    return queries, keys, warps, stages


@traced_as_constant
def lookup_call(first: str, device: torch.device, dtype: torch.dtype, head_size: int, masked: bool) -> tuple[int, ...]:
    """The fields of a call's tiles, one after another: the `first` kernel's, then dq's and dkv's."""
    return _lookup_call(first, device, dtype, head_size, masked, os.environ.get(VARIABLE), backends.compile_target)


@functools.cache
def _lookup_call(
    first: str, device: torch.device, dtype: torch.dtype, head_size: int, masked: bool, *_cache_key: object
) -> tuple[int, ...]:
    names = [entry(kernel, device, dtype, head_size, masked) for kernel in (first, "dq", "dkv")]
    return tuple(field for name in names for field in lookup(name))


@contextmanager
def override(tiles: Mapping[str, Tile]) -> Iterator[None]:
    """Use these entries for calls made inside the block, and for their backward passes."""
    _overrides.append(_checked(tiles))
    _lookup_call.cache_clear()
    try:
        yield
    finally:
        _overrides.pop()
        _lookup_call.cache_clear()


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
        if name.removesuffix(MASKED) not in TABLE:
            raise ValueError(f'no tile entry is named "{name}"; names look like "{next(iter(TABLE))}"')
        if not ({queries, keys} <= {16, 32, 64, 128, 256} and warps in (1, 2, 4, 8, 16) and stages >= 1):
            raise ValueError(
                f"{name} needs powers of two, from 16 to 256 for queries and keys and up to 16 for warps, "
                f"and at least 1 stage; got {tiles[name]}"
            )
    return {name: Tile(*tile) for name, tile in tiles.items()}
