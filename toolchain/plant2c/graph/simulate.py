"""Fast floating-point simulation of a real graph, and its derivatives by the parameters."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from plant2c.data.record import Floats, Record
from plant2c.data.schedule import Action, Schedule
from plant2c.graph.bytecode import Bytecode
from plant2c.graph.ops import Graph
from plant2c.targets.compilers import bundled_compiler
from plant2c.targets.library import Library

_BLOCK_VALUES = 1 << 16  # a block of the Jacobian stays in the processor's cache


@cache
def _machine() -> Library:
    declaration = """int64_t p2c_simulate(void *, void *, void *, void *, int, void *, void *, void *, void *,
                                          int64_t, int64_t, int64_t, int64_t, void *, void *, void *);"""
    return Library(bundled_compiler(), [Path(__file__).with_name("machine.c")], declaration, ["-O3", "-lm"])


@dataclass(frozen=True)
class Prediction:
    """One row for each scored sample."""

    y: Floats
    status: NDArray[np.uint8]
    """The `Status` flags of the limits that were passed, whether or not the clamps were on."""
    jacobian: Floats | None = None
    """By sample, output and parameter."""


class Simulator:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._bytecode = Bytecode(graph)

    @property
    def parameters(self) -> Floats:
        """The graph's trainable numbers. Setting them changes this simulator, not the graph."""
        return self._bytecode.constants[self._bytecode.parameter_places]

    @parameters.setter
    def parameters(self, values: Floats) -> None:
        self._bytecode.constants[self._bytecode.parameter_places] = values

    def run(self, record: Record, schedule: Schedule, *, clamps: bool = True) -> Prediction:
        return next(self._blocks(record, schedule, clamps, derivatives=False, rows=max(len(record), 1)))

    def linearise(self, record: Record, schedule: Schedule) -> Iterator[Prediction]:
        """The same predictions with their Jacobian, in consecutive blocks so that memory stays small."""
        width = len(self.graph.outputs) * len(self._bytecode.parameter_places)
        return self._blocks(record, schedule, True, derivatives=True, rows=max(_BLOCK_VALUES // width, 256))

    def rest(self, u: Floats, y: Floats) -> Floats:
        """The state after `init_at`: each delay line in turn, with its newest value first."""
        return self._once(0, u, y, Action.REST | Action.PAUSE)[1]

    def step(self, state: Floats, u: Floats, y_measured: Floats | None = None) -> tuple[Floats, Floats]:
        """y(k) and the next state."""
        return self._once(state, u, y_measured, Action.STEP if y_measured is None else Action.OBSERVE)

    def _once(self, state: Floats | float, u: Floats, y: Floats | None, action: int) -> tuple[Floats, Floats]:
        code, predicted = self._bytecode, np.empty(len(self.graph.outputs))
        registers = np.zeros(2 * code.registers)
        registers[code.state] = state
        inputs, outputs = np.array(u, dtype=float), predicted if y is None else np.array(y, dtype=float)
        assert (inputs.size, outputs.size) == (len(self.graph.inputs), predicted.size)
        machine = code.code, code.constants, registers, np.empty(code.scratch_size), True
        actions, scored, status = np.array([[action], [1], [0]], dtype=np.uint8)
        _machine().call(
            "p2c_simulate", *machine, inputs, outputs, actions, scored, 1, 0, 1, 0, predicted, status, None
        )
        return predicted, registers[code.state]

    def _blocks(
        self, record: Record, schedule: Schedule, clamps: bool, derivatives: bool, rows: int
    ) -> Iterator[Prediction]:
        code, outputs = self._bytecode, len(self.graph.outputs)
        assert record.u.shape == (len(schedule.actions), len(self.graph.inputs))
        assert record.y.shape == (len(schedule.scored), outputs)
        width = len(code.parameter_places) if derivatives else 0
        state = np.zeros(2 * (code.registers + code.tangents * width))
        machine = (code.code, code.constants, state, np.empty(code.scratch_size), clamps)
        data = (record.u, record.y, schedule.actions, schedule.scored, len(record))
        for start in range(0, max(len(record), 1), rows):
            stop = min(start + rows, len(record))
            y, status = np.empty((stop - start, outputs)), np.empty(stop - start, dtype=np.uint8)
            jacobian = np.empty((stop - start, outputs, width)) if derivatives else None
            count = _machine().call(
                "p2c_simulate", *machine, *data, start, stop, schedule.ahead, y, status, jacobian
            )
            yield Prediction(y[:count], status[:count], None if jacobian is None else jacobian[:count])
