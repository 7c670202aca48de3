"""Fast floating-point simulation of a real graph, and its derivatives by the parameters."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plant2c.data.record import Floats, Record
from plant2c.data.schedule import Action, Schedule
from plant2c.graph import ops
from plant2c.graph.assembler import BLOCK, aligned_zeros, library
from plant2c.graph.bytecode import Bytecode
from plant2c.graph.derivatives import step_jacobian
from plant2c.graph.ops import Graph
from plant2c.graph.rewriting import frozen

_BLOCK_VALUES = 1 << 16  # a block of the Jacobian stays in the processor's cache
_FEWEST_BLOCK_ROWS = 256  # with fewer, multiplying a block by itself is slow

_DECLARATION = """
int64_t p2c_simulate(void *program, void *registers, void *rows, void *views, void *spare, int clamps,
                     void *u, void *y, void *actions, void *scored, int64_t length, int64_t ahead,
                     int64_t start, int64_t stop, void *predicted, void *statuses,
                     void *extras, void *jacobian);
"""


@dataclass(frozen=True)
class Prediction:
    """One row for each scored sample."""

    y: Floats
    status: NDArray[np.uint8]
    """The `Status` flags of the limits that were passed, whether or not the clamps were on."""
    extras: Floats
    """The graph's. `linearise` leaves them out."""
    jacobian: Floats | None = None
    """By sample, output and parameter."""


