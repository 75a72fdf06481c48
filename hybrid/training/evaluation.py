"""How a run is doing: its held-out loss, and what it makes of the user's prompts."""

import math
from pathlib import Path

from hybrid.inference import generate
from hybrid.kinds.bundle import Bundle
from hybrid.requests.writing import FillRequest, GenerateRequest
from hybrid.training.checkpoint import State
from hybrid.training.folder import SAMPLES, append
from hybrid.training.order import Batch
from hybrid.training.report import Report
from hybrid.training.trainer import Trainer
from hybrid.writing.pipeline import fill

ALIKE = 0.05  # nats; a decoder that loses less than this to shuffled sources is ignoring them


def measure(trainer: Trainer, held_out: Batch, state: State, report: Report) -> dict[str, float]:
    """Add the held-out loss to `state`, and give it as metrics."""
    if not held_out.documents:
        return {}
    loss = trainer.evaluate(held_out)
    if not math.isfinite(loss):
        raise FloatingPointError
    if not trainer.bundle.cross_attends or len(held_out.documents) < 2:
        state.held_out.append((state.step, loss, None))
        report.say(f"Held-out loss at step {state.step:,}: {loss:.3f}.")
        return {"held_out": loss}

    shuffled = trainer.evaluate(held_out, shuffled=True)
    state.held_out.append((state.step, loss, shuffled))
    report.say(f"Held-out loss at step {state.step:,}: {loss:.3f} ({shuffled:.3f} with sources shuffled).")
    if state.step == state.steps and shuffled - loss < ALIKE:
        report.warn("The decoder does as well with the wrong source, so it doesn't use the encoder yet. Train longer.")
    return {"held_out": loss, "held_out_shuffled": shuffled}


def show_samples(folder: Path, trainer: Trainer, step: int, report: Report) -> None:
    """Only the user's prompts are shown, so that no text of a private corpus reaches a log."""
    prompts = list(trainer.settings.prompts)

    def write() -> None:
        for prompt, text in zip(prompts, _complete(trainer.bundle, prompts), strict=True):
            report.say(f"  {text!r}")
            append(folder / SAMPLES, {"step": step, "prompt": prompt, "text": text})

    if prompts:
        trainer.publish()
        trainer.cluster.on_first(write)


def _complete(bundle: Bundle, prompts: list[str]) -> list[str]:
    if not bundle.fills:
        written = generate(bundle, prompts, GenerateRequest(max_tokens=24, temperature=0))
        return [prompt + text for prompt, text in zip(prompts, written, strict=True)]
    return [fills[0].text for fills in fill(bundle, prompts, FillRequest())]
