"""Lowering a convolutional network."""

from fractions import Fraction

import numpy as np

from plant2c.errors import CheckError
from plant2c.fixed import program
from plant2c.fixed.algebra import Polynomial
from plant2c.fixed.builder import TWO, Grid
from plant2c.fixed.network_slopes import fitting_shifts
from plant2c.fixed.networks import quantised
from plant2c.fixed.proof import Range
from plant2c.fixed.values import Values
from plant2c.graph import ops
from plant2c.graph.network_slopes import reads_slopes


def lower_network(values: Values, node: ops.Node, op: ops.Network) -> list[Polynomial]:
    """Each of its outputs and then, if the graph reads any, their slopes."""
    builder = values.builder
    bits = values.arithmetic.network_bits or 16
    grid = values.grid_for(op.operands, bits, Fraction(0))
    words = tuple(values.on_grid(each, grid, f"input{place}").node for place, each in enumerate(op.operands))
    low, high = np.array([builder.ranges[word] for word in words], dtype=object).T
    if Range(low.min(), high.max()).bits > bits:
        raise CheckError(
            "the terms of a network's input are too large beside its range: no digits would be left"
        )
    layers, exponents = quantised(op.layers, (low, high), float(grid.scale), bits)
    scales = [TWO**exponent for exponent in exponents]
    shifts: tuple[int, ...] = ()
    if reads_slopes(values.graph.nodes, node):
        shifts = fitting_shifts(layers, len(words))
        # The pass back leaves out the shifts of the pass forward, and makes its own.
        gain = TWO ** (sum(shifts) - sum(layer.shift for layer in layers)) / grid.scale
        scales += [scale * gain for scale in scales for _ in words]
    network = builder.add(program.Network(words, layers, bits, shifts, name="network"))
    results = []
    for index, scale in enumerate(scales):
        element = builder.add(program.Element(network, index, name=f"network{index}"))
        results.append(builder.define(element, Grid(Fraction(0), scale), "the network").value)
    return results
