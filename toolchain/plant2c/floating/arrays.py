"""Lowering the operations that keep arrays of constants to float32: tables, blends, networks and matrices."""

from collections.abc import Sequence
from fractions import Fraction

import msgspec
import numpy as np

from plant2c.data.record import Floats
from plant2c.data.signals import Span
from plant2c.fixed import algebra
from plant2c.fixed.algebra import Polynomial
from plant2c.fixed.matrices import constant_side
from plant2c.floating import program
from plant2c.floating.builder import Frame, is_far_from_zero, singles, value_of
from plant2c.floating.values import Values
from plant2c.graph import ops
from plant2c.graph.composites import as_polynomial
from plant2c.graph.layers import Layer
from plant2c.graph.network_slopes import reads_slopes

# Written out, a product takes 12 bytes of flash, and in a matrix 4. Beyond this many, the flash matters more
# than the loop's extra instructions.
_MOST_WRITTEN_OUT = 200


def lower_table(values: Values, op: ops.Table) -> Polynomial:
    axes = zip(op.operands, op.axes, op.cells.shape, strict=True)
    places = tuple(_place(values, *axis) for axis in axes)
    low = float(op.cells.min())
    high = float(op.cells.max())
    offset = (low + high) / 2 if low < high and is_far_from_zero(Span(low, high)) else 0.0
    note = f"{op.name}({', '.join(map(values.name_of, op.operands))})"
    if offset:
        note += f", less {offset:.7g}"
    lookup = program.Lookup(places, singles(op.cells - offset), name=op.name, note=note)
    return algebra.plus(values.added(lookup), Fraction(offset))


def _place(values: Values, operand: ops.Node, axis: Span, knots: int) -> int:
    name = values.name_of(operand)
    gain = (knots - 1) / (Fraction(axis.high) - Fraction(axis.low))
    in_knots = algebra.product(gain, [algebra.plus(values.read(operand), -Fraction(axis.low))])
    position = values.builder.compute(in_knots, f"{name}_knots")
    return values.builder.add(program.Place(position, knots, name=f"{name}_place"))


def lower_blend(values: Values, op: ops.Blend) -> Polynomial:
    """The first rule's value, plus each other rule's share of its difference from that.

    So all that the rules have in common, such as an offset or a slow pole, passes by the rounded shares.
    """
    first, *others = (values.of[value] for value in op.values)
    if not others:
        return first
    negated = algebra.product(Fraction(-1), [first])
    differences = [algebra.combined([*value.items(), *negated.items()]) for value in others]
    computed = _computed_rules(values, differences)
    shares = _shares(values, op)
    terms = list(first.items())
    for rule, difference in enumerate(computed, start=1):
        terms += algebra.product(Fraction(1), [values.element(shares, rule), difference]).items()
    return algebra.combined(terms)


def _shares(values: Values, op: ops.Blend) -> int:
    premises = []
    frames = []
    for node in op.premises:
        value = values.read(node)
        frames.append(values.kept[node][1] if node in values.kept else Frame(float(value.get((), 0))))
        premises.append(values.builder.compute(frames[-1].kept(value), "premise"))
    scales = np.array([frame.scale for frame in frames])
    centres = (np.array(op.centres) - [frame.centre for frame in frames]) / scales
    gains = scales / op.widths
    note = f"The share of each of {len(op.values)} rules"
    return values.builder.add(
        program.Shares(tuple(premises), singles(centres), singles(gains), name="shares", note=note)
    )


def _computed_rules(values: Values, differences: Sequence[Polynomial]) -> list[Polynomial]:
    """Each later rule's difference from the first: written out, or as one matrix product."""
    builder = values.builder
    if sum(map(len, differences)) <= _MOST_WRITTEN_OUT:
        return [
            value_of(builder.compute(value, f"rule{number}", f"Rule {number}, less rule 1"))
            for number, value in enumerate(differences, start=2)
        ]
    monomials = sorted({monomial for value in differences for monomial in value if monomial})
    vector = [builder.compute({monomial: Fraction(1)}, "product") for monomial in monomials]
    table = np.array(
        [[value.get(monomial, 0) for monomial in [(), *monomials]] for value in differences], float
    )
    return _dense(values, table[:, 1:], table[:, 0], vector, "rules", "Each later rule, less rule 1")


def _dense(
    values: Values, matrix: Floats, biases: Floats, vector: Sequence[int], name: str, note: str = ""
) -> list[Polynomial]:
    layer = Layer(
        kernel=1, padding=(0, 0), is_complex=False, pooled=0, weights=singles(matrix), biases=singles(biases)
    )
    product = values.builder.add(program.Network(tuple(vector), (layer,), name=name, note=note))
    return [values.element(product, row) for row in range(len(matrix))]


def lower_network(values: Values, node: ops.Node, op: ops.Network) -> list[Polynomial]:
    """Each of its outputs and then, if the graph reads any, their slopes."""
    inputs = tuple(values.compute(each, f"input{place}") for place, each in enumerate(op.operands))
    layers = tuple(
        msgspec.structs.replace(layer, weights=singles(layer.weights), biases=singles(layer.biases))
        for layer in op.layers
    )
    with_slopes = reads_slopes(values.graph.nodes, node)
    network = program.Network(inputs, layers, with_slopes, name="network", note="The network")
    vector = values.builder.add(network)
    return [values.element(vector, index) for index in range(program.length_of(network))]


def lower_product(values: Values, op: ops.MatrixProduct) -> list[Polynomial]:
    """A matrix of constants takes a loop for each vector on the other side. Any other is written out."""
    nodes = values.graph.nodes
    matrix = constant_side(nodes, op)
    if matrix is None:
        dots = (ops.Dot(row, column) for row in op.rows for column in op.columns)
        return [values.expand(as_polynomial(dot)) for dot in dots]
    is_on_the_left = all(ops.constant_of(nodes[node]) is not None for row in op.rows for node in row)
    products = [
        _dense(
            values, matrix, np.zeros(len(matrix)), [values.compute(node, "factor") for node in vector], "sums"
        )
        for vector in (op.columns if is_on_the_left else op.rows)
    ]
    by_row = zip(*products, strict=True) if is_on_the_left else products
    return [element for row in by_row for element in row]
