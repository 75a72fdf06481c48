"""The Kernels tab: the tiles that a mask lets attention skip, and the benchmark's records."""

import base64
import io
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import gradio as gr
import torch

from hybrid.demo.markup import Html, note, panel, tag
from hybrid_kernels import Mask
from hybrid_kernels.attention.mask import TileClass
from hybrid_kernels.bench import Record, figure

DOCUMENTS = (0.0, 0.14, 0.5, 0.58, 0.83, 1.0)  # where the packed documents meet, as shares of the length
MEANINGS = {
    TileClass.FULL: "full: computed with no mask",
    TileClass.PARTIAL: "partial: computed, then masked",
    TileClass.SKIPPED: "skipped: never read",
}


def _documents(length: int) -> Mask:
    return Mask.from_cu_seqlens((torch.tensor(DOCUMENTS) * length).int(), length)


MASKS: dict[str, Callable[[int], Mask]] = {
    "Causal": Mask.causal,
    "Window of ±64": lambda length: Mask.window(length, 64),
    "Prefix, then causal": lambda length: Mask.prefix(torch.tensor([length // 3]), length),
    "Packed documents": _documents,
    "Packed and causal": lambda length: _documents(length) & Mask.causal(length),
}


def add_kernels(tab: gr.Tab) -> None:
    panel(note("The attention kernel works through the score matrix in tiles, and reads only those that a mask shows."))
    with gr.Row():
        with gr.Column():
            mask = gr.Radio(list(MASKS), value="Packed and causal", label="Mask")
            length = gr.Slider(256, 2048, 1024, step=64, precision=0, label="Length, in tokens")
            size = gr.Radio([32, 64, 128], value=32, label="Tile size")
        with gr.Column():
            tiles = panel(draw_tiles(mask.value, length.value, size.value), "tiles")
    quiet: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private", "trigger_mode": "always_last"}
    gr.on([mask.input, length.input, size.input], draw_tiles, [mask, length, size], tiles, **quiet)

    records = {path.stem: Record.load(path) for path in sorted(records_folder().glob("*.json"))}
    panel(tag("div", "hy-stack", tag("h3", "hy-label", "Benchmarks"), note(_coverage(list(records.values())))))
    if records:
        gpu_first = sorted(records, key=lambda name: not records[name].machine["gpu"])
        offered = [(records[name].title, name) for name in gpu_first]
        choice, plot = gr.Dropdown(offered, label="Record", filterable=False), panel(elem_id="plot")

        @cache
        def show(name: str) -> Html:
            return _plot(records[name])

        gr.on([tab.select, choice.input], show, choice, plot, **quiet)


def records_folder() -> Path:
    """A wheel holds the records inside the package, and a checkout beside it."""
    package = Path(__file__).parent.parent
    return package / "benchmarks" if (package / "benchmarks").is_dir() else package.parent / "benchmarks"


def draw_tiles(mask: str, length: int, size: int) -> Html:
    classes = MASKS[mask](length).tile_classes(length, size, size)[0]
    shapes, key = [], []
    for kind, meaning in MEANINGS.items():
        cells, style = (classes == kind).nonzero().tolist(), f"hy-tile-{kind.name.lower()}"
        shapes.append(tag("path", style, d="".join(f"M{column} {row}h.9v.9h-.9z" for row, column in cells)))
        share = f"{len(cells):,} ({len(cells) / classes.numel():.0%})"
        key.append(tag("p", "hy-note hy-legend", tag("span", f"hy-swatch {style}"), f"{share} {meaning}"))
    grid = tag("svg", "hy-tiles", *shapes, viewBox=f"0 0 {len(classes)} {len(classes)}", role="img")
    return tag("div", "hy-card hy-padded hy-stack", grid, tag("div", "", note("Queries run down, keys across."), *key))


def _coverage(records: list[Record]) -> str:
    if any(record.machine["gpu"] for record in records):
        return "Each record names its hardware. On a CPU, “hybrid” is the PyTorch path, not a Triton kernel."
    missing = "There is no record from a GPU, so the Triton kernels' speed is unmeasured."
    return f"{missing} These are from a CPU, where “hybrid” is the PyTorch path." if records else missing


def _plot(record: Record) -> Html:
    """The image goes inside the page, because the server serves no files."""
    image = io.BytesIO()
    figure(record).savefig(image, format="png", dpi=130)
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    versions = ", ".join(f"{name} {version}" for name, version in record.machine["versions"].items() if version)
    hardware = record.machine["gpu"] or f"{record.machine['cpu']} ({record.machine['instructions']})"
    return tag(
        "div",
        "hy-stack",
        tag("div", "hy-card hy-plot", tag("img", "", src=source, alt=record.title)),
        note(f"Measured on {record.machine['date']}, on {hardware}, with {versions}."),
    )
