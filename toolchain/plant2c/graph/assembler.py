"""A real graph's nodes as the registers and the code that instructions.h runs."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, assert_never

import numpy as np
from numpy.typing import NDArray

from plant2c.data.signals import Span
from plant2c.graph import ops
from plant2c.graph.functions import FUNCTIONS
from plant2c.graph.ops import Graph, Node, Status
from plant2c.targets.compilers import bundled_compiler
from plant2c.targets.library import Library

Register = int

# All these are as in the C.
ZERO, ONE, FREE_RUNNING, FIRST_STATE = range(4)
_END, _SCALE, _MULTIPLY, _DIVIDE, _SELECT, _DOT, _PRODUCT, _DENSE = range(8)
_APPLY, _TABLE, _BLEND, _CLAMP, _FEEDBACK = range(8, 13)
BLOCK = 8
_TILE_ROWS = 4
_TILE_COLUMNS = 2

_CACHE_LINE_BYTES = 64


@cache
def library(source: str, declaration: str, real: str, lanes: int) -> Library:
    """A C file of this folder that includes instructions.h, built for this very processor."""
    cases = " ".join(f"case {number}: return {row.c};" for number, row in enumerate(FUNCTIONS.values()))
    # Most loops here make a few turns, so unrolling them would only add branches.
    flags = ["-O3", "-mcpu=native", "-fno-vectorize", "-mllvm", "-unroll-runtime=false"]
    flags += [f"-DREAL={real}", f"-DLANES={lanes}", f"-DFUNCTIONS={cases}", "-lm"]
    return Library(bundled_compiler(), [Path(__file__).with_name(source)], declaration, flags)


def aligned_zeros(count: int, kind: type = np.float64) -> NDArray[Any]:
    """They start on a cache line, so that no vector straddles two."""
    array: NDArray[Any] = np.zeros(count + _CACHE_LINE_BYTES, kind)
    skipped = -array.ctypes.data % _CACHE_LINE_BYTES // array.itemsize
    return array[skipped : skipped + count]


class Assembler:
    """The graph must have no Network."""

    def __init__(self, graph: Graph, lanes: int = 1) -> None:
        self._graph = graph
        self._lanes = lanes
        self.first_input = FIRST_STATE + graph.state_size
        self._line_offsets = graph.line_offsets
        self.values = [0.0] * (self.first_input + len(graph.inputs) + len(graph.outputs))
        """What each register starts with."""
        self.values[ONE] = 1.0
        self.register: dict[Node, Register] = {}
        self.parameter_registers: list[Register] = []
        self.parameter_columns: list[int] = []
        """Which parameter each of those registers holds. One parameter may be in several."""
        self.first_column: dict[Node, int] = {}
        """For each trainable node, the place of its first number among the parameters."""
        count = 0
        for node, op in enumerate(graph.nodes):
            if ops.is_trainable(op):
                self.first_column[node] = count
                count += len(ops.parameters_of(op))
        self.parameter_count = count

        self._constants = {0.0: ZERO, 1.0: ONE}
        self._computed: dict[tuple[int, ...], Register] = {}
        self._cells: dict[tuple[str, int], Register] = {}
        self._matrices: dict[tuple[tuple[Node, ...], ...], Register] = {}
        self._elements: dict[Node, list[Register]] = {}
        self._code: list[int] = []
        self._run = 0  # where the last run starts

    def section(self, nodes: Iterable[Node]) -> list[int]:
        """Code for those of the nodes, in order, that no earlier section computes."""
        self._code = []
        for node in nodes:
            if node not in self.register:
                self.register[node] = self._encode(node, self._graph.nodes[node])
        return [*self._code, _END]

    def store(self, values: Sequence[float], first_column: int | None = None) -> Register:
        """In consecutive registers, of which the first is returned."""
        first = len(self.values)
        self.values += values
        if first_column is not None:
            self.parameter_registers += range(first, first + len(values))
            self.parameter_columns += range(first_column, first_column + len(values))
        return first

    def _constant(self, value: float) -> Register:
        if value not in self._constants:
            self._constants[value] = self.store([value])
        return self._constants[value]

    def _emit(self, opcode: int, *fields: int, results: int = 1) -> Register:
        """Add an instruction, with new registers for its results. Returns the first of them."""
        code = self._code
        if code and code[self._run] == opcode:
            code[self._run + 1] += 1
        else:
            self._run = len(code)
            code += (opcode, 1)
        target = len(self.values)
        self.values += [0.0] * results
        code.append(target)
        code += fields
        return target

    def _shared(self, *instruction: int) -> Register:
        """The same, unless it has been computed already."""
        if instruction not in self._computed:
            self._computed[instruction] = self._emit(*instruction)
        return self._computed[instruction]

    def _encode(self, node: Node, op: ops.Op) -> Register:
        graph = self._graph
        register = self.register
        match op:
            case ops.Past(line, lag):
                return FIRST_STATE + self._line_offsets[line] + lag - 1
            case ops.Parameter():
                return self.store([op.value], self.first_column[node])
            case ops.Polynomial():
                return self._polynomial(node, op)
            case ops.Dot(left, right):
                return self._dot([register[each] for each in left], [register[each] for each in right])
            case ops.Select(left, right, if_less, otherwise):
                return self._emit(
                    _SELECT, register[left], register[right], register[if_less], register[otherwise]
                )
            case ops.Element(product, index):
                return self._elements[product][index]
            case ops.RawInput(channel):
                return self.first_input + channel
            case ops.Input(channel):
                limits = self._limits(graph.inputs[channel].limits)
                return self._emit(_CLAMP, self.first_input + channel, *limits, Status.INPUT_CLAMPED)
            case ops.Output(channel, value):
                limits = self._limits(graph.outputs[channel].limits)
                return self._emit(_CLAMP, register[value], *limits, Status.OUTPUT_SATURATED)
            case ops.Feedback(output):
                channel = graph.channel_of(op)
                measured = self.first_input + len(graph.inputs) + channel
                limits = self._limits(graph.outputs[channel].limits)
                return self._emit(_FEEDBACK, measured, *limits, Status.MEASUREMENT_CLAMPED, register[output])
            case ops.Clamp(_, value, span):
                return self._emit(_CLAMP, register[value], *self._limits(span), Status.STATE_SATURATED)
            case ops.Divide(dividend, divisor):
                return self._emit(_DIVIDE, register[dividend], register[divisor])
            case ops.Apply(function, operand):
                number = list(FUNCTIONS).index(function.name)
                return self._emit(_APPLY, register[operand], *map(self._constant, function.domain), number)
            case ops.Table():
                return self._table(node, op)
            case ops.MatrixProduct():
                self._elements[node] = self._product(op)
                return ZERO
            case ops.Blend():
                return self._blend(op)
            case ops.Network():
                raise AssertionError("a network is run as its expansion")
            case _:
                assert_never(op)

    def _limits(self, span: Span) -> tuple[Register, Register]:
        return self._constant(span.low), self._constant(span.high)

    def _dot(self, left: Sequence[Register], right: Sequence[Register]) -> Register:
        if len(left) == 1:
            return self._emit(_MULTIPLY, left[0], right[0])
        return self._emit(_DOT, len(left), *chain(*zip(left, right, strict=True)))

    def _polynomial(self, node: Node, op: ops.Polynomial) -> Register:
        if op.trainable:
            first = self.store(op.coefficients, self.first_column[node])
            coefficients: Sequence[Register] = range(first, first + len(op.terms))
        elif not op.operands:
            return self._constant(sum(op.coefficients))
        else:
            coefficients = list(map(self._constant, op.coefficients))
        if op.terms == ((0,),):
            return self._emit(
                _SCALE, self.register[op.operands[0]], self._constant(op.origins[0]), *coefficients
            )

        if op.terms == ((0,), (1,)) and op.coefficients == (1, -1) and not (any(op.origins) or op.trainable):
            return self._emit(_SCALE, self.register[op.operands[0]], self.register[op.operands[1]], ONE)

        monomials: dict[tuple[int, ...], Register] = {(): ONE}
        for place, (operand, origin) in enumerate(zip(op.operands, op.origins, strict=True)):
            factor = self.register[operand]
            monomials[place,] = (
                self._shared(_SCALE, factor, self._constant(origin), ONE) if origin else factor
            )
        for term in op.terms:
            for degree in range(2, len(term) + 1):
                if term[:degree] not in monomials:
                    factors = monomials[term[: degree - 1]], monomials[term[degree - 1],]
                    monomials[term[:degree]] = self._shared(_MULTIPLY, *factors)
        return self._dot(coefficients, [monomials[term] for term in op.terms])

    def _table(self, node: Node, op: ops.Table) -> Register:
        # The lookups of a table's derivative read its own cells, so that they follow training.
        key = op.name, id(op.cells)
        if op.trainable or key not in self._cells:
            self._cells[key] = self.store(op.cells.ravel().tolist(), self.first_column.get(node))
        axes: list[int] = []
        for operand, axis, knots in zip(op.operands, op.axes, op.cells.shape, strict=True):
            knots_per_unit = self._constant((knots - 1) / axis.width)
            axes += [self.register[operand], self._constant(axis.low), knots_per_unit, knots]
        return self._emit(_TABLE, self._cells[key], len(op.axes), *axes)

    def _blend(self, op: ops.Blend) -> Register:
        centres = self.store(list(chain(*op.centres)))
        inverses = self.store([1 / width for width in chain(*op.widths)])
        operands = map(self.register.__getitem__, op.premises + op.values)
        return self._emit(_BLEND, len(op.premises), len(op.values), centres, inverses, *operands)

    def _product(self, op: ops.MatrixProduct) -> list[Register]:
        if self._lanes == 1 and self._is_stored(op.rows):
            by_column = [self._dense(op.rows, column) for column in op.columns]
            return list(chain(*zip(*by_column, strict=True)))
        if self._lanes == 1 and self._is_stored(op.columns):
            return [register for row in op.rows for register in self._dense(op.columns, row)]
        length = len(op.rows[0])
        height = _rounded_up(len(op.rows), _TILE_ROWS)
        width = _rounded_up(len(op.columns), _TILE_COLUMNS)
        entries: list[Register] = []
        for side, count in ((op.rows, height), (op.columns, width)):
            entries += map(self.register.__getitem__, chain(*side))
            entries += [ZERO] * ((count - len(side)) * length)
        first = self._emit(_PRODUCT, height, width, length, *entries, results=height * width)
        return [
            first + row * width + column for row in range(len(op.rows)) for column in range(len(op.columns))
        ]

    def _is_stored(self, matrix: Sequence[Sequence[Node]]) -> bool:
        entries = (self._graph.nodes[node] for node in chain(*matrix))
        return all(isinstance(op, ops.Parameter) or ops.constant_of(op) is not None for op in entries)

    def _dense(self, matrix: tuple[tuple[Node, ...], ...], vector: Sequence[Node]) -> range:
        height = _rounded_up(len(matrix), BLOCK)
        length = _rounded_up(len(vector), 2)
        if matrix not in self._matrices:
            first = self._matrices[matrix] = self.store([0.0] * (height * length))
            for row, nodes in enumerate(matrix):
                block, lane = divmod(row, BLOCK)
                for column, node in enumerate(nodes):
                    place = first + (block * length + column) * BLOCK + lane
                    self.values[place] = self.values[self.register[node]]
                    if node in self.first_column:
                        self.parameter_registers.append(place)
                        self.parameter_columns.append(self.first_column[node])
        operands = [self.register[node] for node in vector] + [ZERO] * (length - len(vector))
        first = self._emit(_DENSE, height // BLOCK, length, self._matrices[matrix], *operands, results=height)
        return range(first, first + len(matrix))


def _rounded_up(count: int, multiple: int) -> int:
    return count + -count % multiple
