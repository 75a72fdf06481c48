"""How many steps fit in `minutes`, and when to evaluate and save, so that both stay a small share of the time."""

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager

from hybrid.training.checkpoint import State
from hybrid.training.settings import Settings

SAVE_SECONDS = 120  # the least time between saves, unless `save_every` is given
SAVE_SHARE = 0.03  # and the most of the run's time that they take
EVAL_SPACING = 4  # between evaluations, train on at least this many times the held-out tokens


class Pace:
    def __init__(self, settings: Settings, held_out_tokens: int = 0) -> None:
        self.settings = settings
        self.spacing = max(50, EVAL_SPACING * held_out_tokens // settings.batch_tokens)
        self.began = self.saved = time.monotonic()
        self.step_seconds: list[float] = []
        self.eval_seconds = self.save_seconds = 0.0

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.eval_seconds = time.monotonic() - began

    @contextmanager
    def saving(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.saved = time.monotonic()
        self.save_seconds = self.saved - began

    def evaluation_is_due(self, state: State) -> bool:
        every = self.settings.eval_every or (state.steps and self._eval_every(state.steps))
        return bool(every and state.step % every == 0)

    def save_is_due(self, state: State) -> bool:
        if self.settings.save_every:
            return state.step % self.settings.save_every == 0
        return time.monotonic() - self.saved > max(SAVE_SECONDS, self.save_seconds / SAVE_SHARE)

    def fit(self, state: State, seconds: float) -> int | None:
        """Note a step's time. Gives the length of the run once enough steps are timed, and None until then."""
        assert self.settings.minutes
        self.step_seconds.append(seconds)
        budget, steady = 60 * self.settings.minutes, self.step_seconds[1:]  # the first step warms up and compiles
        spent = time.monotonic() - self.began + state.seconds - sum(self.step_seconds)
        if spent >= budget:
            return state.step
        if len(steady) < 4 or sum(steady) < min(budget / 20, 60):
            return None
        left = budget - spent - self.eval_seconds - 2 * self.save_seconds
        per_step = statistics.fmean(steady)  # and then its share of the evaluations and the saves
        eval_every = self.settings.eval_every or self._eval_every(int(budget / per_step))
        per_step += self.eval_seconds / eval_every
        if self.settings.save_every:
            per_step += self.save_seconds / self.settings.save_every
        else:
            per_step *= 1 + min(SAVE_SHARE, self.save_seconds / SAVE_SECONDS)
        return state.step + max(0, int(left / per_step))

    def _eval_every(self, steps: int) -> int:
        return max(self.spacing, steps // 10)
