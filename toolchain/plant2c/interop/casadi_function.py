"""Models as CasADi functions."""

import math
from itertools import accumulate
from typing import Any, assert_never

import numpy as np

from plant2c.data.signals import Span
from plant2c.errors import InputError
from plant2c.graph import ops
from plant2c.graph.layers import paired
from plant2c.interop.optional import library
from plant2c.models.families import ModelLike, fitted_of

_MOST_CELLS = 200_000


def to_casadi(model: ModelLike, clamps: bool = True) -> Any:
    """An SX function from (state, u) to (y, next_state), in free run.

    A solver may do better without the clamps.
    """
    return graph_function(fitted_of(model).graph(), clamps)


def graph_function(graph: ops.Graph, clamps: bool) -> Any:
    ca = library("casadi")
    if graph.table_cells > _MOST_CELLS:
        raise InputError(
            f"the tables have {graph.table_cells:,} cells, and the limit for CasADi is {_MOST_CELLS:,}"
        )
    *firsts, size = accumulate((line.depth for line in graph.lines), initial=0)
    state, u, values = ca.SX.sym("state", size), ca.SX.sym("u", len(graph.inputs)), list[Any]()

    def within(value: Any, span: Span) -> Any:
        return ca.fmin(ca.fmax(value, span.low), span.high)

    for node, op in enumerate(graph.nodes):
        match op:
            case ops.Input() | ops.Output() | ops.Clamp():
                value, limits = (
                    u[op.channel] if isinstance(op, ops.Input) else values[op.value],
                    graph.limits_of(node),
                )
                value = within(value, limits) if clamps and limits else value
            case ops.Past(line, lag):
                value = state[firsts[line] + lag - 1]
            case ops.Feedback(output):
                value = values[output]
            case ops.Polynomial(operands, origins, terms, coefficients):
                factors = [
                    values[operand] - origin for operand, origin in zip(operands, origins, strict=True)
                ]
                value = sum(
                    (
                        math.prod(factors[i] for i in term) * c
                        for term, c in zip(terms, coefficients, strict=True)
                    ),
                    ca.SX(0),
                )
            case ops.Table(_, operands, axes, cells):
                value = ca.SX(ca.DM(cells.ravel()))
                for operand, axis, knots in reversed(list(zip(operands, axes, cells.shape, strict=True))):
                    position = (within(values[operand], axis) - axis.low) * ((knots - 1) / axis.width)
                    value = ca.reshape(value, knots, -1).T @ ca.fmax(
                        1 - ca.fabs(position - ca.DM(np.arange(knots))), 0
                    )
            case ops.Blend(premises, centres, widths, local):
                point = ca.vertcat(*(values[premise] for premise in premises))
                distances = ca.vertcat(
                    *(ca.sumsqr((point - ca.DM(c)) / ca.DM(w)) for c, w in zip(centres, widths, strict=True))
                )
                strengths = ca.exp(ca.mmin(distances) - distances)
                value = ca.dot(strengths, ca.vertcat(*(values[each] for each in local))) / ca.sum1(strengths)
            case ops.Network():
                value = _network(ca, op, ca.vertcat(*(values[operand] for operand in op.operands)))
            case ops.Element(network, index):
                value = values[network][index]
            case _:
                assert_never(op)
        values.append(value)
    advanced = [
        ca.vertcat(values[line.source], *(state[first + i] for i in range(line.depth - 1)))
        for line, first in zip(graph.lines, firsts, strict=True)
    ]
    results = ca.vertcat(*(values[node] for node in graph.results)), ca.vertcat(*advanced)
    return ca.Function("step", [state, u], list(results), ["state", "u"], ["y", "next_state"])


def _network(ca: Any, op: ops.Network, h: Any) -> Any:
    def picked(places: np.ndarray) -> Any:
        """With a column for each row of places, which count from 1. Place 0 is a zero."""
        return ca.reshape(ca.vertcat(0, h)[places.ravel().tolist()], places.shape[1], -1)

    for number, layer in enumerate(op.layers, start=1):
        windows = picked(layer.windows(np.arange(1, h.numel() + 1)))
        h = ca.vec(ca.DM(layer.matrix) @ windows + ca.repmat(ca.DM(layer.biases), 1, windows.size2()))
        h = ca.fmax(h, 0) if number < len(op.layers) else h
        if layer.pooled:
            early, late = (
                picked(side.reshape(-1, layer.pooled))
                for side in paired(np.arange(1, h.numel() + 1).reshape(-1, len(layer.biases)))
            )
            is_later = ca.repmat(ca.sum1(late**2) > ca.sum1(early**2), layer.pooled, 1)
            h = ca.vec(is_later * late + (1 - is_later) * early)
    return h
