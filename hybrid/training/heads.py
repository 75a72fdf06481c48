"""Pretraining with an objective that `teaches` an operation: it fits that operation's heads, and no other weight.

Nearly all of the time goes into running the model on each example, to make the heads' questions. So a run keeps those,
in place of checkpoints, and fits the heads to all of them at its end.
"""

import json
import math
import random
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hybrid.errors import HybridError
from hybrid.flags import setting, train_further
from hybrid.kinds.bundle import Bundle
from hybrid.objectives.choosing import in_words
from hybrid.storage import load_bundle, save_bundle
from hybrid.storage.atomic import beside, whole_file, write_whole
from hybrid.text.files import Corpus
from hybrid.training.checksums import short_digest
from hybrid.training.cluster import Cluster
from hybrid.training.data import load_data
from hybrid.training.folder import MODEL, RESULT, claim, has_model, read_record, writing
from hybrid.training.head_fitting import fit_each
from hybrid.training.order import derive, permute
from hybrid.training.report import Report
from hybrid.training.settings import Settings
from hybrid.training.start import begin_from
from hybrid.training.teachers import read_table, teacher_of
from hybrid.writing.heads import Head, Question

QUESTIONS = "questions"
SAVE_SECONDS = 30


class Examples(NamedTuple):
    size: int
    at: Callable[[int], Mapping[str, Any]]
    digest: str | None


def teach(
    bundle: Bundle, objective: Any, corpus: Corpus | None, folder: Path, settings: Settings, cluster: Cluster
) -> dict[int, float]:
    """Train the bundle's heads in place, or resume the run in `folder`. Gives the held-out losses, by step."""
    if settings.stream or settings.eval_corpus is not None or cluster.size > 1:
        raise HybridError(
            f"The objective {in_words(objective)} fits small heads in one process, and holds out its own examples. "
            f"Run it without torchrun, {setting('stream')} and {setting('eval_corpus')}."
        )
    report = Report(settings.quiet)
    with claim(folder, cluster), report.showing():
        examples = _examples(bundle, objective, corpus, settings, report)
        record = {name: getattr(settings, name) for name in ("steps", "minutes", "epochs", "seed", "max_length")}
        record |= {"objective": repr(objective), "corpus": examples.digest}
        begin_from(folder, bundle, record)
        if has_model(folder):
            return _finished(bundle, folder)
        report.say(f"Objective: {in_words(objective)}, which trains the heads of {objective.teaches}.")
        steps = _ask(bundle, objective, examples, folder, settings, report)

        fitted, teacher = fit_each(load_questions(folder), bundle.heads), teacher_of(objective.teaches)
        every_example = map(examples.at, range(examples.size))
        remembered = teacher.remembered(bundle, every_example) if hasattr(teacher, "remembered") else {}
        if not (fitted or remembered):
            raise HybridError(f"{steps:,} examples were too few to train on. Give more text, or more steps.")
        for name, each in fitted.items():
            change = f"{each.before:.3f} to {each.after:.3f}" if each.weights else f"{each.before:.3f}, and no better"
            report.say(f"{name}: {each.questions:,} questions, held-out loss {change}.")
            bundle.heads = bundle.heads | each.weights
        bundle.heads = bundle.heads | remembered
        losses = [(each.before, each.after) for each in fitted.values()]
        held_out = list(zip((0, steps), map(fmean, zip(*losses, strict=True)), strict=False))
        run: dict[str, Any] = {
            "id": short_digest([json.dumps(read_record(folder))]),
            "task": f"the heads of {objective.teaches}",
        }
        run |= {"objective": repr(objective), "seed": settings.seed, "step": steps, "steps": steps, "tokens": None}
        bundle.provenance = bundle.provenance.with_run(run | {"held_out": held_out})
        with writing(folder):
            write_whole(folder / RESULT, json.dumps({"held_out": held_out}) + "\n")
        save_bundle(bundle, folder / MODEL)
    return dict(held_out)


