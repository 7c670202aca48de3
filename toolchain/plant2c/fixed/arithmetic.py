"""The kinds of integer arithmetic, and the order in which an export tries them."""

from dataclasses import dataclass, replace
from typing import Literal

from plant2c.fixed.encoding import SignalBits
from plant2c.fixed.program import CellBits
from plant2c.graph.ops import Apply, Graph
from plant2c.targets.cores import Core


@dataclass(frozen=True)
class Arithmetic:
    name: str
    operand_bits: SignalBits
    accumulator: Literal[32, 64]
    high_word: bool = False
    spare_bits: int = 0
    """How many bits a state keeps below those that a multiplier sees. With any, sums take the delta form."""
    cell_bits: CellBits | None = None
    """For a graph with tables or functions."""
    network_bits: SignalBits | None = None
    """For a graph with a network."""
    refinement: float = 1
    """How many times smaller each sum's error is to be than with 16-bit products alone."""

    def __str__(self) -> str:
        if self.network_bits:
            return f"{self.name} with a {self.network_bits}-bit network"
        return f"{self.name} with {self.cell_bits}-bit tables" if self.cell_bits else self.name

    @property
    def function_cell_bits(self) -> CellBits:
        """Never 8, which would spoil a function that the model states exactly."""
        return 32 if (self.cell_bits or self.network_bits or self.operand_bits) == 32 else 16

    @property
    def working_bits(self) -> tuple[int, int]:
        """Of a value inside the step: the bits that a multiplier sees, and the spare ones below them."""
        if self.high_word:
            return 30, 0  # its proved range may be twice the true one
        return self.operand_bits, self.spare_bits or DELTA_16.spare_bits

    def refined(self, factor: float) -> "Arithmetic":
        """Of the 16-bit delta form or the mixed form: the mixed form with errors this many times smaller."""
        return replace(self, name="mixed 16- and 32-bit form", refinement=self.refinement * factor)

    @property
    def can_be_refined(self) -> bool:
        return self.operand_bits == 16 and self.spare_bits > 0

    def with_tables(self) -> list["Arithmetic"]:
        """The narrowest cells first."""
        widths: tuple[CellBits, ...] = (8, 16, 32) if self.operand_bits == 32 else (8, 16)
        return [replace(self, cell_bits=bits) for bits in widths]

    def variants(self, graph: Graph) -> list["Arithmetic"]:
        if graph.weights:
            widths: tuple[SignalBits, ...] = (16, 32) if self.operand_bits == 32 else (16,)
            return [replace(self, network_bits=bits) for bits in widths]
        if graph.table_cells:
            return self.with_tables()
        if any(isinstance(op, Apply) and op.function.definition is None for op in graph.nodes):
            return [variant for variant in self.with_tables() if variant.cell_bits != 8]
        return [self]


# A state stops four bits short of its word, so that 4 y1 - 6 y2 + 4 y3 - y4 needs hardly any shift.
DIRECT_16 = Arithmetic("16-bit direct form", 16, 32)
DELTA_16 = Arithmetic("16-bit delta form", 16, 32, spare_bits=12)
HIGH_WORD_32 = Arithmetic("32-bit high-word form", 32, 32, high_word=True)
DELTA_32 = Arithmetic("32-bit delta form", 32, 64, spare_bits=28)

ALL = (DIRECT_16, DELTA_16, HIGH_WORD_32, DELTA_32)


def cheapest_first(core: Core, bits: SignalBits | None) -> list[tuple[Arithmetic, SignalBits]]:
    """What to try, each with the width of its signals. `bits` forces both widths."""
    if bits is not None:
        return [(arithmetic, bits) for arithmetic in ALL if arithmetic.operand_bits == bits]
    if core.long_multiply:  # 16-bit products would save no instructions
        return cheapest_first(core, 32)
    # Wide signals alone can be enough, when it is the rounding of the output that misses the tolerance.
    return [*cheapest_first(core, 16), (DELTA_16, 32), *cheapest_first(core, 32)]
