"""The sample time that a clock shows, where it breaks, and resampling."""

import math
from dataclasses import dataclass

import numpy as np

from plant2c.data.record import Floats, Mask
from plant2c.errors import InputError

SAME_RATE = 0.02
"""Sample times within this share of each other are the same."""

MAX_RESAMPLED_ROWS = 20_000_000

_MOST_BREAKS = 0.1
_MOST_JITTER = 0.25
_MOST_DRIFT = 0.05
_DRIFT_WINDOW = 50


def same_rate(first: float, second: float) -> bool:
    return abs(first - second) <= SAME_RATE * max(first, second)


def in_words(seconds: float) -> str:
    scale, unit = next(
        pair
        for pair in ((1, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns"))
        if seconds >= 0.9995 * pair[0] or pair[0] == 1e-9
    )
    return f"{seconds / scale:.5g} {unit}"


@dataclass(frozen=True)
class Timing:
    period: float
    breaks: Mask
    """For each row, whether a gap or a step backwards comes before it."""
    jitter: float
    """The RMS deviation of the steps, as a share of the period."""
    unevenness: str | None
    """Why there is no one sample time."""

    @classmethod
    def of(cls, times: Floats) -> "Timing":
        """`times` has no missing values."""
        steps = np.diff(times)
        if not (steps > 0).any():
            raise InputError("the time never advances")
        if coarse := _coarse_clock(steps):
            return cls(_tidy(coarse[0]), np.concatenate([[False], coarse[1]]), 0.0, None)
        ratios = steps / np.quantile(steps[steps > 0], 0.5, method="lower")
        regular = np.abs(ratios - 1) <= 0.5
        # A stamp that came late, followed by one on time, is jitter and no gap.
        late = (np.abs(ratios[:-1] + ratios[1:] - 2) < 0.4) & (ratios[:-1] >= 0) & (ratios[1:] >= 0)
        regular |= np.concatenate([late, [False]]) | np.concatenate([[False], late])
        period = float(steps[regular].mean())
        errors = steps[regular] / period - 1
        jitter = float(np.sqrt(np.mean(np.square(errors))))
        totals = np.cumsum(errors)
        drifts = np.abs(totals[_DRIFT_WINDOW:] - totals[:-_DRIFT_WINDOW]) / _DRIFT_WINDOW
        uneven = np.count_nonzero(~regular) > max(_MOST_BREAKS * len(steps), 2) or jitter > _MOST_JITTER
        uneven = uneven or (drifts.size > 0 and np.quantile(drifts, 0.9) > _MOST_DRIFT)
        low, high = np.quantile(steps[steps > 0], [0.02, 0.98]).tolist()
        reason = f"its steps run from {in_words(low)} to {in_words(high)}" if uneven else None
        if uneven and np.count_nonzero(steps == 0) > _MOST_BREAKS * len(steps):
            reason = "many of its rows repeat the time of the one before"
        return cls(_tidy(period), np.concatenate([[False], ~regular]), jitter, reason)


def _tidy(period: float) -> float:
    return float(f"{period:.7g}")


def _coarse_clock(steps: Floats) -> tuple[float, Mask] | None:
    """The period and the breaks, if even samples were stamped by a clock no finer than they are."""
    tick = steps[steps > 0].min()
    ticks = np.round(steps / tick)
    if np.abs(steps / tick - ticks)[np.abs(ticks) < 10].max() > 0.1:
        return None
    usual = (ticks >= 0) & (ticks <= (2 if (ticks == 0).mean() < 0.05 else 1))
    mean = ticks[usual].mean()
    if not (mean < 0.8 or 1.2 < mean < 1.8) or usual.mean() < 1 - _MOST_BREAKS:
        return None
    # Such a clock is never a whole tick out, whereas lost samples fall at random.
    window, totals = max(32, math.ceil(4 / mean)), np.cumsum(ticks[usual])
    slips = np.abs(totals[window:] - totals[:-window] - window * mean)
    if not slips.size or np.quantile(slips, 0.95) > 1.05:
        return None
    advancing = np.flatnonzero(ticks[usual] > 0)  # the first and last ticks are only partly logged
    return float(steps[usual][advancing[0] + 1 : advancing[-1] + 1].mean()), ~usual


def resample(times: Floats, values: Floats, timing: Timing, period: float) -> list[Floats]:
    """Stretches of rows, one every `period`. Going down, they are low-pass filtered first, with no delay."""
    import scipy.signal

    if period < timing.period / 10:
        raise InputError(
            f"{in_words(period)} is over ten times finer than its own {in_words(timing.period)}: "
            "is that in seconds?"
        )
    complete = ~np.isnan(values).any(axis=1)
    if not timing.unevenness:  # the samples were even, whatever their stamps say
        steps = np.where(timing.breaks, np.diff(times, prepend=times[0]), timing.period)
        times = times[0] + np.cumsum(steps) - timing.period
    times, values = times[complete], values[complete]
    steps = np.diff(times)
    longest = max(10 * timing.period, 3 * period) if timing.unevenness else max(1.5 * timing.period, period)
    cuts = np.flatnonzero((steps < 0) | (steps > longest)) + 1
    fineness = max(math.ceil(period / timing.period - 1e-6), 1)
    if steps[(steps > 0) & (steps <= longest)].sum() / period > MAX_RESAMPLED_ROWS:
        raise InputError(f"at {in_words(period)} it would have over {MAX_RESAMPLED_ROWS:,} rows")

    stretches = []
    for when, rows in zip(np.split(times, cuts), np.split(values, cuts), strict=True):
        if not len(when) or when[-1] - when[0] < period:
            continue
        grid = when[0] + np.arange(int((when[-1] - when[0]) * fineness / period + 1e-6) + 1) * (
            period / fineness
        )
        fine = np.column_stack([np.interp(grid, when, column - column[0]) for column in rows.T])
        if fineness > 1:
            fine = scipy.signal.resample_poly(fine, 1, fineness, padtype="edge")
        stretches.append(fine + rows[0])
    return stretches
