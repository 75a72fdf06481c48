"""A comparison of objectives as a table and a plot."""

import warnings
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from statistics import mean, stdev

from hybrid.evaluation.comparison import Arm


def table(arms: Sequence[Arm], majority: float) -> str:
    """Markdown that also reads well in a terminal: a table for each size."""
    lines = []
    for preset, same_size in groupby(arms, lambda arm: arm.preset):
        untrained, first, *others = same_size
        cells = [["objective", "tokens with loss", "steps", "tokens read", "accuracy", f"against {first.objective}"]]
        for arm in first, *others, untrained:
            spread = f" ± {stdev(arm.accuracies):.1f}" if len(arm.accuracies) > 1 else ""
            training = [f"{arm.share:.0%}", f"{arm.steps:,}", f"{arm.tokens:,}"] if arm.steps else [""] * 3
            cells.append([arm.objective, *training, f"{mean(arm.accuracies):.1f}{spread}", difference(arm, first)])
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        lines += [f"{preset}, {first.flops:.2g} FLOPs a run", ""]
        lines += [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells] + [""]
    seeds = len(arms[0].accuracies)
    spread = f"The mean and standard deviation of {seeds} seeds; a difference has its 95% interval."
    lines += [spread if seeds > 1 else "One seed can't show whether a difference is chance."]
    return "\n".join([*lines, f"Always giving the commonest label scores {majority:.1f}."])


def difference(arm: Arm, first: Arm) -> str:
    """By Welch's t-test over the seeds."""
    from scipy.stats import ttest_ind

    gap = mean(arm.accuracies) - mean(first.accuracies)
    if arm is first or len(arm.accuracies) < 2:
        return "" if arm is first else f"{gap:+.1f}"
    with warnings.catch_warnings(action="ignore"):  # of seeds that all score the same
        margin = ttest_ind(arm.accuracies, first.accuracies, equal_var=False).confidence_interval().high - gap
    verdict = "no clear difference" if not abs(gap) > margin else "better" if gap > 0 else "worse"
    return f"{gap:+.1f} ± {margin:.1f}, {verdict}"


def plot(arms: Sequence[Arm], path: Path) -> None:
    """A row for each objective and a colour for each size, with a dot for each seed and a stroke at their mean."""
    from matplotlib.figure import Figure

    shares = {arm.objective: arm.share for arm in sorted(arms, key=lambda arm: not arm.steps)}
    rows, presets = list(shares), list(dict.fromkeys(arm.preset for arm in arms))
    figure = Figure(figsize=(9, 1.3 + len(rows) * (0.25 + 0.15 * len(presets))), layout="constrained")
    accuracy, share = figure.subplots(1, 2, sharey=True, width_ratios=(3, 1))
    for arm in arms:
        size = presets.index(arm.preset)
        row, colour = rows.index(arm.objective) + 0.6 * ((size + 0.5) / len(presets) - 0.5), f"C{size}"
        label = f"{arm.preset}, {arm.flops:.2g} FLOPs" if arm.objective == rows[0] else None
        accuracy.plot(arm.accuracies, [row] * len(arm.accuracies), "o-", color=colour, alpha=0.6, label=label)
        accuracy.plot(mean(arm.accuracies), row, "|", color=colour, markersize=16, markeredgewidth=2)
    share.barh(range(len(rows)), [100 * value for value in shares.values()], 0.5, color="grey")
    accuracy.set_yticks(range(len(rows)), rows, parse_math=False)
    accuracy.set(xlabel="the probe's accuracy, %; a dot for each seed", ylim=(len(rows) - 0.5, -0.5))
    accuracy.grid(axis="x", alpha=0.3)
    share.set(xlabel="tokens with loss, %", xlim=(0, 100))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)
