"""The real graph as float32 ONNX, in engineering units."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, assert_never

import numpy as np
import onnx

from plant2c.data.signals import Span
from plant2c.emit.onnx_sheet import Sheet, Tensor
from plant2c.graph import ops
from plant2c.graph.functions import Function
from plant2c.graph.layers import lengths
from plant2c.graph.rewriting import expanded
from plant2c.graph.simulate import Simulator


def float_model(graph: ops.Graph, name: str, facts: Mapping[str, Any]) -> onnx.ModelProto:
    graph = expanded(graph, keep=(ops.Blend, ops.Network, ops.MatrixProduct))
    sheet = Sheet(np.float32, [line.depth for line in graph.lines])
    values: list[Tensor] = []

    def clamped(value: Tensor, limits: Span) -> Tensor:
        return sheet.op("Clip", value, limits.low, limits.high)

    for op in graph.nodes:
        match op:
            case ops.Input(channel):
                value = clamped(sheet.column("u", channel), graph.inputs[channel].limits)
            case ops.RawInput(channel):
                value = sheet.column("u", channel)
            case ops.Past(line, lag):
                value = sheet.past("state", line, lag)
            case ops.Polynomial():
                value = _polynomial(sheet, op, values, graph)
            case ops.Divide(dividend, divisor):
                value = _quotient(sheet, values[dividend], values[divisor])
            case ops.Apply(function, operand):
                value = _applied(sheet, function, values[operand])
            case ops.Select(left, right, if_less, otherwise):
                is_less = sheet.op("Less", values[left], values[right])
                value = sheet.op("Where", is_less, values[if_less], values[otherwise])
            case ops.MatrixProduct():
                value = _matrix_product(sheet, op, values, graph)
            case ops.Table():
                value = _table(sheet, op, values)
            case ops.Blend():
                value = _blend(sheet, op, values)
            case ops.Network():
                value = _network(sheet, op, values)
            case ops.Element(network, index):
                value = sheet.column(values[network], index)
            case ops.Output(channel, source):
                value = clamped(values[source], graph.outputs[channel].limits)
            case ops.Feedback(output):
                channel = graph.channel_of(op)
                given = sheet.column("y_measured", channel)
                is_number = sheet.op("Equal", given, given)  # small runtimes lack IsNaN
                within_limits = clamped(given, graph.outputs[channel].limits)
                measured = sheet.op("Where", is_number, within_limits, values[output])
                value = sheet.op("Where", sheet.is_observing, measured, values[output])
            case ops.Clamp(_, source, limits):
                value = clamped(values[source], limits)
            case ops.Parameter() | ops.Dot():
                raise AssertionError(f"{op} should have been expanded")
            case _:
                assert_never(op)
        values.append(value)

    y = sheet.joined([values[node] for node in graph.results])
    state = sheet.advanced("state", [values[line.source] for line in graph.lines])
    initial = Simulator(graph).rest(*graph.means).astype(np.float32)
    return sheet.model(name, y, state, (len(graph.inputs), len(graph.outputs)), np.float32, initial, facts)


def _quotient(sheet: Sheet, dividend: Tensor, divisor: Tensor) -> Tensor:
    """0 where the divisor is."""
    is_zero = sheet.op("Equal", divisor, 0)
    return sheet.op("Div", sheet.op("Where", is_zero, 0, dividend), sheet.op("Where", is_zero, 1, divisor))


def _applied(sheet: Sheet, function: Function, argument: Tensor) -> Tensor:
    assert function.onnx, "a function without an operator has a definition, and was expanded"
    low, high = function.domain
    if math.isfinite(low):
        argument = sheet.op("Max", argument, low)
    if math.isfinite(high):
        argument = sheet.op("Min", argument, high)
    return sheet.op(function.onnx, argument)


def _matrix_product(sheet: Sheet, op: ops.MatrixProduct, values: list[Tensor], graph: ops.Graph) -> Tensor:
    def matrix(rows: Sequence[Sequence[ops.Node]]) -> Tensor | list[list[float | None]]:
        numbers = [[ops.constant_of(graph.nodes[node]) for node in row] for row in rows]
        if all(None not in row for row in numbers):
            return numbers
        return sheet.shaped(sheet.joined([values[node] for row in rows for node in row]), len(rows), -1)

    product = sheet.op("MatMul", matrix(op.rows), matrix(list(zip(*op.columns, strict=True))))
    # A product of two constants has no batch axis until it meets the zero.
    return sheet.op(
        "Add", sheet.op("Reshape", product, sheet.whole([-1, len(op.rows) * len(op.columns)])), sheet.zero
    )


def _polynomial(sheet: Sheet, op: ops.Polynomial, values: list[Tensor], graph: ops.Graph) -> Tensor:
    terms = [(term, value) for term, value in zip(op.terms, op.coefficients, strict=True) if term]
    constant = [sum(value for term, value in zip(op.terms, op.coefficients, strict=True) if not term)]
    if not terms:
        return sheet.op("Add", sheet.zero, constant)
    factors = sheet.joined([values[operand] for operand in op.operands])
    factors = sheet.op("Sub", factors, op.origins) if any(op.origins) else factors
    degree = max(len(term) for term, _ in terms)
    count = len(op.operands)
    if degree == 1:
        weights = np.bincount([term[0] for term, _ in terms], [value for _, value in terms], count)
        return sheet.op("Gemm", factors, weights[:, None], constant)
    sizes = graph.sizes_of(op.operands)
    factors = sheet.joined([sheet.op("Div", factors, sizes), sheet.op("Add", sheet.zero, 1)])
    places = np.array([term + (count,) * (degree - len(term)) for term, _ in terms]).T
    product = sheet.picked(factors, places[0])
    for power in places[1:]:
        product = sheet.op("Mul", product, sheet.picked(factors, power))
    return sheet.op(
        "Gemm", product, [[value * math.prod(sizes[i] for i in term)] for term, value in terms], constant
    )


def _table(sheet: Sheet, op: ops.Table, values: list[Tensor]) -> Tensor:
    corners = sheet.indices([[0]])
    fractions = []
    for operand, axis, knots in zip(op.operands, op.axes, op.cells.shape, strict=True):
        position = sheet.op("Mul", sheet.op("Sub", values[operand], axis.low), (knots - 1) / axis.width)
        position = sheet.op("Clip", position, 0, knots - 1)
        knot = sheet.op("Min", sheet.op("Floor", position), knots - 2)
        fractions.append(sheet.op("Sub", position, knot))
        lower = sheet.op("Add", sheet.op("Mul", corners, sheet.indices(knots)), sheet.cast(knot, np.int32))
        corners = sheet.joined([lower, sheet.op("Add", lower, sheet.indices(1))])
    heights = sheet.op("Gather", op.cells.ravel(), corners)
    for axis_number, fraction in reversed(list(enumerate(fractions))):
        half = 1 << axis_number
        low = sheet.sliced(heights, 0, half)
        high = sheet.sliced(heights, half, 2 * half)
        heights = sheet.op("Add", low, sheet.op("Mul", sheet.op("Sub", high, low), fraction))
    return heights


def _blend(sheet: Sheet, op: ops.Blend, values: list[Tensor]) -> Tensor:
    premises = sheet.shaped(sheet.joined([values[node] for node in op.premises]), 1, len(op.premises))
    widths = sheet.op("Div", sheet.op("Sub", premises, op.centres), op.widths)
    weights = sheet.op(
        "Softmax", sheet.op("Neg", sheet.op("ReduceSumSquare", widths, axes=[2], keepdims=0)), axis=1
    )
    return sheet.op(
        "ReduceSum",
        sheet.op("Mul", weights, sheet.joined([values[node] for node in op.values])),
        sheet.whole([1]),
    )


def _network(sheet: Sheet, op: ops.Network, values: list[Tensor]) -> Tensor:
    """Conv wants channels before positions."""
    *hidden, dense = op.layers
    sizes = lengths(op.layers, len(op.operands))
    given = sheet.shaped(
        sheet.joined([values[node] for node in op.operands]), sizes[0].given, hidden[0].width
    )
    h = sheet.op("Transpose", given, perm=[0, 2, 1])

    def by_channel(matrix: np.ndarray, kernel: int) -> np.ndarray:
        return matrix.reshape(len(matrix), kernel, -1).transpose(0, 2, 1)

    for layer, size in zip(hidden, sizes, strict=False):
        weights = by_channel(layer.matrix, layer.kernel)
        h = sheet.op(
            "Relu",
            sheet.op("Conv", h, weights, layer.biases, kernel_shape=[layer.kernel], pads=layer.padding),
        )
        if layer.pooled:
            h = sheet.op("Pad", h, sheet.whole([0, 0, 0, 0, 0, 1])) if size.summed % 2 else h
            early, late = (sheet.sliced(h, first, 2 * size.kept, axis=2, step=2) for first in (0, 1))
            magnitudes = [early, late]
            if layer.pooled == 2:
                squares = (sheet.op("Mul", side, side) for side in magnitudes)
                magnitudes = [
                    sheet.op("Add", s, sheet.picked(s, np.arange(len(layer.biases)) ^ 1)) for s in squares
                ]
            h = sheet.op("Where", sheet.op("Less", *magnitudes), late, early)
    weights = by_channel(dense.matrix, dense.kernel).reshape(len(dense.biases), -1)
    return sheet.op("Gemm", sheet.op("Flatten", h), weights, dense.biases, transB=1)
