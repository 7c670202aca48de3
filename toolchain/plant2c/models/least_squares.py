"""One-step least squares for the coefficients of given terms."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from plant2c.data.record import Floats, Integers, Record
from plant2c.fit.least_squares import RANK_TOLERANCE, solve, triangular_factor
from plant2c.models.polynomial import Monomial, Monomials, monomial_values

_PART_OF_A_DIRECTION = 1e-3
"""An unknown with less weight than this in the null space is there only by rounding."""


@dataclass(frozen=True)
class Template:
    """Terms whose coefficients, for all outputs end to end, are `known + directions @ unknowns`."""

    monomials: Monomials
    known: Floats
    directions: Floats

    @classmethod
    def free(cls, monomials: Monomials) -> "Template":
        """Every coefficient is unknown."""
        size = sum(map(len, monomials))
        return cls(monomials, np.zeros(size), np.eye(size))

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
        sizes = np.linalg.norm(matrix, axis=0) + np.finfo(float).tiny
        idle = scipy.linalg.null_space(matrix / sizes, rcond=RANK_TOLERANCE)
        return np.flatnonzero(np.linalg.norm(idle, axis=1) > _PART_OF_A_DIRECTION).tolist()

    def _system(self, record: Record, rows: Integers) -> tuple[Floats, Floats]:
        # Outputs may share an unknown, so put them on one scale.
        factors = [
            _factor(row, record, channel, rows) / (record.y[:, channel].std() or 1)
            for channel, row in enumerate(self.monomials)
        ]
        matrix = scipy.linalg.block_diag(*(factor[:, :-1] for factor in factors))
        target = np.concatenate([factor[:, -1] for factor in factors]) - matrix @ self.known
        return matrix @ self.directions, target


def _factor(monomials: Sequence[Monomial], record: Record, channel: int, rows: Integers) -> Floats:
    """R of the QR factorisation of [monomials, output], over these rows."""

    def columns_at(block: Integers) -> Floats:
        return np.vstack([monomial_values(monomials, record, block), record.y[block, channel]])

    return triangular_factor(columns_at, len(monomials) + 1, rows)
