"""An imported network, as the list of operations that make one time step.

Each operation is one number, and refers to earlier ones by their places in the list. Nothing else of the
source file is kept, so a model file opens without it.
"""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Annotated, Self, assert_never

import msgspec

from plant2c.data.signals import Signal, Span, symbols
from plant2c.fit.form import Form
from plant2c.fit.lags import Factor
from plant2c.graph import ops
from plant2c.graph.expressions import State, Step, Value
from plant2c.graph.folding import weighted_sum
from plant2c.graph.functions import FUNCTIONS
from plant2c.models.unfitted import UNLIMITED

Place = Annotated[int, msgspec.Meta(ge=0)]
Matrix = tuple[tuple[float, ...], ...]

MAX_OPERATIONS = 20_000
MAX_PRODUCTS = 100_000
"""In one step. With these an export takes minutes, and a small core a tenth of a second for the step."""
MAX_WINDOW = 512

_TEXT_WIDTH = 100


class _Operation(msgspec.Struct, frozen=True, array_like=True, tag=str.lower):
    pass


class Read(_Operation, frozen=True):
    factor: Factor


class Recall(_Operation, frozen=True):
    """What a cell was given `lag` steps ago."""

    cell: Place
    lag: Annotated[int, msgspec.Meta(ge=1, le=MAX_WINDOW)]


class Sum(_Operation, frozen=True):
    operands: tuple[Place, ...]
    weights: tuple[float, ...]
    offset: float


class Product(_Operation, frozen=True):
    operands: tuple[Place, Place]


class Quotient(_Operation, frozen=True):
    operands: tuple[Place, Place]


class Apply(_Operation, frozen=True):
    operands: tuple[Place]
    function: str


class Select(_Operation, frozen=True):
    """The third operand if the first is less than the second, and else the fourth."""

    operands: tuple[Place, Place, Place, Place]


class Dense(_Operation, frozen=True):
    """A matrix times the operands. It has no value of its own: a Row reads each result."""

    operands: tuple[Place, ...]
    matrix: Place


class Row(_Operation, frozen=True):
    dense: Place
    index: Place


class Store(_Operation, frozen=True):
    """Gives a cell its next value, and is that value."""

    operands: tuple[Place]
    cell: Place


Operation = Read | Recall | Sum | Product | Quotient | Apply | Select | Dense | Row | Store


class Cell(msgspec.Struct, frozen=True, array_like=True):
    """One number of the recurrent state."""

    name: Annotated[str, msgspec.Meta(pattern=r"\A[a-z]+[0-9]+_[0-9]+\Z")]
    first: float
    limits: Span | None
    """None until a run has shown its range."""


