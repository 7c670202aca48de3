"""The integer graph as ONNX with the C's bits.

It computes in int64, and keeps to operators that onnxruntime gets exactly right there: MatMul adds up, Mod
and Div shift, and Where compares.
"""

from collections.abc import Mapping
from typing import Any, assert_never

import numpy as np
import onnx

from plant2c.emit.onnx_screening import Screening
from plant2c.emit.onnx_sheet import Sheet, Tensor
from plant2c.fixed import program as ops
from plant2c.fixed.interpreter import Interpreter
from plant2c.fixed.program import CELL_FORMATS, DECAY, HIGH_WORD_SHIFT, MANTISSA_BITS, Program
from plant2c.graph.layers import lengths, paired

_WORDS = {16: np.int16, 32: np.int32, 64: np.int64}
_LONGEST_SHIFT = 62  # 2**63 is no int64
_POWERS_OF_TWO = 1 << np.arange(32)


def integer_model(program: Program, name: str, facts: Mapping[str, Any]) -> onnx.ModelProto:
    sheet = _IntegerSheet(np.int64, [line.depth for line in program.lines])
    given = {source: sheet.cast(source, np.int64) for source in ("u", "y_measured", "state")}
    screening = Screening(sheet, program, given["u"], given["y_measured"], given["state"])
    values: list[Tensor] = []
    is_measured: dict[int, Tensor] = {}  # for each node that needs a measurement, whether that is believed
    for node, op in enumerate(program.nodes):
        sources = [operand for operand in ops.operands(op) if operand in is_measured]
        if sources and not isinstance(op, ops.Feedback):
            is_measured[node] = is_measured[sources[0]]
        match op:
            case ops.Read("u", channel):
                value = screening.inputs[channel]
            case ops.Read(source, channel):
                is_measured[node] = screening.screen(channel, values[program.results[channel]])
                value = sheet.column(given[source], channel)
            case ops.Past(line, lag):
                value = sheet.past(given["state"], line, lag)
            case ops.Sum():
                value = sheet.sum(op, values)
            case ops.Lookup():
                value = sheet.lookup(op, values)
            case ops.Mean():
                value = sheet.mean(op, values)
            case ops.Network():
                value = sheet.network(op, values)
            case ops.MatrixProduct():
                value = sheet.matrix_product(op, values)
            case ops.Element(vector, index):
                value = sheet.column(values[vector], index)
            case ops.Select(test, threshold, below, otherwise):
                is_below = sheet.op("Less", values[test], threshold)
                value = sheet.op("Where", is_below, values[below], values[otherwise])
            case ops.Divide(numerator, divisor):
                value = sheet.quotient(values[numerator], values[divisor])
            case ops.Normalise(source, "exponent"):
                value = sheet.exponent(values[source])
            case ops.Normalise(source):
                value = sheet.mantissa(values[source])
            case ops.Remainder(source, bits):
                value = sheet.op("Sub", sheet.op("Mod", values[source], 1 << bits), 1 << (bits - 1))
            case ops.Clamp(source, limits):
                value = sheet.least(sheet.greatest(values[source], limits.low), limits.high)
            case ops.Feedback(own, measured):
                value = sheet.op("Where", is_measured[measured], values[measured], values[own])
            case _:
                assert_never(op)
        values.append(value)

    signal = _WORDS[program.signal_bits]
    stored = _WORDS[max([program.signal_bits, *(line.bits for line in program.lines)])]
    y = sheet.cast(sheet.joined([values[node] for node in program.results]), signal)
    columns = screening.state
    if program.lines:
        columns.insert(0, sheet.advanced(given["state"], [values[line.source] for line in program.lines]))
    state = sheet.cast(sheet.joined(columns), stored)
    initial = np.array(Interpreter(program).state, stored)
    return sheet.model(name, y, state, (len(program.inputs), len(program.outputs)), signal, initial, facts)


