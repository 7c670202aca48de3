"""The integer graph: one time step, exact to the bit. It is what `program.json` holds.

Nodes are numbered by position, and each refers only to earlier ones. There is one rounding rule: a shift
rounds down. Where the nearest value is wanted, the half is already in a bias.
Names and notes are for the reader of the C, and change no result.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, Protocol

import msgspec
import numpy as np

from plant2c.data.record import MAX_CHANNELS, Floats, Integers
from plant2c.data.signals import Span
from plant2c.files import Document
from plant2c.fixed.encoding import Encoding, SignalBits
from plant2c.graph.layers import Layer, lengths, products
from plant2c.graph.ops import MAX_AXES, MAX_RULES

Node = Annotated[int, msgspec.Meta(ge=0)]
Flags = Annotated[int, msgspec.Meta(ge=0, lt=1 << 16)]

CellBits = Literal[8, 16, 32]

HIGH_WORD_SHIFT = 32


class _Op(msgspec.Struct, frozen=True, kw_only=True, tag=str.lower, tag_field="op", omit_defaults=True):
    name: str = ""
    note: str = ""


class Read(_Op, frozen=True):
    """A word as the caller gave it. In free run there is no measurement, nor anything computed from one."""

    source: Literal["u", "y_measured"]
    channel: Annotated[int, msgspec.Meta(ge=0)]


class Past(_Op, frozen=True):
    line: Annotated[int, msgspec.Meta(ge=0)]
    lag: Annotated[int, msgspec.Meta(ge=1)]


class Term(msgspec.Struct, frozen=True, omit_defaults=True):
    """weight * node. A weight that is itself a sum is a bracket of a polynomial in Horner's form."""

    weight: "int | Sum"
    node: Node
    note: str = ""


class Sum(_Op, frozen=True):
    """(bias + the terms) >> shift, added in any order in an accumulator of this many bits."""

    bias: int
    terms: tuple[Term, ...]
    shift: Annotated[int, msgspec.Meta(ge=0)]
    accumulator: Literal[32, 64]
    high_word: bool = False
    """Each term is the upper 32 bits of its 64-bit product."""
    bias_note: str = ""

    def all_terms(self) -> Iterator[Term]:
        """Its own, and those in its brackets."""
        for term in self.terms:
            if isinstance(term.weight, Sum):
                yield from term.weight.all_terms()
            yield term


class Axis(msgspec.Struct, frozen=True):
    position: Node
    """In knots from the first, and short of the last."""
    fraction_bits: Annotated[int, msgspec.Meta(ge=1, le=30)]
    knots: Annotated[int, msgspec.Meta(ge=2)]


class Lookup(_Op, frozen=True):
    """Multilinear interpolation in a table, along the last axis first.

    Fractions are cut or padded to the format's bits, and cells multiplied by its gain. Between neighbours a
    and b
    the height is then a + (((b - a) >> early_shift) * fraction >> (fraction_bits - early_shift)).
    """

    axes: Annotated[tuple[Axis, ...], msgspec.Meta(min_length=1, max_length=MAX_AXES)]
    cell_bits: CellBits
    cells: tuple[int, ...]
    """In C order."""


@dataclass(frozen=True)
class CellFormat:
    largest: int
    """Cells are not negative, since small cores load unsigned numbers more quickly."""
    gain: int
    """It brings the largest cell to 29 or 30 bits."""
    fraction_bits: int
    early_shift: int
    """Shifting before the product keeps that within 32 bits."""


CELL_FORMATS: dict[CellBits, CellFormat] = {
    8: CellFormat(255, 1 << 21, 14, 14),
    16: CellFormat(2**15 - 1, 1 << 14, 14, 14),
    32: CellFormat(2**30 - 1, 1, 24, 0),
}


class Mean(_Op, frozen=True):
    """The mean of `values`, to the nearest, weighted by each rule's strength.

    A rule's distance is the sum over premises of t * t >> 16, with t = (premise - centre) * gain >> 32.
    Its strength is 2**(20 - (distance - the least distance) / 2**16), by the polynomial DECAY.
    """

    premises: Annotated[tuple[Node, ...], msgspec.Meta(min_length=1, max_length=256)]
    centres: tuple[int, ...]
    """For each rule, one per premise; likewise the gains."""
    gains: tuple[int, ...]
    values: Annotated[tuple[Node, ...], msgspec.Meta(min_length=1, max_length=MAX_RULES)]


DECAY = (118465920, -458254336, 1028774360, -1488369392, 1 << 30)
"""2**(30 - x) for x in 0..1, as a polynomial in x / 2, highest power first."""


class Network(_Op, frozen=True):
    """Each layer's sums, shifted, in accumulators twice as wide as its words.

    Element nodes read the last layer's.
    """

    operands: tuple[Node, ...]
    layers: tuple[Layer[int], ...]
    bits: SignalBits

    def __post_init__(self) -> None:
        lengths(self.layers, len(self.operands))


class Element(_Op, frozen=True):
    network: Node
    index: Annotated[int, msgspec.Meta(ge=0)]


