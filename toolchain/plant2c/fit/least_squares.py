"""Linear least squares over any number of rows, in bounded memory."""

from collections.abc import Callable

import numpy as np
import scipy

from plant2c.data.record import Floats, Integers

RANK_TOLERANCE = 1e-13
"""Singular values below this share of the largest are rounding error."""

_BLOCK_ROWS = 4096


def solve(matrix: Floats, target: Floats) -> Floats:
    """Least squares, whatever the columns' units. Of equally good answers it gives the smallest."""
    scale = np.linalg.norm(matrix, axis=0)
    scale[scale == 0] = 1
    return np.linalg.lstsq(matrix / scale, target, rcond=RANK_TOLERANCE)[0] / scale


def triangular_factor(columns_at: Callable[[Integers], Floats], width: int, rows: Integers) -> Floats:
    """R of the QR factorisation of a table. `columns_at` gives some of its rows, transposed.

    Normal equations would square the condition number, which oversampled records cannot afford.
    """
    factor = np.zeros((width, width))
    for start in range(0, len(rows), _BLOCK_ROWS):
        stacked = np.hstack([factor.T, columns_at(rows[start : start + _BLOCK_ROWS])]).T
        factor = scipy.linalg.qr(stacked, mode="raw", overwrite_a=True, check_finite=False)[1]
    return factor
