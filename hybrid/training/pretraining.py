"""Pretraining: a corpus and an objective, through the loop."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from hybrid.errors import HybridError
from hybrid.kinds.bundle import Bundle
from hybrid.kinds.electra import with_detector
from hybrid.objectives import Objective, Rtd, resolve_objective
from hybrid.objectives.choosing import in_words
from hybrid.requests.training import PretrainRequest
from hybrid.text.files import Corpus
from hybrid.training import migration
from hybrid.training.checkpoint import State
from hybrid.training.cluster import join
from hybrid.training.comparing import comparing_command, has_a_name
from hybrid.training.corpus import Documents
from hybrid.training.data import load_data, refuse_unreadable
from hybrid.training.folder import METRICS, PLOT, claim, read_losses, read_record, run_folder
from hybrid.training.heads import teach
from hybrid.training.loop import train
from hybrid.training.prefixes import tune_prefix
from hybrid.training.report import Report
from hybrid.training.settings import choose
from hybrid.training.streaming import StreamedCorpus

REMEMBERED = ("unit", "layout", "shuffle", "weights")  # for resuming, and for finding the held-out text again


@dataclass(frozen=True, repr=False)
class Run:
    """What `pretrain` gives. `losses` has one for each step; the held-out losses are by step, from 0.

    It prints as one line, and a notebook shows its plot.
    """

    folder: Path
    losses: list[float]
    held_out: dict[int, float]
    held_out_shuffled: dict[int, float]  # with each target given another document's source; for a cross decoder
    finished: bool = True  # false if a callback or the end of a stream stopped it
    compare_command: str | None = None  # the command that compares its model with the one that would otherwise be used

    @classmethod
    def of(cls, folder: Path, state: State, losses: list[float], compare_command: str | None = None) -> "Run":
        held_out = {step: loss for step, loss, _ in state.held_out}
        shuffled = {step: loss for step, _, loss in state.held_out if loss is not None}
        return cls(folder, losses, held_out, shuffled, state.step == state.steps, compare_command)

    def __str__(self) -> str:
        steps = max(len(self.losses), *self.held_out, 0)  # a run that fits heads has no loss for each step
        summary = f"{self.folder}: {steps:,} step{'s' * (steps != 1)}"
        if self.losses:
            summary += f", loss {self.losses[0]:.3f} to {self.losses[-1]:.3f}"
        if self.held_out:
            summary += f", held-out loss {self.held_out[0]:.3f} to {self.held_out[max(self.held_out)]:.3f}"
        return summary + ", stopped early" * (not self.finished)

    def __repr__(self) -> str:
        return f"<Run {self}>"

    def _repr_png_(self) -> bytes | None:
        plot = self.folder / PLOT
        return plot.read_bytes() if plot.is_file() else None


def prepare(bundle: Bundle, corpus: Corpus | None, request: PretrainRequest) -> list[Path]:
    """Tokenise the corpus as `pretrain` would with these settings. Gives its cache's folder, or each of a mix's."""
    settings = choose(bundle, request, bundle.fresh)
    if settings.stream:
        raise HybridError("A streamed corpus isn't cached, so there is nothing to prepare. Leave out stream.")
    report = Report(settings.quiet)
    with report.showing():
        data = load_data(corpus, bundle.tokenizer, settings, report)
    return [each.documents.folder for each in data.corpora if isinstance(each.documents, Documents)]


def first_passages(bundle: Bundle, corpus: Corpus | None, request: PretrainRequest, count: int) -> list[str]:
    """The first that `pretrain` would train on with these settings, as its tokenizer spells them, and none twice."""
    settings, report = choose(bundle, request, bundle.fresh), Report(request.quiet)
    with report.showing():
        batches = load_data(corpus, bundle.tokenizer, settings, report).batches(settings.seed)
        documents = [document for _ in range(count) for document in batches.take(1).documents]
    return list(dict.fromkeys(map(bundle.tokenizer.decode, documents)))


def pretrain(
    bundle: Bundle,
    corpus: Corpus | None,
    out: str | os.PathLike[str],
    request: PretrainRequest,
    adopt: Callable[[Bundle], object] | None = None,
) -> Run:
    """Train the bundle in place, or resume the run in `out`. A run resumes with the defaults that it began with.

    `rtd` makes another kind of model of the encoder. `adopt` is given that one, once training has changed a weight.
    """
    folder, cluster = run_folder(out), join()
    earlier = read_record(folder)
    given, bundle = bundle, migration.as_it_began(bundle, folder, earlier)
    fresh = earlier.get("fresh", bundle.fresh)
    # A run of heads has a record of its own kind, with no defaults.
    begun = migration.began_with(earlier) if "defaults" in earlier else {}
    settings = choose(bundle, request.with_defaults(begun), fresh)
    objective = resolve_objective(settings.objective, bundle.format, settings.max_length)
    report = Report(settings.quiet, cluster.rank)
    if settings.train == "prefix":
        with claim(folder, cluster), report.showing():
            state = tune_prefix(bundle, objective, corpus, folder, settings, report)
            return Run.of(folder, state, cluster.on_first(lambda: read_losses(folder, state.step)))
    if hasattr(objective, "teaches"):
        if settings.weights:
            raise HybridError(f"The objective {in_words(objective)} reads each text once. Leave out the weights.")
        return Run(folder, [], teach(bundle, objective, corpus, folder, settings, cluster), {})
    trainee = bundle
    if isinstance(objective, Rtd):
        if settings.train != "all" or settings.prompts:
            raise HybridError(
                "rtd trains every weight, and the encoder then fills no blanks. Leave out train and prompts."
            )
        trainee = with_detector(bundle, objective, settings.seed)
    elif not bundle.has_lm_head:
        raise HybridError(f"{bundle.name} has no language-model head to train. Use the model that it was tuned from.")

    with claim(folder, cluster), report.showing():
        data = load_data(corpus, bundle.tokenizer, settings, report, migration.measures_repeats(earlier))
        read = [each.documents for each in data.corpora if isinstance(each.documents, Documents | StreamedCorpus)]
        for documents in [] if earlier else read:
            refuse_unreadable(bundle.name, documents.summary.unknown, documents.summary.tokens)
        corpora = {"corpus": corpus, "eval_corpus": settings.eval_corpus}
        recut = migration.recut_corpora(earlier, data.digests, corpora, settings.encoding)
        data = replace(data, digests=migration.as_recorded(earlier, data.digests, recut, report.warn))
        defaults = earlier.get("defaults", {name: getattr(settings, name) for name in REMEMBERED})
        report.say(f"Objective: {in_words(objective)}.")
        record = {"objective": _named(objective), "fresh": fresh, "defaults": defaults}
        keep_start = trainee.has_lm_head and not has_a_name(bundle)
        try:
            state = train(
                folder, trainee, objective, data, settings, report, record, in_place=True, keep_start=keep_start
            )
        finally:
            if adopt and trainee is not given and trainee.updates > given.updates:
                adopt(trainee)
        for documents in read if settings.stream else []:
            report.say(f"Read from the stream since this start: {documents.summary}.")
        losses = cluster.on_first(lambda: read_losses(folder, state.step))
        if lost := sum(map(math.isnan, losses)):
            report.warn(
                f"{folder / METRICS} has lost {lost:,} of {len(losses):,} steps, whose losses are given as NaN."
            )

    if state.step == state.steps:  # a run that is to resume needs its LoRA apart
        trainee.merge_lora()
    unseen = bool(state.held_out) and not recut
    command = comparing_command(folder, corpus, settings, unseen) if trainee.has_lm_head else None
    if command:
        report.say(f"To see whether to use it, compare it on text that it hasn't seen:\n  {command}")
    return Run.of(folder, state, losses, command)


def _named(objective: Objective) -> str:
    # A function's repr holds its address, which changes with each start.
    plain = " at 0x" not in repr(objective)
    return repr(objective) if plain else getattr(objective, "__qualname__", type(objective).__qualname__)
