"""Lowering the product of a constant matrix and a vector, with the function that may follow each row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from plant2c.data.record import Floats
from plant2c.fixed import algebra, curves, program
from plant2c.fixed.algebra import Polynomial
from plant2c.fixed.builder import Grid
from plant2c.fixed.cells import most_fraction_bits
from plant2c.fixed.curves import Curve
from plant2c.fixed.encoding import scale_exponent
from plant2c.fixed.functions import needs_plain_table, shared_span
from plant2c.fixed.program import CELL_FORMATS, HIGH_WORD_SHIFT, Activation, Axis
from plant2c.fixed.values import Values
from plant2c.graph import ops
from plant2c.graph.ranges import Interval, hull

# A smaller or sparser matrix is quicker as polynomials, which also get the delta form.
_FEWEST_WEIGHTS = 24
_LEAST_DENSITY = 0.5

# With its own scales for each vector, a matrix keeps more digits, but is stored again for each.
_MOST_COPIES = 2

_FULLEST = 0.98  # of a word, which leaves room for rounding
_SMALLEST_STEP = 1e-200  # for a row of zeros
_HEIGHT_BITS = 30  # of an interpolated word of 16-bit cells, with its sign


def constant_side(nodes: Sequence[ops.Op], op: ops.MatrixProduct) -> Floats | None:
    """The rows, or else the columns, if they are a matrix of constants that suits a loop."""
    for side in (op.rows, op.columns):
        numbers = [[ops.constant_of(nodes[node]) for node in vector] for vector in side]
        if all(number is not None for vector in numbers for number in vector):
            matrix = np.array(numbers, dtype=float)
            is_dense = np.count_nonzero(matrix) >= _LEAST_DENSITY * matrix.size
            return matrix if is_dense and matrix.size >= _FEWEST_WEIGHTS else None
    return None


@dataclass(frozen=True)
class _Rows:
    """Real rows over integer operands: each is offset + weights @ words."""

    operands: tuple[int, ...]
    weights: Floats
    offsets: Floats
    words: Floats
    """A row of the lowest word of each operand, and a row of the highest."""

    def mapped(self, gains: Floats, offsets: Floats) -> "_Rows":
        return replace(self, weights=self.weights * gains[:, None], offsets=self.offsets * gains + offsets)

    def only(self, rows: Sequence[int]) -> "_Rows":
        return replace(self, weights=self.weights[rows], offsets=self.offsets[rows])


@dataclass(frozen=True)
class _Tail:
    """What alone reads a row: function(gain * row + offset)."""

    nodes: tuple[ops.Node, ...]
    """From the row's Element to the Apply."""
    apply: ops.Apply
    gain: float
    offset: float


