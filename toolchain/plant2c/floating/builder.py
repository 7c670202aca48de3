"""Collecting the nodes of a float32 graph, and rounding exact numbers for it."""

import math
from dataclasses import dataclass
from fractions import Fraction

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from plant2c.data.signals import Span
from plant2c.errors import CheckError
from plant2c.fixed import algebra
from plant2c.fixed.algebra import Bracket, Polynomial
from plant2c.floating.program import Op, Sum, Term

_LARGEST = float(np.finfo(np.float32).max)


def single(value: float | Fraction) -> float:
    """The nearest float32, and never a negative zero."""
    return singles(float(value))[0]


def singles(values: ArrayLike) -> tuple[float, ...]:
    """Likewise each number of an array, in C order."""
    if not (np.abs(values) <= _LARGEST).all():
        raise CheckError("the model has a number that is beyond the range of float32")
    return tuple((np.ravel(values).astype(np.float32) + np.float32(0)).tolist())


def is_far_from_zero(span: Span) -> bool:
    """Then counting from the middle gains digits, and subtracting the middle loses none."""
    return min(abs(span.low), abs(span.high)) > span.width


def value_of(node: int) -> Polynomial:
    return {(node,): Fraction(1)}


def single_span(low: float | Fraction, high: float | Fraction) -> Span:
    """The widest span of float32 within these ends."""
    inner_low = np.float32(single(low))
    inner_high = np.float32(single(high))
    if float(inner_low) < low:
        inner_low = np.nextafter(inner_low, np.float32(math.inf))
    if float(inner_high) > high:
        inner_high = np.nextafter(inner_high, np.float32(-math.inf))
    if inner_low >= inner_high:
        raise CheckError(f"float32 has no digits for the range from {float(low):.10g} to {float(high):.10g}")
    return Span(float(inner_low), float(inner_high))


@dataclass(frozen=True)
class Frame:
    """How a value is kept: as (value - centre) / scale. Both are float32, and the scale is a power of two."""

    centre: float
    scale: float = 1.0

    def value_of(self, node: int) -> Polynomial:
        return algebra.plus({(node,): Fraction(self.scale)}, Fraction(self.centre))

    def kept(self, value: Polynomial) -> Polynomial:
        return algebra.product(1 / Fraction(self.scale), [algebra.plus(value, -Fraction(self.centre))])

    def kept_span(self, span: Span) -> Span:
        ends = (
            (Fraction(end) - Fraction(self.centre)) / Fraction(self.scale) for end in (span.low, span.high)
        )
        return single_span(*ends)


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Op] = []
        self._known: dict[Op, int] = {}

    def add(self, op: Op) -> int:
        """The op's node. Ops that differ only in their names and notes share one."""
        node = self._known.setdefault(msgspec.structs.replace(op, name="", note=""), len(self.nodes))
        if node == len(self.nodes):
            self.nodes.append(op)
        return node

    def compute(self, value: Polynomial, name: str, note: str = "") -> int:
        """A node that has this value, in Horner's form."""
        if len(value) == 1:
            [(monomial, coefficient)] = value.items()
            if len(monomial) == 1 and coefficient == 1:
                return monomial[0]
        return self.add(msgspec.structs.replace(rounded(algebra.horner(value)), name=name, note=note))

    def total(self, name: str, *terms: tuple[float, int], note: str = "") -> int:
        """Weights and nodes, added in just this order."""
        return self.add(
            Sum(0.0, tuple(Term(float(weight), node) for weight, node in terms), name=name, note=note)
        )

    def name_of(self, node: int) -> str:
        return self.nodes[node].name


def rounded(bracket: Bracket) -> Sum:
    terms = [
        Term(rounded(weight) if weight.terms else single(weight.constant), node)
        for weight, node in bracket.terms
    ]
    return Sum(single(bracket.constant), tuple(terms))
