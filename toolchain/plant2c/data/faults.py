"""Numbers that are not measurements: a sensor's error codes, a stuck sensor, and the wraps of an angle.

Each test errs towards believing the log, since a real spike, step or rest must be left as it is.
"""

import math
from collections.abc import Iterable

import numpy as np

from plant2c.data.record import Floats, Mask, runs_of

_NINES = [99.9, 99.99, 999, 999.9, 999.99, 6999, 7999, 9999, 9999.9, 9999.99, 99999, 999999, 9999999]
_WORD_ENDS = [32767, -32767, -32768, 65534, 65535, 8388607, -8388608, 2**31 - 1, -(2**31), 2**32 - 1]
SENTINELS = np.array(
    [
        *(sign * nines for nines in _NINES for sign in (1, -1) if sign * nines not in (99.9, 99.99)),
        *_WORD_ENDS,
        *(end / scale for end in (32767, -32768, 65535) for scale in (10, 100)),
        -99,
        -999.25,  # well logs
        -127,  # a DS18B20 that is unplugged, and the same in Fahrenheit
        -196.6,
        -273.15,
        9.9e37,  # SCPI's overload, and its NaN
        -9.9e37,
        9.91e37,
        3.4028235e38,  # the largest float32
        -3.4028235e38,
        9.96921e36,  # netCDF's fill value
    ]
)
"""What loggers and sensors write when they have no reading."""

_FLOAT32_ROUNDING = 2e-7  # a sentinel may have been stored as a float32
_HABIT_QUANTILE = 0.99  # of the lengths of a signal's rests
_NO_BEND = 1e-6  # of the usual move; less is rounding on a straight line
_SWEPT_TURN = 0.75  # of a period, which a signal must span before it is found to wrap
_SPANNED_TURN = 0.8  # likewise, for the period of a column that the user says wraps
_SEAMLESS = 1.5  # times the largest other step

_FAR_FOR_AN_INPUT = 3  # spans of the other values; an input may be switched to any level
_FAR_FOR_ANY_CODE = 10  # likewise, for a value that is not a known sentinel
_RARE = 0.02  # the most that such a value may take of the samples
_JUMP = 5  # largest steps of the other values
_LEVELS_OF_A_SENSOR = 12
_LOWEST_COMMAND = -500  # -99 and -127 are also the ends of a percentage and of a signed byte
_MOST_RUNS = 0.75
_USUAL_RANGE = (0.1, 0.9)  # quantiles of an output

_SHORTEST_STUCK = 20  # samples
_LONGER_THAN_HABIT = 10  # times all but the longest hundredth of the runs of one value
_MOST_STUCK_RUNS = 5  # a plant that stops more often has friction, or stops
_APPROACH = 12  # samples before a run that show how the signal came to it
_LARGE_MOVE = 0.2  # of a signal's span

_END_OF_RANGE = 0.02  # of a signal's span
_NOISY = 0.4  # the share of bends that reverse: two in three for white noise, and few for a smooth curve
_SLOWED = 0.1  # of its usual movement
_SENSOR_STEP = 0.05  # of its span; a signal that usually steps further is a random command

_ANGLES = (2 * math.pi, 360.0)
_COUNTERS = tuple(2.0**bits for bits in (8, 10, 12, 14, 15, 16, 24, 31, 32))
_PRINTED = 1.002  # 2 pi, rounded for printing, may exceed itself


def sentinels(values: Floats, is_input: bool) -> list[float]:
    """The values that stand for no reading: known codes, or often the same, far from all others."""
    known = values[~np.isnan(values)]
    levels, counts = np.unique(known, return_counts=True)
    nearest = np.clip(np.searchsorted(levels, SENTINELS), 1, len(levels) - 1)
    near = np.concatenate([levels[nearest - 1], levels[nearest]])
    suspects = set(near[np.isclose(near, np.tile(SENTINELS, 2), rtol=_FLOAT32_ROUNDING, atol=0)].tolist())
    others = np.delete(levels, np.searchsorted(levels, list(suspects)))
    if len(others) < 2:  # a step from zero to 65535 is a test, and one to -999 is not
        return [suspect for suspect in suspects if others.size and suspect < _LOWEST_COMMAND]

    found = []
    if not is_input and len(others) > _LEVELS_OF_A_SENSOR:
        for end, rest in ((others[0], others[1:]), (others[-1], others[:-1])):
            is_rare = 3 <= counts[np.searchsorted(levels, end)] <= _RARE * len(known)
            if end != 0 and is_rare and _distance(end, rest) > _FAR_FOR_ANY_CODE * np.ptp(rest):
                found.append(float(end))
    others = others[~np.isin(others, found)]
    if suspects:
        largest_step = np.abs(np.diff(known[~np.isin(known, [*suspects, *found])])).max()
        for suspect in suspects:
            if not is_input:
                far = min(np.ptp(others), _JUMP * largest_step)
            elif suspect < 0 <= others[0]:
                far = np.ptp(others)
            else:
                far = _FAR_FOR_AN_INPUT * np.ptp(others)
            is_usual_level = counts[np.searchsorted(levels, suspect)] > len(known) / 2 and is_input
            if _distance(suspect, others) > far and not is_usual_level:
                found.append(suspect)
    return sorted(found)


def is_obeyed(code: float, is_code: Mask, outputs: Iterable[Floats]) -> bool:
    """Whether a code in an input is a real command, such as full power: it drives an output to one end."""
    starts, stops = runs_of(is_code)
    if code < _LOWEST_COMMAND or len(starts) < 2:
        return False
    for output in outputs:
        others = output[~is_code & ~np.isnan(output)]
        if others.size:
            low, high = np.quantile(others, _USUAL_RANGE)
            reached = output[stops - 1]
            if max(np.mean(reached > high), np.mean(reached < low)) > _MOST_RUNS:
                return True
    return False


