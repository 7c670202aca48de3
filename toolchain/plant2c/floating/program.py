"""The float32 graph: one time step, exact to the bit. It is `program.json` after `export --float32`.

Nodes are numbered by position, and each refers only to earlier ones. Every number is a float32, and every
product and every addition is rounded to the nearest float32, in the order given here. Nothing is fused.
Names and notes are for the reader of the C, and change no result.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, ClassVar, Literal, assert_never

import msgspec

from plant2c.data.record import MAX_CHANNELS
from plant2c.data.signals import Span
from plant2c.files import Document
from plant2c.fixed.screening import Gate
from plant2c.graph.layers import Layer, lengths, products
from plant2c.graph.network_slopes import result_count
from plant2c.graph.ops import MAX_AXES
from plant2c.learning.program import FloatEncoding

Node = Annotated[int, msgspec.Meta(ge=0)]
Index = Annotated[int, msgspec.Meta(ge=0)]
Flags = Annotated[int, msgspec.Meta(ge=0, lt=1 << 16)]

Purpose = Literal["step", "rest", "free run"]
"""A step may have a measurement. Rest always has one, and needs no prediction. A free run has none."""

SPLINE_DEGREE = 7  # then an octave of a logarithm or a square root takes two or three pieces
SPLINE_ROW = SPLINE_DEGREE + 3

# numpy runs a layer at once, so for the interpreter it costs about this many scalar operations,
# and a further one for every few products.
_LAYER_OVERHEAD = 100
_PRODUCTS_PER_OPERATION = 8


class Port(msgspec.Struct, frozen=True):
    """An input or an output, in its own unit. Inside the step it is (value - centre) / scale."""

    name: str
    unit: str
    limits: Span
    familiar: Span
    """Beyond this the status flags extrapolation."""
    mean: float
    centre: float
    scale: Annotated[float, msgspec.Meta(gt=0)]
    """A power of two."""

    @property
    def encoding(self) -> FloatEncoding:
        return FloatEncoding()

    @property
    def gate(self) -> Gate:
        """What is believed of an output's sensor."""
        return Gate.of_floats(self.familiar, self.limits)


class Watch(msgspec.Struct, frozen=True, array_like=True):
    """A value outside the span, or NaN, raises the flag."""

    span: Span
    flag: Flags


class _Op(msgspec.Struct, frozen=True, kw_only=True, tag=str.lower, tag_field="op", omit_defaults=True):
    name: str = ""
    note: str = ""


class Input(_Op, frozen=True):
    """u(k) within its port's limits, centred and scaled. If it is missing, the last one stands in."""

    channel: Index


class RawInput(_Op, frozen=True):
    """u(k) in its own unit, before any limit. If it is missing, the last one stands in."""

    channel: Index


class Feedback(_Op, frozen=True):
    """The measurement within its port's limits, centred and scaled. Without a believable one, `own`."""

    channel: Index
    own: Node
    expected: Node
    """The prediction in its own unit, by which the measurement is judged."""


class Past(_Op, frozen=True):
    line: Index
    lag: Annotated[int, msgspec.Meta(ge=1)]


class Term(msgspec.Struct, frozen=True, array_like=True):
    """weight * node. A weight that is itself a sum is a bracket of a polynomial in Horner's form."""

    weight: "float | Sum"
    node: Node


class Sum(_Op, frozen=True):
    """The bias and the terms, added from left to right. A bias of zero is left out if there are terms."""

    bias: float
    terms: tuple[Term, ...]

    def all_terms(self) -> Iterator[Term]:
        """Its own, and those in its brackets."""
        for term in self.terms:
            if isinstance(term.weight, Sum):
                yield from term.weight.all_terms()
            yield term


class Clamp(_Op, frozen=True):
    """The value, or the limit that it has passed. NaN becomes the lower limit."""

    value: Node
    limits: Watch
    familiar: Watch | None = None
    """It lies within the limits."""


