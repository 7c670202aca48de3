"""A state-space model as its search holds it: in standard units, with a first state for each stretch."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from plant2c.data.record import Floats, Mask
from plant2c.data.schedule import Action, Schedule
from plant2c.data.signals import Span
from plant2c.graph import ops
from plant2c.graph.expressions import UNLIMITED_SIGNAL, Step
from plant2c.graph.simulate import Arrays, Simulator
from plant2c.models.states.form import TABLE_AXIS

_STATE_LIMITS = Span(-1e6, 1e6)  # in deviations: a state that gets there has run away

# Whitening divides by these at the least, since a state may be constant, or a copy of others.
_LEAST_SHARE_OF_VARIANCE = 1e-11
_LEAST_VARIANCE = 1e-20
_LEAST_STEP_SIZE = 1e-6


@dataclass(frozen=True)
class Samples:
    """Standardised, with any dead time taken out of the inputs."""

    u: Floats
    y: Floats
    stretches: tuple[slice, ...]
    scored: Mask


@dataclass(frozen=True)
class Run:
    v: Floats
    y: Floats


def extended(cells: Floats) -> Floats:
    """A table's cells span -1 to 1. In the graph its end segments go on to 2, and it holds from there."""
    reach = np.arange(1, len(cells) // 2 + 1)
    below = cells[0] - np.multiply.outer(reach[::-1], cells[1] - cells[0])
    above = cells[-1] + np.multiply.outer(reach, cells[-1] - cells[-2])
    return np.concatenate([below, cells, above])


class _Shape:
    """The graph that every system of one shape is run and trained through."""

    def __init__(self, order: int, inputs: int, outputs: int, tables: int, cells: int) -> None:
        step = Step([UNLIMITED_SIGNAL] * inputs, [UNLIMITED_SIGNAL] * outputs)
        columns = order + inputs + 1 + tables
        rows = tables + order + outputs
        # Each of the graph's parameters is a weighted sum of the system's. These are the weights.
        unit = np.eye(rows * columns + tables * cells + order)
        of_rows, of_tables, of_first = np.split(unit, [rows * columns, len(unit) - order])
        of_rows = of_rows.reshape(rows, columns, len(unit))
        weights = [of_first]

        x = step.state("x", _STATE_LIMITS, first=step.parameter("first", np.zeros(order)))
        v = [*x.value, *(step.value(ops.RawInput(channel)) for channel in range(inputs)), step.stack(1)]
        for number, of_cells in enumerate(of_tables.reshape(tables, cells, len(unit))):
            weights += [of_rows[number, : len(v)], extended(of_cells)]
            argument = step.value(
                ops.Dot(step.parameter("argument", np.zeros(len(v))).nodes, step.stack(v).nodes)
            )
            heights = np.zeros(len(weights[-1]))
            v.append(step.value(ops.Table(f"table{number}", argument.nodes, (TABLE_AXIS,), heights, True)))
        first_of_matrix = sum(map(len, weights))
        weights.append(of_rows[tables:].reshape(-1, len(unit)))
        results = step.parameter("matrix", np.zeros((order + outputs, columns))) @ v
        x.advance(results[:order])
        for channel, y in enumerate(results[order:]):
            step.add(ops.Output(channel, y.node))

        self.simulator = Simulator(step.finish(0, extras=step.stack(v).nodes))
        self.weights = np.concatenate(weights)
        self.diagonal = first_of_matrix + (columns + 1) * np.arange(order)
        """The graph's matrix gives the next state, not its increment, so these parameters are 1 more."""


_shape = lru_cache(maxsize=64)(_Shape)


def _from_first_state(scored: Mask) -> Schedule:
    actions = np.zeros(len(scored), np.uint8)
    actions[:1] = Action.RESET
    return Schedule(actions, scored)


@dataclass(frozen=True)
class System:
    """With v = (x, u, 1, w): w = table(argument · v), x += step_sizes * (increment · v), y = output · v."""

    rows: Floats
    """The arguments, the increments and the outputs."""
    step_sizes: Floats
    """The usual size of each state's increment."""
    tables: Floats
    starts: Floats

    @property
    def order(self) -> int:
        return len(self.step_sizes)

    @property
    def one(self) -> int:
        """The column of the constant."""
        return self.rows.shape[1] - len(self.tables) - 1

    @property
    def blocks(self) -> tuple[Floats, Floats, Floats]:
        """Views of the arguments, the increments and the outputs."""
        end = len(self.tables) + self.order
        return self.rows[: len(self.tables)], self.rows[len(self.tables) : end], self.rows[end:]

    @property
    def size(self) -> int:
        return self.rows.size + self.tables.size

    @property
    def parameters(self) -> Floats:
        return np.concatenate([self.rows.ravel(), self.tables.ravel(), self.starts.ravel()])

    def with_parameters(self, values: Floats) -> "System":
        return System(
            rows=values[: self.rows.size].reshape(self.rows.shape),
            step_sizes=self.step_sizes,
            tables=values[self.rows.size : self.size].reshape(self.tables.shape),
            starts=values[self.size :].reshape(-1, self.order),
        )

    @cached_property
    def _shape(self) -> _Shape:
        return _shape(self.order, self.one - self.order, len(self.blocks[2]), *self.tables.shape)

    @cached_property
    def _gains(self) -> Floats:
        """For the rows, the tables and one first state: the step size for an increment, and else 1."""
        gains = np.ones(self.size + self.order)
        columns = self.rows.shape[1]
        first = len(self.tables) * columns
        gains[first : first + self.order * columns] = self.step_sizes.repeat(columns)
        return gains

    def _simulator(self, start: Floats) -> Simulator:
        """It is shared, and holds this system until the next call."""
        shape = self._shape
        own = np.concatenate([self.rows.ravel(), self.tables.ravel(), start])
        parameters = shape.weights @ (self._gains * own)
        parameters[shape.diagonal] += 1
        shape.simulator.parameters = parameters
        return shape.simulator

    def run(self, u: Floats, stretches: tuple[slice, ...], starts: Floats | None = None) -> Run | None:
        """The stretches follow one another, and cover `u`. None if it runs away."""
        parts = []
        for rows, start in zip(stretches, self.starts if starts is None else starts, strict=True):
            length = rows.stop - rows.start
            unmeasured = np.empty((length, len(self.blocks[2])))
            schedule = _from_first_state(np.ones(length, bool))
            prediction = self._simulator(start).run(Arrays(u[rows], unmeasured), schedule)
            if prediction.status.any():
                return None
            parts.append(Run(prediction.extras, prediction.y))
        if len(parts) == 1:
            return parts[0]
        return Run(np.concatenate([part.v for part in parts]), np.concatenate([part.y for part in parts]))

    def normal_equations(self, samples: Samples, weights: Floats) -> tuple[Floats, Floats]:
        """J^T J and J^T r, with each output's rows multiplied by its weight."""
        size = self.size
        count = size + self.starts.size
        matrix = np.zeros((count, count))
        gradient = np.zeros(count)
        to_graph = self._shape.weights * self._gains
        for number, (rows, start) in enumerate(zip(samples.stretches, self.starts, strict=True)):
            stretch = Arrays(samples.u[rows], samples.y[rows])
            schedule = _from_first_state(samples.scored[rows])
            graph_matrix, graph_gradient = self._simulator(start).normal_equations(stretch, schedule, weights)
            own_matrix = to_graph.T @ graph_matrix @ to_graph
            own_gradient = graph_gradient @ to_graph
            # The rows and the tables are shared, and the first state is this stretch's alone.
            first = slice(size + number * self.order, size + (number + 1) * self.order)
            matrix[:size, :size] += own_matrix[:size, :size]
            matrix[first, :size] = own_matrix[size:, :size]
            matrix[:size, first] = own_matrix[:size, size:]
            matrix[first, first] = own_matrix[size:, size:]
            gradient[:size] += own_gradient[:size]
            gradient[first] = own_gradient[size:]
        return matrix, gradient

    def whitened(self, samples: Samples) -> "System":
        """The same model with white states, whose increments are uncorrelated, slowest first."""
        n = self.order
        run = self.run(samples.u, samples.stretches)
        if run is None:
            return self
        x = run.v[:, :n]
        mean = x.mean(axis=0)
        variances, axes = np.linalg.eigh((x - mean).T @ (x - mean) / len(x))
        least_variance = _LEAST_SHARE_OF_VARIANCE * variances[-1] + _LEAST_VARIANCE
        whitening = (axes / np.sqrt(np.maximum(variances, least_variance))).T

        increments = run.v @ self.blocks[1].T * self.step_sizes
        squares, rotation = np.linalg.eigh(whitening @ (increments.T @ increments / len(x)) @ whitening.T)
        transform = rotation.T @ whitening
        step_sizes = np.sqrt(np.maximum(squares, _LEAST_STEP_SIZE**2))

        rows = self.rows.copy()
        rows[:, self.one] += rows[:, :n] @ mean
        rows[:, :n] = np.linalg.solve(transform.T, rows[:, :n].T).T
        white = System(rows, step_sizes, self.tables, (self.starts - mean) @ transform.T)
        white.blocks[1][:] = transform @ (white.blocks[1] * self.step_sizes[:, None]) / step_sizes[:, None]
        return white

    def refined_tables(self) -> "System":
        """With twice the segments."""
        knots = np.arange(self.tables.shape[1])
        finer = np.arange(2 * len(knots) - 1) / 2
        return replace(self, tables=np.array([np.interp(finer, knots, cells) for cells in self.tables]))
