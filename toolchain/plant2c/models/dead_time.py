"""A first estimate of each input's dead time, for a structure search to improve on."""

import numpy as np

from plant2c.data.record import Record
from plant2c.models.least_squares import solve

LONGEST = 100

_WINDOW = 3
_OUTPUT_LAGS = 8


def estimate_dead_times(record: Record, longest: int) -> tuple[int, ...]:
    """For each input, where a short window of its lags best explains what the outputs' own past cannot."""
    order = max(1, min(_OUTPUT_LAGS, longest // 2, len(record) // (20 * record.y.shape[1])))
    rows = np.flatnonzero(record.age >= max(longest + _WINDOW - 1, order))
    inputs = record.u.shape[1]
    if len(rows) < 16 or not inputs:
        return (0,) * inputs
    u = (record.u - record.u.mean(axis=0)) / (record.u.std(axis=0) + 1e-300)
    y = record.y - record.y.mean(axis=0)
    history = [np.ones((len(rows), 1)), *(y[rows - lag] for lag in range(1, order + 1))]
    windows: dict[int, np.ndarray] = {}
    delays = [0] * inputs

    # On the second pass, each input is judged with all the others accounted for.
    for channel in [*range(inputs)] * min(inputs, 2):
        known = np.hstack([*history, *(window for other, window in windows.items() if other != channel)])
        basis = np.linalg.qr(known)[0]
        target = y[rows] - basis @ (basis.T @ y[rows])
        target /= np.linalg.norm(target, axis=0) + 1e-9 * np.linalg.norm(y, axis=0) + 1e-300
        # Squares too: an even nonlinearity leaves no linear trace.
        powers = np.column_stack([u[:, channel], u[:, channel] ** 2])
        lagged = np.hstack([powers[rows - lag] for lag in range(longest + _WINDOW)])
        known_part = basis.T @ lagged
        gram, products = lagged.T @ lagged - known_part.T @ known_part, lagged.T @ target
        gram += 1e-9 * len(rows) * np.eye(len(gram))

        spans = [slice(2 * delay, 2 * (delay + _WINDOW)) for delay in range(longest + 1)]
        explained = [
            [products[span, output] @ solve(gram[span, span], products[span, output]) for span in spans]
            for output in range(y.shape[1])
        ]
        delays[channel] = int(np.log(np.maximum(1 - np.array(explained), 1e-6)).sum(axis=0).argmin())
        windows[channel] = lagged[:, spans[delays[channel]]]
    return tuple(delays)
