"""What the writers of one integer C file share: its identifiers, its constants and each function's values."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from plant2c.emit.text import Identifiers
from plant2c.fixed.program import Program
from plant2c.fixed.proof import Range
from plant2c.targets.cores import Core

TYPES = {16: "p2c_fast16_t", 32: "int32_t", 64: "int64_t"}

# The identifiers that templates/src/NAME.c.jinja spells out itself.
_AFTER_MODEL_NAME = (
    *("init", "init_at", "step", "observe", "encode_u_int", "encode_y_int"),
    *("advance", "believes", "gates"),
)
_VARIABLES = (
    *("s", "u", "y", "y_measured", "predicted", "status", "i"),
    *("resting_outputs", "mean_inputs", "is_possible"),
)


def word_bits(values: Range) -> int:
    """The width of the narrowest type that holds them."""
    return next(bits for bits in TYPES if values.bits <= bits)


@dataclass(frozen=True)
class Local:
    """An expression, and the width of its type."""

    text: str
    bits: int

    def as_type(self, bits: int, name: str | None = None) -> str:
        if bits == self.bits and name is None:
            return self.text
        operand = f"({self.text})" if " " in self.text else self.text
        return f"({name or TYPES[bits]}){operand}"

    def narrowed_to(self, bits: int) -> str:
        return self.as_type(bits) if self.bits > bits else self.text


@dataclass(frozen=True)
class Array:
    """A constant array, to be written `row_length` values to a line."""

    ending: str
    """What its name adds to the stem of its group."""
    type: str
    values: tuple[int, ...]
    row_length: int
    is_aligned: bool = False


@dataclass(frozen=True)
class ArrayGroup:
    """Constant arrays that belong together, under one comment."""

    stem: str
    note: str
    arrays: tuple[Array, ...]


class FileScope:
    def __init__(
        self, program: Program, ranges: Sequence[Range], name: str, core: Core, prefix: str | None = None
    ) -> None:
        """`prefix` begins the file's own names, where an export's types and flags begin with `name`."""
        self.prefix = prefix or name
        self.program = program
        self.ranges = ranges
        self.name = name
        self.core = core
        self.identifiers = Identifiers(f"{name}_{ending}" for ending in _AFTER_MODEL_NAME)
        self.headers: set[str] = set()
        """The parts of the runtime that the file calls, beyond p2c_fixed.h."""
        self.constants: dict[tuple[Array, ...], ArrayGroup] = {}
        self._counts: dict[str, int] = {}

    def declare(self, kind: str, note: str, *arrays: Array) -> str:
        """The stem of these arrays' names, such as model_cells3. Equal arrays are declared once."""
        if arrays not in self.constants:
            self._counts[kind] = self._counts.get(kind, 0) + 1
            endings = [array.ending for array in arrays]
            stem = self.identifiers.claim(f"{self.prefix}_{kind}{self._counts[kind]}", endings)
            self.constants[arrays] = ArrayGroup(stem, note, arrays)
        return self.constants[arrays].stem


@dataclass
class FunctionScope:
    file: FileScope
    values: dict[int, Local] = field(default_factory=dict)
    """Of the nodes that are defined so far."""

    def __post_init__(self) -> None:
        self._identifiers = Identifiers(_VARIABLES, self.file.identifiers)

    def claim(self, wanted: str) -> str:
        return self._identifiers.claim(wanted)

    def int32(self, node: int) -> str:
        """The node's value, for a place that takes 32 bits."""
        return self.values[node].narrowed_to(32)
