"""A first estimate of each input's dead time, for a structure search to improve on."""

from collections.abc import Sequence

import numpy as np

from plant2c.data.record import Floats, Record
from plant2c.data.symptoms import rare_moves
from plant2c.errors import InputError
from plant2c.fit.least_squares import solve

LONGEST = 100

_WINDOW = 3
"""How many lags of an input stand for its effect."""

_OUTPUT_LAGS = 8
_ROWS_PER_OUTPUT_LAG = 20
_FEWEST_ROWS = 16

_MARGIN = 5
"""How far the first estimate may be out."""

_INSPECTED_ROWS = 16384

_REAL_SHARE = 0.02
"""Of what an input explains. Lags that explain less are not worth a shorter dead time."""

_TINY = np.finfo(float).tiny


def typical_stretch(record: Record) -> int:
    """The length of the stretch that a typical row lies in."""
    return int(np.median(np.repeat(record.lengths, record.lengths)))


def _longest(record: Record) -> int:
    # Where steps are few, the response to one is easily credited to the one before.
    spacing = np.diff(rare_moves(record))
    between = max(int(np.median(spacing)) // 2, _OUTPUT_LAGS) if spacing.size else LONGEST
    return max(min(LONGEST, between, typical_stretch(record) // 3, len(record) // 5), 0)


def estimate_dead_times(record: Record) -> tuple[int, ...]:
    """For each input, where a short window of its lags best explains what the outputs' own past cannot."""
    longest = _longest(record)
    affordable = len(record) // (_ROWS_PER_OUTPUT_LAG * record.y.shape[1])
    order = max(1, min(_OUTPUT_LAGS, longest // 2, affordable))
    rows = np.flatnonzero(record.age >= order)
    inputs = record.u.shape[1]
    if len(rows) < _FEWEST_ROWS or not inputs or not longest:
        return (0,) * inputs
    u = (record.u - record.u.mean(axis=0)) / (record.u.std(axis=0) + _TINY)
    y = record.y - record.y.mean(axis=0)
    history = [np.ones((len(rows), 1)), *(y[rows - lag] for lag in range(1, order + 1))]
    windows: dict[int, np.ndarray] = {}
    delays = [0] * inputs

    # On the second pass, each input is judged with all the others accounted for.
    for channel in [*range(inputs)] * min(inputs, 2):
        known = np.hstack([*history, *(window for other, window in windows.items() if other != channel)])
        basis = np.linalg.qr(known)[0]
        target = y[rows] - basis @ (basis.T @ y[rows])
        target /= np.linalg.norm(target, axis=0) + 1e-9 * np.linalg.norm(y, axis=0) + _TINY
        # Squares too: an even nonlinearity leaves no linear trace.
        powers = np.column_stack([u[:, channel], u[:, channel] ** 2])
        lagged = np.hstack([record.lagged(powers, rows, lag) for lag in range(longest + _WINDOW)])
        known_part = basis.T @ lagged
        gram = lagged.T @ lagged - known_part.T @ known_part
        gram += 1e-9 * len(rows) * np.eye(len(gram))
        products = lagged.T @ target

        spans = [slice(2 * delay, 2 * (delay + _WINDOW)) for delay in range(longest + 1)]
        explained = [
            [products[span, output] @ solve(gram[span, span], products[span, output]) for span in spans]
            for output in range(y.shape[1])
        ]
        unexplained = np.maximum(1 - np.array(explained), 1e-6)
        delays[channel] = int(np.log(unexplained).sum(axis=0).argmin())
        windows[channel] = lagged[:, spans[delays[channel]]]
    return tuple(delays)


def likely_dead_times(record: Record) -> list[int | None]:
    """For each input, its first lag that has a clear effect on an output. None if no lag has."""
    record = record.thinned(_INSPECTED_ROWS)
    stretch = typical_stretch(record)
    inputs = record.u.shape[1]
    outputs = record.y.shape[1]
    firsts = [max(delay - _MARGIN, 0) for delay in estimate_dead_times(record)]
    windows = [range(first, first + 2 * _MARGIN + _WINDOW) for first in firsts]
    order = max(1, min(2 * _OUTPUT_LAGS, stretch // 8, len(record) // (_ROWS_PER_OUTPUT_LAG * outputs)))
    rows = np.flatnonzero(record.age >= order)
    u = (record.u - record.u.mean(axis=0)) / record.u.std(axis=0)
    y = record.y - record.y.mean(axis=0)
    if len(rows) < 2 * (order * outputs + 2 * sum(map(len, windows))):
        raise InputError(f"unbroken stretches of {stretch} rows are too short to show a dead time")

    def misfit(lags: Sequence[Sequence[int]]) -> Floats:
        """Each output's squared error, with these lags of each input and of its square."""
        columns = [np.ones((len(rows), 1)), *(y[rows - lag] for lag in range(1, order + 1))]
        columns += [
            record.lagged(u[:, [channel]], rows, lag) ** [1, 2]
            for channel in range(inputs)
            for lag in lags[channel]
        ]
        matrix = np.hstack(columns)
        residuals = y[rows] - matrix @ np.linalg.lstsq(matrix, y[rows])[0]
        return np.square(residuals).sum(axis=0) + 1e-12 * np.square(y[rows]).sum(axis=0)

    best = misfit(windows)
    found: list[int | None] = []
    for channel, window in enumerate(windows):
        # Drop the first lags until the loss is beyond chance, and a real share of what the input explains.
        cuts = range(1, len(window) + 1)
        losses = np.array(
            [misfit([*windows[:channel], window[cut:], *windows[channel + 1 :]]) - best for cut in cuts]
        )
        # Chance gives a chi-square with two degrees of freedom for each lag. This is far into its tail.
        chance = (12 + 4 * np.array(cuts))[:, None] * best / len(rows)
        clear = np.flatnonzero(((losses > chance) & (losses > _REAL_SHARE * losses[-1])).any(axis=1))
        found.append(window[clear[0]] if clear.size else None)
    return found