class Select(_Op, frozen=True):
    """`then` if the comparison of `left` with `right` is true, and `otherwise` if it is not."""

    left: Node
    comparison: Literal["<", "=="]
    right: Node
    then: Node
    otherwise: Node


class Divide(_Op, frozen=True):
    """The quotient, or 0 if the divisor is 0."""

    dividend: Node
    divisor: Node


class Unary(_Op, frozen=True):
    """An exact operation. `exponent` is floor(log2(x)), of a normal number above zero.

    `power_of_two` takes a whole number from -126 to 127.
    """

    kind: Literal["floor", "exponent", "power_of_two"]
    operand: Node


class Spline(_Op, frozen=True):
    """A polynomial between each two breaks. The operand is clamped to the outer ones, as by a Clamp."""

    operand: Node
    breaks: Annotated[tuple[float, ...], msgspec.Meta(min_length=2)]
    rows: tuple[float, ...]
    """For each piece an origin, a gain, and the coefficients of (x - origin) * gain, highest power first."""


class Place(_Op, frozen=True):
    """A position on a table's axis, counted in knots, as the knot below it and a fraction from 0 to 1.

    Beyond the axis its end is used, and NaN counts as 0. Only Lookup nodes read a place.
    """

    position: Node
    knots: Annotated[int, msgspec.Meta(ge=2)]


class Lookup(_Op, frozen=True):
    """Multilinear interpolation, along the last axis first. From a to b it is a + (b - a) * fraction."""

    places: Annotated[tuple[Node, ...], msgspec.Meta(min_length=1, max_length=MAX_AXES)]
    cells: tuple[float, ...]
    """In C order."""


class Shares(_Op, frozen=True):
    """A vector with each rule's share of a blend: exp(least distance - its distance), over the sum of those.

    A rule's distance is the sum of ((premise - centre) * gain)**2.
    """

    premises: Annotated[tuple[Node, ...], msgspec.Meta(min_length=1)]
    centres: tuple[float, ...]
    """By rule, and then by premise."""
    gains: tuple[float, ...]

    @property
    def rules(self) -> int:
        return len(self.centres) // len(self.premises)


class Network(_Op, frozen=True):
    """A vector with the outputs of the last layer. With that layer alone, it is a matrix product.

    Each sum begins with its bias, and takes its taps in order.
    """

    operands: tuple[Node, ...]
    layers: Annotated[tuple[Layer[float], ...], msgspec.Meta(min_length=1)]
    with_slopes: bool = False
    """The outputs are followed by their slopes, as graph/network_slopes.py computes them."""

    def __post_init__(self) -> None:
        if self.with_slopes:
            lengths(self.layers, len(self.operands))


class Element(_Op, frozen=True):
    vector: Node
    index: Index


Source = Input | RawInput | Feedback | Past
Arithmetic = Sum | Clamp | Select | Divide | Unary | Spline
Op = Source | Arithmetic | Place | Lookup | Shares | Network | Element


def operands(op: Op) -> list[int]:
    match op:
        case Input() | RawInput() | Past():
            return []
        case Feedback():
            return [op.own, op.expected]
        case Sum():
            return [term.node for term in op.all_terms()]
        case Clamp():
            return [op.value]
        case Select():
            return [op.left, op.right, op.then, op.otherwise]
        case Divide():
            return [op.dividend, op.divisor]
        case Unary() | Spline():
            return [op.operand]
        case Place():
            return [op.position]
        case Lookup():
            return list(op.places)
        case Shares():
            return list(op.premises)
        case Network():
            return list(op.operands)
        case Element():
            return [op.vector]
        case _:
            assert_never(op)


def needed(nodes: Sequence[Op], roots: Iterable[int], purpose: Purpose = "step") -> list[int]:
    """The roots and all that they are computed from, in order."""
    found = set(roots)
    for node in reversed(range(len(nodes))):
        if node not in found:
            continue
        op = nodes[node]
        if purpose == "step" or not isinstance(op, Feedback):
            found.update(operands(op))
        elif purpose == "free run":
            found.add(op.own)
    return sorted(found)


