"""A linear system's dynamics by the subspace method, with no iteration and so with no local minimum."""

import numpy as np

from plant2c.data.record import Floats
from plant2c.models.states.system import Samples

_ROWS_PER_COLUMN = 3
_MOST_ROWS = 4000
_LEAST_HORIZON = 8
_SLOWEST_POLE = 0.9995


def subspace_dynamics(samples: Samples, order: int) -> tuple[Floats, Floats] | None:
    """The matrices A and C, with A stable. None if the samples are too few.

    The states are the directions in which the past best predicts the future, once the future inputs' own
    effect is taken out. This is the MOESP method with past outputs as instruments.
    """
    inputs = samples.u.shape[1]
    outputs = samples.y.shape[1]
    shortest = order // outputs + 2
    affordable = np.count_nonzero(samples.scored) // (2 * _ROWS_PER_COLUMN * (inputs + outputs))
    horizon = max(min(max(2 * order, _LEAST_HORIZON), int(affordable) // 2), shortest)

    # Windows of past and future, in which no output is held out or missing.
    unscored_before = np.r_[0, np.cumsum(~samples.scored)]
    firsts = np.concatenate(
        [np.arange(rows.start, rows.stop - 2 * horizon + 1) for rows in samples.stretches]
    )
    firsts = firsts[unscored_before[firsts + 2 * horizon] == unscored_before[firsts]]
    firsts = firsts[:: len(firsts) // _MOST_ROWS + 1]
    if len(firsts) <= 2 * horizon * (inputs + outputs):
        return None

    def window(values: Floats, start: int) -> Floats:
        return np.hstack([values[firsts + start + lag] for lag in range(horizon)])

    known = np.hstack([np.ones((len(firsts), 1)), window(samples.u, horizon)])
    past = np.hstack([window(samples.u, 0), window(samples.y, 0)])
    table = np.hstack([known, past, window(samples.y, horizon)])
    triangle = np.asarray(np.linalg.qr(table, mode="r"))
    future = known.shape[1] + past.shape[1]
    directions = np.linalg.svd(triangle[known.shape[1] : future, future:], full_matrices=False)[2]
    observability = directions[:order].T
    transition = np.linalg.lstsq(observability[:-outputs], observability[outputs:])[0]
    radius = np.abs(np.linalg.eigvals(transition)).max()
    return transition * _SLOWEST_POLE / max(radius, _SLOWEST_POLE), observability[:outputs]
