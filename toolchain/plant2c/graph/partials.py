"""Each operation's derivative rule, written once: its partial derivatives, as further nodes.

At a kink the derivative is that of one side: inside a clamp, or the upper segment at a table's knot.
"""

from collections.abc import Container, Iterator
from dataclasses import replace
from typing import assert_never

import numpy as np

from plant2c.data.signals import Span
from plant2c.graph import ops
from plant2c.graph.expressions import Step, Value
from plant2c.graph.folding import folded
from plant2c.graph.network_slopes import slope_index
from plant2c.graph.ops import Node

Partials = list[tuple[Node, Node]]
"""An operand, and the derivative by it. An operand may come twice, and then the two add up."""


def partials(step: Step, node: Node, varying: Container[Node]) -> Partials:
    """By those operands that vary, in free run. A Blend must have been expanded."""
    match op := step.nodes[node]:
        case ops.Dot(left, right):
            return _of_dot(left, right, varying)
        case ops.Polynomial():
            return list(_of_polynomial(step, op, varying))
        case ops.RawInput() | ops.Parameter() | ops.Past() | ops.MatrixProduct() | ops.Network():
            return []  # each Element of a product or a network has its own
        case ops.Element(source, index):
            return _of_element(step, source, index, varying)
        case ops.Table():
            return [
                (operand, _table_slope(step, op, axis).node)
                for axis, operand in enumerate(op.operands)
                if operand in varying
            ]
        case ops.Input(channel):
            return _of_clamp(step, step.add(ops.RawInput(channel)), step.inputs[channel].limits, varying)
        case ops.Output(channel, value):
            return _of_clamp(step, value, step.outputs[channel].limits, varying)
        case ops.Clamp(_, value, limits):
            return _of_clamp(step, value, limits, varying)
        case ops.Feedback(output):
            found = [(output, step.constant(1))]
        case ops.Select(left, right, if_less, otherwise):
            zero = step.constant(0)
            one = step.constant(1)
            return [
                (branch, step.add(ops.Select(left, right, *slopes)))
                for branch, slopes in ((if_less, (one, zero)), (otherwise, (zero, one)))
                if branch in varying
            ]
        case ops.Divide(dividend, divisor):
            reciprocal = 1 / Value(step, [divisor])
            found = [(dividend, reciprocal.node), (divisor, (-Value(step, [node]) * reciprocal).node)]
        case ops.Apply(function, operand):
            x = Value(step, [operand])
            slope = step.stack(function.derivative(x, Value(step, [node])))
            found = [(operand, _zero_outside(x, *function.domain, slope).node)]
        case ops.Blend():
            raise AssertionError("a blend is differentiated through its expansion")
        case _:
            assert_never(op)
    return [(operand, partial) for operand, partial in found if operand in varying]


def cell_partials(step: Step, op: ops.Table) -> tuple[Node, list[tuple[int, Node]]]:
    """A table's derivatives by the cells round its operands; those by the other cells are 0.

    Returns the index of the first of them, and for each its distance from that one and the derivative.
    """
    first = step.stack(0)
    corners = [(0, step.stack(1))]
    for axis, knots in enumerate(op.cells.shape):
        position, knot = _place_on_axis(step, op, axis)
        knot = knot.maximum(0)
        fraction = position.clip(0, knots - 1) - knot
        first = first * knots + knot
        corners = [
            (distance * knots + side, weight * share)
            for distance, weight in corners
            for side, share in enumerate((1 - fraction, fraction))
        ]
    return first.node, [(distance, weight.node) for distance, weight in corners]


def _of_element(step: Step, source: Node, index: int, varying: Container[Node]) -> Partials:
    op = step.nodes[source]
    if isinstance(op, ops.MatrixProduct):
        row, column = divmod(index, len(op.columns))
        return _of_dot(op.rows[row], op.columns[column], varying)
    assert isinstance(op, ops.Network) and index < len(op.layers[-1].biases)
    return [
        (operand, step.add(ops.Element(source, slope_index(op, index, place))))
        for place, operand in enumerate(op.operands)
        if operand in varying
    ]


def _of_dot(left: tuple[Node, ...], right: tuple[Node, ...], varying: Container[Node]) -> Partials:
    return [pair for pair in zip(left + right, right + left, strict=True) if pair[0] in varying]


def _of_polynomial(step: Step, op: ops.Polynomial, varying: Container[Node]) -> Iterator[tuple[Node, Node]]:
    by_place: dict[int, dict[tuple[int, ...], float]] = {}
    for term, coefficient in zip(op.terms, op.coefficients, strict=True):
        for index, place in enumerate(term):
            if op.operands[place] in varying:
                terms = by_place.setdefault(place, {})
                others = term[:index] + term[index + 1 :]
                terms[others] = terms.get(others, 0.0) + coefficient
    for place, terms in by_place.items():
        used = sorted({factor for term in terms for factor in term})
        derivative = ops.Polynomial(
            tuple(op.operands[factor] for factor in used),
            tuple(op.origins[factor] for factor in used),
            tuple(tuple(map(used.index, term)) for term in terms),
            tuple(terms.values()),
        )
        yield op.operands[place], folded(step, derivative)


def _of_clamp(step: Step, operand: Node, limits: Span, varying: Container[Node]) -> Partials:
    if operand not in varying:
        return []
    return [(operand, _zero_outside(Value(step, [operand]), limits.low, limits.high, step.stack(1)).node)]


def _zero_outside(x: Value, low: float, high: float, inside: Value) -> Value:
    if np.isfinite(low):
        inside = (x < low).select(0, inside)
    if np.isfinite(high):
        inside = (x > high).select(0, inside)
    return inside


def _place_on_axis(step: Step, op: ops.Table, axis: int) -> tuple[Value, Value]:
    """The operand's position, counted in knots, and the knot at which its segment starts.

    Beyond the axis that is the last segment's. Before the axis it is negative.
    """
    span = op.axes[axis]
    last = op.cells.shape[axis] - 1
    position = step.value(ops.Polynomial((op.operands[axis],), (span.low,), ((0,),), (last / span.width,)))
    return position, position.apply("floor").minimum(last - 1)


def _table_slope(step: Step, op: ops.Table, axis: int) -> Value:
    """The rise from one knot to the next. Both lookups share the table's name and its array of cells."""
    position, knot = _place_on_axis(step, op, axis)
    last = op.cells.shape[axis] - 1
    operands = (*op.operands[:axis], knot.node, *op.operands[axis + 1 :])

    def height(knots_on: int) -> Value:
        axes = (*op.axes[:axis], Span(-knots_on, last - knots_on), *op.axes[axis + 1 :])
        return step.value(replace(op, operands=operands, axes=axes, trainable=False))

    # Before the axis both lookups give the first cell, so only the other end needs a test.
    knots_per_unit = (position > last).select(0, last / op.axes[axis].width)
    return (height(1) - height(0)) * knots_per_unit
