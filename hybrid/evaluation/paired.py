"""Means and shares of some rows, with bootstrap intervals, and how each differs from another model's."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

RESAMPLES, AT_ONCE = 2000, 100  # drawing all at once would take much memory for many rows

Measured = Sequence[Mapping[str, float]]  # for each row, the figures that apply to it, from 0 to 1
Interval = tuple[float, float]


@dataclass(frozen=True)
class Share:
    """In percent, with 95% bootstrap intervals. Both models are resampled on the same rows."""

    name: str
    rows: int
    percent: float
    interval: Interval
    lead: float | None = None  # over the first model
    lead_interval: Interval | None = None

    def __str__(self) -> str:
        line = f"{self.percent:5.1f}% ({self.interval[0]:.1f} to {self.interval[1]:.1f}) of {self.rows:,}"
        if self.lead is not None and self.lead_interval:
            line = f"{line:34}{self.lead:+5.1f} ({self.lead_interval[0]:+.1f} to {self.lead_interval[1]:+.1f})"
        return line


def shares(measured: Measured, first: Measured | None = None) -> list[Share]:
    """`first` is what the model to compare with got on the same rows."""
    found = []
    for name in dict.fromkeys(name for row in measured for name in row):
        own, other = (np.array([100 * row.get(name, np.nan) for row in rows]) for rows in (measured, first or []))
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a resample may have no such row
            resampled, lead, lead_interval = _resampled(own), None, None
            if not np.isnan(other).all():
                lead = float(np.nanmean(own) - np.nanmean(other))
                lead_interval = _interval(resampled - _resampled(other))
        rows = int((~np.isnan(own)).sum())
        found.append(Share(name, rows, float(np.nanmean(own)), _interval(resampled), lead, lead_interval))
    return found


def interval(values: Sequence[float]) -> tuple[float, float]:
    """The mean, and half the width of its 95% interval."""
    low, high = _interval(_resampled(np.asarray(values, dtype=float)))
    return float(np.mean(values)), (high - low) / 2


def _resampled(values: np.ndarray) -> np.ndarray:
    """The mean of each resample. Arrays of one length are resampled on the same rows."""
    rng = np.random.default_rng(0)
    batches = (rng.choice(values, (AT_ONCE, len(values))) for _ in range(RESAMPLES // AT_ONCE))
    return np.concatenate([np.nanmean(batch, 1) for batch in batches])


def _interval(values: np.ndarray) -> Interval:
    low, high = np.nanpercentile(values, [2.5, 97.5])
    return float(low), float(high)