class Matrices:
    def __init__(self, values: Values) -> None:
        self._values = values
        self._builder = values.builder
        self._bits = values.arithmetic.operand_bits
        self._high_word = values.arithmetic.high_word
        self._accumulator = values.arithmetic.accumulator

    def lower(self, node: ops.Node, op: ops.MatrixProduct) -> dict[ops.Node, Polynomial]:
        """The values of its Element nodes, and of later nodes that the same loop computes."""
        nodes = self._values.graph.nodes
        matrix = constant_side(nodes, op)
        assert matrix is not None
        readers = {
            element.index: n
            for n in self._values.readers[node]
            if isinstance(element := nodes[n], ops.Element)
        }
        indices = np.arange(len(op.rows) * len(op.columns)).reshape(len(op.rows), -1)
        rows_are_constant = all(ops.constant_of(nodes[entry]) is not None for row in op.rows for entry in row)
        vectors = op.columns if rows_are_constant else op.rows
        shared = self._shared_rows(matrix, vectors) if len(vectors) > _MOST_COPIES else None
        found: dict[ops.Node, Polynomial] = {}
        for number, results in enumerate(indices.T if rows_are_constant else indices):
            used = [row for row, index in enumerate(results) if index in readers]
            if used:
                elements = [readers[results[row]] for row in used]
                rows = shared[number] if shared else self._rows(matrix, vectors[number])
                found |= self._product(rows.only(used), elements)
        return found

    def _rows(self, matrix: Floats, vector: Sequence[ops.Node]) -> _Rows:
        words, steps, offsets = zip(*map(self._operand, vector), strict=True)
        weights = matrix * np.array(steps, dtype=float)
        return _Rows(words, weights, matrix @ np.array(offsets, dtype=float), self._words(words))

    def _shared_rows(self, matrix: Floats, vectors: Sequence[Sequence[ops.Node]]) -> list[_Rows]:
        """For each vector. All their operands are put on one grid, so that the weights are stored once."""
        values = self._values
        bounds = {node: values.bounds(node) for vector in vectors for node in vector}
        peak = max(*(each.peak for each in bounds.values()), _SMALLEST_STEP)
        # A word may be up to twice its bounds, for all that the proof can tell.
        grid = Grid(Fraction(0), Fraction(2) ** scale_exponent(Fraction(peak), self._bits - 1))
        placed = {
            node: values.word_on(values.of[node], grid, each, values.numbered("operand"))
            for node, each in bounds.items()
        }
        operands = [tuple(placed[node] for node in vector) for vector in vectors]
        ends = np.array(list(map(self._words, operands)))
        words = np.array([ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)])
        return [_Rows(each, matrix * float(grid.scale), np.zeros(len(matrix)), words) for each in operands]

    def _operand(self, node: ops.Node) -> tuple[int, Fraction, Fraction]:
        """A word that fits a multiplier, with the step and the offset that make it the node's value."""
        values = self._values
        builder = self._builder
        value = values.of[node]
        if (known := algebra.constant_of(value)) is not None:
            return builder.constant(0), Fraction(0), known
        if not algebra.sole_variable(value):
            value = values.computed(value, values.bounds(node), values.numbered("operand")).value
        sole = algebra.sole_variable(value)
        assert sole
        variable = builder.operand(sole[0])
        step = sole[1] * variable.grid.scale
        dropped = max(builder.ranges[variable.node].bits - self._bits, 0)
        lost = step * (2**dropped - 1) / 2  # by the shift, on average
        return builder.shifted(variable.node, dropped), step * 2**dropped, value.get((), Fraction(0)) + lost

    def _product(self, rows: _Rows, elements: Sequence[ops.Node]) -> dict[ops.Node, Polynomial]:
        name = self._values.numbered("product")
        tails = [tail for tail in map(self._tail, elements) if tail]
        if len(tails) == len(elements) and (activated := self._activated(rows, tails, name)):
            return activated
        steps = self._finest_steps(rows)
        shift = self._accumulator - 32
        note = f"{name}: {len(elements)} rows times {len(rows.operands)} operands"
        product = self._add(rows, steps, shift, None, name, note)
        scales = [Fraction(step) * 2**shift for step in steps]
        return {
            element: self._element(product, row, scales[row], Fraction(0))
            for row, element in enumerate(elements)
        }

    def _tail(self, element: ops.Node) -> _Tail | None:
        values = self._values
        kept = {*values.graph.extras, *(line.rest for line in values.graph.lines)}
        chain = [element]
        gain = 1.0
        offset = 0.0
        while len(values.readers[chain[-1]]) == 1 and chain[-1] not in kept:
            (reader,) = values.readers[chain[-1]]
            op = values.graph.nodes[reader]
            chain.append(reader)
            if isinstance(op, ops.Apply):
                return _Tail(tuple(chain), op, gain, offset)
            if not isinstance(op, ops.Polynomial) or len(op.operands) > 1 or not set(op.terms) <= {(), (0,)}:
                break
            slope = sum(value for term, value in zip(op.terms, op.coefficients, strict=True) if term)
            constant = sum(value for term, value in zip(op.terms, op.coefficients, strict=True) if not term)
            gain *= slope
            offset = slope * (offset - op.origins[0]) + constant
        return None

    def _activated(self, rows: _Rows, tails: Sequence[_Tail], name: str) -> dict[ops.Node, Polynomial]:
        """Empty unless one table serves every row."""
        arguments = rows.mapped(np.array([t.gain for t in tails]), np.array([t.offset for t in tails]))
        curve = self._shared_curve(arguments, tails)
        if curve is None:
            return {}
        count = len(tails)
        positions = arguments.mapped(
            np.full(count, float(1 / curve.spacing)), np.full(count, float(-curve.first / curve.spacing))
        )
        step = float(self._finest_steps(positions).max())
        available = -round(math.log2(step))
        form = CELL_FORMATS[curve.cell_bits]
        fitting = available - (self._accumulator - 32)  # a row must fit 32 bits
        fraction_bits = min(fitting, form.fraction_bits, most_fraction_bits(len(curve.cells)))
        if fraction_bits < 1 or available - fraction_bits >= self._accumulator:
            return {}

        dropped = _HEIGHT_BITS - 16 if self._bits == 16 else 0
        activation = Activation(curve.lookup(Axis(0, fraction_bits, len(curve.cells))), dropped)
        note = f"{name}: {tails[0].apply.function.name} of {count} rows times {len(rows.operands)} operands"
        product = self._add(
            positions, np.full(count, step), available - fraction_bits, activation, name, note
        )
        offset = curve.offset + curve.scale * (2**dropped - 1) / 2
        found: dict[ops.Node, Polynomial] = {}
        for row, tail in enumerate(tails):
            found |= {node: {} for node in tail.nodes[:-1]}  # nothing else reads them
            found[tail.nodes[-1]] = self._element(product, row, curve.scale * 2**dropped, offset)
        return found

    def _shared_curve(self, arguments: _Rows, tails: Sequence[_Tail]) -> Curve | None:
        function = tails[0].apply.function
        low, high = self._extremes(arguments)
        reach = Interval(
            float((arguments.offsets + low.sum(1)).min()), float((arguments.offsets + high.sum(1)).max())
        )
        span = hull(self._values.ranges[tail.apply.operand] for tail in tails).within(reach)
        is_shared = all(tail.apply.function is function for tail in tails)
        if not (is_shared and span.width and needs_plain_table(function, span)):
            return None
        span = shared_span(self._values, function, span)
        pieces = curves.pieces(function, span, self._values.arithmetic.function_cell_bits)
        return pieces[0] if len(pieces) == 1 else None

    def _words(self, operands: Sequence[int]) -> Floats:
        """The lowest and the highest word of each operand."""
        return np.array([self._builder.ranges[node] for node in operands], dtype=float).T

    def _extremes(self, rows: _Rows) -> tuple[Floats, Floats]:
        """Of each product."""
        at_lowest, at_highest = (rows.weights * words for words in rows.words)
        return np.minimum(at_lowest, at_highest), np.maximum(at_lowest, at_highest)

    @property
    def _weight_gain(self) -> float:
        return 2.0**HIGH_WORD_SHIFT if self._high_word else 1.0

    def _finest_steps(self, rows: _Rows) -> Floats:
        """For each row, the least power of two in which its partial sums and its weights fit their words."""
        low, high = self._extremes(rows)
        below = -np.minimum(low, 0).sum(axis=1) - np.minimum(rows.offsets, 0)
        above = np.maximum(high, 0).sum(axis=1) + np.maximum(rows.offsets, 0)
        # Rounding moves each weight by up to a half, and the bias by as much again to make up for it.
        rounding = np.abs(rows.words).max(axis=0).sum() / self._weight_gain
        room = max(_FULLEST * 2.0 ** (self._accumulator - 1) - rounding, 1)
        for_sums = np.maximum(below, above) / room
        for_weights = (
            np.abs(rows.weights).max(axis=1) * self._weight_gain / (_FULLEST * 2 ** (self._bits - 1))
        )
        return 2 ** np.ceil(np.log2(np.maximum(for_sums, for_weights).clip(min=_SMALLEST_STEP)))

    def _add(
        self, rows: _Rows, steps: Floats, shift: int, activation: Activation | None, name: str, note: str
    ) -> int:
        exact = rows.weights / steps[:, None]
        weights = np.rint(exact * self._weight_gain)
        # Each bias makes up for the rounding of its weights, at the middle of the operands' ranges.
        biases = rows.offsets / steps + (exact - weights / self._weight_gain) @ rows.words.mean(axis=0)
        if self._high_word:  # each product is rounded down
            biases += len(rows.operands) / 2
        product = program.MatrixProduct(
            rows.operands,
            tuple(weights.astype(np.int64).ravel().tolist()),
            tuple(round(bias) + (1 << shift >> 1) for bias in biases.tolist()),
            shift,
            self._bits,
            self._high_word,
            activation,
            name=name,
            note=note,
        )
        return self._builder.add(product)

    def _element(self, product: int, row: int, scale: Fraction, offset: Fraction) -> Polynomial:
        name = self._builder.nodes[product].name
        element = self._builder.add(program.Element(product, row, name=f"{name}_row{row}"))
        self._builder.define(element, Grid(Fraction(0), scale), f"{name}[{row}]")
        return algebra.combined([((), offset), ((element,), Fraction(1))])
