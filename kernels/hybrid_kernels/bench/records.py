"""What a benchmark leaves behind: rows of figures with the hardware and versions they came from, as JSON or a table."""

import importlib.metadata
import itertools
import json
import platform
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch

from hybrid_kernels.backends import obstacle

OURS = "hybrid"
CPU = torch.device("cpu")
NOISY = 0.2  # a spread over this is marked
ON_THE_ENGINE = ("fill", "decode", "encode", "typing")  # the benchmarks of inference
MIXED_PRECISION = ("fill", "decode", "typing", "step")  # on a CPU some of their rows are in int8, whatever the dtype


@dataclass
class Row:
    """One contender's figures for one pass of one case, or in `problem` the reason that it has none."""

    case: str
    size: int
    timed: str
    contender: str
    ms: float | None = None  # on a GPU, with its launches
    spread: float | None = None  # the range of its rounds, as a share of `ms`
    tflops: float | None = None
    share_of_peak: float | None = None
    tokens_per_second: float | None = None
    memory_mb: float | None = None
    error: float | None = None
    note: str | None = None
    problem: str | None = None
    graph_ms: float | None = None  # as a replayed CUDA graph
    graph_spread: float | None = None

    def noisy(self, graph: bool = False) -> bool:
        return ((self.graph_spread if graph else self.spread) or 0) > NOISY

    def slowness(self, ours: "Row", graph: bool = False) -> float | None:
        """Its time over ours: by the token where both count tokens, as their runs may hold different numbers."""
        if graph:
            return self.graph_ms / ours.graph_ms if self.graph_ms and ours.graph_ms else None
        if self.tokens_per_second and ours.tokens_per_second:
            return ours.tokens_per_second / self.tokens_per_second
        return self.ms / ours.ms if self.ms and ours.ms else None


@dataclass
class Record:
    """One run of one benchmark. `size` says what the rows' sizes count, such as "length"."""

    benchmark: str
    size: str
    settings: dict[str, Any]
    machine: dict[str, Any]
    rows: list[Row] = field(default_factory=list)

    def save(self, path: Path) -> None:
        rows = [{name: value for name, value in asdict(row).items() if value is not None} for row in self.rows]
        path.write_text(json.dumps({**asdict(self), "rows": rows}, indent=1) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: str | Path) -> "Record":
        try:
            fields = json.loads(Path(path).read_text(encoding="utf-8"))
            return cls(**{**fields, "rows": [Row(**row) for row in fields["rows"]]})
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise ValueError(f"{path} isn't a benchmark record: {error}") from error

    def own_failures(self) -> list[Row]:
        return [row for row in self.rows if row.contender == OURS and row.problem]

    def cases(self) -> Iterator[tuple[str, int, list[Row]]]:
        """Each case's name, size and rows."""
        for (case, size), rows in itertools.groupby(self.rows, lambda row: (row.case, row.size)):
            yield case, size, list(rows)

    @property
    def title(self) -> str:
        machine = self.machine
        where = machine["gpu"] or f"{machine['cpu']}, {machine['threads']} thread{'s' * (machine['threads'] > 1)}"
        precision = "" if self.benchmark in MIXED_PRECISION and not machine["gpu"] else f"{self.settings['dtype']}, "
        return f"{self.benchmark} on {where}, {precision}torch {machine['versions']['torch']}"

    @property
    def caveat(self) -> str | None:
        """What was timed under our name, if not the Triton kernels."""
        if self.benchmark == "host":
            return "These are Python's times alone: the kernels are compiled, and their launches do nothing."
        if not self.machine["gpu"] and self.benchmark in ON_THE_ENGINE:
            return "On a CPU, hybrid runs on ONNX Runtime. No Triton kernel was timed."
        if not self.machine["gpu"]:
            return "On a CPU, hybrid is its PyTorch path. No Triton kernel was timed."
        if why := self.machine.get("without_kernels"):
            return f"Here hybrid is its PyTorch path, and no Triton kernel was timed: {why}."
        return None


def describe_machine(device: torch.device = CPU, peak_tflops: float | None = None) -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    versions = {"python": platform.python_version(), "torch": str(torch.__version__), "cuda": torch.version.cuda}
    for package in ("hybrid-lm", "triton", "transformers", "numpy", "flash-attn", "turbot5"):
        for found in importlib.metadata.distributions(name=package):
            versions.setdefault(package, found.version)
    return {
        "date": datetime.now(UTC).date().isoformat(),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        "without_kernels": obstacle(device) if device.type == "cuda" else None,
        "cpu": model[1] if model else platform.processor() or platform.machine(),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "peak_tflops": peak_tflops,
        "versions": versions,
    }


