"""Test vectors in which sensors fail and come back."""

from dataclasses import replace

import numpy as np

from plant2c.data.record import Floats
from plant2c.emit.vectors import Ports, Vectors
from plant2c.fixed.program import decode, encode

FAULT_ROWS = 32
"""After this many rows the faults repeat, on the next channel."""

# By row: where the reading goes, in widths of its range from the lower end. At other rows it is the log's.
_READINGS = {
    **dict.fromkeys((0, 1, 8), np.nan),  # from the start, and later
    **dict.fromkeys((5, 6), -3.0),  # an error code
    **dict.fromkeys((11, 12), 0.0),  # a rail
    13: 0.0005,  # which is noisy
    16: 0.93,  # a real step
    17: 0.95,
    18: 0.98,  # and a real excursion past the range
    19: 1.01,
    20: np.nan,
    21: 1.05,
    22: 1.1,
    23: 1.15,
}
_MISSING_INPUT_ROWS = (3, 8, 26, 27)


def with_sensor_faults(ports: Ports, observed: Vectors) -> Vectors:
    """`observed` has a measurement in every row."""
    u = decode(ports.inputs, observed.u)
    y = decode(ports.outputs, observed.y_measured)
    for row in range(len(observed)):
        turn, place = divmod(row, FAULT_ROWS)
        if place in _READINGS:
            limits = ports.outputs[turn % len(ports.outputs)].limits
            _set(y, row, turn, limits.low + _READINGS[place] * limits.width)
        if place in _MISSING_INPUT_ROWS and ports.inputs:
            _set(u, row, turn + _MISSING_INPUT_ROWS.index(place), np.nan)
    return replace(
        observed, title="sensor faults", u=encode(ports.inputs, u), y_measured=encode(ports.outputs, y)
    )


def _set(table: Floats, row: int, turn: int, value: float) -> None:
    table[row, turn % table.shape[1]] = value
