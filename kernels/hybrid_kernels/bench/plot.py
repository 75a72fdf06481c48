"""A record as a figure: a row of panels for each case and pass, with a bar for each contender at each size."""

from typing import TYPE_CHECKING, Any

from hybrid_kernels.bench.records import NOISY, OURS, Record, Row

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MEASURES = {
    "tokens_per_second": "tokens a second (more is better)",
    "ms": "milliseconds (fewer is better)",
    "graph_ms": "ms as a CUDA graph (fewer is better)",
    "tflops": "TFLOP/s (more is better)",
    "memory_mb": "peak MB (less is better)",
}
HATCH: dict[str, Any] = {"hatch": "////", "edgecolor": "white", "linewidth": 0}


def figure(record: Record) -> "Figure":
    """It uses no pyplot state, so a server may call it from any thread."""
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    timed = [row for row in record.rows if row.ms is not None]
    measures = [name for name in MEASURES if any(getattr(row, name) for row in timed)] or ["ms"]
    if "tokens_per_second" in measures:
        measures.remove("ms")  # their runs may hold different numbers of tokens
    groups: dict[str, list[Row]] = {}
    for row in timed:
        groups.setdefault(f"{row.case}: {row.timed}", []).append(row)
    names = list(dict.fromkeys(row.contender for row in timed))
    colours = {name: "black" if name == OURS else f"C{index}" for index, name in enumerate(names)}

    result = Figure(figsize=(max(4.2 * len(measures), 8), 1.2 + 2.4 * len(groups)), layout="constrained")
    result.suptitle(record.title)
    if not groups:
        return result
    panels = result.subplots(len(groups), len(measures), squeeze=False)
    for line, (title, rows) in zip(panels, groups.items(), strict=True):
        line[0].set_title(title, loc="left", fontsize="medium")
        for axes, measure in zip(line, measures, strict=True):
            _draw(axes, [row for row in rows if getattr(row, measure)], measure, colours, record)
    handles = [Patch(color=colour, label=name) for name, colour in colours.items()]
    if any(row.noisy() or row.noisy(graph=True) for row in timed):
        handles.append(Patch(facecolor="grey", label=f"noisy: rounds differ by over {NOISY:.0%}", **HATCH))
    result.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    return result


def _draw(axes: "Axes", rows: list[Row], measure: str, colours: dict[str, str], record: Record) -> None:
    if not rows:
        axes.set_axis_off()
        return
    sizes = sorted({row.size for row in rows})
    names = list(dict.fromkeys(row.contender for row in rows))
    width = 0.8 / len(names)
    places = [sizes.index(row.size) - 0.4 + width * (names.index(row.contender) + 0.5) for row in rows]
    values = [getattr(row, measure) for row in rows]
    bars = axes.bar(places, values, width, color=[colours[row.contender] for row in rows])
    for bar, row in zip(bars, rows, strict=True):
        if measure != "memory_mb" and row.noisy(graph=measure == "graph_ms"):
            bar.set(**HATCH)
    axes.set_xticks(range(len(sizes)), [f"{size:,}" for size in sizes])
    axes.set_xlabel(record.size)
    axes.set_ylabel(MEASURES[measure], fontsize="small")
    if max(values) > 30 * min(values) and measure != "tflops":
        axes.set_yscale("log")
    if measure == "tflops":
        percent = 100 / record.machine["peak_tflops"]
        axes.secondary_yaxis("right", functions=(lambda y: y * percent, lambda y: y / percent)).set_ylabel("% of peak")
