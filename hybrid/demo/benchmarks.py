"""The Kernels tab's benchmark records: every row as a bar, under a verdict in words."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from hybrid.demo.markup import Html, Updates, card, note, tag
from hybrid.errors import HybridError
from hybrid_kernels.bench.records import OURS, Record, Row, figure_text
from hybrid_kernels.bench.verdict import CASE_NAMES, compare, tally

BOUND = "memory's limit"  # a row of the decoding benchmark that is no contender


def records_folder() -> Path:
    """A wheel holds the records inside the package, and a checkout beside it."""
    package = Path(__file__).parent.parent
    return package / "benchmarks" if (package / "benchmarks").is_dir() else package.parent / "benchmarks"


def load_records() -> dict[str, Record]:
    """By file name, with those from a GPU first."""
    records = {path.stem: Record.load(path) for path in sorted(records_folder().glob("*.json"))}
    return dict(sorted(records.items(), key=lambda each: not each[1].machine["gpu"]))


def draw(records: dict[str, Record], name: str) -> Updates:
    if name not in records:
        raise HybridError("The server has no such record. Reload the page.")
    record, groups = records[name], dict[str, list[Row]]()
    for row in record.rows:
        title = f"{CASE_NAMES.get(row.case, row.case)}, {record.size} {row.size:,}: {row.timed}"
        groups.setdefault(title, []).append(row)
    machine = record.machine
    versions = ", ".join(f"{package} {version}" for package, version in machine["versions"].items() if version)
    hardware = machine["gpu"] or f"{machine['cpu']} ({machine['instructions']})"
    summary = card(
        tag("p", "hy-verdict", _summary(list(groups.values()))),
        note(f"{record.caveat or ''} Measured on {machine['date']}, on {hardware}, with {versions}."),
        note("A bar is a time, so shorter is better. Where tokens are counted, it is the time for each token."),
    )
    charts = tag("div", "hy-charts", *(_chart(title, rows) for title, rows in groups.items()))
    yield {"html": tag("div", "hy-stack", summary, charts)}


def _verdicts(rows: Sequence[Row], graph: bool = False) -> list[tuple[Row, str, str]]:
    """Each of our rows with its outcome, and that as a phrase. Quantised rows are compared among themselves."""
    verdicts = []
    for ours in (row for row in rows if row.contender in (OURS, f"{OURS} int8")):
        alike = [row for row in rows if ("int8" in row.contender) == ("int8" in ours.contender)]
        if verdict := compare(ours, [row for row in alike if row.contender != BOUND], graph):
            verdicts.append((ours, *verdict))
    return verdicts


def _summary(groups: Sequence[Sequence[Row]]) -> str:
    outcomes = Counter(outcome for rows in groups for _, outcome, _ in _verdicts(rows))
    if not (total := outcomes.total()):
        return "Nothing in this record was timed beside a peer."
    return f"Hybrid against the best peer, in {total} comparison{'s' * (total > 1)}: {tally(outcomes)}."


def _chart(title: str, rows: Sequence[Row]) -> Html:
    by_token = all(row.tokens_per_second for row in rows if row.ms)
    times = [1 / row.tokens_per_second if by_token and row.tokens_per_second else row.ms or 0 for row in rows]
    verdicts = [
        tag("p", "hy-finding", f"{ours.contender}{' as a CUDA graph' * graph}: {phrase}.")
        for graph in (False, True)
        for ours, _, phrase in _verdicts(rows, graph)
    ]
    bars = (_bar(row, time / (max(times) or 1)) for row, time in zip(rows, times, strict=True))
    return tag("section", "hy-card hy-padded hy-chart", tag("h3", "", title), *verdicts, *bars)


def _bar(row: Row, share: float) -> Html:
    measures = {
        "ms": row.ms,
        "ms as a CUDA graph": row.graph_ms,
        "tokens/s": row.tokens_per_second,
        "TFLOP/s": row.tflops,
        "MB": row.memory_mb,
    }
    figures = [f"{figure_text(value)} {unit}" for unit, value in measures.items() if value]
    noise = f"noisy: rounds differ by {row.spread:.0%}" if row.noisy() else None
    style = "hy-bar hy-ours" if row.contender.startswith(OURS) else "hy-bar"
    return tag(
        "div",
        "hy-contender",
        tag("span", "", row.contender),
        tag("span", "hy-note", " · ".join(filter(None, [*figures, noise, row.problem, row.note]))),
        tag("div", style, style=f"--share: {share:.1%}") if row.ms else "",
    )
