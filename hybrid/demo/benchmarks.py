"""The Kernels tab's benchmark records: every row as a bar, under a verdict in words."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from hybrid.demo.markup import Html, Updates, card, note, tag
from hybrid.errors import HybridError
from hybrid_kernels.bench.records import OURS, Record, Row, figure_text
from hybrid_kernels.bench.verdict import CASE_NAMES, compare, tally

BOUND = "memory's limit"  # a row of the decoding benchmark that is no contender
LLAMA_CPP = "llama.cpp"
TITLES = {  # of a chart, by benchmark
    "attention": "Attention over {size:,} tokens, with {case}: {timed}",
    "decode": "{case}: time to write {timed}, for {texts} at once",
    "encode": "{case}: {texts}",
    "fill": "Filling {case} in each of {texts}",
    "loss": "The loss of {size:,} tokens, at {case}: {timed}",
    "spans": "Corrupting {case} of {size:,} tokens",
    "step": "Training {case}: {timed}, of {size:,} documents each",
}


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
        groups.setdefault(_title(record, row), []).append(row)
    machine = record.machine
    versions = ", ".join(f"{package} {version}" for package, version in machine["versions"].items() if version)
    hardware = machine["gpu"] or f"{machine['cpu']} ({machine['instructions']})"
    summary = card(
        tag("p", "hy-verdict", _summary(record, list(groups.values()))),
        note(f"{record.caveat or ''} Measured on {machine['date']}, on {hardware}, with {versions}."),
        note(
            "A bar is a time, so shorter is better. Where tokens are counted, it is the time for each token. A row is "
            f"in {record.settings['dtype']} unless its name or note gives another precision."
        ),
    )
    charts = tag("div", "hy-charts", *(_chart(record, title, rows) for title, rows in groups.items()))
    yield {"html": tag("div", "hy-stack", summary, charts)}


def _title(record: Record, row: Row) -> str:
    template = TITLES.get(record.benchmark, "{case}, {counted} {size:,}: {timed}")
    timed = {"first token": "the first token"}.get(row.timed, row.timed)
    texts = f"{row.size:,} text{'s' * (row.size != 1)}"
    case = CASE_NAMES.get(row.case, row.case)
    return template.format(case=case, size=row.size, texts=texts, timed=timed, counted=record.size)


def _bits(record: Record, row: Row) -> int | None:
    """Of a quantised row's weights. llama.cpp's are in the name of its file, as in Q8_0."""
    if row.contender.startswith(LLAMA_CPP):
        found = re.search(r"q(\d)", record.settings.get("gguf") or "", re.IGNORECASE)
        return int(found[1]) if found else None
    return 8 if "int8" in f"{row.contender} {row.note}" else None


def _verdicts(record: Record, rows: Sequence[Row], graph: bool = False) -> list[tuple[Row, str, str]]:
    """Each of our rows with its outcome, and that as a phrase. A row meets the peers that have as many bits.

    A quantised row with no such peer meets those that aren't quantised, and its phrase says so.
    """
    verdicts = []
    for ours in (row for row in rows if row.contender in (OURS, f"{OURS} int8")):
        bits = _bits(record, ours)
        unlike = f", in int8 against its {record.settings['dtype']}"
        for peers_bits, caveat in (bits, ""), (None, unlike):
            peers = [row for row in rows if row.contender != BOUND and _bits(record, row) == peers_bits]
            if verdict := compare(ours, peers, graph):
                verdicts.append((ours, verdict[0], verdict[1] + caveat))
                break
    return verdicts


def _summary(record: Record, groups: Sequence[Sequence[Row]]) -> str:
    outcomes = Counter(outcome for rows in groups for _, outcome, _ in _verdicts(record, rows))
    if not (total := outcomes.total()):
        return "Nothing in this record was timed beside a peer."
    return f"Hybrid against the best peer, in {total} comparison{'s' * (total > 1)}: {tally(outcomes)}."


def _chart(record: Record, title: str, rows: Sequence[Row]) -> Html:
    by_token = all(row.tokens_per_second for row in rows if row.ms)
    times = [1 / row.tokens_per_second if by_token and row.tokens_per_second else row.ms or 0 for row in rows]
    verdicts = [
        tag("p", "hy-finding", f"{ours.contender}{' as a CUDA graph' * graph}: {phrase}.")
        for graph in (False, True)
        for ours, _, phrase in _verdicts(record, rows, graph)
    ]
    bars = (_bar(record, row, time / (max(times) or 1)) for row, time in zip(rows, times, strict=True))
    return tag("section", "hy-card hy-padded hy-chart", tag("h3", "", title), *verdicts, *bars)


def _bar(record: Record, row: Row, share: float) -> Html:
    measures = {
        "ms": row.ms,
        "ms as a CUDA graph": row.graph_ms,
        "tokens/s": row.tokens_per_second,
        "TFLOP/s": row.tflops,
        "MB": row.memory_mb,
    }
    figures = [f"{figure_text(value)} {unit}" for unit, value in measures.items() if value]
    noise = f"noisy: rounds differ by {row.spread:.0%}" if row.noisy() else None
    file = record.settings.get("gguf") if row.contender.startswith(LLAMA_CPP) else None
    style = "hy-bar hy-ours" if row.contender.startswith(OURS) else "hy-bar"
    return tag(
        "div",
        "hy-contender",
        tag("span", "", row.contender),
        tag("span", "hy-note", " · ".join(filter(None, [*figures, noise, file, row.problem, row.note]))),
        tag("div", style, style=f"--share: {share:.1%}") if row.ms else "",
    )
