"""Lowering a convolutional network."""

from fractions import Fraction

import numpy as np

from plant2c.errors import CheckError
from plant2c.fixed import program
from plant2c.fixed.algebra import Polynomial
from plant2c.fixed.builder import TWO, Grid
from plant2c.fixed.networks import quantised
from plant2c.fixed.proof import Range
from plant2c.fixed.values import Values
from plant2c.graph import ops


def lower_network(values: Values, op: ops.Network) -> list[Polynomial]:
    """Each of its outputs."""
    builder = values.builder
    bits = values.arithmetic.network_bits or 16
    grid = values.grid_for(op.operands, bits, Fraction(0))
    words = tuple(values.on_grid(node, grid, f"input{place}").node for place, node in enumerate(op.operands))
    low, high = np.array([builder.ranges[word] for word in words], dtype=object).T
    if Range(low.min(), high.max()).bits > bits:
        raise CheckError(
            "the terms of a network's input are too large beside its range: no digits would be left"
        )
    layers, exponents = quantised(op.layers, (low, high), float(grid.scale), bits)
    network = builder.add(program.Network(words, layers, bits, name="network"))
    outputs = []
    for index, exponent in enumerate(exponents):
        element = builder.add(program.Element(network, index, name=f"network{index}"))
        outputs.append(builder.define(element, Grid(Fraction(0), TWO**exponent), "the network").value)
    return outputs
