"""Straight lines between knots that need not be evenly spaced. Beyond the knots, the end values hold."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from plant2c.data.record import Floats
from plant2c.data.signals import Span
from plant2c.graph import ops
from plant2c.graph.expressions import Step, Value

_MOST_SEGMENTS = 128  # beyond this, an even table takes more flash than comparing with each knot
_ON_GRID = 1e-9  # of a segment


def piecewise_linear(step: Step, name: str, x: Value, knots: Sequence[float], values: Value) -> Value:
    """Constant values become a table. Others, such as parameters, are weighed by their nearness to x."""
    positions = np.array(knots)
    known = [ops.constant_of(step.nodes[node]) for node in values.nodes]
    if None in known:
        ramps = step.stack([1, *_ramps(x, positions), 0])
        return values @ (ramps[:-1] - ramps[1:])
    cells = np.array(known, float)
    if (argument := ops.constant_of(step.nodes[x.node])) is not None:
        return step.stack(float(np.interp(argument, positions, cells)))
    if (grid := _even_grid(positions)) is not None:
        return step.table(name, [x], [Span(knots[0], knots[-1])], np.interp(grid, positions, cells))
    return step.table(name, [_ramps(x, positions).sum()], [Span(0, len(knots) - 1)], cells)


def _ramps(x: Value, knots: Floats) -> Value:
    """For each segment, how much of it lies below x, from exactly 0 to exactly 1."""
    shares = [
        x.build.add(ops.Polynomial((x.node,), (left,), ((0,),), (1 / (right - left),)))
        for left, right in pairwise(knots.tolist())
    ]
    return Value(x.build, shares, (len(shares),)).clip(0, 1)


def _even_grid(knots: Floats) -> Floats | None:
    """The coarsest one that has every knot on it."""
    shares = (knots - knots[0]) / (knots[-1] - knots[0])
    for segments in range(len(knots) - 1, _MOST_SEGMENTS + 1):
        places = shares * segments
        if np.abs(places - places.round()).max() < _ON_GRID:
            return np.linspace(knots[0], knots[-1], segments + 1)
    return None
