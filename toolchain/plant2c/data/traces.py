"""One signal with its own times, and its value at other times."""

from dataclasses import dataclass, replace

import numpy as np

from plant2c.data.record import Floats, Mask

_LOST_SAMPLE = 1.75  # periods; a longer step in an even log is more than jitter
_OUTAGE = 10  # usual steps of an uneven log
_OUTAGE_IN_NEW_STEPS = 3
_MOST_GROWTH = 6  # solvers lengthen their step by up to five times, whereas an outage comes at once
_NEAREST = 0.499  # of a step: a change of input goes to the nearest sample, and a tie to the later one
_FASTER = 1.5  # an input with this many samples in a step is averaged over it
_FEWEST_RESTS = 5
_REST = 2.5  # ticks; a longer step of a log that is stored on change is a rest
_BAND_TOLERANCE = 0.25  # a row is stored just after the signal leaves its band
_ROUNDING = 1e-3  # of a period: times that are closer are the same
_TICK_QUANTILE = 0.1  # of the steps of a log that is stored on change, the shortest are its clock's tick
_LARGE_CHANGE_QUANTILE = 0.98  # the rest may be jumps over outages
_FEWEST_SHORT_RESTS = 0.3  # of the rests; bursts of samples have no short ones
_FEWEST_STILL_RESTS = 0.4  # of the long rests
_MOST_REPEATS = 0.2  # of the quick rows; a log that is stored on change seldom repeats a value


@dataclass(frozen=True)
class Trace:
    """Samples whose times never go backwards."""

    times: Floats
    values: Floats
    period: float
    """The usual step."""
    is_even: bool

    def known(self) -> "Trace":
        is_known = ~np.isnan(self.values)
        return replace(self, times=self.times[is_known], values=self.values[is_known])

    def outages(self, new_period: float) -> Mask:
        """For each step, whether it is too long to tell what happened in it."""
        steps = np.diff(self.times)
        if self.is_even:
            return steps > max(_LOST_SAMPLE * self.period, new_period * (1 + _ROUNDING))
        is_long = steps > max(_OUTAGE * self.period, _OUTAGE_IN_NEW_STEPS * new_period)
        is_sudden = is_long & (steps > _MOST_GROWTH * np.concatenate([[0], steps[:-1]]))
        places = np.arange(len(steps))
        last_sudden = np.maximum.accumulate(np.where(is_sudden, places, -1))
        last_short = np.maximum.accumulate(np.where(is_long, -1, places))
        return last_sudden > last_short

    def interpolated(self, grid: Floats, step: float, outages: Mask) -> Floats:
        before = np.searchsorted(self.times, grid, side="right") - 1
        is_between = np.concatenate([~outages, [False]])[before]
        reach = min(self.period, step) / 2
        is_near = np.searchsorted(self.times, grid + reach) > np.searchsorted(self.times, grid - reach)
        return np.where(is_between | is_near, np.interp(grid, self.times, self.values), np.nan)

    def held(self, grid: Floats, step: float, outages: Mask | None) -> Floats:
        """The value in force over the step from each time. Without `outages`, one lasts until the next."""
        moments = grid + _NEAREST * step
        last = np.searchsorted(self.times, moments, side="right") - 1
        is_in_force = last >= 0
        if outages is not None:
            is_fresh = grid - self.times[last] < max(self.period - _NEAREST * step, self.period / 2)
            is_in_force &= np.concatenate([~outages, [False]])[last] | is_fresh
        return np.where(is_in_force, self.values[last], np.nan)

    def is_faster_than(self, step: float) -> bool:
        return self.is_even and _FASTER * self.period <= step

    def mean(self, grid: Floats, step: float) -> Floats:
        """Of the held signal, over the step from each time."""
        edges = np.append(self.times, max(self.times[-1], grid[-1]) + step)
        offset = self.values[0]
        areas = np.concatenate([[0], np.cumsum((self.values - offset) * np.diff(edges))])
        means = offset + (np.interp(grid + step, edges, areas) - np.interp(grid, edges, areas)) / step
        # Where the input stood still, it keeps its value to the last bit.
        first = np.searchsorted(self.times, grid + _ROUNDING * self.period, side="right") - 1
        last = np.searchsorted(self.times, grid + step - _ROUNDING * self.period, side="right") - 1
        changes = np.concatenate([[0], np.cumsum(np.diff(self.values) != 0)])
        first = np.maximum(first, 0)
        return np.where(changes[first] == changes[last], self.values[first], means)


def stored_on_change(trace: Trace) -> tuple[Trace, Mask] | None:
    """If a value was stored only when it had moved by some band: the trace as it went, and its outages.

    Through a long step the signal stayed within that band, and it left the band only at the end.
    """
    steps = np.diff(trace.times)
    if trace.is_even or not (steps > 0).any():
        return None
    tick = float(np.quantile(steps[steps > 0], _TICK_QUANTILE))
    changes = np.diff(trace.values)
    is_rest = steps > _REST * tick
    if min(np.count_nonzero(is_rest), np.count_nonzero(~is_rest)) < _FEWEST_RESTS:
        return None
    band = _band(np.abs(changes), steps / tick, is_rest)
    if band is None:
        return None

    rests = np.flatnonzero(is_rest)
    drift = np.clip(changes[rests] * (1 - tick / steps[rests]), -band, band)
    times = np.insert(trace.times, rests + 1, trace.times[rests + 1] - tick)
    values = np.insert(trace.values, rests + 1, trace.values[rests] + drift)
    largest = max(np.abs(changes[~is_rest]).max(), np.quantile(np.abs(changes), _LARGE_CHANGE_QUANTILE))
    is_outage = (steps > _OUTAGE * tick) & (np.abs(changes) > 2 * largest)
    return replace(trace, times=times, values=values), np.insert(is_outage, rests + 1, is_outage[rests])


def _band(changes: Floats, ticks: Floats, is_rest: Mask) -> float | None:
    """None unless the changes over the long steps show one. Over an outage they would be of any size."""
    usual = float(np.median(changes[is_rest]))
    ends_at_a_band = usual > 0 and np.mean(np.abs(changes[is_rest] / usual - 1) < _BAND_TOLERANCE) > 0.5
    has_short_rests = np.mean(ticks[is_rest] < 2 * _OUTAGE) > _FEWEST_SHORT_RESTS
    if ends_at_a_band and has_short_rests:
        return usual
    # A quick plant has settled long before the next row, which a change of input then causes.
    moves = changes[~is_rest]
    in_long_rests = changes[ticks > _OUTAGE]
    small = in_long_rests[in_long_rests < np.median(moves) / 4]
    rests_still = len(small) >= max(_FEWEST_RESTS, _FEWEST_STILL_RESTS * len(in_long_rests))
    is_still = rests_still and np.mean(moves == 0) < _MOST_REPEATS
    return float(small.max()) if is_still else None
