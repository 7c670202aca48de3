"""Jacobians and rollouts as files of src/."""

import math
from dataclasses import dataclass

from plant2c.emit.duals import DualStep
from plant2c.emit.state import Field, fields_of
from plant2c.emit.text import render, runtime_files
from plant2c.fixed.program import Program
from plant2c.fixed.proof import Range
from plant2c.graph.ops import Graph

_NUDGE_BITS = 11  # below those of the range


@dataclass(frozen=True)
class LineView:
    """A delay line as a part of the state vector, whose words have 32 bits."""

    field: Field
    first: int

    @property
    def dropped(self) -> int:
        return max(Range(self.field.line.low, self.field.line.high).bits - 32, 0)

    def word(self, age: str) -> str:
        return (
            f"(int32_t)({self.field.indexed(age)} >> {self.dropped})"
            if self.dropped
            else self.field.indexed(age)
        )

    @property
    def offset(self) -> float:
        return self.field.line.offset

    @property
    def scale(self) -> float:
        return math.ldexp(1, self.field.line.exponent + self.dropped)


def state_views(program: Program) -> list[LineView]:
    """For each entry of the state vector, its line."""
    views: list[LineView] = []
    for field in fields_of(program):
        views += [LineView(field, len(views))] * field.line.depth
    return views


def slopes_files(program: Program, graph: Graph, name: str) -> dict[str, str]:
    states = state_views(program)
    widths = [(view.field.line.high - view.field.line.low) >> view.dropped for view in states]
    widths += [port.high - port.low for port in program.inputs]
    context = {
        "name": name,
        "NAME": name.upper(),
        "program": program,
        "states": states,
        "lines": list(dict.fromkeys(states)),
        "fields": fields_of(program),
        "nudges": [f"{max(width.bit_length() - _NUDGE_BITS, 0)}u" for width in widths],
        "step": DualStep(graph, name),
    }
    files = {
        f"src/{name}{end}": render(f"slopes/NAME{end}", **context)
        for end in ("_slopes.h", "_slopes.c", "_float.c")
    }
    return files | runtime_files("float", "dual")
