"""The gradient of a graph's squared error over a batch of short free runs, in reverse mode.

Its cost does not grow with the number of parameters as a Jacobian's does, so it suits networks.
"""

from dataclasses import replace
from itertools import accumulate, chain, count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plant2c.data.record import Floats
from plant2c.graph import ops
from plant2c.graph.assembler import Assembler, aligned_zeros, library
from plant2c.graph.derivatives import Derivatives, depending_on, differentiable
from plant2c.graph.expressions import Value
from plant2c.graph.ops import Graph
from plant2c.graph.rewriting import Rewrite

_LANES = 16  # so many float32 numbers fill the widest vector that processors have
_HEADER_WORDS = 11
_DECLARATION = """
void p2c_backpropagate(void *program, void *registers, void *parameters, int64_t groups, int64_t steps,
                       void *states, void *samples, void *totals);
"""


class Backpropagation:
    """For a graph whose trainable numbers are all Parameter nodes. It computes in `real`."""

    def __init__(self, graph: Graph, real: type = np.float32) -> None:
        step = Rewrite(graph, differentiable)
        parameters = [node for node, op in enumerate(step.nodes) if ops.is_trainable(op)]
        assert all(isinstance(step.nodes[node], ops.Parameter) for node in parameters)
        state = step.state_nodes()
        next_state = []
        for line, first in zip(graph.lines, graph.line_offsets, strict=True):
            next_state += [step.moved[line.source], *state[first : first + line.depth - 1]]

        # What the caller gives beside the inputs comes in as further inputs.
        channels = count(len(graph.inputs))

        def given(size: int) -> Value:
            return Value(step, [step.add(ops.RawInput(next(channels))) for _ in range(size)], (size,))

        y = Value(step, [step.moved[node] for node in graph.results], (len(graph.outputs),))
        errors = y - given(len(y))
        weighted_errors = errors * given(len(y))
        loss = errors @ weighted_errors / 2
        next_adjoints = given(len(state))
        seeds = zip([*y.nodes, *next_state], weighted_errors.nodes + next_adjoints.nodes, strict=True)
        adjoints = Derivatives(step, [*state, *parameters]).reverse(seeds)

        whole = replace(step.graph(), inputs=graph.outputs[:1] * next(channels))
        assembler = Assembler(whole, _LANES)
        signals = [
            n for n, op in enumerate(step.nodes) if isinstance(op, ops.Input | ops.RawInput | ops.Past)
        ]
        changing = depending_on(step, signals)
        needed = ops.needed_for(step.nodes, [loss.node, *next_state, *adjoints, *parameters])
        code = [
            assembler.section(node for node in needed if node not in changing),
            assembler.section(ops.needed_for(step.nodes, [loss.node, *next_state])),
            assembler.section(needed),
        ]
        lists = [parameters, next_state, adjoints[: len(state)], adjoints[len(state) :]]
        parts = [*([assembler.register[node] for node in nodes] for nodes in lists), *code]
        header = [len(state), len(graph.inputs) + 2 * len(y), len(parameters), assembler.register[loss.node]]
        header += accumulate(map(len, parts[:-1]), initial=_HEADER_WORDS)

        self._real = real
        self._program = np.array(list(chain(header, *parts)), np.int32)
        self._registers = aligned_zeros(len(assembler.values) * _LANES, real)
        self._registers.reshape(-1, _LANES)[:] = np.array(assembler.values)[:, None]
        self._totals = aligned_zeros((len(parameters) + 1) * _LANES, real).reshape(-1, _LANES)

    def loss_and_gradient(
        self, parameters: NDArray[Any], first_states: Floats, u: Floats, y: Floats, weights: Floats
    ) -> tuple[float, NDArray[Any]]:
        """The loss is half the sum of weights * (prediction - y)**2.

        `first_states` is by run and element. The others are by run, step and channel.
        """
        real = self._real
        steps = y.shape[1]
        samples = self._in_lanes(np.concatenate([u, y, weights], axis=2))
        states: NDArray[Any] = np.empty((len(samples), steps, first_states.shape[1], _LANES), real)
        states[:, :1] = self._in_lanes(first_states[:, None])
        given: NDArray[Any] = np.ascontiguousarray(parameters, real)
        assert len(given) + 1 == len(self._totals)
        machine = library(
            "backpropagation.c", _DECLARATION, "float" if real is np.float32 else "double", _LANES
        )
        machine.call(
            "p2c_backpropagate",
            *(self._program, self._registers, given, len(samples), steps, states, samples, self._totals),
        )
        with np.errstate(over="ignore", invalid="ignore"):  # through feedback, a gradient can explode
            totals = self._totals @ np.ones(_LANES, real)
        return float(totals[-1]), totals[:-1]

    def _in_lanes(self, runs: Floats) -> NDArray[Any]:
        """By group, step, element and lane. The runs that fill the last group have no weight."""
        groups = -(-len(runs) // _LANES)
        padded: NDArray[Any] = np.zeros((groups * _LANES, *runs.shape[1:]), self._real)
        padded[: len(runs)] = runs
        return np.ascontiguousarray(padded.reshape(groups, _LANES, *runs.shape[1:]).transpose(0, 2, 3, 1))