def figure_text(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


RATIO, GRAPH_RATIO = "time ÷ hybrid's", "graph ÷ hybrid's"
_COLUMNS = {  # each one's field of a row, and its meaning
    RATIO: (None, "how many times as long as hybrid it takes; over 1, hybrid is faster"),
    GRAPH_RATIO: (None, "the same, for the CUDA graphs"),
    "ms": ("ms", "milliseconds for one run, in the median round"),
    "spread": ("spread", "the slowest round less the fastest, as a share of the median"),
    "graph ms": ("graph_ms", "milliseconds for one replay as a CUDA graph, which leaves out Python and the launches"),
    "graph spread": ("graph_spread", "the spread of the graph's rounds"),
    "tokens/s": ("tokens_per_second", "real tokens a second, not counting padding"),
    "TFLOP/s": ("tflops", "the operations that the problem needs, over the time in ms"),
    "of peak": ("share_of_peak", "that rate, as a share of a large matrix product's on the same machine"),
    "peak MB": ("memory_mb", "the most memory held during a run"),
    "error": ("error", "the largest relative error against the reference"),
    "?": (None, f"noisy: its rounds, or in a ratio hybrid's, differ by over {NOISY:.0%}. Run again on an idle machine"),
}
_FORMATS = {"spread": ".0%", "graph_spread": ".0%", "share_of_peak": ".0%", "error": ".0e"}


def _cells(row: Row, ours: Row | None) -> dict[str, str]:
    """A row's figures by column."""
    cells = {}
    for column, graph in ((RATIO, False), (GRAPH_RATIO, True)):
        if ours and (ratio := row.slowness(ours, graph)):
            cells[column] = f"{ratio:.2f}×" + "?" * (row.noisy(graph) or ours.noisy(graph))
    for column, (name, _) in _COLUMNS.items():
        if name and (value := getattr(row, name)) is not None:
            noisy = name in ("ms", "graph_ms", "tokens_per_second") and row.noisy(graph=name == "graph_ms")
            cells[column] = (format(value, _FORMATS[name]) if name in _FORMATS else figure_text(value)) + "?" * noisy
    return cells


def markdown_table(cells: list[list[str]], text_columns: int) -> str:
    """A table whose first row is its heading. Figures, which follow the text, are aligned right."""
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for line in [cells[0], ["-" * width for width in widths], *cells[1:]]:
        padded = [(str.ljust if i < text_columns else str.rjust)(cell, widths[i]) for i, cell in enumerate(line)]
        lines.append(f"| {' | '.join(padded)} |")
    return "\n".join(lines)


def table(record: Record) -> str:
    """The record as Markdown that also reads well in a terminal: a table for each case and size, then a legend."""
    lines = [record.title, *filter(None, [record.caveat])]
    shown: set[str] = set()
    for case, size, rows in record.cases():
        lines += ["", f"{case}, {record.size} {size:,}"]
        if timed := [row for row in rows if row.ms is not None]:
            ours = {row.timed: row for row in timed if row.contender == OURS}
            figures = [_cells(row, ours.get(row.timed)) for row in timed]
            columns = [column for column in _COLUMNS if any(column in cells for cells in figures)]
            body = [
                [row.timed, row.contender, *(cells.get(column, "") for column in columns)]
                for row, cells in zip(timed, figures, strict=True)
            ]
            lines += ["", markdown_table([["pass", "contender", *columns], *body], text_columns=2)]
            shown.update(columns, ("?" for cells in figures for cell in cells.values() if cell.endswith("?")))
        remarks = [f"- {row.contender}, {row.timed}: {text}" for row in rows if (text := row.problem or row.note)]
        lines += ["", *remarks] if remarks else []
    return "\n".join([*lines, *_legend(shown)])


def _legend(shown: set[str]) -> list[str]:
    meanings = {column: meaning for column, (_, meaning) in _COLUMNS.items() if column in shown}
    if RATIO in shown and "tokens/s" in shown:
        meanings[RATIO] += ". It is by the token where rows have tokens/s, so it may not be the ratio of their ms"
    if "graph ms" in shown:
        meanings["ms"] += ", with Python and the launches"
    return ["", "Legend", "", *(f"- `{column}`: {meaning}." for column, meaning in meanings.items())] if shown else []
