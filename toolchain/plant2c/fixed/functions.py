"""Lowering a function to lookups. What is known of it comes from its row in graph/functions.py."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from plant2c.errors import CheckError
from plant2c.fixed import algebra, curves
from plant2c.fixed.algebra import Polynomial
from plant2c.fixed.builder import TWO, Grid
from plant2c.fixed.curves import Curve
from plant2c.fixed.encoding import floor_log2
from plant2c.fixed.program import CELL_FORMATS, MANTISSA_BITS, Axis, Normalise, Sum, Term
from plant2c.fixed.proof import Range
from plant2c.fixed.selects import Selects
from plant2c.fixed.tables import axis_for
from plant2c.fixed.values import Values, Word
from plant2c.graph import ops
from plant2c.graph.functions import Function
from plant2c.graph.ranges import Interval, hull, image

_ARGUMENT_BITS = 31
_WIDEST_RATIO = 4  # beyond this, a second table for the powers of two costs less than the cells that it saves


def needs_plain_table(function: Function, span: Interval) -> bool:
    """Whether the function is looked up as it is on this span, with no guard and no reduced argument."""
    in_domain = span.within(Interval(*function.domain)) == span
    is_reduced = any(suits(function, span) for suits in (_suits_octaves, _suits_periods, _suits_steps))
    return in_domain and not is_reduced


def shared_span(values: Values, function: Function, span: Interval) -> Interval:
    """That of all the function's arguments, so that one table serves, if it costs at most one bit."""
    shared = hull([span, values.ranges.of_arguments(function)])
    if math.isinf(shared.width) or not needs_plain_table(function, shared):
        return span
    return shared if image(function, shared).width <= 2 * image(function, span).width else span


def _suits_octaves(function: Function, span: Interval) -> bool:
    return function.doubling is not None and 0 <= _WIDEST_RATIO * span.low < span.high


def _suits_periods(function: Function, span: Interval) -> bool:
    if function.period is None:
        return False
    return span.width > function.period or math.isinf(function.curvature(*span))


def _suits_steps(function: Function, span: Interval) -> bool:
    return (
        function.doubles_every is not None and span.width > math.log2(_WIDEST_RATIO) * function.doubles_every
    )


def _axis_over(curve: Curve, position: int, bits: int) -> Axis:
    """For a curve in a power of two of steps, all of which a position of this many bits spans."""
    steps = len(curve.cells) - 1
    return Axis(position, bits - floor_log2(Fraction(steps)), len(curve.cells))


