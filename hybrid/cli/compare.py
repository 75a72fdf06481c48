"""`hybrid compare`."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from hybrid.cli.commands import Flags
from hybrid.cli.options import Corpus, Json
from hybrid.cli.streams import show, show_json
from hybrid.requests.evaluating import CompareRequest
from hybrid.requests.reading import CorpusReading, as_paths
from hybrid.requests.recipe import Stage

log = logging.getLogger("hybrid")

TRAINING = (*CorpusReading.model_fields, "max_length", "batch_tokens", "lr", "device", "dtype", "quiet")


def compare(
    task: Annotated[Path, typer.Option(help="A table of texts and their labels, on which each encoder is probed.")],
    out: Annotated[Path, typer.Option(help="For the runs and the plot. The same command resumes.", show_default=False)],
    request: CompareRequest,
    training: Annotated[Stage, Flags(Stage, TRAINING)],
    corpus: Corpus = None,
    text_column: Annotated[str, typer.Option(help="The column of the task's texts.")] = "text",
    label_column: Annotated[str, typer.Option(help="The column of its labels.")] = "label",
    json: Json = False,
) -> None:
    """Train one encoder under several objectives at equal compute, and probe each on the same task."""
    from hybrid.evaluation.comparison import Comparison
    from hybrid.evaluation.comparison_report import plot, table
    from hybrid.evaluation.probe import read_probe
    from hybrid.training.corpus import python_docs
    from hybrid.training.folder import writing

    probe = read_probe(task, text_column, label_column, training.encoding)
    comparison = Comparison(
        as_paths(corpus) if corpus else python_docs(), probe, out, request, training, training.device
    )
    arms = comparison.plan()
    runs = request.seeds * len(arms)
    for number, arm in enumerate(comparison.run(arms), 1):
        log.info("%d of %d: %s, %s: %.1f%%", number, runs, arm.preset, arm.objective, arm.accuracies[-1])
    if json:
        for arm in arms:
            show_json(asdict(arm))
    else:
        show(table(arms, probe.majority))
    with writing(out):
        (out / "comparison.md").write_text(table(arms, probe.majority) + "\n", encoding="utf-8")
        plot(arms, out / "comparison.png")
    log.info("Wrote comparison.md and comparison.png in %s.", out)
