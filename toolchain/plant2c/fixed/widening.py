"""The mixed form: predicting what each 16-bit product of a sum loses, and which to widen.

A product loses digits in two places. Its weight is rounded, which a 32 x 16 product cures. Its operand is
only the top of a state, which one more product cures: the derivative times the bits below the top.
Each error is predicted as an RMS, in the units of the sum, from the proved ranges.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from plant2c.fixed.algebra import Monomial, Polynomial, combined
from plant2c.fixed.builder import Builder

ROUNDING = 12**-0.5  # the RMS error of rounding, in steps
_TYPICAL_SHARE = 1 / 3  # of its peak, for a signal: its range is twice that of the training data
# The delta form is for slow plants, whose rise in one sample is a small part of its proved range.
_RISE_SHARE = 1 / 8


def typical_size(builder: Builder, node: int) -> float:
    peak = float(builder.variables[node].grid.scale * builder.ranges[node].peak)
    return peak * _TYPICAL_SHARE * (_RISE_SHARE if node in builder.rises else 1)


@dataclass(frozen=True)
class _Truncation:
    """What a term loses since one operand is only a top: coefficient * others * the bits below that top."""

    operand: int
    others: Monomial
    coefficient: Fraction
    error: float


def _truncations(builder: Builder, polynomial: Polynomial) -> Iterator[_Truncation]:
    for monomial, coefficient in polynomial.items():
        for node in sorted(set(monomial)):
            if not builder.has_remainder(node):
                continue
            position = monomial.index(node)
            others = monomial[:position] + monomial[position + 1 :]
            derivative = coefficient * monomial.count(node)
            size = abs(derivative) * math.prod(typical_size(builder, other) for other in others)
            error = float(size * builder.variables[node].grid.scale) * ROUNDING
            if (
                node in builder.rises
            ):  # each error is taken back a sample later, so a slow plant hardly sees it
                error *= _RISE_SHARE
            yield _Truncation(node, others, derivative, error)


def operand_errors(builder: Builder, polynomial: Polynomial) -> list[float]:
    return [truncation.error for truncation in _truncations(builder, polynomial)]


def with_remainders(builder: Builder, polynomial: Polynomial, largest_error: float) -> Polynomial:
    """With terms that make up for each operand which would lose more than this."""
    corrections = [
        (tuple(sorted((*lost.others, builder.remainder(lost.operand).node))), lost.coefficient)
        for lost in _truncations(builder, polynomial)
        if lost.error > largest_error
    ]
    return combined([*polynomial.items(), *corrections])


def largest_error_kept(errors: Sequence[float], refinement: float) -> float:
    """Without the errors above this, the root of the sum of squares is `refinement` times smaller."""
    allowed = math.hypot(*errors) / refinement
    kept = 0.0
    for error in sorted(errors):
        if math.hypot(kept, error) > allowed:
            return min(allowed, error * (1 - 2**-20))  # just below it, whatever the rounding
        kept = math.hypot(kept, error)
    return allowed
