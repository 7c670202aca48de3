"""A model near an operating point."""

from dataclasses import dataclass

import numpy as np

from plant2c.data.record import Floats
from plant2c.graph.ops import Graph
from plant2c.graph.responses import settle
from plant2c.graph.simulate import Simulator

_STILLNESS = 1e-6  # of an output's deviation: one that moves less has come to rest


def state_sizes(graph: Graph) -> Floats:
    """The width of each state's range."""
    return np.array(
        [
            span.width
            for line in graph.lines
            if (span := graph.limits_of(line.source))
            for _ in range(line.depth)
        ]
    )


@dataclass(frozen=True)
class Linearisation:
    """The next state is a x + b u, and the outputs are c x + d u."""

    a: Floats
    b: Floats
    c: Floats
    d: Floats

    @classmethod
    def at(cls, simulator: Simulator, state: Floats, u: Floats) -> "Linearisation":
        outputs = len(simulator.graph.outputs)
        of_outputs, of_state = np.split(simulator.step_jacobian(state, u), [outputs])
        a, b = np.split(of_state, [len(state)], axis=1)
        c, d = np.split(of_outputs, [len(state)], axis=1)
        return cls(a, b, c, d)

    def step_response(self, length: int) -> Floats:
        """By sample, output and input."""
        x = np.zeros_like(self.b)
        response = np.empty((length, *self.d.shape))
        for sample in response:
            sample[:] = self.c @ x + self.d
            x = self.a @ x + self.b
        return response


def equilibrium(simulator: Simulator, u: Floats, y: Floats) -> Floats:
    """The state in which the model comes to rest at `u`, starting from `y`.

    If it never does, the state at `u` and `y`.
    """
    graph = simulator.graph
    response = settle(simulator, u, y, _STILLNESS * np.array([signal.deviation for signal in graph.outputs]))
    state = simulator.rest(u, y)
    for _ in range(0 if response is None else len(response)):
        state = simulator.step(state, u)[1]
    return state
