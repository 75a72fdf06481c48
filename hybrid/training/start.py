"""Which model a run starts from. It is known by its weights and architecture, so its folder may move."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from hybrid.errors import HybridError
from hybrid.flags import setting, train_further
from hybrid.kinds.bundle import Bundle
from hybrid.nn.stack import Stack
from hybrid.training.folder import begin, read_record
from hybrid.training.weights import sketch

TOLERANCE = 1e-5  # rounding moves a projection by about 1e-7, and one small step of training by 1e-4


def begin_from(folder: Path, bundle: Bundle, record: Mapping[str, Any]) -> None:
    """Write a new run's record, or check that the earlier run has these settings and began from this model."""
    earlier, weights = read_record(folder), sketch(bundle.network)
    # Training changes a model in place, so one that is as a run left it still stands for the weights that it had.
    untouched = bool(bundle.lineage) and _alike(bundle.lineage[-1], weights)
    lineage = (*bundle.lineage, weights) if untouched else (weights,)
    record, architecture = {**record, "model": bundle.name}, _architecture(bundle.network)

    if not (start := earlier.get("start")):  # a new run, or one that knows its model only by name
        begin(folder, record | {"start": earlier.get("start", {"weights": weights, "architecture": architecture})})
    else:
        # A release may ship other adapters. The checkpoint holds the run's own, and `frozen_weights` checks the rest.
        as_shipped = bundle.shipped and not bundle.updates and bundle.name == earlier["model"]
        same_weights = as_shipped or any(_alike(start["weights"], each) for each in lineage)
        begin(folder, record | {"start": start} | ({"model": earlier["model"]} if same_weights else {}))
        if not same_weights:
            raise _other_model(folder, f"other weights than those that {bundle.name} has now")
        for key, now in architecture.items():
            if (was := start["architecture"].get(key, now)) != now:
                raise _other_model(folder, f"another architecture: {key} was {was} and is now {now}")
        lineage = (*lineage, start["weights"])
    bundle.lineage = lineage


def note_end(bundle: Bundle) -> None:
    """Remember the weights as the run leaves them, so that the same call on the same model resumes."""
    bundle.lineage = (*bundle.lineage, sketch(bundle.network))


def _alike(one: Sequence[float], other: Sequence[float]) -> bool:
    return np.allclose(one, other, rtol=0, atol=TOLERANCE, equal_nan=True)


def _architecture(network: nn.Module) -> dict[str, Any]:
    """Each stack's settings, some of which, such as the number of heads, leave no mark on the weights."""
    stacks = {name: asdict(module.config) for name, module in network.named_modules() if isinstance(module, Stack)}
    settings = {f"{name}.{key}": value for name, config in stacks.items() for key, value in config.items()}
    return json.loads(json.dumps(settings))  # as they will be read back


def _other_model(folder: Path, difference: str) -> HybridError:
    return HybridError(
        f"{folder} holds a run that began from {difference}. Resume it with the model that it began from, made with "
        f"the same seed, or give another {setting('out')}. To train its model further, {train_further(folder)}."
    )
