"""Cascades of tables: the fitted form of WM and DCFS models."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated

import msgspec
import numpy as np

from plant2c.data.record import Floats, Record
from plant2c.data.signals import Signal, Span
from plant2c.fit.form import Form
from plant2c.fit.lags import Factor
from plant2c.graph import ops
from plant2c.models.fuzzy.grid import Grid
from plant2c.models.polynomial import Equations, LaggedStep, Term, equation_text, monomial_text

MAX_CELLS = 1 << 24
MAX_SETS = 255

_Index = Annotated[int, msgspec.Meta(ge=0)]


class System(msgspec.Struct, frozen=True, dict=True):
    """One fuzzy system.

    It has a rule for each combination of its operands' sets, and a cell for each rule.
    """

    operands: Annotated[tuple[_Index, ...], msgspec.Meta(min_length=1, max_length=ops.MAX_AXES)]
    """Counting the regressors, and then the cascade's systems."""
    axes: tuple[Span, ...]
    sets: tuple[Annotated[int, msgspec.Meta(ge=2, le=MAX_SETS)], ...]
    covered: tuple[_Index, ...]
    """The cells, in C order, that were the nearest one to some training sample."""
    values: tuple[float, ...]
    """Of every cell; or of the covered ones alone, if the others are filled from their neighbours."""

    @property
    def grid(self) -> Grid:
        return Grid(self.axes, self.sets)

    @cached_property
    def cells(self) -> Floats:
        if len(self.values) == self.grid.size:
            return np.reshape(self.values, self.sets)
        return self.grid.filled(np.array(self.covered), np.array(self.values))

    def with_cells(self, cells: Floats) -> "System":
        return System(self.operands, self.axes, cells.shape, self.covered, tuple(cells.ravel().tolist()))


class Cascade(msgspec.Struct, frozen=True):
    """One output: the linear terms, plus every system that no other one reads."""

    linear: tuple[Term, ...]
    systems: Annotated[tuple[System, ...], msgspec.Meta(min_length=1)]


class Cascades(msgspec.Struct, Form, frozen=True, tag="cascades", tag_field="form"):
    regressors: tuple[Factor, ...]
    outputs: tuple[Cascade, ...]

    @property
    def factors(self) -> set[Factor]:
        return self.skip.factors | set(self.regressors)

    @property
    def memory(self) -> int:
        return max(factor.memory for factor in self.factors)

    @property
    def skip(self) -> Equations:
        return Equations(tuple(cascade.linear for cascade in self.outputs))

    @property
    def size(self) -> int:
        return sum(system.grid.size for cascade in self.outputs for system in cascade.systems)

    def last_systems(self, cascade: Cascade) -> list[int]:
        read = {operand - len(self.regressors) for system in cascade.systems for operand in system.operands}
        return [index for index in range(len(cascade.systems)) if index not in read]

    def system_name(self, channel: int, index: int) -> str:
        return f"table{sum(len(cascade.systems) for cascade in self.outputs[:channel]) + index + 1}"

    def operand_names(self, channel: int, inputs: Sequence[Signal], outputs: Sequence[Signal]) -> list[str]:
        systems = range(len(self.outputs[channel].systems))
        return [
            *(monomial_text((factor,), inputs, outputs) for factor in self.regressors),
            *(self.system_name(channel, i) for i in systems),
        ]

    def signals(self, channel: int, record: Record) -> Floats:
        """From measurements: the regressors and then the systems' values, one row each."""
        rows = np.flatnonzero(record.age >= self.memory)
        values = [factor.values(record, rows) for factor in self.regressors]
        for system in self.outputs[channel].systems:
            values.append(system.grid.values(system.cells, np.array([values[i] for i in system.operands])))
        return np.array(values)

    def with_parameters(self, parameters: Floats) -> "Cascades":
        """In the graph's order: for each output, the linear terms and then each system's cells."""
        sizes = [size for c in self.outputs for size in (len(c.linear), *(s.grid.size for s in c.systems))]
        parts = iter(np.split(parameters, np.cumsum(sizes)))
        outputs = []
        for cascade in self.outputs:
            coefficients = zip(next(parts).tolist(), cascade.linear, strict=True)
            linear = tuple(Term(value, term.factors) for value, term in coefficients)
            systems = tuple(system.with_cells(next(parts).reshape(system.sets)) for system in cascade.systems)
            outputs.append(Cascade(linear, systems))
        return Cascades(self.regressors, tuple(outputs))

    def check(self, inputs: int, outputs: int) -> None:
        """Raise ValueError unless this can be a model of a plant of this size."""
        self.skip.check(inputs, outputs)
        Equations((tuple(Term(1, (factor,)) for factor in self.regressors),) * outputs).check(inputs, outputs)
        if self.size > MAX_CELLS or any(factor.origin for factor in self.regressors):
            raise ValueError("its tables are too large, or their regressors have origins")
        for cascade in self.outputs:
            for earlier, system in enumerate(cascade.systems, start=len(self.regressors)):
                size = math.prod(system.sets)
                covered = system.covered
                counts_match = len(system.operands) == len(system.axes) == len(system.sets)
                if max(system.operands) >= earlier or not counts_match:
                    raise ValueError("a table's operands do not match its axes, or come after it")
                if not covered or max(covered) >= size or len(system.values) not in (size, len(covered)):
                    raise ValueError("a table's values do not match its shape")

    def graph(self, inputs: Sequence[Signal], outputs: Sequence[Signal]) -> ops.Graph:
        step = LaggedStep(inputs, outputs)
        for channel, cascade in enumerate(self.outputs):
            linear = [step.polynomial(cascade.linear)] if cascade.linear else []
            values = list(map(step.sample, self.regressors))
            for index, system in enumerate(cascade.systems):
                operands = [values[operand] for operand in system.operands]
                name = self.system_name(channel, index)
                values.append(step.table(name, operands, system.axes, system.cells, trainable=bool(linear)))
            last = [values[len(self.regressors) + index] for index in self.last_systems(cascade)]
            step.output(channel, step.stack(linear + last).sum())
        return step.completed(self.memory)

    def text(self, inputs: Sequence[Signal], outputs: Sequence[Signal]) -> str:
        lines = []
        for channel, cascade in enumerate(self.outputs):
            names = self.operand_names(channel, inputs, outputs)
            last = [self.system_name(channel, index) for index in self.last_systems(cascade)]
            lines.append(equation_text(channel, cascade.linear, inputs, outputs, last))
            for name, system in zip(names[len(self.regressors) :], cascade.systems, strict=True):
                operands = ", ".join(names[operand] for operand in system.operands)
                lines.append(f"{name} has {'x'.join(map(str, system.sets))} rules on {operands}")
        return "\n".join(lines)
