"""Open each stage's model, and train it or prepare its corpus."""

from pathlib import Path
from typing import Any

import typer

from hybrid import api, training
from hybrid.errors import HybridError
from hybrid.training import folder, staging
from hybrid.training.cluster import Cluster, join
from hybrid.training.recipe import Stage

CREATING = ("seed", "column", "encoding", "unit", "skip_broken", "cache")  # settings that a new vocabulary needs too


def run_stages(stages: list[Stage], out: Path) -> None:
    cluster = join()
    if not stages[0].start.name:
        _run(stages[0], _open(stages[0], None), out, cluster)
        return

    names = [stage.start.name for stage in stages]
    with folder.claim(out, cluster):
        cluster.on_first(lambda: staging.begin(out, names))
        previous = None
        for number, stage in enumerate(stages, 1):
            if cluster.rank == 0 and not stage.settings.get("quiet"):
                typer.echo(f"Stage {number} of {len(stages)}: {stage.start.name}", err=True)
            # What was saved is what goes on, whether the stage before ran just now or before a restart.
            model = _open(stage, previous)
            previous = out / stage.start.name
            try:
                _run(stage, model, previous, cluster)
            except (KeyboardInterrupt, SystemExit):
                if cluster.rank == 0:
                    staging.publish(out, names)
                raise
        cluster.on_first(lambda: staging.publish(out, names))


def prepare_stages(stages: list[Stage]) -> None:
    model = None
    for stage in stages:
        model = _open(stage, model)
        typer.echo(training.prepare(model.bundle, stage.start.paths, **stage.settings))


def _run(stage: Stage, model: api.Model, out: Path, cluster: Cluster) -> None:
    run = api.pretrain(model, stage.start.paths, out=out, **stage.settings)
    if cluster.rank == 0:
        typer.echo(run)


def _open(stage: Stage, previous: Path | api.Model | None) -> api.Model:
    start = stage.start
    placing: dict[str, Any] = {"device": start.device, "backend": start.backend}
    pairing: dict[str, Any] = placing | {
        "decoder": start.decoder or "aligned",
        "rank": stage.settings.get("lora_rank", 8),
    }
    if start.encoder:
        return api.pair(start.encoder, **pairing)
    if start.model:
        return api.load(start.model, **placing)
    if start.preset:
        creating = {name: value for name, value in stage.settings.items() if name in CREATING}
        return api.create(start.preset, start.paths, **placing, **creating)
    if previous is None:
        raise HybridError(
            "Say what to train: --encoder to pair a masked model such as answerdotai/ModernBERT-base, --model to train "
            "a model further, or --preset to start from scratch."
        )
    model = api.load(previous, **placing) if isinstance(previous, Path) else previous
    model.bundle.name = "the last stage's model"  # a run compares names, and this one holds wherever the run moves
    return api.pair(model, **pairing) if start.decoder else model
