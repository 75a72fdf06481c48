"""What a benchmark leaves behind: rows of figures with the hardware and versions they came from, as JSON or a table."""

import importlib.metadata
import itertools
import json
import platform
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch

OURS = "hybrid"


@dataclass
class Row:
    """One contender's figures for one pass of one case, or in `problem` the reason that it has none."""

    case: str
    size: int
    timed: str
    contender: str
    ms: float | None = None
    spread: float | None = None  # the range of its rounds, as a share of `ms`
    tflops: float | None = None
    share_of_peak: float | None = None
    tokens_per_second: float | None = None
    memory_mb: float | None = None
    error: float | None = None
    note: str | None = None
    problem: str | None = None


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

    @property
    def title(self) -> str:
        machine = self.machine
        where = machine["gpu"] or f"{machine['cpu']}, {machine['threads']} threads"
        return f"{self.benchmark} on {where}, {self.settings['dtype']}, torch {machine['versions']['torch']}"


def describe_machine(device: torch.device, peak_tflops: float) -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    versions = {"python": platform.python_version(), "torch": str(torch.__version__), "cuda": torch.version.cuda}
    for package in ("triton", "transformers", "numpy", "flash-attn", "turbot5"):
        for found in importlib.metadata.distributions(name=package):
            versions.setdefault(package, found.version)
    return {
        "date": datetime.now(UTC).date().isoformat(),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        "cpu": model[1] if model else platform.processor() or platform.machine(),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "peak_tflops": peak_tflops,
        "versions": versions,
    }


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "ms": ("ms", _figure),
    "spread": ("spread", "{:.0%}".format),
    "tokens_per_second": ("tokens/s", _figure),
    "tflops": ("TFLOP/s", _figure),
    "share_of_peak": ("of peak", "{:.0%}".format),
    "memory_mb": ("peak MB", _figure),
    "error": ("error", "{:.0e}".format),
}


def _slowness(row: Row, ours: Row | None) -> str:
    if ours is None or not ours.ms or not row.ms:
        return ""
    if ours.tokens_per_second and row.tokens_per_second:
        return f"{ours.tokens_per_second / row.tokens_per_second:.2f}×"
    return f"{row.ms / ours.ms:.2f}×"


def table(record: Record) -> str:
    """The record as Markdown that also reads well in a terminal: a table for each case and size."""
    lines = [record.title]
    if not record.machine["gpu"]:
        lines += ["On a CPU, hybrid is its PyTorch path. No Triton kernel was timed."]
    for (case, size), group in itertools.groupby(record.rows, lambda row: (row.case, row.size)):
        rows = list(group)
        timed = [row for row in rows if row.ms is not None]
        columns = [name for name in _COLUMNS if any(getattr(row, name) for row in timed)]
        ours = {row.timed: row for row in timed if row.contender == OURS}
        cells = [["pass", "contender", "time ÷ hybrid's", *(_COLUMNS[name][0] for name in columns)]]
        for row in timed:
            figures = ["" if (value := getattr(row, name)) is None else _COLUMNS[name][1](value) for name in columns]
            cells.append([row.timed, row.contender, _slowness(row, ours.get(row.timed)), *figures])
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])

        lines += ["", f"{case}, {record.size} {size:,}", ""]
        for line in cells:
            padded = [(str.ljust if i < 2 else str.rjust)(cell, widths[i]) for i, cell in enumerate(line)]
            lines.append(f"| {' | '.join(padded)} |")
        remarks = [f"- {row.contender}, {row.timed}: {text}" for row in rows if (text := row.problem or row.note)]
        lines += ["", *remarks] if remarks else []
    return "\n".join(lines)