def normal_equations(
    blocks: Iterable[Prediction], measured: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """J^T J and J^T r from the blocks of `linearise`, with each output's rows multiplied by its weight."""
    matrix: Any = 0.0
    gradient: Any = 0.0
    done = 0
    for block in blocks:
        assert block.jacobian is not None
        residuals = measured[done : done + len(block.y)] - block.y
        done += len(block.y)
        for channel, weight in enumerate(weights):
            jacobian = block.jacobian[:, channel]
            with np.errstate(over="ignore", invalid="ignore"):  # a chaotic model's derivatives explode
                matrix += weight**2 * (jacobian.T @ jacobian)
                gradient += weight**2 * (residuals[:, channel] @ jacobian)
    return matrix, gradient


class Simulator:
    """Runs a graph. It prepares the code for each kind of run when that is first asked for."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        numbers = [ops.parameters_of(op) for op in graph.nodes if ops.is_trainable(op)]
        self._parameters = np.concatenate([[], *numbers])
        self._linearised: Simulator | None = None

    @property
    def parameters(self) -> Floats:
        """The graph's trainable numbers. Setting them changes this simulator, not the graph."""
        return self._parameters.copy()

    @parameters.setter
    def parameters(self, values: Floats) -> None:
        self._parameters[:] = values
        self._linearised = None

    @cached_property
    def lower(self) -> Floats:
        """Each parameter's lower bound."""
        return self._of_named_parameters("low", -np.inf)

    @cached_property
    def upper(self) -> Floats:
        return self._of_named_parameters("high", np.inf)

    @cached_property
    def scales(self) -> Floats:
        """The size of a large change in each parameter."""
        return self._of_named_parameters("scale", 1.0)

    def run(self, record: Record, schedule: Schedule, *, clamps: bool = True) -> Prediction:
        return self.run_arrays(record.u, record.y, schedule, clamps=clamps)

    def linearise(self, record: Record, schedule: Schedule) -> Iterator[Prediction]:
        """The same predictions with their Jacobian, in consecutive blocks so that memory stays small."""
        return self.linearise_arrays(record.u, record.y, schedule)

    def run_arrays(self, u: Floats, y: Floats, schedule: Schedule, *, clamps: bool = True) -> Prediction:
        code = self._plain
        return next(self._blocks(code, self._registers(code), u, y, schedule, clamps, max(len(u), 1)))

    def linearise_arrays(self, u: Floats, y: Floats, schedule: Schedule) -> Iterator[Prediction]:
        code = self._with_sensitivities
        width = max(len(self.graph.outputs) * code.parameter_count, 1)
        rows = max(_BLOCK_VALUES // width, _FEWEST_BLOCK_ROWS)
        return self._blocks(code, self._registers(code), u, y, schedule, True, rows)

    def rest(self, u: Floats, y: Floats) -> Floats:
        """The state after `init_at`: each delay line in turn, with its newest value first."""
        return self._once(0, u, y, Action.REST | Action.PAUSE)[1]

    def step(self, state: Floats, u: Floats, y_measured: Floats | None = None) -> tuple[Floats, Floats]:
        """y(k) and the next state."""
        action = Action.STEP if y_measured is None else Action.OBSERVE
        prediction, advanced = self._once(state, u, y_measured, action)
        return prediction.y[0], advanced

    def extras(self, state: Floats, u: Floats) -> Floats:
        """The graph's extras, in one step of a free run."""
        return self._once(state, u, None, Action.STEP)[0].extras[0]

    def step_jacobian(self, state: Floats, u: Floats) -> Floats:
        """d(y, next state) / d(state, u) in free run, exactly."""
        if self._linearised is None:
            self._linearised = Simulator(step_jacobian(frozen(self.graph, self._parameters)))
        shape = len(self.graph.outputs) + len(state), len(state) + len(u)
        return self._linearised.extras(state, u).reshape(shape)

    @cached_property
    def _plain(self) -> Bytecode:
        return Bytecode(self.graph, with_sensitivities=False)

    @cached_property
    def _with_sensitivities(self) -> Bytecode:
        return Bytecode(self.graph, with_sensitivities=True)

    def _of_named_parameters(self, field: str, otherwise: float) -> Floats:
        """Coefficients and cells have no bounds or scale of their own."""
        parts = [
            np.full(len(ops.parameters_of(op)), getattr(op, field, otherwise))
            for op in self.graph.nodes
            if ops.is_trainable(op)
        ]
        return np.concatenate([[], *parts])

    def _registers(self, code: Bytecode) -> Floats:
        registers = code.registers.copy()
        registers[code.parameter_registers] = self._parameters[code.parameter_columns]
        return registers

    def _once(
        self, state: Floats | float, u: Floats, y: Floats | None, action: int
    ) -> tuple[Prediction, Floats]:
        code = self._plain
        registers = self._registers(code)
        registers[code.state] = state
        inputs = np.array(u, dtype=float).reshape(1, -1)
        outputs = np.zeros((1, len(self.graph.outputs))) if y is None else np.array(y, float).reshape(1, -1)
        schedule = Schedule(np.array([action], np.uint8), np.array([True]))
        return next(self._blocks(code, registers, inputs, outputs, schedule, True, 1)), registers[code.state]

    def _blocks(
        self,
        code: Bytecode,
        registers: Floats,
        u: Floats,
        y: Floats,
        schedule: Schedule,
        clamps: bool,
        rows: int,
    ) -> Iterator[Prediction]:
        graph = self.graph
        outputs = len(graph.outputs)
        assert u.shape == (len(schedule.actions), len(graph.inputs))
        assert y.shape == (len(schedule.scored), outputs)
        sensitivities = aligned_zeros(code.blocks * BLOCK) if code.blocks else None
        views = np.zeros(len(graph.lines) + len(registers), np.int32) if code.blocks else None
        # Room for the registers up to the end of the state, for their views, and for the lines' rows.
        spare_size = 2 * code.state.stop + len(graph.lines) + code.line_blocks * BLOCK
        spare = np.empty(spare_size) if schedule.ahead > 1 else None
        machine = (code.program, registers, sensitivities, views, spare, clamps)
        data = (u, y, schedule.actions, schedule.scored, len(u), schedule.ahead)
        for start in range(0, max(len(u), 1), rows):
            length = min(rows, len(u) - start)
            predicted = np.empty((length, outputs))
            status = np.empty(length, dtype=np.uint8)
            extras = np.empty((length, code.extra_count))
            jacobian = np.empty((length, outputs, code.parameter_count)) if code.blocks else None
            count = library("machine.c", _DECLARATION, "double", 1).call(
                "p2c_simulate", *machine, *data, start, start + length, predicted, status, extras, jacobian
            )
            scored_jacobian = None if jacobian is None else jacobian[:count]
            yield Prediction(predicted[:count], status[:count], extras[:count], scored_jacobian)
