"""The sample time that a clock shows, and where it breaks."""

import math
from dataclasses import dataclass

import numpy as np

from plant2c.data.record import Floats, Mask
from plant2c.errors import InputError

SAME_RATE = 0.02
"""Sample times within this share of each other are the same."""

_MOST_BREAKS = 0.1  # of the steps
_MOST_JITTER = 0.25  # RMS, as a share of the period
_MOST_DRIFT = 0.05  # of the rate, over a window
_DRIFT_WINDOW = 50  # steps
_TICKS_OF_CLOCKS = (0.001, 1.0, 60.0)
_FEWEST_SLIPS = 4  # fewer could be evenly spaced by chance
_LATE_PAIR = 0.4  # periods by which a late stamp's two steps may together differ from two periods
_MOSTLY = 0.9  # of the cases, so that a few odd ones decide nothing
_SHOWN_STEPS = (0.02, 0.98)  # the quantiles that a message gives as the shortest and the longest step
_PERIOD_DIGITS = 7

# For a coarse clock, in its ticks:
_OFF_A_TICK = 0.1  # a step that is further from a whole number was not stamped by such a clock
_NEAR_WHOLE = 0.2  # a mean step this near to a whole number may be a fine clock with lost rows
_MOST_SLIP = 1.05  # over a window; one tick, and a margin for rounding
_SLIP_QUANTILE = 0.95
_OFF_THE_BEAT = 0.25  # of the usual spacing of slips


def same_rate(first: float, second: float) -> bool:
    return abs(first - second) <= SAME_RATE * max(first, second)


def in_words(seconds: float) -> str:
    for scale, unit in ((1, "s"), (1e-3, "ms"), (1e-6, "us")):
        if seconds >= 0.9995 * scale:
            return f"{seconds / scale:.5g} {unit}"
    return f"{seconds / 1e-9:.5g} ns"


@dataclass(frozen=True)
class Timing:
    period: float
    breaks: Mask
    """For each row, whether a gap or a step backwards comes before it."""
    jitter: float = 0.0
    """The RMS deviation of the steps, as a share of the period."""
    unevenness: str | None = None
    """Why there is no one sample time."""
    is_coarse: bool = False
    """The samples were even, and were stamped by a clock no finer than they are."""

    @classmethod
    def of(cls, times: Floats) -> "Timing":
        """`times` has no missing values."""
        steps = np.diff(times)
        if not (steps > 0).any():
            raise InputError("the time never advances")
        rounding = 2 * float(np.spacing(np.abs(times).max())) / len(steps)
        if coarse := _coarse_clock(steps):
            period, breaks = coarse
            return cls(_tidy(period, rounding), np.concatenate([[False], breaks]), is_coarse=True)
        ratios = steps / np.quantile(steps[steps > 0], 0.5, method="lower")
        regular = np.abs(ratios - 1) <= 0.5
        # A stamp that came late, followed by one on time, is jitter and no gap.
        late = (np.abs(ratios[:-1] + ratios[1:] - 2) < _LATE_PAIR) & (ratios[:-1] >= 0) & (ratios[1:] >= 0)
        regular |= np.concatenate([late, [False]]) | np.concatenate([[False], late])
        period = float(steps[regular].mean())
        errors = steps[regular] / period - 1
        jitter = float(np.sqrt(np.mean(np.square(errors))))
        totals = np.cumsum(errors)
        drifts = np.abs(totals[_DRIFT_WINDOW:] - totals[:-_DRIFT_WINDOW]) / _DRIFT_WINDOW

        is_broken = np.count_nonzero(~regular) > max(_MOST_BREAKS * len(steps), 2)
        is_drifting = drifts.size > 0 and np.quantile(drifts, _MOSTLY) > _MOST_DRIFT
        unevenness = _unevenness(steps) if is_broken or is_drifting or jitter > _MOST_JITTER else None
        return cls(_tidy(period, rounding), np.concatenate([[False], ~regular]), jitter, unevenness)

    def evened(self, times: Floats) -> Floats:
        """When the samples were taken, if they were even whatever their stamps say."""
        steps = np.where(self.breaks, np.diff(times, prepend=times[0]), self.period)
        return times[0] + (np.cumsum(steps) - self.period)


def _unevenness(steps: Floats) -> str:
    if np.count_nonzero(steps == 0) > _MOST_BREAKS * len(steps):
        return "many of its rows repeat the time of the one before"
    low, high = np.quantile(steps[steps > 0], _SHOWN_STEPS).tolist()
    return f"its steps run from {in_words(low)} to {in_words(high)}"


def _tidy(period: float, rounding: float) -> float:
    """With seven digits, or fewer if the rest come only from rounding the times to floats."""
    rounded = [float(f"{period:.{digits}g}") for digits in range(1, _PERIOD_DIGITS + 1)]
    return next((near for near in rounded if abs(near - period) <= rounding), rounded[-1])


def _coarse_clock(steps: Floats) -> tuple[float, Mask] | None:
    """The period and the breaks, if even samples were stamped by a clock no finer than they are."""
    tick = steps[steps > 0].min()
    ticks = np.round(steps / tick)
    if np.abs(steps / tick - ticks)[np.abs(ticks) < 10].max() > _OFF_A_TICK:
        return None
    has_repeats = np.count_nonzero(ticks == 0) > np.count_nonzero(ticks == 2)
    usual = (ticks >= 0) & (ticks <= (1 if has_repeats else 2))
    if usual.mean() < 1 - _MOST_BREAKS:
        return None
    mean = ticks[usual].mean()
    is_near_whole = abs(mean - round(mean)) <= _NEAR_WHOLE and mean > 0.5
    if is_near_whole and not _slips_regularly(ticks[usual] != round(mean), tick):
        return None
    # Such a clock is never a whole tick out, whereas lost samples fall at random.
    window = max(32, math.ceil(4 / mean))
    totals = np.cumsum(ticks[usual])
    slips = np.abs(totals[window:] - totals[:-window] - window * mean)
    if not slips.size or np.quantile(slips, _SLIP_QUANTILE) > _MOST_SLIP:
        return None
    # Only between two like events is the count of ticks exact.
    events = np.flatnonzero(ticks[usual] != round(mean) if is_near_whole else ticks[usual] > 0)
    return float(steps[usual][events[0] + 1 : events[-1] + 1].mean()), ~usual


def _slips_regularly(is_slip: Mask, tick: float) -> bool:
    """A loop of 1.05 s, stamped in whole seconds, skips one in every twenty rows. Lost rows keep no beat."""
    rows = np.flatnonzero(is_slip)
    if len(rows) < _FEWEST_SLIPS or not any(same_rate(tick, usual) for usual in _TICKS_OF_CLOCKS):
        return False
    spacings = np.diff(rows)
    usual = np.median(spacings)
    keeps_the_beat = np.mean(np.abs(spacings - usual) <= max(1, _OFF_THE_BEAT * usual)) > _MOSTLY
    return bool(keeps_the_beat and max(rows[0], len(is_slip) - rows[-1]) < 2 * usual)
