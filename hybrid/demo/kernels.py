"""The Kernels tab's picture of the tiles that a mask lets attention skip."""

from collections.abc import Callable
from typing import Annotated

import torch
from pydantic import Field

from hybrid.demo.markup import Updates, card, note, tag
from hybrid.errors import HybridError
from hybrid_kernels import Mask
from hybrid_kernels.attention.mask import TileClass

DOCUMENTS = (0.0, 0.14, 0.5, 0.58, 0.83, 1.0)  # where the packed documents meet, as shares of the length
MEANINGS = {
    TileClass.FULL: "full: computed with no mask",
    TileClass.PARTIAL: "partial: computed, then masked",
    TileClass.SKIPPED: "skipped: never read",
}


def _documents(length: int) -> Mask:
    return Mask.from_cu_seqlens((torch.tensor(DOCUMENTS) * length).int(), length)


MASKS: dict[str, Callable[[int], Mask]] = {
    "Packed and causal": lambda length: _documents(length) & Mask.causal(length),
    "Packed documents": _documents,
    "Causal": Mask.causal,
    "Window of ±64": lambda length: Mask.window(length, 64),
    "Prefix, then causal": lambda length: Mask.prefix(torch.tensor([length // 3]), length),
}


def tiles(
    mask: str, length: Annotated[int, Field(ge=256, le=2048)], size: Annotated[int, Field(ge=32, le=128)]
) -> Updates:
    if mask not in MASKS:
        raise HybridError(f"There is no mask {mask!r}. Choose from {', '.join(MASKS)}.")
    classes = MASKS[mask](length).tile_classes(length, size, size)[0]
    shapes, key = [], []
    for kind, meaning in MEANINGS.items():
        cells, style = (classes == kind).nonzero().tolist(), f"hy-tile-{kind.name.lower()}"
        shapes.append(tag("path", style, d="".join(f"M{column} {row}h.9v.9h-.9z" for row, column in cells)))
        share = f"{len(cells):,} ({len(cells) / classes.numel():.0%})"
        key.append(tag("p", "hy-note hy-legend", tag("span", f"hy-swatch {style}"), f"{share} {meaning}"))
    side = len(classes)
    grid = tag("svg", "hy-tiles", *shapes, viewBox=f"0 0 {side} {side}", role="img", aria_label=f"{mask}, in tiles")
    yield {"html": card(grid, tag("div", "", note("Queries run down, keys across."), *key))}