class Network(msgspec.Struct, Form, frozen=True, tag="network", tag_field="form"):
    operations: Annotated[tuple[Operation, ...], msgspec.Meta(max_length=MAX_OPERATIONS)]
    matrices: tuple[Matrix, ...]
    cells: tuple[Cell, ...]
    results: tuple[Place, ...]
    """The place of each output."""
    layers: tuple[Annotated[str, msgspec.Meta(pattern=r"\A\w+\Z")], ...]
    """The source's operators that compute, for people to read."""
    difference: float | None = None
    """The most that it differed from onnxruntime on the source, in deviations of an output."""

    @property
    def factors(self) -> set[Factor]:
        return {operation.factor for operation in self.operations if isinstance(operation, Read)}

    @property
    def memory(self) -> int:
        return max((factor.lag for factor in self.factors), default=0)

    @property
    def size(self) -> int:
        return sum(len(row) for matrix in self.matrices for row in matrix)

    @property
    def products(self) -> int:
        """How many weights one step multiplies by."""
        denses = [self.operations[each.dense] for each in self.operations if isinstance(each, Row)]
        return sum(len(dense.operands) for dense in denses if isinstance(dense, Dense))

    def check(self, inputs: int, outputs: int) -> None:
        for place, operation in enumerate(self.operations):
            if not self._is_sound(place, operation, {"u": inputs, "y": outputs}):
                raise ValueError(f"its operation {place} does not match the others, or its signals")
        stored = sorted(operation.cell for operation in self.operations if isinstance(operation, Store))
        names = {cell.name for cell in self.cells if cell.limits and _holds(cell.limits, cell.first)}
        if stored != list(range(len(self.cells))) or len(names) != len(self.cells):
            raise ValueError("its state does not match its operations")
        if len(self.results) != outputs or not self._are_numbers(self.results, len(self.operations)):
            raise ValueError("it needs one result for each output")
        if self.products > MAX_PRODUCTS:
            raise ValueError(f"its step has more than {MAX_PRODUCTS:,} products")

    def _are_numbers(self, places: Sequence[int], end: int) -> bool:
        return all(place < end and not isinstance(self.operations[place], Dense) for place in places)

    def _is_sound(self, place: int, operation: Operation, channels: Mapping[str, int]) -> bool:
        if not self._are_numbers(getattr(operation, "operands", ()), place):
            return False
        match operation:
            case Read(factor):
                is_known = factor.kind == "u" or factor.lag > 0
                return is_known and factor.channel < channels.get(factor.kind, 0)
            case Recall() | Store():
                return operation.cell < len(self.cells)
            case Sum(operands, weights):
                return len(operands) == len(weights)
            case Apply(_, function):
                return function in FUNCTIONS
            case Dense(operands, matrix):
                widths = set(map(len, self.matrices[matrix])) if matrix < len(self.matrices) else set()
                return bool(operands) and widths == {len(operands)}
            case Row(dense, index):
                source = self.operations[dense] if dense < place else None
                return isinstance(source, Dense) and index < len(self.matrices[source.matrix])
        return True

    def with_state_ranges(self, ranges: Mapping[str, Span]) -> Self:
        cells = []
        for cell in self.cells:
            seen = ranges.get(cell.name)
            if cell.limits is None and seen:
                span = Span(min(seen.low, cell.first), max(seen.high, cell.first))
                cell = msgspec.structs.replace(cell, limits=span.widened(2))
            cells.append(cell)
        return msgspec.structs.replace(self, cells=tuple(cells))

    def graph(self, inputs: Sequence[Signal], outputs: Sequence[Signal]) -> ops.Graph:
        step = Step(inputs, outputs)
        for channel in range(len(inputs)):
            step.input(channel)  # so that even one that the network ignores is checked
        states = [step.state(cell.name, cell.limits or UNLIMITED, cell.first) for cell in self.cells]
        matrices = [tuple(tuple(map(step.constant, row)) for row in matrix) for matrix in self.matrices]
        nodes: list[ops.Node] = []
        for operation in self.operations:
            nodes.append(_node(step, operation, nodes, states, matrices))
        for channel, place in enumerate(self.results):
            step.output(channel, Value(step, [nodes[place]]))
        return step.finish(self.memory)

    def text(self, inputs: Sequence[Signal], outputs: Sequence[Signal]) -> str:
        input_words, output_words = symbols(inputs, outputs)
        reads = []
        for kind, words in (("u", input_words), ("y", output_words)):
            for channel, word in enumerate(words):
                lags = sorted(f.lag for f in self.factors if (f.kind, f.channel) == (kind, channel))
                reads += _spelt_lags(word, lags)
        state = f", and a state of {len(self.cells)} numbers" if self.cells else ""
        sentences = [
            f"{', '.join(f'{word}[k]' for word in output_words)} = network({', '.join(reads)})",
            f"Its layers are {', '.join(self.layers) or 'none'}.",
            f"One step has {self.products:,} products with weights{state}.",
        ]
        if self.difference is not None:
            sentences.append(
                f"On its source file, onnxruntime gave the same to within {self.difference:.1g} "
                "of each output's deviation."
            )
        return "\n".join(textwrap.fill(each, _TEXT_WIDTH, subsequent_indent="  ") for each in sentences)


def _holds(span: Span, value: float) -> bool:
    return span.low <= value <= span.high


def _spelt_lags(word: str, lags: Sequence[int]) -> list[str]:
    terms = [f"{word}[k-{lag}]" if lag else f"{word}[k]" for lag in lags]
    if len(lags) > 2 and lags[-1] - lags[0] == len(lags) - 1:
        return [f"{terms[0]} to {terms[-1]}"]
    return terms


def _node(
    step: Step,
    operation: Operation,
    nodes: Sequence[ops.Node],
    states: Sequence[State],
    matrices: Sequence[tuple[tuple[ops.Node, ...], ...]],
) -> ops.Node:
    operands = tuple(nodes[place] for place in getattr(operation, "operands", ()))
    match operation:
        case Read(factor):
            read = step.input if factor.kind == "u" else step.fed_back
            return read(factor.channel, factor.lag).node
        case Recall(cell, lag):
            return states[cell].past(lag).node
        case Sum(_, weights, offset):
            return weighted_sum(step, zip(weights, operands, strict=True), offset)
        case Product():
            return step.add(ops.Dot(operands[:1], operands[1:]))
        case Quotient():
            return step.add(ops.Divide(*operands))
        case Apply(_, function):
            return step.add(ops.Apply(FUNCTIONS[function], *operands))
        case Select():
            return step.add(ops.Select(*operands))
        case Dense(_, matrix):
            return step.add(ops.MatrixProduct(matrices[matrix], (operands,)))
        case Row(dense, index):
            return step.add(ops.Element(nodes[dense], index))
        case Store(_, cell):
            return states[cell].advance(Value(step, operands)).node
        case _:
            assert_never(operation)