def load_questions(folder: Path) -> list[Question]:
    """All that the run in `folder` has made so far, in order."""
    stored = (each for file in _question_files(folder) for each in torch.load(file, weights_only=True)["questions"])
    return [Question(Head(*head), rows, labels) for head, rows, labels in stored]


def _examples(bundle: Bundle, objective: Any, corpus: Corpus | None, settings: Settings, report: Report) -> Examples:
    if not (columns := getattr(objective, "columns", ())):
        data = load_data(corpus, bundle.tokenizer, settings.model_copy(update={"eval_tokens": 0}), report)
        documents: Any = data.documents
        return Examples(
            len(documents), lambda at: {"text": bundle.tokenizer.decode(documents[at])}, data.digests["corpus"]
        )
    teacher = teacher_of(objective.teaches)
    rows = read_table(corpus, columns, settings, teacher.check, getattr(teacher, "OPTIONAL", ()))
    report.say(f"Corpus: {len(rows):,} rows.")
    return Examples(len(rows), rows.__getitem__, short_digest(map(repr, rows)))


def _ask(bundle: Bundle, objective: Any, examples: Examples, folder: Path, settings: Settings, report: Report) -> int:
    """Make and store the questions of each step that is still to come. Gives the number of steps."""
    steps = math.ceil(settings.epochs * examples.size) if settings.epochs else settings.steps
    last = [torch.load(file, weights_only=True) for file in _question_files(folder)[-1:]]
    step, seconds = (last[0]["step"], last[0]["seconds"]) if last else (0, 0.0)
    teacher, began, saved = teacher_of(objective.teaches), time.monotonic() - seconds, seconds
    unsaved: list[Question] = []
    try:
        while step < (steps or math.inf) and seconds < 60 * (settings.minutes or math.inf):
            epoch, place = divmod(step, examples.size)
            [at] = permute(np.array([place]), examples.size, derive(settings.seed, epoch)).tolist()
            rng = random.Random(derive(settings.seed, "example", step))
            unsaved += list(teacher.questions(bundle, objective, examples.at(at), rng))
            step, seconds = step + 1, time.monotonic() - began
            report.progress(f"example {step:,}" + (f" of {steps:,}" if steps else ""), step, steps)
            if seconds - saved > SAVE_SECONDS:
                _store(folder, unsaved, step, seconds)
                unsaved, saved = [], seconds
    finally:
        if unsaved:
            _store(folder, unsaved, step, seconds)
    return int(step)


def _store(folder: Path, questions: Sequence[Question], step: int, seconds: float) -> None:
    def plain(value: float | Tensor) -> float | Tensor:
        return value.cpu().clone() if isinstance(value, Tensor) else float(value)  # a view would save all of its base

    stored = [
        (
            (head.name, dict(head.start), head.ranks),
            [{feature: plain(value) for feature, value in row.items()} for row in rows],
            list(map(float, labels)),
        )
        for head, rows, labels in questions
    ]
    path = folder / QUESTIONS / f"{step:09}.pt"
    with writing(folder):
        path.parent.mkdir(exist_ok=True)
        with whole_file(path, beside(path, "partial")) as file:
            torch.save({"questions": stored, "step": step, "seconds": seconds}, file)


def _question_files(folder: Path) -> list[Path]:
    return sorted((folder / QUESTIONS).glob("[0-9]*.pt"))


def _finished(bundle: Bundle, folder: Path) -> dict[int, float]:
    try:
        held_out = dict(json.loads((folder / RESULT).read_bytes())["held_out"])
    except (OSError, ValueError, KeyError) as error:
        raise HybridError(
            f"{folder / RESULT} is missing or damaged ({error}). To use the run's model, {train_further(folder)}."
        ) from None
    saved = load_bundle(folder)
    bundle.heads, bundle.provenance = saved.heads, saved.provenance
    return held_out
