"""Pretraining: a corpus and an objective, through the loop."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hybrid.errors import HybridError
from hybrid.kinds.bundle import Bundle
from hybrid.kinds.electra import with_detector
from hybrid.objectives import Objective, Rtd, resolve_objective
from hybrid.text.files import Corpus
from hybrid.training.cluster import join
from hybrid.training.corpus import Documents
from hybrid.training.data import load_data
from hybrid.training.folder import METRICS, claim, read_losses, read_record, run_folder, word_rule
from hybrid.training.loop import train
from hybrid.training.report import Report
from hybrid.training.settings import choose
from hybrid.training.start import as_it_began


@dataclass(frozen=True)
class Run:
    """A finished run. `losses` has one for each step; the held-out losses are by step, from 0."""

    folder: Path
    losses: list[float]
    held_out: dict[int, float]
    held_out_shuffled: dict[int, float]  # with each target given another document's source; for a cross decoder


def prepare(bundle: Bundle, corpus: Corpus | None = None, **values: Any) -> Path:
    """Tokenise the corpus as `pretrain` would with these settings, and give its cache's folder."""
    settings = choose(bundle, values, bundle.fresh)
    report = Report(settings.quiet)
    with report.showing():
        documents = load_data(corpus, bundle.tokenizer, settings, report).documents
    assert isinstance(documents, Documents)
    return documents.folder


def pretrain(
    bundle: Bundle,
    corpus: Corpus | None = None,
    adopt: Callable[[Bundle], object] | None = None,
    /,
    *,
    out: str | os.PathLike[str],
    **values: Any,
) -> Run:
    """Train the bundle in place, or resume the run in `out`. The keywords are the fields of `Settings`.

    `rtd` makes another kind of model of the encoder. `adopt` is given that one, once training has changed a weight.
    """
    folder, cluster = run_folder(out), join()
    earlier = read_record(folder)
    given, bundle = bundle, as_it_began(bundle, folder)
    fresh = earlier.get("fresh", bundle.fresh)
    settings = choose(bundle, values, fresh)
    resumed = (each for each in bundle.format.earlier_objectives if _named(each) == earlier.get("objective"))
    objective = resolve_objective(settings.objective or next(resumed, None), bundle.format, settings.max_length)
    trainee = bundle
    if isinstance(objective, Rtd):
        if settings.train != "all" or settings.prompts:
            raise HybridError(
                "rtd trains every weight, and the encoder then fills no blanks. Leave out train and prompts."
            )
        trainee = with_detector(bundle, objective, settings.seed)
    elif not bundle.has_lm_head:
        raise HybridError(f"{bundle.name} has no language-model head to train. Use the model that it was tuned from.")
    report = Report(settings.quiet, cluster.rank)

    words = word_rule(earlier)
    with claim(folder, cluster), report.showing(), bundle.tokenizer.word_rule(unicode_words=bool(words)):
        data = load_data(corpus, bundle.tokenizer, settings, report)
        report.say(f"Objective: {_named(objective)}.")
        record = {"objective": _named(objective), "fresh": fresh, **words}
        try:
            state = train(folder, trainee, objective, data, settings, report, record, in_place=True)
        finally:
            if adopt and trainee is not given and trainee.updates > given.updates:
                adopt(trainee)
        losses = cluster.on_first(lambda: read_losses(folder, state.step))
        if lost := sum(map(math.isnan, losses)):
            report.warn(
                f"{folder / METRICS} has lost {lost:,} of {len(losses):,} steps, whose losses are given as NaN."
            )

    trainee.merge_lora()
    held_out = {step: loss for step, loss, _ in state.held_out}
    return Run(folder, losses, held_out, {step: loss for step, _, loss in state.held_out if loss is not None})


def _named(objective: Objective) -> str:
    # A function's repr holds its address, which changes with each start.
    plain = " at 0x" not in repr(objective)
    return repr(objective) if plain else getattr(objective, "__qualname__", type(objective).__qualname__)