class Functions:
    def __init__(self, values: Values, selects: Selects) -> None:
        self._values = values
        self._builder = values.builder
        self._selects = selects
        self._cell_bits = values.arithmetic.function_cell_bits

    def lower(self, node: ops.Node, op: ops.Apply) -> Polynomial:
        values = self._values
        function = op.function
        argument = values.of[op.operand]
        bounds = values.bounds(op.operand, node)
        span = bounds.within(Interval(*function.domain))
        name = values.numbered(function.name)
        note = f"{name} = {function.name}({values.formula_of(op.operand)})"
        values.formulas[node] = name
        if _suits_octaves(function, span):
            return self._by_octaves(node, op, bounds, name, note)
        if span != bounds:
            word = values.word_from_zero(argument, bounds, _ARGUMENT_BITS, f"{name}_argument")
            self._guard(node, word, word.covering(span), function, name)
        if not image(function, span).width:
            return algebra.constant(float(function(span.low)))
        if _suits_periods(function, span):
            return self._by_periods(function, argument, span, name, note)
        if _suits_steps(function, span):
            return self._by_steps(function, argument, span, name, note)
        return self._by_pieces(function, argument, shared_span(values, function, span), name, note)

    def _guard(self, node: ops.Node, word: Word, allowed: Range, function: Function, name: str) -> int:
        """Only the side on which the domain ends is watched, since rounding may pass the other."""
        proved = self._builder.ranges[word.node]
        low = allowed.low if math.isfinite(function.domain[0]) else min(proved.low, allowed.low)
        high = allowed.high if math.isfinite(function.domain[1]) else max(proved.high, allowed.high)
        note = f"The argument of {function.name} must be in its domain."
        return self._selects.guard(node, word.node, Range(low, high), f"{name}_guarded", note)

    def _by_pieces(
        self, function: Function, argument: Polynomial, span: Interval, name: str, note: str
    ) -> Polynomial:
        pieces = curves.pieces(function, span, self._cell_bits)
        fraction_bits = CELL_FORMATS[self._cell_bits].fraction_bits
        parts: list[tuple[algebra.Monomial, Fraction]] = []
        for number, curve in enumerate(pieces, start=1):
            piece = name if len(pieces) == 1 else f"{name}_piece{number}"
            piece_note = note if len(pieces) == 1 else f"{note}, which is the sum of {len(pieces)} pieces"
            position = algebra.product(1 / curve.spacing, [algebra.plus(argument, -curve.first)])
            label = f"the argument of {name}"
            axis = axis_for(self._values, position, len(curve.cells), fraction_bits, piece, label)
            parts += self._look_up(curve, axis, piece, piece_note).items()
        return algebra.combined(parts)

    def _by_periods(
        self, function: Function, argument: Polynomial, span: Interval, name: str, note: str
    ) -> Polynomial:
        """f(x) = f(what is left of x) + drift * the whole periods in x."""
        assert function.period
        values = self._values
        builder = self._builder
        periods = algebra.product(1 / Fraction(function.period), [argument])
        whole_bits = math.ceil(span.peak / function.period).bit_length()
        grid = Grid(Fraction(0), TWO ** (whole_bits + 2 - _ARGUMENT_BITS))
        bounds = Interval(-(2.0**whole_bits), 2.0**whole_bits)
        curve = curves.stretch(function, 0.0, function.period, self._cell_bits)
        period_bits = _ARGUMENT_BITS - 2 - whole_bits
        if 2**period_bits < len(curve.cells):
            raise CheckError(
                f"the argument of {function.name} spans too many periods: no digits would be left"
            )

        word = values.word_on(periods, grid, bounds, f"{name}_periods")
        whole = builder.add(Sum(0, (Term(1, word),), period_bits, 32, name=f"{name}_whole"))
        builder.define(whole, Grid(Fraction(0), Fraction(1)), f"the whole periods of {name}")
        drift = ((whole,), Fraction(function.drift))
        if not any(curve.cells):
            return algebra.combined([drift, ((), curve.offset)])
        return algebra.combined([drift, *self._of_rest(curve, word, whole, period_bits, name, note).items()])

    def _by_steps(
        self, function: Function, argument: Polynomial, span: Interval, name: str, note: str
    ) -> Polynomial:
        """f(x) = f(what is left of x) * 2**(the whole steps in x). A value that no cell can hold is 0."""
        step = function.doubles_every
        assert step
        count = CELL_FORMATS[self._cell_bits].largest.bit_length() + 1
        first = math.floor(span.high / step) + 1 - count
        steps = algebra.plus(algebra.product(1 / Fraction(step), [argument]), Fraction(-first))
        step_bits = _ARGUMENT_BITS - 2 - (count - 1).bit_length()
        grid = Grid(Fraction(0), TWO**-step_bits)
        bounds = Interval(0.0, span.high / step - first)
        word = self._values.word_on(steps, grid, bounds, f"{name}_steps", clip=True)
        whole = self._builder.add(Sum(0, (Term(1, word),), step_bits, 32, name=f"{name}_whole"))
        curve = curves.stretch(function, 0.0, step, self._cell_bits)
        of_rest = self._of_rest(curve, word, whole, step_bits, f"{name}_of_rest", note)
        powers = self._entry(
            whole, lambda n: 2.0**n if n else 0.0, f"{name}_power", "Powers of two, but for 0"
        )
        return algebra.product(TWO**first, [powers, of_rest])

    def _of_rest(self, curve: Curve, word: int, whole: int, bits: int, name: str, note: str) -> Polynomial:
        """The curve at the word's lowest bits, which span all of it. `whole` is the word without them."""
        terms = Term(1, word), Term(-(1 << bits), whole)
        rest = self._builder.add(Sum(0, terms, 0, 32, name=f"{name}_phase"))
        rest = self._values.narrowed(rest, Range(0, (1 << bits) - 1), f"{name}_knots")
        return self._look_up(curve, _axis_over(curve, rest, bits), name, note)

    def _entry(self, index: int, of_index: Callable[[int], float], name: str, note: str) -> Polynomial:
        """From a table with a cell for each value that the index can take."""
        lowest, highest = self._builder.ranges[index]
        indices = [*range(lowest, highest + 1), highest]  # a table needs a knot beyond the last position
        heights = np.array([of_index(each) for each in indices])
        table = Curve.of(heights, Fraction(lowest), Fraction(1), self._cell_bits, note)
        position = self._builder.add(Sum(-2 * lowest, (Term(2, index),), 0, 32, name=f"{name}_knots"))
        return self._look_up(table, Axis(position, 1, len(indices)), name, "")

    def _by_octaves(
        self, node: ops.Node, op: ops.Apply, bounds: Interval, name: str, note: str
    ) -> Polynomial:
        """With x = m * 2**n * the word's step, f(x) follows from f(m) by n doublings."""
        function = op.function
        assert function.doubling
        gain, offset = function.doubling
        builder = self._builder
        word = self._positive_word(node, op, bounds, name)
        mantissa = builder.add(Normalise(word.node, "mantissa", name=f"{name}_knots", note=note))
        exponent = builder.add(Normalise(word.node, "exponent", name=f"{name}_exponent"))
        curve = curves.stretch(function, 1.0, 1.0, self._cell_bits)
        axis = _axis_over(curve, mantissa, MANTISSA_BITS)
        of_mantissa = self._look_up(curve, axis, f"{name}_of_mantissa", "")
        first_doublings = math.log2(word.step) - 1  # at an exponent of 0

        if gain == 1:
            builder.define(exponent, Grid(Fraction(0), Fraction(1)), f"the exponent of {name}")
            added = [((exponent,), Fraction(offset)), ((), Fraction(offset * first_doublings))]
            return algebra.combined([*of_mantissa.items(), *added])

        # Counted from the value that a doubling leaves as it is, each doubling only multiplies.
        fixed_point = Fraction(offset / (1 - gain))
        gained = self._entry(
            exponent,
            lambda n: gain ** (n + first_doublings) if n else 0.0,
            f"{name}_gain",
            f"What {function.name} gains with each exponent",
        )
        product = algebra.product(Fraction(1), [gained, algebra.plus(of_mantissa, -fixed_point)])
        return algebra.plus(product, fixed_point)

    def _positive_word(self, node: ops.Node, op: ops.Apply, bounds: Interval, name: str) -> Word:
        """The argument. It is at least one count, unless the function is finite at zero."""
        values = self._values
        function = op.function
        word = values.word_from_zero(values.of[op.operand], bounds, _ARGUMENT_BITS, f"{name}_argument")
        true = word.covering(bounds)
        least = 0 if function.domain[0] == 0 else 1
        allowed = Range(max(true.low, least), max(true.high, 1))
        clamped = word.node
        if true.low < least:
            clamped = self._guard(node, word, allowed, function, name)
        proved = self._builder.ranges[clamped]
        if proved.low < least or proved.bits > true.bits + 1:
            clamped = values.narrowed(clamped, allowed, f"{name}_limited")
        return Word(clamped, word.scale, word.factor)

    def _look_up(self, curve: Curve, axis: Axis, name: str, note: str) -> Polynomial:
        lookup = self._builder.add(curve.lookup(axis, name, note))
        self._builder.define(lookup, Grid(Fraction(0), curve.scale), name)
        return algebra.combined([((), curve.offset), ((lookup,), Fraction(1))])
