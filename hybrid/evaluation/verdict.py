"""Models' scores on the same passages, their paired differences, and what those come to in words."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from hybrid.evaluation.paired import interval

FEWEST_PASSAGES = 20  # a bootstrap of fewer is too sure of itself
WIDTH = 100

Outcome = Literal["better", "worse", "no clear difference", "too few to tell"]


@dataclass(frozen=True)
class Measure:
    title: str
    unit: Literal["bits/byte", "%"]  # of which less is better, and more
    everyday: bool = False  # whether it is measured on the package's own sample, and not on the user's text

    def format(self, value: float, sign: str = "") -> str:
        return f"{value:{sign}.1f}" if self.unit == "%" else f"{value:{sign}.3f}"


MEASURES = {
    "loss": Measure("loss on the blanks", "bits/byte"),
    "masked_loss": Measure("masked-word loss", "bits/byte"),
    "exact": Measure("exact fills", "%"),
    "f1": Measure("word F1", "%"),
    "in_top_5": Measure("answer in the best 5", "%"),
    "continuation": Measure("continuation loss", "bits/byte"),
    "completed_at_end": Measure("words completed at the end", "%"),
    "completed_in_text": Measure("words completed in mid-text", "%"),
    "everyday_loss": Measure("loss on the blanks", "bits/byte", everyday=True),
    "everyday_masked_loss": Measure("masked-word loss", "bits/byte", everyday=True),
    "everyday_continuation": Measure("continuation loss", "bits/byte", everyday=True),
}


@dataclass(frozen=True)
class Figure:
    """One model's mean on one measure. A margin is half the width of a 95% bootstrap interval.

    `change` is from the first model, passage by passage, so its margin leaves out how much the passages differ.
    """

    mean: float
    margin: float
    change: float | None = None
    change_margin: float | None = None
    outcome: Outcome | None = None


@dataclass(frozen=True)
class SideBySide:
    """One blank, and what each model made of it."""

    text: str  # with a marker for the blank
    answer: str
    fills: list[str | None]  # each model's best, or None from one that doesn't fill


@dataclass(frozen=True, repr=False)
class Evaluation:
    """What `evaluate` gives. It prints as a table, some fills side by side, and the `verdict`.

    `figures` has, for each measure, each model's `Figure`, or None where a model can't be measured so.
    """

    models: list[str]
    passages: int
    figures: dict[str, list[Figure | None]]
    examples: list[SideBySide]
    verdict: str

    def __repr__(self) -> str:
        legend = [f"{_letter(index)}  {name}" for index, name in enumerate(self.models)]
        about = f"{self.passages:,} passages, each with the same blank for every model. ± is the 95% interval."
        parts = ["\n".join(legend), about, self._table(), *map(_side_by_side, self.examples)]
        return "\n\n".join([*parts, *(textwrap.fill(line, WIDTH) for line in self.verdict.splitlines())])

    def _table(self) -> str:
        letters = [_letter(index) for index in range(len(self.models))]
        rows = [["", *letters, *(f"{letter} against A" for letter in letters[1:])]]
        for name, figures in self.figures.items():
            measure = MEASURES[name]
            means = [f"{measure.format(each.mean)} ± {measure.format(each.margin)}" if each else "" for each in figures]
            title = f"{'everyday ' * measure.everyday}{measure.title}, {measure.unit}"
            rows.append([title, *means, *(_change(measure, each) for each in figures[1:])])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def compare(name: str, scores: Sequence[float], first: Sequence[float] | None) -> Figure:
    """`first` has the first model's scores on the same passages, unless these are they or it has none."""
    if first is None:
        return Figure(*interval(scores))
    change, margin = interval([score - before for score, before in zip(scores, first, strict=True)])
    outcome: Outcome = "no clear difference"
    if len(scores) < FEWEST_PASSAGES:
        outcome = "too few to tell"
    elif abs(change) > max(margin, 5e-4):  # a score's last bits depend on its batch, so it must also show in print
        outcome = "better" if (change > 0) == (MEASURES[name].unit == "%") else "worse"
    return Figure(*interval(scores), change, margin, outcome)


def verdict(models: Sequence[str], passages: int, figures: dict[str, list[Figure | None]]) -> str:
    """A line for each model after the first."""
    if len(models) == 1:
        return "There is no verdict on one model. Give a second to compare it with."
    if passages < FEWEST_PASSAGES:
        return f"{passages} passages are too few to tell the models apart. Give text for {FEWEST_PASSAGES} or more."
    lines = []
    for index, model in enumerate(models[1:], 1):
        found: dict[Outcome, list[str]] = {"better": [], "worse": [], "no clear difference": []}
        everyday = []
        for name, row in figures.items():
            measure, figure = MEASURES[name], row[index]
            if not figure or figure.outcome is None or figure.outcome == "too few to tell":
                continue
            if measure.everyday:
                direction = "higher" if (figure.change or 0) > 0 else "lower"
                unclear = ", which may be chance" * (figure.outcome == "no clear difference")
                everyday.append(f"its {measure.title} is {direction} by {_size(measure, figure)}{unclear}")
            else:
                size = f" (by {_size(measure, figure)})" * (figure.outcome != "no clear difference")
                found[figure.outcome].append(measure.title + size)
        lost = f" On everyday English {'; '.join(everyday)}." if everyday else ""
        lines.append(_in_words(model, models[0], *map(_listed, found.values())) + lost)
    return "\n".join(lines)


def _size(measure: Measure, figure: Figure) -> str:
    """A loss's change as a share of the first model's loss, and a percentage's in points."""
    change, margin = figure.change or 0.0, figure.change_margin or 0.0
    if measure.unit == "%":
        return f"{abs(change):.1f} ± {margin:.1f} points"
    first = (figure.mean - change) or math.inf
    return f"{abs(change) / first:.1%} ± {margin / first:.1%}"


def _in_words(model: str, first: str, better: str, worse: str, unclear: str) -> str:
    rest = f" There is no clear difference in {unclear}." if unclear else ""
    if better and worse:
        return f"Mixed: {model} is better than {first} in {better}, but worse in {worse}.{rest}"
    if better or worse:
        return f"{model} is {'better' if better else 'worse'} than {first} in {better or worse}.{rest}"
    if unclear:
        return f"There is no clear difference between {model} and {first}. More passages may show a small one."
    return f"{model} and {first} have no measure in common, so they can't be compared."


def _listed(titles: Sequence[str]) -> str:
    return f"{', '.join(titles[:-1])} and {titles[-1]}" if len(titles) > 1 else "".join(titles)


def _letter(index: int) -> str:
    return chr(ord("A") + index) if index < 26 else str(index + 1)


def _change(measure: Measure, figure: Figure | None) -> str:
    if not figure or figure.change is None or figure.change_margin is None:
        return ""
    return f"{measure.format(figure.change, '+')} ± {measure.format(figure.change_margin)}, {figure.outcome}"


def _side_by_side(example: SideBySide) -> str:
    fills = [f"  {_letter(index):6}  {fill}" for index, fill in enumerate(example.fills) if fill is not None]
    return "\n".join([textwrap.fill(example.text, WIDTH), f"  hidden  {example.answer}", *fills])
