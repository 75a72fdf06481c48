"""Keep the model that does best on held-out data as the run's model."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from hybrid.kinds.bundle import Bundle
from hybrid.storage import save_bundle
from hybrid.storage.atomic import settled
from hybrid.storage.folders import read_manifest
from hybrid.training.folder import MODEL
from hybrid.training.report import Report
from hybrid.training.trainer import Trainer

Metrics = dict[str, float]
# Measures a model on held-out data. The best model has the highest first metric.
Evaluator = Callable[[Bundle], Metrics]


class BestCheckpoint:
    """The best model's metrics are saved inside it, so that no kill can part the two."""

    def __init__(self, folder: Path, trainer: Trainer, evaluator: Evaluator, report: Report) -> None:
        self.folder, self.trainer, self.evaluator, self.report = folder / MODEL, trainer, evaluator, report
        manifest = trainer.cluster.on_first(lambda: read_manifest(settled(self.folder)))
        self.metrics: Metrics = manifest.get("tuning", {}).get("metrics", {})

    def consider(self, step: int, loss: float) -> Metrics:
        """Measure the model as it stands. The held-out loss settles a tie, and step 0 is only a baseline."""
        trainer, bundle = self.trainer, self.trainer.bundle
        trainer.publish()
        precision = "float32" if trainer.sharded else str(trainer.dtype).removeprefix("torch.")
        metrics = trainer.cluster.on_first(lambda: self.evaluator(replace(bundle, precision=precision)))
        entry = metrics | {"held_out": loss, "step": step}
        wins = step > 0 and (not self.metrics or _rank(entry) > _rank(self.metrics))
        self.report.say(f"  {describe(metrics)}{'; the best so far' * wins}.")
        if wins:
            self.metrics = entry
            best = replace(bundle, tuning=replace(bundle.tuning, metrics=entry))
            trainer.cluster.on_first(lambda: save_bundle(best, self.folder))
        return metrics


def describe(metrics: Metrics) -> str:
    return ", ".join(f"{name} {value:.1f}" for name, value in metrics.items() if name not in ("held_out", "step"))


def _rank(metrics: Metrics) -> tuple[float, float]:
    return next(iter(metrics.values())), -metrics["held_out"]
