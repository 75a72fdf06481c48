"""Note a run's recipe and figures in its model, for the model's card."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from hybrid.kinds.bundle import Bundle
from hybrid.storage.card import RECIPE
from hybrid.training.checkpoint import State


def note_run(bundle: Bundle, record: Mapping[str, Any], state: State) -> None:
    """`record` is the run's own, from its folder. It names files, so only its settings are taken."""
    if not state.step:
        return
    run = {name: record.get(name) for name in RECIPE}
    run["id"] = hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()[:16]
    run["task"] = f"fine-tuning to {record['task']}" if "task" in record else "pretraining"
    run |= {"step": state.step, "steps": state.steps, "tokens": state.tokens}
    measured = [(step, loss) for step, loss, _ in state.held_out]
    run["held_out"] = [measured[0], measured[-1]] if len(measured) > 1 else None
    bundle.provenance = bundle.provenance.with_run(run)
