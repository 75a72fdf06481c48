"""The training loop, which pretraining and fine-tuning share."""

import math
import time
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from hybrid.errors import HybridError
from hybrid.kinds.bundle import Bundle
from hybrid.objectives import Objective
from hybrid.storage import save_bundle
from hybrid.training import checkpoint, result, signals, start, weights
from hybrid.training.best import BestCheckpoint, Evaluator
from hybrid.training.checkpoint import State
from hybrid.training.cluster import join
from hybrid.training.data import Data
from hybrid.training.evaluation import measure, show_samples
from hybrid.training.folder import METRICS, MODEL, append, has_model, rewind
from hybrid.training.optimizer import learning_rate
from hybrid.training.order import Stream
from hybrid.training.pace import Pace
from hybrid.training.report import Report, plot
from hybrid.training.settings import Settings
from hybrid.training.trainer import Trainer


def train(
    folder: Path,
    bundle: Bundle,
    objective: Objective,
    data: Data,
    settings: Settings,
    report: Report,
    record: Mapping[str, Any],
    evaluator: Evaluator | None = None,
    in_place: bool = False,
) -> State:
    """Train the bundle, or resume, in a folder that the caller has claimed.

    `record` is whatever else decides the result. With an `evaluator` the folder's model is the best, not the latest.
    `in_place` says that the caller goes on with this bundle, and not with the folder's model.
    """
    cluster = join()
    if cluster.size > 1 and bundle.device.type == "cuda":
        bundle.network.cuda()
    with ExitStack() as stack:
        stack.callback(bundle.drop_untrained_lora)  # so that a refused run leaves the model as it was
        part, names = bundle.trained_weights(settings.train, settings.lora_rank)
        frozen = {"frozen_weights": weights.fingerprint(bundle.network, names)}
        record = {**settings.decisive(), **record, **frozen, **data.digests}
        cluster.on_first(lambda: start.begin_from(folder, bundle, record))
        if in_place and cluster.rank == 0:
            stack.callback(start.note_end, bundle)
        if finished := cluster.on_first(lambda: result.inspect(folder)):
            report.say(f"The run in {folder} is already finished.")
            if in_place:
                result.restore(bundle, folder)
            return finished

        stack.enter_context(weights.training(bundle, settings, names))
        trainer = Trainer(bundle, objective, settings, cluster, report.say)
        stack.callback(bundle.network.to, trainer.device)
        processes = f", in {cluster.size} processes under {settings.parallel.upper()}" if cluster.size > 1 else ""
        report.say(f"Training {weights.describe(bundle.network, part, names)}.")
        report.say(f"On {trainer.device} in {str(trainer.dtype)[6:]}, with the {bundle.backend} backend{processes}.")
        try:
            return _steps(
                folder, trainer, data, report, evaluator and BestCheckpoint(folder, trainer, evaluator, report)
            )
        except FloatingPointError:
            raise HybridError(
                f"The loss or the weights are no longer finite, so the run stopped. {folder} holds its last good "
                f"checkpoint. Start from there with a lower --lr: give --model {folder} and another --out."
            ) from None


def _steps(folder: Path, trainer: Trainer, data: Data, report: Report, best: BestCheckpoint | None) -> State:
    settings, cluster = trainer.settings, trainer.cluster
    pace = Pace(settings, data.held_out.tokens)
    saved = checkpoint.load(folder, trainer)
    state = saved or State(steps=settings.steps)
    if settings.epochs:
        state.steps = math.ceil(settings.epochs * data.tokens / settings.batch_tokens)
    cluster.on_first(lambda: rewind(folder, state.step if saved else -1))
    if saved:
        _mend(folder, trainer, data, state, report, best)
    if settings.tensorboard:
        cluster.on_first(lambda: report.open_board(folder, state.step))

    def evaluate() -> dict[str, float]:
        with pace.evaluating():
            metrics = measure(trainer, data.held_out, state, report)
            if best:
                metrics |= best.consider(state.step, metrics["held_out"])
            show_samples(folder, trainer, state.step, report)
        return metrics

    def save() -> None:
        with pace.saving():
            checkpoint.save(folder, trainer, state, with_model=not (best and best.metrics))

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
    cluster.on_first(lambda: result.write(folder, state))
    return state


def _mend(
    folder: Path, trainer: Trainer, data: Data, state: State, report: Report, best: BestCheckpoint | None
) -> None:
    """Write whatever the folder has lost again, from the checkpoint that the trainer now holds."""
    cluster = trainer.cluster
    if cluster.on_first(lambda: checkpoint.mend_metrics(folder)):
        report.warn(f"{folder / METRICS} was missing or damaged, and is written again from the checkpoint.")
    if cluster.on_first(lambda: has_model(folder)):
        return
    report.warn(f"{folder / MODEL} was missing, and is written again from the checkpoint of step {state.step:,}.")
    if best and state.step:
        report.warn("The model that was lost may have been from an earlier step, which did better on held-out data.")
        best.consider(state.step, trainer.evaluate(data.held_out))
    else:
        trainer.publish()
        cluster.on_first(lambda: save_bundle(trainer.bundle, folder / MODEL))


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
