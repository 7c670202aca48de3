"""Linear state space with lookup tables: the fitted form."""

from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np
from msgspec.structs import replace

from plant2c.data.signals import Signal, Span, symbols
from plant2c.fit.form import Form
from plant2c.graph import ops
from plant2c.models.lags import MAX_LAG
from plant2c.models.polynomial import Equations, Factor, LaggedGraph, Term, spell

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

    def check(self, inputs: int, outputs: int) -> None:
        """Raise ValueError unless this can be a model of a plant of this size."""
        Equations((tuple(Term(1, (factor,)) for factor in self.inputs),) * outputs).check(inputs, outputs)
        n, tables = len(self.limits), len(self.tables)
        columns = n + inputs + 1 + tables
        shapes = [
            (tables, columns),
            (n, columns),
            (outputs, columns),
            (n, outputs),
            (n, inputs + 1 + outputs),
        ]
        matrices = self.arguments, self.increments, self.outputs, self.gain, self.rest
        is_sound = all(
            [len(row) for row in matrix] == [width] * rows
            for matrix, (rows, width) in zip(matrices, shapes, strict=True)
        )
        if (
            not is_sound
            or [f.kind for f in self.inputs] != ["u"] * inputs
            or any(len(cells) < 2 for cells in self.tables)
        ):
            raise ValueError("its matrices do not match its signals")

    def graph(self, inputs: Sequence[Signal], outputs: Sequence[Signal]) -> ops.Graph:
        build, n = LaggedGraph(inputs, outputs), len(self.limits)
        v: list[tuple[ops.Node | None, float]] = [(build.past(("x", i), 1), 0) for i in range(n)]
        v += [*((build.sample(factor), factor.origin) for factor in self.inputs), (None, 0)]

        def weighted(weights: Sequence[float], parts: Sequence[tuple[ops.Node | None, float]]) -> ops.Node:
            used = [
                (node, origin, w)
                for (node, origin), w in zip(parts, weights, strict=False)
                if node is not None and w
            ]
            nodes, origins, slopes = zip(*used, strict=True) if used else ((), (), ())
            constant = weights[parts.index((None, 0))]
            return build.add(
                ops.Polynomial(nodes, origins, ((), *((i,) for i in range(len(used)))), (constant, *slopes))
            )

        for number, (row, cells) in enumerate(zip(self.arguments, self.tables, strict=True), start=1):
            v.append(
                (
                    build.add(
                        ops.Table(f"table{number}", (weighted(row, v),), (TABLE_AXIS,), np.array(cells))
                    ),
                    0,
                )
            )
        own = [build.set_output(channel, weighted(row, v)) for channel, row in enumerate(self.outputs)]
        fed = [build.source(("y", channel)) for channel in range(len(outputs))]
        present = [(build.source(("u", factor.channel)), factor.origin) for factor in self.inputs]
        # The states need as much more room as the outputs were given.
        room = max(1, *(round(signal.extent(signal.limits) / 2, 1) for signal in outputs))
        for i, (row, gain, limits) in enumerate(zip(self.increments, self.gain, self.limits, strict=True)):
            weights = [*(w + (column == i) for column, w in enumerate(row)), *gain, *(-g for g in gain)]
            advanced = weighted(weights, [*v, *((node, 0) for node in (*fed, *own))])
            at_rest = weighted(self.rest[i], [*present, (None, 0), *((node, 0) for node in fed)])
            state = build.add(ops.Clamp(f"x{i + 1}", advanced, limits.widened(room)))
            build.feed(("x", i), state, rest=at_rest)
        return build.completed(self.memory)

    def text(self, inputs: Sequence[Signal], outputs: Sequence[Signal]) -> str:
        states, tables = [f"x{i + 1}" for i in range(len(self.limits))], range(1, len(self.tables) + 1)
        drives = {
            f"v{i + 1}": spell((replace(factor, origin=float(f"{factor.origin:.7g}")),), inputs, outputs)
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
