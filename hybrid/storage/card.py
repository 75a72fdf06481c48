"""A saved model's README.md: its base, its recipe and figures, and a snippet that runs. It quotes no corpus."""

import json
from collections.abc import Mapping
from typing import Any

from hybrid.kinds.bundle import Bundle

RECIPE = ("objective", "train", "optimizer", "lr", "batch_tokens", "max_length", "seed")
PIPELINES = {
    "classify": "text-classification",
    "tag": "token-classification",
    "detect": "token-classification",
    "answer": "question-answering",
}


def model_card(bundle: Bundle, holds_weights: bool, name: str | None = None) -> str:
    """`holds_weights` is false for an adapter alone. `name` is the model's on the hub, if it is going there."""
    pipeline, call = _use(bundle)
    opening = f"hybrid.load({json.dumps(name)})" if name else 'hybrid.load(".")  # this folder, or its name on the hub'
    parts = [
        _metadata(bundle, pipeline),
        f"# {name or bundle.title[0]}",
        _origin(bundle),
        "## Use",
        f"```python\nimport hybrid\n\nmodel = {opening}\nprint(model.{call})\n```",
        *_elsewhere(bundle, holds_weights),
        *_training(bundle),
        "## Limits",
        "It has the biases of its base and its training text, and may repeat parts of that text. The licence of its "
        "base applies to it.",
    ]
    return "\n\n".join(parts) + "\n"


def _metadata(bundle: Bundle, pipeline: str) -> str:
    from huggingface_hub import ModelCardData

    bases = list(bundle.provenance.hub_models) or None
    data = ModelCardData(library_name="hybrid", base_model=bases, pipeline_tag=pipeline, tags=["hybrid", bundle.kind])
    return f"---\n{data.to_yaml()}\n---"


def _origin(bundle: Bundle) -> str:
    provenance, weights = bundle.provenance, sum(weight.numel() for weight in bundle.network.parameters())
    bases = [*(f"[{name}](https://huggingface.co/{name})" for name in provenance.hub_models), *provenance.other_models]
    what = f"A model for Hybrid (the `hybrid-lm` package), with {weights:,} weights."
    if bundle.paired:
        what += " It pairs a masked language model with a decoder."
    if bundle.fresh:
        return f"{what} It is untrained: its weights are random."
    return f"{what} It is based on {' and '.join(bases)}." if bases else f"{what} It was trained from scratch."


def _use(bundle: Bundle) -> tuple[str, str]:
    """The hub's name for what the model does, and a call that shows it."""
    sentence = '"The train left on time."'
    if bundle.task == "answer":
        return PIPELINES["answer"], f'predict(("What left on time?", {sentence}))'
    if bundle.task:
        paired = len(bundle.tuning.columns) > 1 and bundle.task == "classify"
        return PIPELINES[bundle.task], f'predict(({sentence}, "It was late."))' if paired else f"predict({sentence})"
    if bundle.pooling or not bundle.has_lm_head:
        return "feature-extraction", f"embed({sentence}).shape"
    if not bundle.fills or bundle.defaults.get("mode") == "answer":
        return "text-generation", f"generate({sentence}, max_tokens=20)"
    return "fill-mask", 'fill("The train left ___ in the morning.")[0].text'


def _elsewhere(bundle: Bundle, holds_weights: bool) -> list[str]:
    if not holds_weights:
        return ["These files are an adapter. Hybrid downloads its base, and transformers doesn't open them."]
    if bundle.paired and not bundle.cross_attends:
        causal = ", and `causal/`, its causal model" if bundle.causal_half() else ""
        return [f"This pairing runs only in Hybrid. transformers opens `encoder/`, its bare encoder{causal}."]
    return []


def _training(bundle: Bundle) -> list[str]:
    parts = []
    for number, run in enumerate(bundle.provenance.runs, 1):
        title = f"## Run {number}" if len(bundle.provenance.runs) > 1 else "## Training"
        parts += [f"{title}: {run['task']}", _table("setting", _recipe(run))]
        if run["held_out"]:
            (_, first), (step, last) = run["held_out"]
            parts.append(f"Held-out loss was {first:.3f} at the start, and {last:.3f} at step {step:,}.")
    if metrics := {name: value for name, value in bundle.tuning.metrics.items() if name not in ("held_out", "step")}:
        parts += ["## Held-out metrics", _table("metric", {name: f"{value:.1f}" for name, value in metrics.items()})]
    return parts


def _recipe(run: Mapping[str, Any]) -> dict[str, str]:
    planned = f" of {run['steps']:,}" if run["steps"] not in (None, run["step"]) else ""
    length = {"steps": f"{run['step']:,}{planned}"} | ({"tokens read": f"{run['tokens']:,}"} if run["tokens"] else {})
    return length | {name: f"`{run[name]}`" for name in RECIPE if run.get(name) is not None}


def _table(heading: str, rows: Mapping[str, str]) -> str:
    lines = (f"| {name} | {value} |" for name, value in rows.items())
    return "\n".join([f"| {heading} | value |", "| --- | --- |", *lines])
