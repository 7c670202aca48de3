"""Delay lines in C: short ones move up by copying, and long ones are rings."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from plant2c.emit.text import Identifiers, Names, Statement, in_ascii
from plant2c.fixed.program import Line, Past, Program

_LONGEST_COPIED = 32


@dataclass(frozen=True)
class History:
    """The array in the state that holds a delay line, of any type."""

    name: str
    depth: int
    is_ring: bool

    @property
    def length(self) -> int:
        """A ring's is a power of two, so that a mask keeps any index inside it."""
        return 1 << (self.depth - 1).bit_length() if self.is_ring else self.depth

    def indexed(self, age: str) -> str:
        """`age` is an expression: the lag less 1."""
        return (
            f"s->{self.name}[(s->newest + {age}) & {self.length - 1}u]"
            if self.is_ring
            else f"s->{self.name}[{age}]"
        )

    def word(self, lag: int) -> str:
        if not self.is_ring:
            return f"s->{self.name}[{lag - 1}]"
        position = f"(s->newest + {lag - 1}u)" if lag > 1 else "s->newest"
        return f"s->{self.name}[{position} & {self.length - 1}u]"


@dataclass(frozen=True)
class Field(History):
    """A delay line of an integer graph."""

    line: Line

    @property
    def type(self) -> str:
        return f"int{self.line.bits}_t"


@dataclass(frozen=True)
class PublicState:
    """A state that the header has functions for. Its value is offset + word * scale."""

    name: str
    identifier: str
    history: History
    offset: float
    scale: float


def public_states(
    histories: Sequence[History], lines: Iterable[tuple[str | None, float, float]]
) -> list[PublicState]:
    """For each line: its public name, its offset and its scale."""
    names = Names()
    return [
        PublicState(name, names.claim(in_ascii(name)), history, offset, scale)
        for history, (name, offset, scale) in zip(histories, lines, strict=True)
        if name
    ]


def suits_a_ring(depth: int, taps: int) -> bool:
    """Copying costs a load and a store for each word, and a ring three instructions more for each read."""
    return depth > _LONGEST_COPIED or 2 * depth > 4 * taps + 8


def fields_of(program: Program) -> list[Field]:
    names = Identifiers(["newest", "unused"])
    fields = []
    for index, line in enumerate(program.lines):
        taps = sum(isinstance(op, Past) and op.line == index for op in program.nodes)
        fields.append(Field(names.claim(line.name), line.depth, suits_a_ring(line.depth, taps), line))
    return fields


def advance(fields: Sequence[History], entering: Sequence[str]) -> list[Statement]:
    statements = []
    if rings := [field.length for field in fields if field.is_ring]:
        mask = max(rings) - 1
        statements.append(
            Statement(f"s->newest = (uint16_t)((s->newest + {mask}u) & {mask}u);", "one place back")
        )
    for field, value in zip(fields, entering, strict=True):
        copied = () if field.is_ring else range(field.depth, 1, -1)
        statements += [Statement(f"{field.word(lag)} = {field.word(lag - 1)};") for lag in copied]
        statements.append(Statement(f"{field.word(1)} = {value};"))
    return statements
