"""The user's functions that follow a run, and may stop it."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np


class Callback(Protocol):
    """Takes one step's metrics, which are all numbers. If it returns True, the run saves and stops."""

    def __call__(self, metrics: dict[str, Any], /) -> object: ...


class Callbacks:
    """A callback's exception waits in `failure` until the run has saved, so that a lost connection loses no steps."""

    def __init__(self, functions: Sequence[Callback]) -> None:
        self.functions = functions
        self.want_to_stop = False
        self.failure: Exception | None = None

    def __call__(self, metrics: Mapping[str, Any]) -> None:
        numbers = {name: value for name, value in metrics.items() if value is not None}
        for function in self.functions:
            try:
                answer = function(dict(numbers))  # a copy each, since loggers add keys of their own
            except Exception as error:
                self.failure, answer = self.failure or error, True
            # Only True counts: `file.write` and `mlflow.log_metrics` return other things.
            if isinstance(answer, bool | np.bool_) and answer:
                self.want_to_stop = True
