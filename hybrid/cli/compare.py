"""`hybrid compare`."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from hybrid.cli.options import Json, option
from hybrid.cli.pretrain import Column, Corpus, Encoding, MaxLength, SkipBroken, Unit
from hybrid.cli.streams import show, show_json
from hybrid.cli.training_options import BatchTokens, Dtype, Lr, Quiet

log = logging.getLogger("hybrid")


def compare(
    task: Annotated[Path, option("Task", "A table of texts and their labels, on which each encoder is probed.")],
    out: Annotated[Path, typer.Option(help="For the runs and the plot. The same command resumes.", show_default=False)],
    corpus: Corpus = None,
    json: Json = False,
    text_column: Annotated[str, option("Task", "The column of its texts.")] = "text",
    label_column: Annotated[str, option("Task", "The column of its labels.")] = "label",
    objectives: Annotated[
        list[str] | None,
        option("Training", "May be repeated. By default, five kinds of mlm, rtd and clm.", "--objective"),
    ] = None,
    presets: Annotated[
        list[str] | None,
        option(
            "Training",
            "encoder-tiny, encoder-small or encoder-base. May be repeated.",
            "--preset",
            default="encoder-tiny",
        ),
    ] = None,
    seeds: Annotated[int, option("Training", "Runs of each.")] = 3,
    steps: Annotated[int, option("Training", "Each run's compute, in steps of plain mlm.")] = 300,
    batch_tokens: BatchTokens = None,
    lr: Lr = None,
    device: Annotated[str, option("Hardware", "auto, cpu or cuda.")] = "auto",
    dtype: Dtype = None,
    column: Column = None,
    encoding: Encoding = None,
    unit: Unit = None,
    skip_broken: SkipBroken = None,
    max_length: MaxLength = None,
    quiet: Quiet = None,
) -> None:
    """Train one encoder under several objectives at equal compute, and probe each on the same task."""
    from hybrid.evaluation.comparison import OBJECTIVES, Comparison
    from hybrid.evaluation.comparison_report import plot, table
    from hybrid.evaluation.probe import read_probe
    from hybrid.training.corpus import python_docs
    from hybrid.training.folder import writing

    probe = read_probe(task, text_column, label_column, encoding)
    reading = _given(column=column, encoding=encoding, unit=unit, skip_broken=skip_broken)
    training = _given(batch_tokens=batch_tokens, lr=lr, dtype=dtype, max_length=max_length, quiet=quiet)
    texts = [Path(name) for name in corpus] if corpus else python_docs()
    comparison = Comparison(texts, probe, out, steps, seeds, reading, training, device)
    arms = comparison.plan(presets or ["encoder-tiny"], objectives or OBJECTIVES)
    for number, arm in enumerate(comparison.run(arms), 1):
        log.info("%d of %d: %s, %s: %.1f%%", number, seeds * len(arms), arm.preset, arm.objective, arm.accuracies[-1])
    if json:
        for arm in arms:
            show_json(asdict(arm))
    else:
        show(table(arms, probe.majority))
    with writing(out):
        (out / "comparison.md").write_text(table(arms, probe.majority) + "\n", encoding="utf-8")
        plot(arms, out / "comparison.png")
    log.info("Wrote comparison.md and comparison.png in %s.", out)


def _given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}
