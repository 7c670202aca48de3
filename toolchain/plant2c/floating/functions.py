"""Any row of `graph.functions` in float32, without a C library: piecewise polynomials, fitted to the row.

A periodic function is fitted over one period, and one with a rule for doubling over an octave or two. Any
other is fitted as far out as it changes.
"""

import math
from bisect import bisect_right
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from plant2c.data.signals import Span
from plant2c.fixed import algebra
from plant2c.fixed.algebra import Polynomial
from plant2c.floating.builder import Builder, single, singles, value_of
from plant2c.floating.program import SPLINE_DEGREE, Clamp, Select, Spline, Unary, Watch
from plant2c.graph.functions import Function
from plant2c.graph.ranges import Interval

_SMALLEST = 2.0**-126  # the smallest normal float32
_LARGEST = 2.0**126  # its inverse

# A piece may be this far from the function, beside the function's largest value on it: half a rounding.
_ACCURACY = 2.0**-25
_CHECKED_POINTS = 65
_MOST_HALVINGS = 12

# The leading part of a period has this many bits, so that its product with up to 2**16 turns is exact.
_PERIOD_BITS = 8


@dataclass(frozen=True)
class _Piece:
    span: Span
    row: tuple[float, ...]


def applied(builder: Builder, function: Function, operand: int, reach: Interval) -> Polynomial:
    """The function of a node. The pieces beyond the node's `reach` are left out."""
    if function.name == "floor":
        return value_of(builder.add(Unary("floor", operand, name="whole")))
    if function.period:
        return _periodic(builder, function, function.period, operand)
    if function.doubling:
        return _by_octaves(builder, function, *function.doubling, operand)
    pieces = _pieces(function, _breaks(function))
    inner_breaks = [piece.span.low for piece in pieces[1:]]
    first = bisect_right(inner_breaks, reach.low)
    last = bisect_right(inner_breaks, reach.high)
    return value_of(_spline(builder, function, operand, pieces[first : last + 1]))


def _spline(builder: Builder, function: Function, operand: int, pieces: tuple[_Piece, ...]) -> int:
    breaks = (*(piece.span.low for piece in pieces), pieces[-1].span.high)
    rows = tuple(number for piece in pieces for number in piece.row)
    note = f"{function.name}({builder.name_of(operand)})"
    return builder.add(Spline(operand, breaks, rows, name=f"{function.name}_of", note=note))


def _periodic(builder: Builder, function: Function, period: float, operand: int) -> Polynomial:
    """Whole periods are taken off in two parts, as Cody and Waite do, so that the rest keeps its digits."""
    nearest = builder.compute({(operand,): 1 / Fraction(period), (): Fraction(1, 2)}, "turns")
    turns = builder.add(Unary("floor", nearest, name="whole_turns"))
    mantissa, exponent = math.frexp(period)
    leading = math.ldexp(round(math.ldexp(mantissa, _PERIOD_BITS)), exponent - _PERIOD_BITS)
    phase = builder.total("phase", (1, operand), (-leading, turns), (single(leading - period), turns))
    end = single(0.51 * period)  # since the turns are rounded too
    return value_of(_spline(builder, function, phase, _pieces(function, (-end, 0.0, end))))


def _by_octaves(builder: Builder, function: Function, gain: float, offset: float, operand: int) -> Polynomial:
    """With x = m * 2**(octaves * steps), f(x) is either f(m) * 2**steps or f(m) + offset * steps."""
    octaves = 1 if gain == 1 else round(1 / math.log2(gain))
    is_known_rule = gain == 1 or (offset == 0 and octaves > 0 and math.isclose(gain**octaves, 2))
    assert is_known_rule and function.domain[0] >= 0, f"{function} needs a definition"

    x = builder.add(Clamp(operand, Watch(Span(_SMALLEST, _LARGEST), 0), name="positive"))
    steps = builder.add(Unary("exponent", x, name="exponent"))
    if octaves > 1:
        steps = builder.compute({(steps,): Fraction(1, octaves)}, "steps")
        steps = builder.add(Unary("floor", steps, name="whole_steps"))
    shrink = _power_of_two(builder, {(steps,): Fraction(-octaves)})
    mantissa = builder.compute(algebra.product(Fraction(1), [value_of(x), shrink]), "mantissa")
    reduced = _spline(builder, function, mantissa, _pieces(function, (1.0, 2.0**octaves)))
    value: Polynomial
    if gain == 1:
        value = {(reduced,): Fraction(1), (steps,): Fraction(offset)}
    else:
        value = algebra.product(Fraction(1), [value_of(reduced), _power_of_two(builder, value_of(steps))])
    if function.domain[0] >= _SMALLEST:
        return value
    result = builder.compute(value, f"{function.name}_positive")
    at_zero = builder.compute(algebra.plus({}, Fraction(float(function(0.0)))), "at_zero")
    return value_of(builder.add(Select(operand, "<", x, at_zero, result, name=f"{function.name}_value")))


def _power_of_two(builder: Builder, exponent: Polynomial) -> Polynomial:
    return value_of(builder.add(Unary("power_of_two", builder.compute(exponent, "exponent"), name="power")))


def _breaks(function: Function) -> tuple[float, ...]:
    """Zero and the powers of two on both sides, as far as the function still changes in float32."""
    breaks = {0.0}
    for side in (-1.0, 1.0):
        last = single(float(function(side * _LARGEST)))
        x = side
        while single(float(function(x))) != last:
            breaks.add(x)
            x *= 2
        breaks.add(x)
    return tuple(sorted({single(float(np.clip(x, *function.domain))) for x in breaks}))


@cache
def _pieces(function: Function, breaks: tuple[float, ...]) -> tuple[_Piece, ...]:
    return tuple(
        piece for ends in pairwise(breaks) for piece in _halved(function, Span(*ends), _MOST_HALVINGS)
    )


def _halved(function: Function, span: Span, halvings: int) -> list[_Piece]:
    middle = single((span.low + span.high) / 2)
    # A piece that ends at zero counts from there, so that a small argument keeps its digits.
    origin = 0.0 if 0 in (span.low, span.high) else middle
    gain = single(1 / span.reach_from(origin))
    height = float(function(origin))

    # An even number of nodes, so that none lies on the origin.
    x = span.low + span.width * (chebyshev.chebpts1(2 * SPLINE_DEGREE) + 1) / 2
    t = (x - origin) * gain
    coefficients = [height, *polynomial.polyfit(t, (function(x) - height) / t, SPLINE_DEGREE - 1)]

    x = np.linspace(span.low, span.high, _CHECKED_POINTS)
    error = np.abs(polynomial.polyval((x - origin) * gain, coefficients) - function(x)).max()
    if error <= max(_ACCURACY * np.abs(function(x)).max(), _SMALLEST):
        return [_Piece(span, (origin, gain, *singles(coefficients[::-1])))]
    assert halvings > 0, f"{function} is not smooth near {middle}: it needs a definition"
    halves = Span(span.low, middle), Span(middle, span.high)
    return [piece for half in halves for piece in _halved(function, half, halvings - 1)]
