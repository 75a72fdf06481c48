"""The pretraining loop."""

import math
import os
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hybrid.checkpoints import Bundle
from hybrid.errors import HybridError
from hybrid.inference import fill
from hybrid.model.lora import merge_lora
from hybrid.objectives import Objective, resolve_objective
from hybrid.text.files import Corpus
from hybrid.training import checkpoint, signals, weights
from hybrid.training.checkpoint import State
from hybrid.training.cluster import join
from hybrid.training.data import Data, load_data
from hybrid.training.folder import METRICS, append, begin, claim, read_metrics, read_record, rewind
from hybrid.training.optimizer import learning_rate
from hybrid.training.order import Stream
from hybrid.training.pace import Pace
from hybrid.training.report import Report, plot
from hybrid.training.settings import Settings, choose
from hybrid.training.trainer import Trainer

SAMPLES = "samples.jsonl"
ALIKE = 0.05  # nats; a decoder that loses less than this to shuffled sources is ignoring them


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
    report = Report(settings.quiet or cluster.rank > 0)

    with ExitStack() as stack:
        cluster.on_first(lambda: stack.enter_context(claim(folder)))
        stack.enter_context(report.showing())
        data = load_data(corpus, bundle.tokenizer, settings, report)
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
        losses = cluster.on_first(lambda: [line["loss"] for line in read_metrics(folder)])

    if bundle.kind != "aligned":
        merge_lora(bundle.network)
    held_out = {step: loss for step, loss, _ in state.held_out}
    return Run(folder, losses, held_out, {step: loss for step, _, loss in state.held_out if loss is not None})


def _train(folder: Path, trainer: Trainer, data: Data, report: Report) -> State:
    settings, cluster = trainer.settings, trainer.cluster
    pace = Pace(settings)
    saved = checkpoint.load(folder, trainer)
    state = saved or State(steps=settings.steps)
    if settings.epochs:
        state.steps = math.ceil(settings.epochs * data.tokens / settings.batch_tokens)
    if cluster.rank == 0:
        rewind(folder / METRICS, state.step)
        rewind(folder / SAMPLES, state.step if saved else -1)
        if settings.tensorboard:
            report.open_board(folder, state.step)

    def save() -> None:
        with pace.saving():
            checkpoint.save(folder, trainer, state)
            if state.step:
                cluster.on_first(lambda: plot(folder, [line["loss"] for line in read_metrics(folder)], state))

    with signals.deferred() as received:
        if saved:
            trainer.bundle.fresh &= not state.step
            finished = state.step == state.steps
            report.say(f"The run in {folder} is already finished." if finished else f"Resuming at step {state.step:,}.")
        else:
            with pace.evaluating():
                _evaluate(folder, trainer, data, state, report)
            save()

        stream = Stream(data.documents, data.withheld, settings.seed, state.position)
        while state.step != state.steps:
            began = time.perf_counter()
            state.step += 1
            # A step makes up for the last one's overshoot, so that steps average exactly `batch_tokens`.
            batch = stream.take(state.step * settings.batch_tokens - state.tokens)
            waited = time.perf_counter() - began
            lr = learning_rate(settings, state.step, state.steps)
            outcome = trainer.step(batch, state.step, lr)
            seconds = time.perf_counter() - began
            state.position, state.tokens = stream.position, state.tokens + batch.tokens
            state.seconds += seconds

            timed = state.steps is None and (steps := cluster.on_first(lambda: pace.fit(state, seconds)))  # noqa: B023
            if timed:
                state.steps = steps
                report.say(f"{settings.minutes:g} minutes make {state.steps:,} steps.")
            last = state.step == state.steps

            line = {"step": state.step, "loss": outcome.loss, "lr": lr, "tokens": batch.tokens, "seconds": seconds}
            line["data_seconds"] = waited + outcome.data_seconds
            line["grad_norm"] = outcome.grad_norm if math.isfinite(outcome.grad_norm) else None
            if last or pace.evaluation_is_due(state):
                with pace.evaluating():
                    line |= _evaluate(folder, trainer, data, state, report)
            if cluster.rank == 0:
                append(folder / METRICS, line)
            report.step(state, line)

            stopping, due = cluster.total([len(received), pace.save_is_due(state)])
            if last or timed or due or stopping:
                save()
            if stopping:
                report.say(f"Stopped and saved at step {state.step:,}. The same command resumes.")
                raise signals.stop(received)
    trainer.publish()
    return state


def _evaluate(folder: Path, trainer: Trainer, data: Data, state: State, report: Report) -> dict[str, float]:
    """Measure the held-out loss and fill the prompts. No text of the corpus is ever shown."""
    bundle, prompts, measured = trainer.bundle, trainer.settings.prompts, {}
    if data.held_out.documents:
        loss = measured["held_out"] = trainer.evaluate(data.held_out)
        message, shuffled = f"Held-out loss at step {state.step:,}: {loss:.3f}", None
        if bundle.kind == "cross" and len(data.held_out.documents) > 1:
            shuffled = measured["held_out_shuffled"] = trainer.evaluate(data.held_out, shuffled=True)
            message += f" ({shuffled:.3f} with sources shuffled)"
        if not math.isfinite(loss):
            raise FloatingPointError
        state.held_out.append((state.step, loss, shuffled))
        report.say(f"{message}.")
        if state.step == state.steps and shuffled is not None and shuffled - loss < ALIKE:
            report.say(
                "Warning: the decoder does as well with the wrong source, so it ignores the encoder. Train longer."
            )
    if prompts:
        trainer.publish()
        fills = trainer.cluster.on_first(lambda: [best.text for best, *_ in fill(bundle, list(prompts))])
        for prompt, text in zip(prompts, fills, strict=True):
            report.say(f"  {text!r}")
            if trainer.cluster.rank == 0:
                append(folder / SAMPLES, {"step": state.step, "prompt": prompt, "fill": text})
    return measured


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
