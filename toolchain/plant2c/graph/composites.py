"""What each composite operation means, in simpler operations."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, assert_never

from plant2c.graph import ops
from plant2c.graph.builder import GraphBuilder
from plant2c.graph.expressions import Value
from plant2c.graph.folding import folded
from plant2c.graph.layers import Layer, paired
from plant2c.graph.ops import Node


def expansion(build: GraphBuilder, op: ops.Composite) -> Sequence[Node]:
    """The operation's results."""
    match op:
        case ops.Blend():
            return _blend(build, op).nodes
        case ops.Network(operands, layers):
            weights = [(Value.of(build, layer.matrix), Value.of(build, layer.biases)) for layer in layers]
            return network(Value(build, operands, (len(operands),)), layers, weights).nodes
        case ops.MatrixProduct(rows, columns):
            return [folded(build, ops.Dot(row, column)) for row in rows for column in columns]
        case _:
            assert_never(op)


def as_polynomial(op: ops.Dot) -> ops.Polynomial:
    """For a back end that has no use for the special case."""
    place = {node: index for index, node in enumerate(dict.fromkeys(op.left + op.right))}
    terms: dict[tuple[int, ...], float] = {}
    for left, right in zip(op.left, op.right, strict=True):
        term = tuple(sorted((place[left], place[right])))
        terms[term] = terms.get(term, 0.0) + 1
    return ops.Polynomial(tuple(place), (0.0,) * len(place), tuple(terms), tuple(terms.values()))


def _blend(build: GraphBuilder, op: ops.Blend) -> Value:
    offsets = [
        tuple(
            folded(build, ops.Polynomial((premise,), (centre,), ((0,),), (1 / width,)))
            for premise, centre, width in zip(op.premises, centres, widths, strict=True)
        )
        for centres, widths in zip(op.centres, op.widths, strict=True)
    ]
    distances = [Value(build, [folded(build, ops.Dot(row, row))]) for row in offsets]
    nearest = reduce(Value.minimum, distances)
    # The two bounds hold anyway. Interval analysis cannot see that, and integer words are sized by it.
    strengths = (nearest - Value.of(build, distances)).minimum(0).apply("exp")
    shares = strengths / strengths.sum().maximum(1)
    # Counted from the first, so that an offset that the values share costs no digits.
    values = Value(build, op.values, shares.shape)
    return values[0] + shares @ (values - values[0])


def network(given: Value, layers: Sequence[Layer[Any]], weights: Sequence[tuple[Value, Value]]) -> Value:
    """`weights` stand in for each layer's matrix and biases, so that they may be parameters."""
    build = given.build
    zero = build.constant(0)
    activations = given
    for number, (layer, (matrix, biases)) in enumerate(zip(layers, weights, strict=True), start=1):
        windows = Value.from_array(build, layer.windows(activations.array.ravel(), zero))
        activations = windows @ matrix.T + biases
        if number < len(layers):
            activations = (activations > 0).select(activations, 0)
        if layer.pooled:
            activations = _pooled(activations, layer.pooled)
    return activations.reshape(-1)


def _pooled(activations: Value, group: int) -> Value:
    build = activations.build
    early, late = (
        Value.from_array(build, side.reshape(-1, group))
        for side in paired(activations.array, build.constant(0))
    )
    if group == 1:
        return early.maximum(late)  # after ReLU, a number is its own magnitude
    early_squares, late_squares = (Value.of(build, [[row @ row] for row in side]) for side in (early, late))
    return (early_squares < late_squares).select(late, early)
