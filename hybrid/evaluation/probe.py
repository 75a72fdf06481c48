"""How much a frozen model's vectors say about a labelled task: the accuracy of a linear classifier on them."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from hybrid.errors import HybridError, imported
from hybrid.finetuning import classify
from hybrid.finetuning.rows import read_rows
from hybrid.inference import embed
from hybrid.kinds.bundle import Bundle
from hybrid.requests.writing import EmbedRequest

FOLDS = 5


@dataclass(frozen=True)
class Probe:
    texts: list[str]
    labels: list[str]

    @property
    def majority(self) -> float:
        """The accuracy of always giving the commonest label, in percent."""
        return 100 * max(Counter(self.labels).values()) / len(self.labels)

    def accuracy(self, bundle: Bundle) -> float:
        """In percent, cross-validated on the same folds for every model."""
        from sklearn.linear_model import LogisticRegression
        from sklearn.model_selection import StratifiedKFold, cross_val_score
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        classifier = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=2000))
        folds = StratifiedKFold(FOLDS, shuffle=True, random_state=0)
        vectors = embed(bundle, self.texts, EmbedRequest()).numpy()
        return 100 * float(cross_val_score(classifier, vectors, self.labels, cv=folds).mean())


def read_probe(path: Path, text: str = "text", label: str = "label", encoding: str | None = None) -> Probe:
    imported("sklearn")
    rows = list(read_rows(path, {"text": text, "label": label}, classify.row, encoding, None))
    probe = Probe([row.input[0] for row in rows], [row.wanted for row in rows])
    counts = Counter(probe.labels)
    if len(counts) < 2:
        raise HybridError(f"{path} has {len(counts)} kinds of {label}. A probe needs two or more to tell apart.")
    rarest, count = counts.most_common()[-1]
    if count < FOLDS:
        raise HybridError(f"{path} has the {label} {rarest!r} only {count} times. Each needs {FOLDS} texts or more.")
    return probe