def _distance(value: float, levels: Floats) -> float:
    """How far outside the sorted levels the value is."""
    return float(max(levels[0] - value, value - levels[-1]))


def stuck(values: Floats, witnesses: Iterable[Floats], is_input: bool) -> Mask:
    """The rows in which a restless signal freezes in mid-range, while the plant goes on.

    `witnesses` are the inputs, for an output, and the outputs, for an input, at the same rows.
    """
    frozen = np.zeros(len(values), dtype=bool)
    steps = np.diff(values)
    starts, stops = runs_of(steps == 0)
    lengths = stops - starts
    if lengths.max(initial=0) < _SHORTEST_STUCK:
        return frozen
    moves = np.abs(steps[np.abs(steps) > 0])
    habits = np.concatenate([lengths, np.zeros(max(len(moves) - len(lengths), 0))])
    habit = np.quantile(habits, _HABIT_QUANTILE, method="lower") + 1
    least = max(_SHORTEST_STUCK, _LONGER_THAN_HABIT * habit)
    long = np.flatnonzero(lengths >= least)
    if len(long) > _MOST_STUCK_RUNS:
        return frozen

    others = list(witnesses) if long.size else []
    low = np.nanmin(values)
    high = np.nanmax(values)
    margin = _END_OF_RANGE * (high - low)
    for start, stop in zip(starts[long], stops[long] + 1, strict=True):
        # At zero or at an end of its range a signal rests for real, as it does before it has moved.
        if values[start] == 0 or not low + margin < values[start] < high - margin or start < _SHORTEST_STUCK:
            continue
        if not _was_restless(steps[:start], float(np.median(moves))):
            continue
        if is_input:
            is_measured = np.median(moves) < _SENSOR_STEP * (high - low)
            later = slice((start + stop) // 2, stop)  # when the response to earlier moves has died down
            goes_on = is_measured and any(_rises_and_falls(other, later) for other in others)
        else:
            goes_on = any(_moves(other, slice(start, stop - (stop - start) // 4)) for other in others)
        frozen[start:stop] = goes_on
    return frozen


def _was_restless(steps: Floats, usual_move: float) -> bool:
    """Whether it had noise up to the last, unlike a plant that slows down and stops."""
    last = steps[-_APPROACH:]
    recent = steps[-10 * _APPROACH :]
    bends = np.diff(recent)
    bends = np.sign(bends[np.abs(bends) > _NO_BEND * usual_move])
    is_noisy = len(bends) >= _APPROACH and np.mean(bends[1:] != bends[:-1]) > _NOISY
    return bool(is_noisy and np.nansum(np.abs(last)) / _APPROACH > _SLOWED * usual_move * np.mean(steps != 0))


def _moves(values: Floats, rows: slice) -> bool:
    part = values[rows][~np.isnan(values[rows])]
    return part.size > 0 and np.ptp(part) > _LARGE_MOVE * (np.nanmax(values) - np.nanmin(values))


def _rises_and_falls(values: Floats, rows: slice) -> bool:
    part = values[rows][~np.isnan(values[rows])]
    rise = np.max(part - np.minimum.accumulate(part), initial=0)
    fall = np.max(np.maximum.accumulate(part) - part, initial=0)
    return bool(min(rise, fall) > _LARGE_MOVE * (np.nanmax(values) - np.nanmin(values)))


def wrap_period(values: Floats, is_input: bool) -> float | None:
    """The period at which an angle or a counter jumps from one end of its range to the other, if it does."""
    known = values[~np.isnan(values)]
    span = np.ptp(known)
    # An input that ramps to the top of its word and starts again is a sawtooth, and meant.
    for period in _ANGLES if is_input else (*_ANGLES, *_COUNTERS):
        lowest = lowest_of_turn(known, period)
        is_within = known.min() >= lowest * _PRINTED and known.max() <= (lowest + period) * _PRINTED
        if not is_within or span < _SWEPT_TURN * period:
            continue
        steps = np.abs(np.diff(known))
        is_wrap = steps > period / 2
        others = steps[~is_wrap]
        if not is_wrap.any() or len(others) < 3 * np.count_nonzero(is_wrap) or others.max() > period / 4:
            continue
        # Once unwrapped, a wrap is a step like any other. A real step from end to end has no slope before it.
        is_seamless = (period - steps[is_wrap]).max() <= _SEAMLESS * others.max()
        tenths = np.count_nonzero(np.histogram(known, 10, (lowest, lowest + period))[0])
        is_swept = tenths == 10 or (period == 360 and len(np.unique(known)) > _LEVELS_OF_A_SENSOR)
        if is_seamless and is_swept:
            return period
    return None


def lowest_of_turn(values: Floats, period: float) -> float:
    """An angle runs from zero, or from half a turn below it."""
    return 0.0 if np.nanmin(values) >= 0 else -period / 2


def likely_period(values: Floats, unit: str) -> float | None:
    """For a column that the user says wraps."""
    if unit.lower().startswith(("deg", "°")):
        return 360.0
    if unit.lower().startswith("rad"):
        return 2 * math.pi
    span = np.nanmax(values) - np.nanmin(values)
    return next(
        (period for period in (*_ANGLES, *_COUNTERS) if _SPANNED_TURN * period < span <= _PRINTED * period),
        None,
    )


def unwrapped(values: Floats, period: float) -> tuple[Floats, int]:
    """With the number of wraps."""
    is_known = ~np.isnan(values)
    wraps = np.round(np.diff(values[is_known], prepend=values[is_known][0]) / period)
    result = values.copy()
    result[is_known] -= period * np.cumsum(wraps)
    return result, int(np.count_nonzero(wraps))
