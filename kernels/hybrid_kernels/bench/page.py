"""A report's findings as one page of Markdown, with its records and plots beside it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hybrid_kernels.bench.plot import figure
from hybrid_kernels.bench.records import Record, markdown_table, table
from hybrid_kernels.bench.verdict import verdict

HEADINGS = {"attention": "Attention", "spans": "Span corruption", "loss": "The loss", "host": "Host time"}


@dataclass
class Page:
    """`checks` has the failure, or None, of each self-check that was run. `left_out` says what wasn't done, and why."""

    path: Path
    machine: dict[str, Any]
    checks: dict[str, str | None] = field(default_factory=dict)
    records: dict[str, Record] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)

    def record_path(self, benchmark: str) -> Path:
        return self.path.with_name(f"{self.path.stem}-{benchmark}.json")

    def measured(self) -> list[Record]:
        return [record for name in HEADINGS if (record := self.records.get(name)) and record.rows]

    def draw(self) -> None:
        try:
            for record in self.measured():
                if record.benchmark != "host":  # it has no peer to stand beside
                    figure(record).savefig(self.record_path(record.benchmark).with_suffix(".png"))
        except ModuleNotFoundError as error:
            self.left_out.append(f"The plots: {error.name} isn't installed.")

    def summary(self) -> list[str]:
        lines = [f"# Hybrid's kernels on {self.machine['gpu'] or self.machine['cpu']}", ""]
        lines += verdict(self.checks, self.measured())
        return lines + (["", "## Left out", "", *(f"- {text}" for text in self.left_out)] if self.left_out else [])

    def save(self) -> None:
        lines = [*self.summary(), "", "## Machine", "", *markdown_table(self._machine_rows(), text_columns=2)]
        for record in self.measured():
            path, heading = self.record_path(record.benchmark), HEADINGS[record.benchmark]
            record.save(path)
            lines += ["", f"## {heading}", "", f"Record: [{path.name}]({path.name})", ""]
            if (plot := path.with_suffix(".png")).exists():
                lines += [f"![{heading}]({plot.name})", ""]
            lines.append(table(record))
        self.path.write_text("\n".join(lines) + "\n", encoding="utf-8")

    def _machine_rows(self) -> list[list[str]]:
        machine = self.machine
        facts = {
            "date": machine["date"],
            "GPU": machine["gpu"] or "none used",
            "CPU": f"{machine['cpu']} ({machine['instructions']})",
            "threads": machine["threads"],
            **machine["versions"],
        }
        return [["what", "here"], *([name, str(value)] for name, value in facts.items() if value)]
