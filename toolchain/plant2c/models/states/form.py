"""Linear state space with lookup tables: the fitted form."""

from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np
from msgspec.structs import replace

from plant2c.data.record import Record
from plant2c.data.signals import Signal, Span, symbols
from plant2c.fit.form import Curve, Form
from plant2c.fit.lags import MAX_LAG, Factor
from plant2c.graph import ops
from plant2c.graph.expressions import Step
from plant2c.models.polynomial import Equations, Term, monomial_text

Matrix = tuple[tuple[float, ...], ...]

MAX_ORDER = 16
TABLE_AXIS = Span(-2, 2)


class States(msgspec.Struct, Form, frozen=True, tag="state-space", tag_field="form"):
    """Each of `arguments`, `increments` and `outputs` weighs the states, inputs, 1 and table values."""

    inputs: tuple[Factor, ...]
    arguments: Matrix
    tables: Matrix
    increments: Matrix
    outputs: Matrix
    gain: Matrix
    """By state and output: what a measurement's excess over the prediction adds."""
    rest: Matrix
    """Each state at rest, from the inputs, 1 and the outputs."""
    limits: Annotated[tuple[Span, ...], msgspec.Meta(min_length=1, max_length=MAX_ORDER)]
    memory: Annotated[int, msgspec.Meta(ge=1, le=2 * MAX_LAG)]

    @property
    def factors(self) -> set[Factor]:
        return set(self.inputs)

    @property
    def size(self) -> int:
        return sum(map(len, (*self.arguments, *self.tables, *self.increments, *self.outputs)))

    def curves(self) -> list[Curve]:
        return [
            Curve(
                argument=f"argument{number}",
                name=f"table{number}",
                x=np.linspace(TABLE_AXIS.low, TABLE_AXIS.high, len(cells)),
                y=np.array(cells),
                trained=Span(-1, 1),
            )
            for number, cells in enumerate(self.tables, start=1)
        ]

    def check(self, inputs: int, outputs: int) -> None:
        """Raise ValueError unless this can be a model of a plant of this size."""
        Equations((tuple(Term(1, (factor,)) for factor in self.inputs),) * outputs).check(inputs, outputs)
        order = len(self.limits)
        columns = order + inputs + 1 + len(self.tables)
        shapes = [
            (self.arguments, len(self.tables), columns),
            (self.increments, order, columns),
            (self.outputs, outputs, columns),
            (self.gain, order, outputs),
            (self.rest, order, inputs + 1 + outputs),
        ]
        shapes_match = all(list(map(len, matrix)) == [width] * height for matrix, height, width in shapes)
        reads_inputs = [factor.kind for factor in self.inputs] == ["u"] * inputs
        tables_have_segments = all(len(cells) >= 2 for cells in self.tables)
        if not (shapes_match and reads_inputs and tables_have_segments):
            raise ValueError("its matrices do not match its signals")

    def graph(self, inputs: Sequence[Signal], outputs: Sequence[Signal]) -> ops.Graph:
        step = Step(inputs, outputs)
        u = [step.input(channel) for channel in range(len(inputs))]
        # The states need as much more room as the outputs were given.
        room = max(1, *(round(signal.extent(signal.limits) / 2, 1) for signal in outputs))
        x = step.state("x", [limits.widened(room) for limits in self.limits], first=None)

        v = [*x.value, *(step.input(f.channel, f.lag) - f.origin for f in self.inputs), step.stack(1)]
        for number, (row, cells) in enumerate(zip(self.arguments, self.tables, strict=True), start=1):
            argument = step.stack(v) @ row[: len(v)]
            v.append(step.table(f"table{number}", [argument], [TABLE_AXIS], np.array(cells)))
        y = [step.output(channel, step.stack(v) @ row) for channel, row in enumerate(self.outputs)]
        measured = [step.fed_back(channel) for channel in range(len(outputs))]

        # x + increments v + gain (measured - y), a row at a time: its few products are best written out.
        gain = np.array(self.gain)
        transition = np.hstack([np.eye(len(gain), len(v)) + self.increments, gain, -gain])
        known = step.stack([*v, *measured, *y])
        at_rest = step.stack([*(u[f.channel] - f.origin for f in self.inputs), 1, *measured])
        x.advance([known @ row for row in transition], first=[at_rest @ row for row in self.rest])
        return step.finish(self.memory)

    def for_device(self, record: Record, inputs: Sequence[Signal], outputs: Sequence[Signal]) -> "States":
        from plant2c.models.states.gains import with_working_gain  # which imports this module

        return with_working_gain(self, record, (inputs, outputs))

    def text(self, inputs: Sequence[Signal], outputs: Sequence[Signal]) -> str:
        states = [f"x{i + 1}" for i in range(len(self.limits))]
        tables = range(1, len(self.tables) + 1)
        drives = {
            f"v{i + 1}": monomial_text(
                (replace(factor, origin=float(f"{factor.origin:.7g}")),), inputs, outputs
            )
            for i, factor in enumerate(self.inputs)
        }
        labels = [
            *(f"argument{j}" for j in tables),
            *(f"rise of {x}" for x in states),
            *symbols(inputs, outputs)[1],
        ]
        cells = [["", *states, *drives, "1", *(f"table{j}" for j in tables)]]
        rows = (*self.arguments, *self.increments, *self.outputs)
        cells += [[label, *(f"{w:.3g}" for w in row)] for label, row in zip(labels, rows, strict=True)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [
            "Each row is the sum of its weights times the columns:",
            *(" ".join(map(str.rjust, row, widths)) for row in cells),
        ]
        lines += [f"{column} is {meaning}" for column, meaning in drives.items()]
        return "\n".join(
            lines + [f"table{j} looks argument{j} up in {len(self.tables[j - 1])} cells" for j in tables]
        )
