"""Collecting the nodes of an integer graph, with each one's range and what its counts stand for."""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal

import msgspec

from plant2c.fixed.algebra import Polynomial, combined
from plant2c.fixed.arithmetic import Arithmetic
from plant2c.fixed.program import Op, Past, Remainder, Sum, Term
from plant2c.fixed.proof import ProofError, Range, node_range

TWO = Fraction(2)

_MOST_UNUSED_BITS = 4  # of an operand, before it is worth a shift


@dataclass(frozen=True)
class Grid:
    """value = centre + (word - zero) * scale."""

    centre: Fraction
    scale: Fraction
    zero: Fraction = Fraction(0)
    spare_bits: int = 0

    def counts(self, value: Fraction | float) -> Fraction:
        return (Fraction(value) - self.centre) / self.scale + self.zero

    def value_of(self, word: int) -> Fraction:
        return self.centre + (word - self.zero) * self.scale

    def coarser(self, bits: int) -> "Grid":
        return Grid(self.centre, self.scale * TWO**bits, self.zero / TWO**bits) if bits else self

    def with_spare_bits(self, bits: int) -> "Grid":
        """Its words count from half a step up, so that dropping the spare bits rounds to nearest."""
        return replace(self, scale=self.scale / 2**bits, zero=Fraction((1 << bits) >> 1), spare_bits=bits)


@dataclass(frozen=True)
class Variable:
    """A node that stands for a real value. In a polynomial, the node means that value less its centre."""

    node: int
    grid: Grid
    label: str

    @property
    def value(self) -> Polynomial:
        return combined([((), self.grid.centre), ((self.node,), Fraction(1))])


class Builder:
    def __init__(self, signal_bits: int, arithmetic: Arithmetic) -> None:
        self._signal_bits = signal_bits
        self._arithmetic = arithmetic
        self._shared: dict[Op, int] = {}
        self.nodes: list[Op] = []
        self.ranges: list[Range] = []
        self.line_ranges: list[Range] = []
        self.variables: dict[int, Variable] = {}
        self.rises: dict[int, tuple[int, int]] = {}
        """For each difference of two operands, the newer and the older."""
        self._wholes: dict[int, Variable] = {}
        """For each operand that is the top of a variable with spare bits, that variable."""
        self.input_lines: set[int] = set()

    def range_of(self, op: Op) -> Range:
        return node_range(op, self.nodes, self.ranges, self.line_ranges, self._signal_bits)

    def add(self, op: Op) -> int:
        if op not in self._shared:
            self.ranges.append(self.range_of(op))
            self._shared[op] = len(self.nodes)
            self.nodes.append(op)
        return self._shared[op]

    def add_narrowest(self, op: Sum) -> int:
        """A sum without brackets, in 32 bits if they are enough."""
        try:
            return self.add(msgspec.structs.replace(op, accumulator=32))
        except ProofError:
            return self.add(op)

    def constant(self, word: int) -> int:
        return self.add_narrowest(Sum(word, (), 0, 64, name="constant"))

    def define(self, node: int, grid: Grid, label: str) -> Variable:
        self.variables[node] = Variable(node, grid, label)
        return self.variables[node]

    def shifted(self, node: int, shift: int) -> int:
        """The node without its lowest bits."""
        if not shift:
            return node
        bits: Literal[32, 64] = 64 if self.ranges[node].bits > 32 else 32
        # Shifting a word by its whole width is undefined in C, and one bit less leaves the same 0 or -1.
        shift = min(shift, bits - 1)
        return self.add(Sum(0, (Term(1, node),), shift, bits, name=f"{self.nodes[node].name}_top"))

    def operand(self, node: int) -> Variable:
        """The variable as a multiplier sees it."""
        variable = self.variables[node]
        grid = variable.grid
        # A short operand would need a long weight, and leave few digits for the other weights in its sum.
        room = self._arithmetic.operand_bits - 1 - self.ranges[node].bits
        if room > _MOST_UNUSED_BITS and not grid.spare_bits:
            raised = self.add(Sum(0, (Term(1 << room, node),), 0, 32, name=f"{self.nodes[node].name}_raised"))
            return self.define(raised, Grid(grid.centre, grid.scale / 2**room), variable.label)
        dropped = grid.spare_bits or max(self.ranges[node].bits - self._arithmetic.operand_bits - 1, 0)
        if not dropped:
            return variable
        top = self.shifted(node, dropped)
        if grid.spare_bits:
            self._wholes[top] = variable
        return self.define(top, Grid(grid.centre, grid.scale * 2**dropped), variable.label)

    def has_remainder(self, operand: int) -> bool:
        return all(top in self._wholes for top in self.rises.get(operand, [operand]))

    def remainder(self, operand: int) -> Variable:
        """What an operand lacks of the value that it stands for."""
        if operand in self.rises:
            newer, older = map(self.remainder, self.rises[operand])
            return self.difference(newer, older)
        whole = self._wholes[operand]
        name = f"{self.nodes[whole.node].name}_low"
        node = self.add(Remainder(whole.node, whole.grid.spare_bits, name=name))
        return self.define(node, Grid(Fraction(0), whole.grid.scale), f"(the rest of {whole.label})")

    def difference(self, newer: Variable, older: Variable) -> Variable:
        """Of two operands from one line."""
        name = self.nodes[newer.node].name.removesuffix("_top") + "_rise"
        node = self.add_narrowest(Sum(0, (Term(1, newer.node), Term(-1, older.node)), 0, 64, name=name))
        self.rises[node] = newer.node, older.node
        return self.define(node, Grid(Fraction(0), newer.grid.scale), f"({newer.label} - {older.label})")

    def is_past_input(self, node: int) -> bool:
        place = self.place_in_line(node)
        return place is not None and place.line in self.input_lines

    def place_in_line(self, node: int) -> Past | None:
        op = self.nodes[node]
        return op if isinstance(op, Past) else None
