"""The pretraining loop."""

import math
import os
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hybrid.checkpoints import Bundle
from hybrid.checkpoints.detection import add_detector
from hybrid.errors import HybridError
from hybrid.model.lora import merge_lora
from hybrid.objectives import Objective, Rtd, resolve_objective
from hybrid.text.files import Corpus
from hybrid.training import checkpoint, signals, weights
from hybrid.training.checkpoint import State
from hybrid.training.cluster import join
from hybrid.training.data import Data, load_data
from hybrid.training.evaluation import measure, show_samples
from hybrid.training.folder import METRICS, append, begin, claim, read_losses, read_record, rewind
from hybrid.training.optimizer import learning_rate
from hybrid.training.order import Stream
from hybrid.training.pace import Pace
from hybrid.training.report import Report, plot
from hybrid.training.settings import Settings, choose
from hybrid.training.trainer import Trainer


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
        return load_data(corpus, bundle.tokenizer, settings, report).documents.folder


def pretrain(bundle: Bundle, corpus: Corpus | None = None, *, out: str | os.PathLike[str], **values: Any) -> Run:
    """Train the bundle in place, or resume the run in `out`. The keywords are the fields of `Settings`."""
    folder, cluster = Path(out).expanduser(), join()
    if cluster.size > 1 and bundle.device.type == "cuda":
        bundle.network.cuda()
    fresh = read_record(folder).get("fresh", bundle.fresh)
    settings = choose(bundle, values, fresh)
    objective = resolve_objective(settings.objective, bundle.format, settings.max_length)
    if isinstance(objective, Rtd) and (settings.train != "all" or settings.prompts):
        raise HybridError("rtd trains every weight, and the encoder then fills no blanks. Leave out train and prompts.")
    report = Report(settings.quiet, cluster.rank)

    with claim(folder, cluster), report.showing(), ExitStack() as stack:
        data = load_data(corpus, bundle.tokenizer, settings, report)
        if isinstance(objective, Rtd):
            add_detector(bundle, objective, settings.seed)
        names = weights.trained_names(bundle, settings)
        record = _record(bundle, names, objective, data, settings) | {"fresh": fresh}
        cluster.on_first(lambda: begin(folder, record))

        stack.enter_context(weights.training(bundle, settings, names))
        trainer = Trainer(bundle, objective, settings, cluster, report.say)
        stack.callback(bundle.network.to, trainer.device)
        processes = f", in {cluster.size} processes under {settings.parallel.upper()}" if cluster.size > 1 else ""
        report.say(f"Training {weights.describe(bundle, settings, names)}.")
        report.say(f"Objective: {record['objective']}.")
        report.say(f"On {trainer.device} in {str(trainer.dtype)[6:]}, with the {bundle.backend} backend{processes}.")
        try:
            state = _train(folder, trainer, data, report)
        except FloatingPointError:
            raise HybridError(
                f"The loss or the weights are no longer finite, so the run stopped. {folder} holds its last good "
                f"checkpoint. Start from there with a lower --lr: give --model {folder} and another --out."
            ) from None
        losses = cluster.on_first(lambda: read_losses(folder))

    if bundle.kind != "aligned":
        merge_lora(bundle.network)
    held_out = {step: loss for step, loss, _ in state.held_out}
    return Run(folder, losses, held_out, {step: loss for step, _, loss in state.held_out if loss is not None})


def _train(folder: Path, trainer: Trainer, data: Data, report: Report) -> State:
    settings, cluster, pace = trainer.settings, trainer.cluster, Pace(trainer.settings)
    saved = checkpoint.load(folder, trainer)
    state = saved or State(steps=settings.steps)
    if settings.epochs:
        state.steps = math.ceil(settings.epochs * data.tokens / settings.batch_tokens)
    cluster.on_first(lambda: rewind(folder, state.step if saved else -1))
    if settings.tensorboard:
        cluster.on_first(lambda: report.open_board(folder, state.step))

    def evaluate() -> dict[str, float]:
        with pace.evaluating():
            metrics = measure(trainer, data.held_out, state, report)
            show_samples(folder, trainer, state.step, report)
        return metrics

    def save() -> None:
        with pace.saving():
            checkpoint.save(folder, trainer, state)

    with signals.deferred() as received:
        if saved:
            finished = state.step == state.steps
            report.say(f"The run in {folder} is already finished." if finished else f"Resuming at step {state.step:,}.")
        else:
            report.progress("starting")
            evaluate()
            save()

        stream = Stream(data.documents, data.withheld, settings.seed, state.position)
        while state.step != state.steps:
            metrics = _step(trainer, stream, state)
            timing = state.steps is None
            if timing:
                state.steps = cluster.on_first(partial(pace.fit, state, metrics["seconds"]))
                if state.steps:
                    report.say(f"That time is enough for {state.steps:,} steps.")

            last = state.step == state.steps
            evaluating = last or pace.evaluation_is_due(state)
            if evaluating:
                metrics |= evaluate()
            cluster.on_first(partial(append, folder / METRICS, metrics))
            report.step(state, metrics)

            stopping, due = cluster.total([len(received), pace.save_is_due(state)])
            if evaluating or stopping:
                cluster.on_first(lambda: plot(folder, state))
            # The length that timing found is saved at once, so that a restart keeps to it.
            if last or due or stopping or (timing and state.steps):
                save()
            if stopping:
                report.say(f"Stopped and saved at step {state.step:,}. The same command resumes.")
                raise signals.stop(received)
    trainer.publish()
    return state


def _step(trainer: Trainer, stream: Stream, state: State) -> dict[str, Any]:
    """Take one step, and give its line of metrics."""
    began = time.perf_counter()
    state.step += 1
    # A step makes up for the last one's overshoot, so that steps average exactly `batch_tokens`.
    batch = stream.take(state.step * trainer.settings.batch_tokens - state.tokens)
    waited = time.perf_counter() - began
    lr = learning_rate(trainer.settings, state.step, state.steps)
    outcome = trainer.step(batch, state.step, lr)
    seconds = time.perf_counter() - began
    state.position, state.tokens, state.seconds = stream.position, state.tokens + batch.tokens, state.seconds + seconds
    return {
        "step": state.step,
        "loss": outcome.loss,
        "lr": lr,
        "grad_norm": outcome.grad_norm if math.isfinite(outcome.grad_norm) else None,
        "tokens": batch.tokens,
        "seconds": round(seconds, 6),
        "data_seconds": round(waited + outcome.data_seconds, 6),
    }


def _record(bundle: Bundle, names: list[str], objective: Objective, data: Data, settings: Settings) -> dict[str, Any]:
    """All that decides the run's result."""
    # A function's repr holds its address, which changes with each start.
    plain = " at 0x" not in repr(objective)
    return settings.decisive() | {
        "objective": repr(objective) if plain else getattr(objective, "__qualname__", type(objective).__qualname__),
        "model": bundle.name,
        "frozen_weights": weights.fingerprint(bundle.network, names),
        "corpus": data.documents.summary.digest,
        "eval_corpus": data.eval_digest,
    }