class Watch(msgspec.Struct, frozen=True):
    """A value outside low..high raises the flag."""

    low: int
    high: int
    flag: Flags


class Clamp(_Op, frozen=True):
    """The value, held within `limits`. This is the only place where anything saturates."""

    value: Node
    limits: Watch
    familiar: Watch | None = None
    """A range within the limits, which only raises its flag."""


class Feedback(_Op, frozen=True):
    """`measured` when observing, and `own` in free run."""

    own: Node
    measured: Node


Op = Read | Past | Sum | Lookup | Mean | Network | Element | Clamp | Feedback


def operands(op: Op) -> list[Node]:
    match op:
        case Sum():
            return [term.node for term in op.all_terms()]
        case Lookup(axes):
            return [axis.position for axis in axes]
        case Mean(premises, _, _, values):
            return [*premises, *values]
        case Network():
            return list(op.operands)
        case Element(network):
            return [network]
        case Clamp(value):
            return [value]
        case Feedback(own, measured):
            return [own, measured]
    return []


class Line(msgspec.Struct, frozen=True):
    """A delay line, all of whose words lie in low..high."""

    name: str
    depth: Annotated[int, msgspec.Meta(ge=1, le=1 << 14)]
    bits: Literal[16, 32, 64]
    low: int
    high: int
    source: Node
    rest: Node
    """What `init_at` fills it with. It does not depend on the state."""
    offset: float
    exponent: Annotated[int, msgspec.Meta(ge=-600, le=600)]
    """A word stands for offset + word * 2**exponent."""


class Port(msgspec.Struct, frozen=True):
    """One channel of the C interface."""

    name: str
    unit: str
    encoding: Encoding
    low: int
    high: int
    mean: int

    @property
    def limits(self) -> Span:
        return Span(float(self.encoding.decode(self.low)), float(self.encoding.decode(self.high)))


class _Encodes(Protocol):
    def encode(self, values: Floats) -> Integers: ...
    def decode(self, words: Integers) -> Floats: ...


class _HasEncoding(Protocol):
    @property
    def encoding(self) -> _Encodes: ...


def encode(ports: Sequence[_HasEncoding], values: Floats) -> Integers:
    """A table with one column per port."""
    words = np.empty(values.shape, dtype=np.int64)
    for channel, port in enumerate(ports):
        words[:, channel] = port.encoding.encode(values[:, channel])
    return words


def decode(ports: Sequence[_HasEncoding], words: Integers) -> Floats:
    values = np.empty(words.shape)
    for channel, port in enumerate(ports):
        values[:, channel] = port.encoding.decode(words[:, channel])
    return values


class Program(Document, frozen=True):
    FORMAT: ClassVar[str] = "plant2c program"
    VERSION: ClassVar[int] = 1

    inputs: Annotated[tuple[Port, ...], msgspec.Meta(max_length=MAX_CHANNELS)]
    outputs: Annotated[tuple[Port, ...], msgspec.Meta(min_length=1, max_length=MAX_CHANNELS)]
    memory: Annotated[int, msgspec.Meta(ge=0)]
    """How many measured samples it takes to set the state."""
    nodes: tuple[Op, ...]
    lines: tuple[Line, ...]
    results: tuple[Node, ...]
    """For each output, the node that is y(k)."""
    sample_time: Annotated[float, msgspec.Meta(gt=0)] | None = None
    """In seconds, if the log said."""

    def __post_init__(self) -> None:
        if len({port.encoding.bits for port in (*self.inputs, *self.outputs)}) != 1:
            raise ValueError("its signals differ in width")
        ends = [*self.results, *(node for line in self.lines for node in (line.source, line.rest))]
        if len(self.results) != len(self.outputs) or max(ends) >= len(self.nodes):
            raise ValueError("an output or a delay line has no node")
        for node, op in enumerate(self.nodes):
            if any(operand >= node for operand in operands(op)) or not self._exists(op):
                raise ValueError(f"node {node} refers to something that does not exist")

    def _exists(self, op: Op) -> bool:
        if isinstance(op, Element):
            network = self.nodes[op.network]
            return isinstance(network, Network) and op.index < len(network.layers[-1].biases)
        if any(isinstance(self.nodes[operand], Network) for operand in operands(op)):
            return False
        if isinstance(op, Read):
            return op.channel < len(self.inputs if op.source == "u" else self.outputs)
        return not isinstance(op, Past) or (op.line < len(self.lines) and op.lag <= self.lines[op.line].depth)

    @property
    def signal_bits(self) -> SignalBits:
        return self.outputs[0].encoding.bits

    @property
    def size(self) -> int:
        """Roughly, the operations in a step."""
        return sum(map(_size, self.nodes))


def _size(op: Op) -> int:
    if isinstance(op, Network):
        return 100 * len(op.layers) + products(op.layers, len(op.operands)) // 8
    if isinstance(op, Lookup):
        return 1 << len(op.axes)
    return len(operands(op)) + (len(op.gains) if isinstance(op, Mean) else 0) or 1
