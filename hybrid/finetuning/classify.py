"""A class or a number for each text or pair of texts, as in GLUE."""

import math
import re
import statistics
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from hybrid.errors import HybridError, imported
from hybrid.finetuning.reader import Reader
from hybrid.finetuning.rows import Input, LabeledRow, check_known, inputs, text
from hybrid.flags import setting
from hybrid.kinds.bundle import Bundle
from hybrid.kinds.task_head import add_head, score_activation
from hybrid.objectives import Example
from hybrid.requests.training import FinetuneRequest
from hybrid.text.files import Record

INPUTS, OUTPUTS = ("text", "text_pair"), ("label",)
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Label:
    label: str
    score: float  # its probability, or a reranker's score
    scores: dict[str, float]  # every label's, best first

    def __str__(self) -> str:
        return self.label


def row(record: Record) -> LabeledRow:
    label = record["label"]
    name = str(label).lower() if isinstance(label, bool) else text(label, "label")
    return LabeledRow(record.place, inputs(record, INPUTS), re.sub(r"^(-?\d+)\.0+$", r"\1", name))


def adapt(bundle: Bundle, rows: Sequence[LabeledRow], tests: Sequence[LabeledRow], request: FinetuneRequest) -> Bundle:
    names = [each.wanted for each in rows]
    if _is_regression(names) if request.regression is None else request.regression:
        values = [_number(each) for each in (*rows, *tests)][: len(rows)]
        model = add_head(bundle, "classify", ["value"], request.seed)
        model.config["problem_type"] = "regression"
        head = model.network.task_head
        head.shift, head.scale = statistics.fmean(values), statistics.pstdev(values) or 1.0
        return model
    if not (bundle.task == "classify" and {*names} <= {*bundle.labels} and len(bundle.labels) > 1):
        if len(set(names)) < 2:
            raise HybridError(f"Every row has the label {names[0]!r}. Add examples of another.")
        bundle = add_head(bundle, "classify", sorted(set(names), key=_in_order), request.seed)
    bundle.config["problem_type"] = "single_label_classification"
    check_known(bundle.labels, ((each.place, each.wanted) for each in tests))
    return bundle


def examples(reader: Reader, row: LabeledRow) -> list[Example]:
    target: Any = _number(row) if regresses(reader.bundle) else reader.labels.index(row.wanted)
    return [Example(reader.document(row.input), [target])]


def predict(reader: Reader, texts: Sequence[Input]) -> list[Any]:
    """A Label each or, from a regression, a number."""
    logits = [each[0] for each in reader.logits([reader.document(each) for each in texts])]
    activation = _activation(reader.bundle)
    if regresses(reader.bundle):
        return [activation(each).item() for each in logits]
    labels = []
    for each in logits:
        scores = zip(reader.labels, activation(each).tolist(), strict=True)
        ranked = sorted(scores, key=lambda score: -score[1])
        labels.append(Label(*ranked[0], dict(ranked)))
    return labels


def _activation(bundle: Bundle) -> Callable[[Tensor], Tensor]:
    """From a text's logits to its scores, as in transformers' pipeline or, for a reranker, in sentence-transformers."""
    problem, single = bundle.config.get("problem_type"), len(bundle.labels) == 1
    if single and (stated := score_activation(bundle.config)):
        return stated
    if problem == "regression":
        return lambda logits: logits
    return Tensor.sigmoid if single or problem == "multi_label_classification" else lambda logits: logits.softmax(0)


def measure(reader: Reader, rows: Sequence[LabeledRow]) -> dict[str, float]:
    metrics, stats = imported("sklearn.metrics"), imported("scipy.stats")
    found = predict(reader, [each.input for each in rows])
    with warnings.catch_warnings(action="ignore"):  # about an untrained model that says one thing throughout
        if regresses(reader.bundle):
            wanted: list[Any] = [*map(_number, rows)]
            kinds = {"pearson": stats.pearsonr, "spearman": stats.spearmanr}
            scores = {name: kind(wanted, found).statistic if rows[1:] else 0.0 for name, kind in kinds.items()}
        else:
            wanted, found = [each.wanted for each in rows], [each.label for each in found]
            scores = {"accuracy": metrics.accuracy_score(wanted, found)}
            scores["macro_f1"] = metrics.f1_score(wanted, found, average="macro")
            scores["matthews"] = metrics.matthews_corrcoef(wanted, found)
    return {name: 0.0 if math.isnan(score) else 100 * float(score) for name, score in scores.items()}


def regresses(bundle: Bundle) -> bool:
    """Whether it gives one number. Several come as the scores of a Label."""
    return bundle.config.get("problem_type") == "regression" and len(bundle.labels) == 1


def _is_regression(names: Sequence[str]) -> bool:
    numbers = [name for name in names if NUMBER.fullmatch(name)]
    return 2 * len(numbers) > len(names) and not all(name.lstrip("+-").isdecimal() for name in numbers)


def _number(row: LabeledRow) -> float:
    if not NUMBER.fullmatch(row.wanted) or "," in row.wanted or abs(float(row.wanted)) > 1e15:
        raise HybridError(
            f"{row.place} has the label {row.wanted!r}, and a regression needs a number such as 3.5, below 1e15. "
            f"Mend it or, if the labels are classes, give {setting('regression', False)}."
        )
    return float(row.wanted)


def refuse_twins(rows: Sequence[LabeledRow], known: Sequence[str]) -> None:
    """Refuse a rarer spelling of a label, unless the model already has both as classes."""
    usual: dict[str, str] = {}
    for label, count in Counter(each.wanted for each in rows).most_common():
        twin = usual.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
        if twin != label and not {label, twin} <= {*known}:
            place = next(each.place for each in rows if each.wanted == label)
            raise HybridError(
                f"{place} has the label {label!r} ({count:,} in all), and other rows have {twin!r}. If they are one "
                "class, spell them alike. If they are two, give them names that differ in more than case or a dot."
            )


def _in_order(name: str) -> tuple[int, str]:
    """Labels 0, 1, … 10 then have those ids."""
    return len(name) if name.isdecimal() else 0, name
