"""The programs that compute a step's Jacobian. They are what `jacobians.json` holds.

The Jacobian is [[a, b], [c, d]]: its rows are the next state and then the outputs, and its columns are the
state and then the inputs. Most of it is zero, so it is kept as a list of entries, each of which names one of
a program's values.
"""

from collections.abc import Sequence
from typing import Annotated, ClassVar

import msgspec

from plant2c.files import Document
from plant2c.fixed.program import Node, Op, Port, Program
from plant2c.floating.program import FloatProgram

SLOPE_FRACTION_BITS = 20
"""Of the integer slopes that the C gives out. This is a part of its interface."""

MOST_FRACTION_BITS = 62  # an entry is shifted within 64 bits
MOST_ENTRIES = (1 << 16) - 1  # the C indexes rows, columns and values in 16 bits

_Index = Annotated[int, msgspec.Meta(ge=0, le=MOST_ENTRIES)]


class Entry(msgspec.Struct, frozen=True, array_like=True):
    row: _Index
    column: _Index
    value: _Index
    fraction_bits: Annotated[int, msgspec.Meta(ge=SLOPE_FRACTION_BITS, le=MOST_FRACTION_BITS)] = (
        SLOPE_FRACTION_BITS
    )
    """In integers, the value is in words per word with this many. A small slope has more than 20."""


class FloatJacobian(msgspec.Struct, frozen=True):
    step: FloatProgram
    """Its extras are the entries' values."""
    entries: tuple[Entry, ...]

    @property
    def states(self) -> int:
        return sum(line.depth for line in self.step.lines)


class IntegerJacobian(msgspec.Struct, frozen=True):
    """An integer graph without a state, from the words of the state and the inputs to the entries' values."""

    point: tuple[Port, ...]
    values: tuple[Port, ...]
    nodes: tuple[Op, ...]
    results: tuple[Node, ...]
    entries: tuple[Entry, ...]

    @property
    def program(self) -> Program:
        return Program(self.point, self.values, 0, self.nodes, (), self.results)


class Jacobians(Document, frozen=True):
    FORMAT: ClassVar[str] = "plant2c jacobians"
    VERSION: ClassVar[int] = 1
    FILE: ClassVar[str] = "jacobians.json"

    floats: FloatJacobian
    integers: IntegerJacobian | None
    """None in a float32 export."""

    def __post_init__(self) -> None:
        self._check(self.floats.entries, len(self.floats.step.extras))
        if self.integers:
            self._check(self.integers.entries, len(self.integers.program.results))
            if len(self.integers.point) != self.floats.states + len(self.floats.step.inputs):
                raise ValueError("its two Jacobians differ in size")

    def suits(self, model: Program | FloatProgram) -> bool:
        """Whether they have this model's signals, state and arithmetic."""
        step = self.floats.step
        depths = [line.depth for line in step.lines]
        has_its_signals = (len(step.inputs), len(step.outputs)) == (len(model.inputs), len(model.outputs))
        if isinstance(model, FloatProgram):  # which may have further lines, of rounding errors
            return (
                has_its_signals
                and not self.integers
                and depths == [line.depth for line in model.lines[: len(depths)]]
            )
        return has_its_signals and bool(self.integers) and depths == [line.depth for line in model.lines]

    def _check(self, entries: Sequence[Entry], values: int) -> None:
        rows = self.floats.states + len(self.floats.step.outputs)
        columns = self.floats.states + len(self.floats.step.inputs)
        if not all(entry.row < rows and entry.column < columns and entry.value < values for entry in entries):
            raise ValueError("an entry lies outside the Jacobian, or has no value")
