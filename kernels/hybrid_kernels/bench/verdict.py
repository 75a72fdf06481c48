"""What a report's rows come to, in words."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from hybrid_kernels.bench.harness import FORWARD, TRAINING
from hybrid_kernels.bench.records import OURS, Record, Row, figure_text

HEADLINE_PASSES = {"attention": TRAINING, "loss": TRAINING, "spans": "corrupt"}
CASE_NAMES = {"none": "no mask", "packed+bias": "packed documents and T5's bias"}
FASTER, SLOWER, LEVEL, UNCLEAR = "faster", "slower", "level", "too noisy to say"
LEAST_GAP = 0.03  # however steady the rounds, a smaller difference is called level


def compare(ours: Row, rows: Sequence[Row], graph: bool = False) -> tuple[str, str] | None:
    """The outcome against the best peer among `rows`, and the same as a phrase. A gap must be wider than the spread."""
    peers = [row for row in rows if row.timed == ours.timed and not row.contender.startswith(OURS)]
    ratios = [(ratio, row) for row in peers if (ratio := row.slowness(ours, graph))]
    if not ratios:
        return None
    ratio, best = min(ratios, key=lambda pair: pair[0])
    factor, noisy = max(ratio, 1 / ratio), ours.noisy(graph) or best.noisy(graph)
    spread = max((row.graph_spread if graph else row.spread) or 0 for row in (ours, best))
    peer = f"the best peer ({best.contender})"
    if factor - 1 > max(spread, LEAST_GAP):
        outcome = FASTER if ratio > 1 else SLOWER
        return outcome, f"{f'roughly {factor:.1f}' if noisy else f'{factor:.2f}'}× {outcome} than {peer}"
    if noisy:
        return UNCLEAR, f"{UNCLEAR} against {peer}, as rounds differ by {spread:.0%}"
    return LEVEL, f"level with {peer}"


def verdict(checks: Mapping[str, str | None], records: Sequence[Record]) -> list[str]:
    """Lines of Markdown: a paragraph, then a bullet for each case. `checks` has each self-check's failure, or None."""
    findings = [finding for record in records for finding in _findings(record)]
    outcomes = Counter(outcome for outcome, _ in findings if outcome)
    sentences = [_checks_sentence(checks)]
    if any(record.own_failures() for record in records):
        sentences.append("**Hybrid failed a case.**")
    sentences += dict.fromkeys(record.caveat for record in records if record.caveat and record.benchmark != "host")
    if total := outcomes.total():
        sentences.append(f"Against the best peer in {total} case{'s' * (total > 1)}: **{tally(outcomes)}.**")
    else:
        sentences.append("No case was timed beside a peer.")
    failures = [f"- The {name} self-check {failure}" for name, failure in checks.items() if failure]
    return [" ".join(sentences), "", *failures, *(f"- {text}" for _, text in findings)]


def tally(outcomes: Counter[str]) -> str:
    return ", ".join(f"{name} in {outcomes[name]}" for name in (FASTER, LEVEL, SLOWER, UNCLEAR) if outcomes[name])


def _checks_sentence(checks: Mapping[str, str | None]) -> str:
    if not checks:
        return "**The kernels' self-checks weren't run.**"
    if failed := [name for name, failure in checks.items() if failure]:
        return f"**Self-checks failed: {', '.join(failed)}.**"
    return f"**The kernels passed their self-checks** ({', '.join(checks)})."


def _findings(record: Record) -> Iterator[tuple[str | None, str]]:
    """For each case and size its outcome, if it has one, and a sentence."""
    for case, size, rows in record.cases():
        ours = {row.timed: row for row in rows if row.contender == OURS}
        where = f"{record.benchmark.capitalize()}, {CASE_NAMES.get(case, case)}, {record.size} {size:,}"
        if failed := next((row for row in ours.values() if row.problem), None):
            yield None, f"{where}: hybrid has no time for {failed.timed}: {failed.problem}"
        elif record.benchmark == "host" and ours:
            forward, both = (_microseconds(ours[name]) for name in (FORWARD, TRAINING))
            yield None, f"Python's own time for a masked, biased call: {forward} forward, {both} with backward."
        elif row := ours.get(HEADLINE_PASSES.get(record.benchmark, "")):
            outcome, phrase = compare(row, rows) or (None, "no peer was timed")
            if as_graphs := compare(row, rows, graph=True):
                phrase += f" with launches; as CUDA graphs, {as_graphs[1]}"
            yield outcome, f"{where}{f', {TRAINING}' * (row.timed == TRAINING)}: {phrase}."


def _microseconds(row: Row) -> str:
    return f"{'roughly ' * row.noisy()}{figure_text(1e3 * (row.ms or 0))} µs"
