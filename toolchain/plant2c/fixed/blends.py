"""Lowering a blend of Gaussian rules to a weighted mean."""

import math
from fractions import Fraction

from plant2c.errors import CheckError
from plant2c.fixed.algebra import Polynomial
from plant2c.fixed.program import Mean
from plant2c.fixed.values import Values
from plant2c.graph import ops

# A premise less a centre must fit 32 bits, also where the centre is outside the premise's range.
_PREMISE_BITS = 29
_LARGEST_CENTRE = 1 << 30
_LARGEST_GAIN = 1 << 31
_VALUE_BITS = 31

# A Mean drops 32 bits of each distance and counts it in 2**-16. Its strengths are powers of 2, and not of e.
_GAIN_SCALE = 2**48
_TO_BASE_TWO = math.sqrt(math.log2(math.e))


def lower_blend(values: Values, op: ops.Blend) -> Polynomial:
    premises = [
        values.as_word(node, _PREMISE_BITS, f"{values.name_of(node)}_premise") for node in op.premises
    ]
    centres = []
    gains = []
    for centre_row, width_row in zip(op.centres, op.widths, strict=True):
        for premise, centre, width in zip(premises, centre_row, width_row, strict=True):
            centres.append(round(premise.grid.counts(centre)))
            gains.append(round(premise.grid.scale * _GAIN_SCALE * Fraction(_TO_BASE_TWO / width)))
    if max(map(abs, centres)) >= _LARGEST_CENTRE or max(gains) >= _LARGEST_GAIN:
        raise CheckError("a rule is too narrow, or too far away, beside its signal's range")
    grid = values.grid_for(op.values, _VALUE_BITS)
    rules = [values.on_grid(node, grid, f"rule{number}") for number, node in enumerate(op.values, start=1)]
    mean = Mean(
        tuple(premise.node for premise in premises),
        tuple(centres),
        tuple(gains),
        tuple(rule.node for rule in rules),
        name="blend",
    )
    return values.builder.define(values.builder.add(mean), grid, "the rules' blend").value
