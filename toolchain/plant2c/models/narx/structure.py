"""The term libraries that a NARX search draws from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import combinations_with_replacement
from typing import Literal

from plant2c.data.record import Record
from plant2c.data.signals import Signal
from plant2c.fit.lags import Factor, Lags
from plant2c.models.narx.selection import ForwardSelection, candidate_count
from plant2c.models.polynomial import Monomial, monomial_values


class Basis(Enum):
    """How the lagged signals are stated. A model that needs few terms in one may need many in another."""

    CENTRED = auto()
    RAW = auto()
    """Measured from zero, as physical laws are."""
    INCREMENTS = auto()
    """The last output and its past increments, which stay distinct however fast the plant was sampled."""


class Shape(Enum):
    """Which nonlinear terms a library has."""

    PRODUCTS = auto()
    POWERS = auto()
    """Powers of single factors."""
    FRICTION = auto()
    """Powers of the outputs' increments alone."""

    def allows(self, monomial: Monomial) -> bool:
        if self is Shape.PRODUCTS or len(monomial) < 2:
            return True
        return len(set(monomial)) == 1 and (self is Shape.POWERS or monomial[0].kind == "dy")


@dataclass(frozen=True)
class Library:
    factors: tuple[Factor, ...]
    degree: int
    shape: Shape

    @property
    def size(self) -> int:
        if self.shape is Shape.PRODUCTS:
            return candidate_count(len(self.factors), self.degree)
        return len(self.powers(self.degree))

    def powers(self, degree: int) -> list[Monomial]:
        powers = ((factor,) * power for power in range(1, degree + 1) for factor in self.factors)
        return list(filter(self.shape.allows, powers))

    def products(self) -> list[Monomial]:
        """The monomials that are not powers."""
        degrees = range(2, self.degree + 1) if self.shape is Shape.PRODUCTS else ()
        monomials = (m for degree in degrees for m in combinations_with_replacement(self.factors, degree))
        return [monomial for monomial in monomials if monomial[0] != monomial[-1]]


def lagged_factors(
    lags: Lags, basis: Basis, inputs: Sequence[Signal], outputs: Sequence[Signal]
) -> tuple[Factor, ...]:
    def level(kind: Literal["u", "y"], channel: int, lag: int) -> Factor:
        signal = (inputs if kind == "u" else outputs)[channel]
        return Factor(kind, channel, lag, 0.0 if basis is Basis.RAW else signal.centre)

    factors = [level("u", channel, lag) for channel, row in enumerate(lags.u) for lag in row]
    for channel, row in enumerate(lags.y):
        for position, lag in enumerate(row, start=1):
            stepwise = basis is Basis.INCREMENTS and lag > 1 and lag == position
            factors.append(Factor("dy", channel, lag - 1) if stepwise else level("y", channel, lag))
    return tuple(sorted(factors))


class Ranking:
    """One output's best terms from a library, by one-step error.

    A `level` has its coefficient pinned at 1.
    """

    def __init__(
        self, library: Library, record: Record, channel: int, memory: int, most: int, level: Factor | None
    ) -> None:
        library = replace(library, factors=tuple(factor for factor in library.factors if factor != level))
        multiplied = library.shape is Shape.PRODUCTS
        rows = record.rows_after(memory)
        target = record.y[rows, channel] - (level.values(record, rows) if level else 0)
        self._level = level
        self._columns = library.powers(1 if multiplied else library.degree)
        regressors = monomial_values(self._columns, record, rows)
        self._selection = ForwardSelection(regressors, target, library.degree if multiplied else 1, most)

    def best(self, count: int) -> tuple[Monomial, ...]:
        """The constant, and at most `count` terms."""
        pinned = [(self._level,)] if self._level else []
        chosen = self._selection.best(count - len(pinned))
        products = [
            tuple(factor for column in columns for factor in self._columns[column]) for columns in chosen
        ]
        return ((), *sorted(pinned + products))
