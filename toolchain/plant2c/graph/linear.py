"""A model near an operating point."""

from dataclasses import dataclass

import numpy as np

from plant2c.data.record import Floats
from plant2c.graph.ops import Graph
from plant2c.graph.responses import settle
from plant2c.graph.simulate import Simulator

_NUDGE = 1e-6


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
        """By central differences, which are good to about nine digits."""
        graph, n = simulator.graph, len(state)
        sizes = np.r_[state_sizes(graph), [signal.limits.width for signal in graph.inputs]]

        def moved(change: Floats) -> Floats:
            return np.concatenate(simulator.step(state + change[:n], u + change[n:])[::-1])

        slopes = np.transpose([moved(change) - moved(-change) for change in np.diag(_NUDGE * sizes)]).reshape(
            n + len(graph.outputs), -1
        )
        slopes /= 2 * _NUDGE * sizes
        return cls(slopes[:n, :n], slopes[:n, n:], slopes[n:, :n], slopes[n:, n:])

    def step_response(self, length: int) -> Floats:
        """By sample, output and input."""
        x, response = np.zeros_like(self.b), np.empty((length, *self.d.shape))
        for sample in response:
            sample[:], x = self.c @ x + self.d, self.a @ x + self.b
        return response


def equilibrium(simulator: Simulator, u: Floats, y: Floats) -> Floats:
    """The state in which the model comes to rest at `u`, starting from `y`.

    If it never does, the state at `u` and `y`.
    """
    graph = simulator.graph
    response = settle(simulator, u, y, 1e-6 * np.array([signal.deviation for signal in graph.outputs]))
    state = simulator.rest(u, y)
    for _ in range(0 if response is None else len(response)):
        state = simulator.step(state, u)[1]
    return state
