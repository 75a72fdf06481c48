"""Open each stage's model, and train it or prepare its corpus."""

from pathlib import Path

import typer

from hybrid import api, training
from hybrid.cli.streams import show
from hybrid.errors import HybridError
from hybrid.requests.models import CreateRequest
from hybrid.requests.recipe import Stage
from hybrid.storage.creating import create_bundle
from hybrid.training import folder, staging
from hybrid.training.cluster import Cluster, join
from hybrid.training.corpus import python_docs


def run_stages(stages: list[Stage], out: Path) -> None:
    cluster = join()
    if not stages[0].name:
        _run(stages[0], _open(stages[0], None), out, cluster)
        return

    names = [stage.name for stage in stages]
    with folder.claim(out, cluster):
        cluster.on_first(lambda: staging.begin(out, names))
        previous = None
        for number, stage in enumerate(stages, 1):
            if cluster.rank == 0 and not stage.quiet:
                typer.echo(f"Stage {number} of {len(stages)}: {stage.name}", err=True)
            # What was saved is what goes on, whether the stage before ran just now or before a restart.
            model = _open(stage, previous)
            previous = out / stage.name
            try:
                _run(stage, model, previous, cluster)
            except (KeyboardInterrupt, SystemExit):
                if cluster.rank == 0:
                    staging.publish(out, names)
                raise
        cluster.on_first(lambda: staging.publish(out, names))


def prepare_stages(stages: list[Stage], shown: int | None) -> None:
    """Print each cache's folder or, in its place, as many passages as are to be `shown`."""
    first = stages[0]
    model = None if first.model or first.encoder or first.preset else api.load(None, first.device)
    for stage in stages:
        model = _open(stage, model)
        if not shown:
            typer.echo("\n".join(map(str, training.prepare(model.bundle, stage.paths, stage))))
            continue
        for number, passage in enumerate(training.first_passages(model.bundle, stage.paths, stage, shown), 1):
            show(f"──── {stage.name + ', ' if stage.name else ''}passage {number} ────\n{passage}")


def _run(stage: Stage, model: api.Model, out: Path, cluster: Cluster) -> None:
    run = training.pretrain(model.bundle, stage.paths, out, stage)
    if cluster.rank == 0:
        typer.echo(run)


def _open(stage: Stage, previous: Path | api.Model | None) -> api.Model:
    if stage.encoder:
        return _pair(stage.encoder, stage)
    if stage.model:
        return api.load(stage.model, stage.device, backend=stage.backend)
    if stage.preset:
        corpus = python_docs() if stage.paths is None else stage.paths
        bundle = create_bundle(stage.preset, corpus, CreateRequest.taken_from(stage))
        return api.Model(bundle.place(stage.device, backend=stage.backend))
    if previous is None:
        raise HybridError(
            "Say what to train: --model shipped:base to adapt the default model, --model with any other's name, "
            "--encoder to pair a masked model such as answerdotai/ModernBERT-base, or --preset to start from scratch."
        )
    model = api.load(previous, stage.device, backend=stage.backend) if isinstance(previous, Path) else previous
    model.bundle.name = "the last stage's model"  # a run compares names, and this one holds wherever the run moves
    return _pair(model, stage) if stage.decoder else model


def _pair(encoder: str | api.Model, stage: Stage) -> api.Model:
    return api.pair(encoder, stage.decoder or "aligned", stage.lora_rank, stage.device, backend=stage.backend)
