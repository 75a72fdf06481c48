"""The training loop, which pretraining and fine-tuning share."""

import math
import time
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from hybrid.errors import HybridError
from hybrid.flags import setting, train_further
from hybrid.kinds.bundle import Bundle
from hybrid.objectives import Objective
from hybrid.storage import save_bundle
from hybrid.training import checkpoint, result, signals, start, weights
from hybrid.training.best import BestCheckpoint, Evaluator
from hybrid.training.callbacks import Callbacks
from hybrid.training.checkpoint import State
from hybrid.training.cluster import join
from hybrid.training.data import Data
from hybrid.training.evaluation import measure, show_samples
from hybrid.training.folder import METRICS, MODEL, START, append, has_model, read_record, rewind
from hybrid.training.optimizer import learning_rate
from hybrid.training.order import Batch
from hybrid.training.pace import Pace
from hybrid.training.report import Report, plot
from hybrid.training.result import note_run
from hybrid.training.settings import Settings, decisive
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
    keep_start: bool = False,
) -> State:
    """Train the bundle, or resume, in a folder that the caller has claimed.

    `record` is whatever else decides the result. With an `evaluator` the folder's model is the best, not the latest.
    `in_place` says that the caller goes on with this bundle, and not with the folder's model. With `keep_start` the
    folder also gets the model as it was at the start. The state that it gives is unfinished if the run stopped early.
    """
    cluster = join()
    if cluster.size > 1 and bundle.device.type == "cuda":
        bundle.network.cuda()
    with ExitStack() as stack:
        stack.callback(bundle.drop_untrained_lora)  # so that a refused run leaves the model as it was
        part, names = bundle.trained_weights(settings.train, settings.lora_rank)
        frozen = {"frozen_weights": weights.fingerprint(bundle.network, names)}
        record = {**decisive(settings), **record, **frozen, **data.digests}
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
        precision = "float32, and int8 for frozen matrices" if trainer.int8 else trainer.precision
        report.say(f"On {trainer.device} in {precision}, with the {bundle.backend} backend{processes}.")
        try:
            best = evaluator and BestCheckpoint(folder, trainer, evaluator, report)
            return _steps(folder, trainer, data, report, best, keep_start)
        except FloatingPointError:
            raise HybridError(
                f"The loss or the weights are no longer finite, so the run stopped. {folder} holds its last good "
                f"checkpoint. Start from there with a lower {setting('lr')}: {train_further(folder)}."
            ) from None


def _steps(
    folder: Path, trainer: Trainer, data: Data, report: Report, best: BestCheckpoint | None, keep_start: bool
) -> State:
    settings, cluster, record = trainer.settings, trainer.cluster, read_record(folder)
    callbacks = Callbacks(settings.callbacks if cluster.rank == 0 else ())
    pace = Pace(settings, data.held_out.tokens)
    saved = checkpoint.load(folder, trainer)
    state = saved or State(steps=settings.steps)
    if settings.epochs and not saved:  # a run keeps its length, even if its corpus is now cut differently
        state.steps = math.ceil(settings.epochs * data.tokens / settings.batch_tokens)
    cluster.on_first(lambda: rewind(folder, state.step if saved else -1))
    if saved:
        note_run(trainer.bundle, record, state)
        _mend(folder, trainer, data, state, report, best)
    if settings.tensorboard:
        cluster.on_first(lambda: report.open_board(folder, state.step))

    def evaluate() -> dict[str, float]:
        with pace.evaluating():
            metrics = measure(trainer, data.held_out, state, report)
            note_run(trainer.bundle, record, state)
            if best:
                metrics |= best.consider(state.step, metrics["held_out"])
            show_samples(folder, trainer, state.step, report)
        return metrics

    def save() -> None:
        note_run(trainer.bundle, record, state)
        with pace.saving():
            checkpoint.save(folder, trainer, state, with_model=not (best and best.metrics))

    with signals.deferred() as received:
        if saved:
            finished = state.step == state.steps
            report.say(f"The run in {folder} is already finished." if finished else f"Resuming at step {state.step:,}.")
        else:
            report.progress("starting")
            if metrics := evaluate():
                callbacks({"step": 0, **metrics})
            save()
        if keep_start and state.step == 0:
            cluster.on_first(lambda: save_bundle(trainer.bundle, folder / START))
        if state.step != state.steps:
            batches = data.batches(settings.seed, state.position, state.bookmark)

        ending_early = bool(cluster.total([callbacks.want_to_stop])[0])
        while state.step != state.steps and not ending_early:
            began = time.perf_counter()
            try:
                # A step makes up for the last one's overshoot, so that steps average exactly `batch_tokens`.
                batch = batches.take((state.step + 1) * settings.batch_tokens - state.tokens)
            except Exception:  # a stream's broken row or lost connection
                if cluster.size == 1:  # several processes would have to agree to save
                    save()
                    report.say(f"The corpus failed. The run is saved at step {state.step:,}.")
                raise
            metrics = _step(trainer, batch, state, began)
            state.position, state.bookmark = batches.position, batches.bookmark
            timing = state.steps is None
            if timing:
                state.steps = cluster.on_first(partial(pace.fit, state, metrics["seconds"]))
                if state.steps:
                    report.say(f"That time is enough for {state.steps:,} steps.")

            last = state.step == state.steps
            evaluating = last or batches.ended or pace.evaluation_is_due(state)
            if evaluating:
                metrics |= evaluate()
            callbacks(metrics)
            interrupted, due, asked = cluster.total([len(received), pace.save_is_due(state), callbacks.want_to_stop])
            ending_early = bool(asked) or batches.ended
            if ending_early and not evaluating and (final := evaluate()):
                metrics |= final
                callbacks({"step": state.step, **final})
            cluster.on_first(partial(append, folder / METRICS, metrics))
            report.step(state, metrics)

            if evaluating or interrupted or ending_early:
                cluster.on_first(lambda: plot(folder, state))
            # The length that timing found is saved at once, so that a restart keeps to it.
            if last or due or interrupted or ending_early or (timing and state.steps):
                save()
            if interrupted:
                report.say(f"Stopped and saved at step {state.step:,}. The same command resumes.")
                raise signals.stop(received)
    trainer.publish()
    if state.step == state.steps:
        cluster.on_first(lambda: result.write(folder, state))
    elif batches.ended:
        report.warn(f"The stream ended at step {state.step:,}, before the run's last. The run is saved there.")
    else:
        report.say(f"A callback stopped the run, which is saved at step {state.step:,}. The same call resumes it.")
    if callbacks.failure:
        raise callbacks.failure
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


def _step(trainer: Trainer, batch: Batch, state: State, began: float) -> dict[str, Any]:
    """Take one step, and give its line of metrics. `began` is when its batch was asked for."""
    state.step += 1
    waited = time.perf_counter() - began
    lr = learning_rate(trainer.settings, state.step, state.steps)
    outcome = trainer.step(batch, state.step, lr)
    seconds = time.perf_counter() - began
    state.tokens, state.seconds = state.tokens + batch.tokens, state.seconds + seconds
    return {
        "step": state.step,
        "loss": outcome.loss,
        "lr": lr,
        "grad_norm": outcome.grad_norm if math.isfinite(outcome.grad_norm) else None,
        "tokens": batch.tokens,
        "seconds": round(seconds, 6),
        "data_seconds": round(waited + outcome.data_seconds, 6),
    }
