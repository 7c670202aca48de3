"""Lowering a table: its cells are rounded, and each operand becomes a position among its knots."""

import math
from dataclasses import replace
from fractions import Fraction

from plant2c.data.signals import Span
from plant2c.fixed import algebra
from plant2c.fixed.algebra import Polynomial
from plant2c.fixed.builder import TWO, Grid, Variable
from plant2c.fixed.cells import Cells, knot_spacing, most_fraction_bits
from plant2c.fixed.encoding import floor_log2
from plant2c.fixed.program import CELL_FORMATS, Axis, Lookup, Watch
from plant2c.fixed.proof import Range
from plant2c.fixed.sums import compute, convert
from plant2c.fixed.values import Values
from plant2c.graph import ops


class Tables:
    """Those that read one operand on the same knots share its position."""

    def __init__(self, values: Values) -> None:
        self._values = values
        self._cell_bits = values.arithmetic.cell_bits or 16
        self._axes: dict[tuple[ops.Node, Span, int], Axis] = {}

    def lower(self, node: ops.Node, op: ops.Table) -> Polynomial:
        values = self._values
        cells = Cells.of(values.graph, node, op, CELL_FORMATS[self._cell_bits])
        axes = tuple(map(self._axis, op.operands, op.axes, op.cells.shape))
        note = f"{op.name}({', '.join(map(values.label_of, op.operands))})"
        lookup = values.builder.add(Lookup(axes, self._cell_bits, cells.words, name=op.name, note=note))
        values.variables[node] = values.builder.define(
            lookup, Grid(Fraction(0), TWO**cells.exponent), op.name
        )
        return {(): cells.offset, (lookup,): cells.unit}

    def _axis(self, operand: ops.Node, span: Span, knots: int) -> Axis:
        if (operand, span, knots) not in self._axes:
            values = self._values
            fraction_bits = CELL_FORMATS[self._cell_bits].fraction_bits
            if isinstance(values.graph.nodes[operand], ops.Table):  # its words are positions already
                fraction_bits = max(-floor_log2(values.variables[operand].grid.scale), 1)
            from_first = algebra.plus(values.of[operand], -Fraction(span.low))
            position = algebra.product(1 / knot_spacing(span, knots), [from_first])
            self._axes[operand, span, knots] = axis_for(
                values, position, knots, fraction_bits, values.name_of(operand), values.label_of(operand)
            )
        return self._axes[operand, span, knots]


def axis_for(
    values: Values, position: Polynomial, knots: int, fraction_bits: int, name: str, label: str
) -> Axis:
    """`position` is in knots from the first. Beyond the table it stops at the end, and raises no flag."""
    builder = values.builder
    fraction_bits = min(fraction_bits, most_fraction_bits(knots))
    grid = Grid(Fraction(0), TWO**-fraction_bits)
    node, found = compute(builder, replace(values.arithmetic, spare_bits=0), position, grid, f"{name}_sum")
    word = Variable(node, found, f"{label} in knots")
    # Short of the last knot, so that there is always a next one.
    inside = Watch(0, math.ceil(found.counts(knots - 1)) - 1, flag=0)
    if inside.high < 1 or not Range(inside.low, inside.high).covers(builder.ranges[node]):
        word = values.clamp(word, inside, f"{name}_knots")
    return Axis(convert(builder, word, grid, f"{name}_knots_scaled").node, fraction_bits, knots)