class _IntegerSheet(Sheet):
    def least(self, a: Tensor, b: Tensor | int) -> Tensor:
        return self.op("Where", self.op("Less", a, b), a, b)

    def greatest(self, a: Tensor, b: Tensor | int) -> Tensor:
        return self.op("Where", self.op("Less", a, b), b, a)

    def floored(self, value: Tensor, divisor: Tensor | int) -> Tensor:
        """Div alone would round towards zero."""
        return self.op("Div", self.op("Sub", value, self.op("Mod", value, divisor)), divisor)

    def shifted(self, value: Tensor, bits: int) -> Tensor:
        if bits > _LONGEST_SHIFT:
            return self.shifted(self.shifted(value, _LONGEST_SHIFT), bits - _LONGEST_SHIFT)
        return self.floored(value, 1 << bits) if bits else value

    def added_up(self, rows: Tensor, count: int) -> Tensor:
        return self.op("MatMul", rows, np.ones((count, 1)))

    def sum(self, op: ops.Sum, values: list[Tensor]) -> Tensor:
        narrow = [term for term in op.terms if not term.shift]
        plain = [(term.weight, values[term.node]) for term in narrow if isinstance(term.weight, int)]
        products = [
            self.op("Mul", self.sum(term.weight, values), values[term.node])
            for term in narrow
            if isinstance(term.weight, ops.Sum)
        ]
        for term in op.terms:
            if term.shift:
                weight = self.sum(term.weight, values) if isinstance(term.weight, ops.Sum) else term.weight
                products.append(self.shifted(self.op("Mul", values[term.node], weight), term.shift))
        if plain:
            products.append(
                self.op(
                    "Mul", self.joined([operand for _, operand in plain]), [weight for weight, _ in plain]
                )
            )
        dropped = HIGH_WORD_SHIFT if op.high_word else 0
        total = self.shifted(self.joined(products), dropped) if products else self.zero
        total = self.added_up(total, len(op.terms)) if len(op.terms) > 1 else total
        return self.shifted(self.op("Add", total, op.bias) if op.bias else total, op.shift)

    def matrix_product(self, op: ops.MatrixProduct, values: list[Tensor]) -> Tensor:
        vector = self.joined([values[node] for node in op.operands])
        rows = len(op.biases)
        columns = len(op.operands)
        matrix = np.reshape(op.weights, (rows, columns))
        if op.high_word:  # each product is shifted before it is added
            products = self.op("Mul", self.shaped(vector, 1, columns), matrix)
            sums = self.shaped(self.added_up(self.shifted(products, HIGH_WORD_SHIFT), columns), rows)
        else:
            sums = self.op("MatMul", vector, matrix.T)
        sums = self.shifted(self.op("Add", sums, op.biases), op.shift)
        if not op.activation:
            return sums
        table = op.activation.table
        positions = self.least(self.greatest(sums, 0), table.axes[0].last_position)
        return self.shifted(self.lookup(table, [positions], rows), op.activation.shift)

    def quotient(self, numerator: Tensor, divisor: Tensor) -> Tensor:
        """Div rounds towards zero. Twice the remainder tells whether to go one further, and cannot wrap."""
        is_zero = self.op("Equal", divisor, 0)
        numerator = self.op("Where", is_zero, 0, numerator)
        divisor = self.op("Where", is_zero, 1, divisor)
        truncated = self.op("Div", numerator, divisor)
        remainder = self.op("Sub", numerator, self.op("Mul", truncated, divisor))
        return self.op("Add", truncated, self.op("Div", self.op("Mul", remainder, 2), divisor))

    def exponent(self, value: Tensor) -> Tensor:
        """A value's length in bits is how many powers of two it reaches."""
        reached = self.op("Where", self.op("Less", value, _POWERS_OF_TWO), 0, 1)
        return self.added_up(reached, len(_POWERS_OF_TWO))

    def mantissa(self, value: Tensor) -> Tensor:
        gain = self.op("Gather", _POWERS_OF_TWO[::-1], self.exponent(value))
        return self.op("Mod", self.op("Mul", value, gain), 1 << MANTISSA_BITS)

    def lookup(self, op: ops.Lookup, values: list[Tensor], points: int = 1) -> Tensor:
        """A table of one axis can be read at several points at once."""
        form = CELL_FORMATS[op.cell_bits]
        corners = self.zero
        fractions = []
        for axis in op.axes:
            position = values[axis.position]
            unit = 1 << axis.fraction_bits
            fractions.append(
                self.op("Div", self.op("Mul", self.op("Mod", position, unit), 1 << form.fraction_bits), unit)
            )
            lower = self.op("Add", self.op("Mul", corners, axis.knots), self.op("Div", position, unit))
            corners = self.joined([lower, self.op("Add", lower, 1)])
        heights = self.op("Mul", self.op("Gather", op.cells, corners), form.gain)
        for number, fraction in reversed(list(enumerate(fractions))):
            half = points << number
            low = self.sliced(heights, 0, half)
            high = self.sliced(heights, half, 2 * half)
            rise = self.op("Mul", self.shifted(self.op("Sub", high, low), form.early_shift), fraction)
            heights = self.op("Add", low, self.shifted(rise, form.fraction_bits - form.early_shift))
        return heights

    def mean(self, op: ops.Mean, values: list[Tensor]) -> Tensor:
        rules = len(op.values)
        count = len(op.premises)
        premises = self.shaped(self.joined([values[node] for node in op.premises]), 1, count)
        offsets = self.op("Sub", premises, np.reshape(op.centres, (rules, count)))
        steps = self.shifted(self.op("Mul", offsets, np.reshape(op.gains, (rules, count))), HIGH_WORD_SHIFT)
        squares = self.shifted(self.op("Mul", steps, steps), ops.DISTANCE_BITS)
        distances = self.shaped(self.added_up(squares, count), rules)
        nearest = self.column(distances, 0)
        for rule in range(1, rules):
            nearest = self.least(nearest, self.column(distances, rule))
        beyond = self.op("Sub", distances, nearest)
        fraction = self.op("Mod", beyond, 1 << ops.DISTANCE_BITS)
        strengths = self.zero
        for coefficient in DECAY:
            product = self.shifted(self.op("Mul", strengths, fraction), ops.DISTANCE_BITS + 1)
            strengths = self.op("Add", product, coefficient)
        halvings = self.least(self.op("Div", beyond, 1 << ops.DISTANCE_BITS), ops.MOST_HALVINGS)
        strengths = self.op("Div", strengths, self.op("Gather", _POWERS_OF_TWO[ops.DECAY_SHIFT :], halvings))
        total = self.added_up(strengths, rules)
        weighted = self.added_up(
            self.op("Mul", strengths, self.joined([values[node] for node in op.values])), rules
        )
        return self.floored(self.op("Add", weighted, self.op("Div", total, 2)), total)

    def network(self, op: ops.Network, values: list[Tensor]) -> Tensor:
        words = self.joined([values[node] for node in op.operands])
        count = len(op.operands)
        for number, (layer, size) in enumerate(
            zip(op.layers, lengths(op.layers, count), strict=True), start=1
        ):
            # Place 0 is the padding's zero.
            windows = self.picked(self.joined([self.zero, words]), layer.windows(np.arange(1, count + 1)))
            sums = self.shifted(
                self.op("Add", self.op("MatMul", windows, layer.matrix.T), layer.biases), layer.shift
            )
            width = len(layer.biases)
            words = self.shaped(sums, size.summed * width)
            count = size.kept * width
            words = self.greatest(words, 0) if number < len(op.layers) else words
            if layer.pooled:
                places = paired(np.arange(1, size.summed * width + 1).reshape(-1, width))
                early, late = (
                    self.picked(self.joined([self.zero, words]), side.reshape(-1, layer.pooled))
                    for side in places
                )
                magnitudes = (
                    self.added_up(self.op("Mul", side, side), layer.pooled) for side in (early, late)
                )
                words = self.shaped(self.op("Where", self.op("Less", *magnitudes), late, early), count)
        return words
