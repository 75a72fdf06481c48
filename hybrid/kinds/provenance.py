"""Where a model came from, and how it was trained. Its card is written from this, which holds no text and no path."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self


@dataclass(frozen=True)
class Provenance:
    hub_models: Sequence[str] = ()  # the pretrained models that it is made of
    other_models: Sequence[str] = ()  # and those that have no hub name, in words
    runs: Sequence[dict[str, Any]] = ()  # the settings and figures of each, oldest first, with an "id"

    def with_run(self, run: dict[str, Any]) -> Self:
        """A run that goes on replaces its own earlier entry."""
        earlier = self.runs[:-1] if self.runs and self.runs[-1]["id"] == run["id"] else self.runs
        return replace(self, runs=(*earlier, run))

    def with_decoder(self, decoder: "Provenance") -> Self:
        hub, others = (*self.hub_models, *decoder.hub_models), (*self.other_models, *decoder.other_models)
        return replace(self, hub_models=hub, other_models=others)
