"""One-step least squares over any number of rows, in bounded memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from plant2c.data.record import Floats, Integers, Record
from plant2c.models.polynomial import Monomial, Monomials, monomial_values

_BLOCK_ROWS = 4096
_RANK_TOLERANCE = 1e-13


@dataclass(frozen=True)
class Template:
    """Terms whose coefficients, for all outputs end to end, are `known + directions @ unknowns`."""

    monomials: Monomials
    known: Floats
    directions: Floats

    def fit(self, record: Record, rows: Integers) -> Floats:
        """The coefficients with the least one-step error."""
        if not self.directions.size:
            return self.known
        return self.known + self.directions @ solve(*self._system(record, rows))

    def undetermined(self, record: Record, rows: Integers) -> list[int]:
        """The unknowns that could change, together, without changing any prediction of this record."""
        if not self.directions.size:
            return []
        matrix = self._system(record, rows)[0]
        idle = scipy.linalg.null_space(
            matrix / (np.linalg.norm(matrix, axis=0) + 1e-300), rcond=_RANK_TOLERANCE
        )
        return np.flatnonzero(np.linalg.norm(idle, axis=1) > 1e-3).tolist()

    def _system(self, record: Record, rows: Integers) -> tuple[Floats, Floats]:
        # Outputs may share an unknown, so put them on one scale.
        factors = [
            _triangular_factor(row, record, channel, rows) / (record.y[:, channel].std() or 1)
            for channel, row in enumerate(self.monomials)
        ]
        matrix = scipy.linalg.block_diag(*(factor[:, :-1] for factor in factors))
        target = np.concatenate([factor[:, -1] for factor in factors]) - matrix @ self.known
        return matrix @ self.directions, target


def _triangular_factor(monomials: Sequence[Monomial], record: Record, channel: int, rows: Integers) -> Floats:
    """R of the QR factorisation of [monomials, output], over these rows.

    Normal equations would square the condition number, which oversampled records cannot afford.
    """
    factor = np.zeros((len(monomials) + 1,) * 2)
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = rows[start : start + _BLOCK_ROWS]
        table = np.vstack([monomial_values(monomials, record, block), record.y[block, channel]])
        factor = scipy.linalg.qr(
            np.hstack([factor.T, table]).T, mode="raw", overwrite_a=True, check_finite=False
        )[1]
    return factor


def solve(matrix: Floats, target: Floats) -> Floats:
    """Least squares, whatever the columns' units. Of equally good answers it gives the smallest."""
    scale = np.linalg.norm(matrix, axis=0)
    scale[scale == 0] = 1
    return np.linalg.lstsq(matrix / scale, target, rcond=_RANK_TOLERANCE)[0] / scale
