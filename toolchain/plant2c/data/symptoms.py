"""Signs that a signal will make a poor model."""

import numpy as np

from plant2c.data.record import Floats, Mask, Record

FEW_MOVES = 8

_LEVELS_OF_A_SENSOR = 12  # a signal with fewer is a switch or a setting
_SEGMENT = 8192  # samples in each of Welch's periodograms
_ABOVE_NOISE = 10  # times the noise floor
_LARGE_MOVE = 0.1  # of an input's range
_REST = 10  # samples without a large move
_TRANSIT_SPANS = 50  # so each step keeps an input in transit for a fiftieth of the log
_MOST_IN_TRANSIT = 0.25  # of the log; seven steps take 0.14
_FEWEST_FOR_SPIKES = 200  # with fewer, the outer hundredths are the spikes themselves
_USUAL_SPAN = (0.01, 0.99)  # quantiles
_POWER_IN_BAND = 0.99
_POWER_OF_A_SINE = 0.97  # in its peak and the two bins on each side, over which the window spreads it

# A signal is clipped at an end of its range if it has more samples there than each of these:
_CLIPPED_SHARE = 0.003  # of all its samples
_OVER_NEXT_LEVEL = 3  # times those on the next level
_OVER_NEARBY = 0.7  # times those that are near the end
_NEARBY = 0.005  # of its range
_STEPPED = 0.9  # a signal that repeats this share of its samples is set in steps, and rests anywhere


def clipped_at(values: Floats) -> list[tuple[float, int]]:
    """The ends of its range at which a smoothly moving signal sticks, each with the number of samples."""
    moved = np.flatnonzero(values != values[0])
    values = values[moved[0] :] if moved.size else values[:0]  # a log may well begin at rest
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) < _LEVELS_OF_A_SENSOR:
        return []
    ends = []
    for end, inwards in ((0, 1), (-1, -1)):
        inside = values != levels[end]
        stuck = np.count_nonzero(~inside[1:] & ~inside[:-1])
        # A signal that settles there piles up on the levels beside it too. One that is cut off does not.
        beside = np.count_nonzero(inside & (np.abs(values - levels[end]) <= _NEARBY * np.ptp(levels)))
        crowded = counts[end] > max(
            _CLIPPED_SHARE * len(values), _OVER_NEXT_LEVEL * counts[end + inwards], _OVER_NEARBY * beside
        )
        repeats = np.count_nonzero((values[1:] == values[:-1]) & inside[1:])
        is_stepped = repeats > _STEPPED * np.count_nonzero(inside)
        if stuck >= 3 and crowded and not is_stepped:
            ends.append((float(levels[end]), int(counts[end])))
    return ends


def welch(values: Floats, length: int) -> tuple[Floats, Floats]:
    """Frequencies and one-sided power density, from half-overlapping segments under a Hann window.

    SciPy has the same, in a module that takes longer to import than a log takes to inspect.
    """
    segments = np.lib.stride_tricks.sliding_window_view(values, length)[:: length - length // 2]
    window = np.hanning(length + 1)[:-1] if length > 1 else np.ones(1)
    spectra = np.fft.rfft((segments - segments.mean(axis=1, keepdims=True)) * window)
    power = np.mean(np.abs(spectra) ** 2, axis=0) / np.sum(window**2)
    power[1 : (length + 1) // 2] *= 2  # the bins that have a negative frequency too
    return np.arange(len(power)) * (1 / length), power


def power_spectrum(values: Floats) -> tuple[Floats, Floats]:
    """Frequencies in cycles per sample, and the share of the power above the noise floor at each."""
    frequencies, power = welch(values, min(len(values), _SEGMENT))
    floor = np.median(power[len(power) // 2 :])
    # White noise has no floor to stand above.
    above = np.where(power > _ABOVE_NOISE * floor, power, 0)
    if above.sum() <= power.sum() / 2:
        above = power
    return frequencies, above / (above.sum() or 1)


def bandwidth(values: Floats) -> float:
    """The frequency, in cycles per sample, below which 99% of the power lies."""
    frequencies, shares = power_spectrum(values)
    top = int(np.searchsorted(np.cumsum(shares), _POWER_IN_BAND))
    return float(frequencies[max(min(top, len(shares) - 1), 1)])


def is_one_sine(values: Floats) -> bool:
    _, shares = power_spectrum(values)
    peak = int(shares.argmax())
    return peak > 2 and shares[peak - 2 : peak + 3].sum() > _POWER_OF_A_SINE


def moves(values: Floats) -> list[int]:
    """The first FEW_MOVES rows at which an input sets off by a tenth of its range after a rest or turn."""
    threshold = _LARGE_MOVE * float(np.ptp(values))
    anchor = float(values[0])
    direction = 0
    resting = 0
    rows: list[int] = []
    for row, value in enumerate(values.tolist()):
        if abs(value - anchor) <= threshold:
            resting += 1
            continue
        heading = 1 if value > anchor else -1
        if heading != direction or resting > _REST:
            rows.append(row)
        anchor = value
        direction = heading
        resting = 0
        if len(rows) == FEW_MOVES:
            break
    return rows


def moves_rarely(values: Floats) -> bool:
    """Whether an input makes few moves, and rests between them. A slow wave makes few, but never rests."""
    if len(moves(values)) >= FEW_MOVES:
        return False
    span = max(len(values) // _TRANSIT_SPANS, 1)
    is_under_way = np.abs(values[span:] - values[:-span]) > _LARGE_MOVE / 2 * np.ptp(values)
    return bool(np.count_nonzero(is_under_way) <= _MOST_IN_TRANSIT * len(is_under_way))


def rare_moves(record: Record) -> list[int]:
    """The rows at which inputs move, for those inputs that seldom do; as in a step test."""
    return sorted({row for values in record.u.T if moves_rarely(values) for row in moves(values)})


def spikes(values: Floats) -> Mask:
    """Lone samples that stand off from both neighbours by more than the signal's usual span."""
    found = np.zeros(len(values), dtype=bool)
    if np.count_nonzero(~np.isnan(values)) > _FEWEST_FOR_SPIKES:
        span = np.ptp(np.nanquantile(values, _USUAL_SPAN))
        rise = np.diff(values)[:-1]
        fall = -np.diff(values)[1:]
        found[1:-1] = (rise * fall > 0) & (np.minimum(np.abs(rise), np.abs(fall)) > span) & (span > 0)
    return found