class Line(msgspec.Struct, frozen=True, omit_defaults=True):
    """A delay line. What it stands for is centre + value * scale."""

    name: str
    depth: Annotated[int, msgspec.Meta(ge=1)]
    source: Node
    """What enters each step."""
    rest: Node
    """What `init_at` fills it with."""
    centre: float
    scale: float
    public_name: str | None = None
    """For a state that the user may read."""


class FloatProgram(Document, frozen=True):
    FORMAT: ClassVar[str] = "plant2c float program"
    VERSION: ClassVar[int] = 1

    inputs: Annotated[tuple[Port, ...], msgspec.Meta(max_length=MAX_CHANNELS)]
    outputs: Annotated[tuple[Port, ...], msgspec.Meta(min_length=1, max_length=MAX_CHANNELS)]
    memory: Index
    """How many measured samples it takes to set the state."""
    nodes: tuple[Op, ...]
    lines: tuple[Line, ...]
    """The real graph's lines, and then any that hold rounding errors."""
    results: tuple[Node, ...]
    """For each output, the node that is y(k) in its own unit."""
    extras: tuple[Node, ...] = ()
    """Those of the real graph."""
    sample_time: Annotated[float, msgspec.Meta(gt=0)] | None = None
    """In seconds, if the log said."""

    signal_bits: ClassVar[Literal[32]] = 32

    def __post_init__(self) -> None:
        ends = [
            *self.results,
            *self.extras,
            *(node for line in self.lines for node in (line.source, line.rest)),
        ]
        if len(self.results) != len(self.outputs) or not all(map(self._is_number, ends)):
            raise ValueError("an output or a delay line has no node")
        for node, op in enumerate(self.nodes):
            if any(operand >= node for operand in operands(op)) or not self._is_valid(op):
                raise ValueError(f"node {node} refers to something that does not exist")

    def _is_number(self, node: int) -> bool:
        return node < len(self.nodes) and not isinstance(self.nodes[node], Place | Shares | Network)

    def _is_valid(self, op: Op) -> bool:
        match op:
            case Element():
                return op.index < length_of(self.nodes[op.vector])
            case Lookup():
                cells = 1
                for node in op.places:
                    place = self.nodes[node]
                    cells *= place.knots if isinstance(place, Place) else 0
                return 0 < cells == len(op.cells)
            case Input() | RawInput():
                return op.channel < len(self.inputs)
            case Past():
                return op.line < len(self.lines) and op.lag <= self.lines[op.line].depth
            case Feedback() if op.channel >= len(self.outputs):
                return False
            case Spline() if len(op.rows) != SPLINE_ROW * (len(op.breaks) - 1):
                return False
            case Shares() if not 0 < op.rules * len(op.premises) == len(op.centres) == len(op.gains):
                return False
            case _:
                return all(map(self._is_number, operands(op)))

    @property
    def size(self) -> int:
        """Roughly, the operations in a step."""
        return sum(map(_size, self.nodes))


def length_of(op: Op) -> int:
    """The elements of a vector. Any other node has none."""
    if isinstance(op, Shares):
        return op.rules
    return result_count(op.layers, len(op.operands), op.with_slopes) if isinstance(op, Network) else 0


def _size(op: Op) -> int:
    if isinstance(op, Network):
        count = products(op.layers, len(op.operands)) if len(op.layers) > 1 else len(op.layers[0].weights)
        return _LAYER_OVERHEAD * len(op.layers) + count // _PRODUCTS_PER_OPERATION
    if isinstance(op, Shares):
        return _LAYER_OVERHEAD + len(op.gains) // _PRODUCTS_PER_OPERATION
    if isinstance(op, Spline):
        return 2 * SPLINE_ROW
    if isinstance(op, Lookup):
        return 1 << len(op.places)
    return max(len(operands(op)), 1)
