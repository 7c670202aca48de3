"""The proof that a step cannot overflow, by induction over time.

Suppose that every word of the state lies in its line's range. Intervals then show that, for any input and
measurement words, every operand, product and partial sum fits its accumulator, and that what enters each
line lies in its range again. `init_at` starts the induction, since what it stores depends on no state.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, assert_never

import numpy as np

from plant2c.errors import CheckError
from plant2c.fixed.encoding import missing_word
from plant2c.fixed.network_slopes import largest_slope
from plant2c.fixed.networks import passed_on, sum_bounds
from plant2c.fixed.program import (
    CELL_FORMATS,
    HIGH_WORD_SHIFT,
    MANTISSA_BITS,
    Clamp,
    Divide,
    Element,
    Feedback,
    Lookup,
    MatrixProduct,
    Mean,
    Network,
    Normalise,
    Op,
    Past,
    Program,
    Read,
    Remainder,
    Select,
    Sum,
    operands,
)


class ProofError(CheckError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"the overflow proof failed: {reason}")


class Range(NamedTuple):
    low: int
    high: int

    @classmethod
    def of_word(cls, bits: int) -> "Range":
        return cls(-(1 << (bits - 1)), (1 << (bits - 1)) - 1)

    @property
    def bits(self) -> int:
        """The width of the narrowest signed word that holds it."""
        return max(self.high, ~self.low, 0).bit_length() + 1

    @property
    def peak(self) -> int:
        return max(self.high, -self.low)

    def covers(self, other: "Range") -> bool:
        return self.low <= other.low and other.high <= self.high


def hull(ranges: Iterable[Range]) -> Range:
    lows, highs = zip(*ranges, strict=True)
    return Range(min(lows), max(highs))


def _product_range(first: Range, second: Range, shift: int) -> Range:
    corners = [a * b >> shift for a in first for b in second]
    return Range(min(corners), max(corners))


def sum_range(op: Sum, ranges: Sequence[Range], name: str = "") -> Range:
    """The range of a sum, given those of earlier nodes. Raises ProofError if it could overflow."""
    name = name or op.name

    def require_fit(what: str, values: Range) -> None:
        if values.bits > op.accumulator:
            raise ProofError(f"{what} of {name!r} needs {values.bits} bits, and has {op.accumulator}")

    if op.shift >= op.accumulator or (op.high_word and op.accumulator != HIGH_WORD_SHIFT):
        raise ProofError(f"{name!r} has a shift that its accumulator does not allow")
    parts = [Range(op.bias, op.bias)]
    for term in op.terms:
        if isinstance(term.weight, Sum):
            if (term.weight.accumulator, term.weight.high_word) != (op.accumulator, op.high_word):
                raise ProofError(f"the brackets of {name!r} differ in their arithmetic")
            weight = sum_range(term.weight, ranges, name)
        else:
            weight = Range(term.weight, term.weight)
        require_fit("a weight", weight)
        require_fit("an operand", ranges[term.node])
        if term.shift:
            if op.high_word or op.accumulator != 32:
                raise ProofError(f"{name!r} has a wide product that its accumulator does not allow")
            # The C multiplies the operand by the weight's upper and lower bits in turn.
            upper = Range(weight.low >> term.shift, weight.high >> term.shift)
            lower = Range(0, (1 << term.shift) - 1)
            for half in (upper, lower):
                require_fit("half of a wide product", _product_range(half, ranges[term.node], 0))
        dropped = HIGH_WORD_SHIFT if op.high_word else term.shift
        parts.append(_product_range(weight, ranges[term.node], dropped))
    # This bounds the sum of any subset, so the C may add the terms in any order.
    lowest = sum(min(part.low, 0) for part in parts)
    highest = sum(max(part.high, 0) for part in parts)
    require_fit("a partial sum", Range(lowest, highest))
    return Range(sum(part.low for part in parts) >> op.shift, sum(part.high for part in parts) >> op.shift)


def _lookup_range(op: Lookup, ranges: Sequence[Range]) -> Range:
    """Within a format's limits heights differ by under 2**30, and so does any share of a difference."""
    cells = op.cells
    limits = CELL_FORMATS[op.cell_bits]
    if (
        len(cells) != math.prod(axis.knots for axis in op.axes)
        or min(cells) < 0
        or max(cells) > limits.largest
    ):
        raise ProofError(f"the cells of {op.name!r} do not fit its shape and its width")
    for axis in op.axes:
        inside = Range(0, axis.last_position)
        if inside.bits > 32:
            raise ProofError(f"a position in {op.name!r} has too many bits")
        if not inside.covers(ranges[axis.position]):
            raise ProofError(f"{op.name!r} can be read outside its cells")
    # The early shift rounds a fall downwards, so each later axis can end that much below both neighbours.
    slack = (len(op.axes) - 1) * ((1 << limits.early_shift) - 1)
    return Range(min(cells) * limits.gain - slack, max(cells) * limits.gain)


def _mean_range(op: Mean, ranges: Sequence[Range]) -> Range:
    """The largest strength is exactly 2**20, so 64 bits hold the sums and the divisor is not 0."""
    premises = [ranges[node] for node in op.premises] * len(op.values)
    if not len(op.centres) == len(op.gains) == len(premises):
        raise ProofError(f"the rules of {op.name!r} do not match its premises")
    for values, centre, gain in zip(premises, op.centres, op.gains, strict=True):
        offset = Range(values.low - centre, values.high - centre)
        words = values, offset, Range(centre, centre), Range(gain, gain)
        if max(word.bits for word in words) > 32:
            raise ProofError(f"a distance in {op.name!r} does not fit 32 bits")
    mean = hull(ranges[node] for node in op.values)
    if mean.bits > 32:
        raise ProofError(f"a value in {op.name!r} needs {mean.bits} bits, and has 32")
    return mean


def _network_range(op: Network, ranges: Sequence[Range]) -> Range:
    """Of its results. Two squares of words that are not negative always fit an accumulator."""
    low, high = np.array([ranges[node] for node in op.operands], dtype=object).T
    given = low, high
    for number, layer in enumerate(op.layers, start=1):
        sums, reach = sum_bounds(layer, given)
        words = Range(min(given[0].min(), *layer.weights), max(given[1].max(), *layer.weights))
        if words.bits > op.bits or Range(0, reach.max()).bits > 2 * op.bits or layer.shift >= 2 * op.bits:
            raise ProofError(
                f"layer {number} of {op.name!r} does not fit {op.bits}-bit words and their accumulator"
            )
        given = passed_on(layer, sums)
        if number < len(op.layers) and Range(0, sums[1].max() >> layer.shift).bits > op.bits:
            raise ProofError(f"layer {number} of {op.name!r} gives more than {op.bits} bits")
    result = Range(sums[0].min() >> layer.shift, sums[1].max() >> layer.shift)
    if result.bits > 32:
        raise ProofError(f"an output of {op.name!r} needs {result.bits} bits, and has 32")
    if not op.slope_shifts:
        return result
    peak = largest_slope(op.layers, len(op.operands), op.slope_shifts)
    if peak is None:
        raise ProofError(f"the slopes of {op.name!r} do not fit 32-bit words and their accumulator")
    return hull([result, Range(-peak, peak)])


def _row_range(op: MatrixProduct, index: int, ranges: Sequence[Range]) -> Range:
    row = sum_range(op.row(index), ranges)
    if row.bits > 32:
        raise ProofError(f"a row of {op.name!r} needs {row.bits} bits, and has 32")
    if not op.activation:
        return row
    table = op.activation.table
    heights = _lookup_range(table, [Range(0, table.axes[0].last_position)])
    return Range(heights.low >> op.activation.shift, heights.high >> op.activation.shift)


def _matrix_range(op: MatrixProduct, ranges: Sequence[Range]) -> Range:
    words = hull([Range(min(op.weights), max(op.weights)), *(ranges[node] for node in op.operands)])
    if words.bits > op.bits:
        raise ProofError(f"a weight or an operand of {op.name!r} needs {words.bits} bits, and has {op.bits}")
    return hull(_row_range(op, index, ranges) for index in range(len(op.biases)))


def _select_range(op: Select, ranges: Sequence[Range]) -> Range:
    test = ranges[op.test]
    if not test.low < op.threshold <= test.high:
        raise ProofError(f"the threshold of {op.name!r} is outside the range of what it tests")
    # A branch that is the tested value itself is taken only on its own side of the threshold.
    below = Range(test.low, op.threshold - 1) if op.below == op.test else ranges[op.below]
    otherwise = Range(op.threshold, test.high) if op.otherwise == op.test else ranges[op.otherwise]
    return hull([below, otherwise])


def _quotient_range(op: Divide, ranges: Sequence[Range]) -> Range:
    """On each side of zero, a quotient is monotonic in both of its operands."""
    numerator = ranges[op.numerator]
    divisor = ranges[op.divisor]
    # The most negative numerator is ruled out, since dividing it by -1 would overflow.
    if Range(0, numerator.peak).bits > op.bits or divisor.bits > 32:
        raise ProofError(f"the operands of {op.name!r} do not fit a division of {op.bits} bits by 32")
    divisors = [end for end in (*divisor, -1, 1) if end != 0 and divisor.low <= end <= divisor.high]
    quotients = [0] if divisor.low <= 0 <= divisor.high else []
    for top in numerator:
        for bottom in divisors:
            size = (abs(top) + abs(bottom) // 2) // abs(bottom)
            quotients.append(size if top * bottom > 0 else -size)
    return Range(min(quotients), max(quotients))


def _normalised_range(op: Normalise, ranges: Sequence[Range]) -> Range:
    value = ranges[op.value]
    if value.low < 0 or value.bits > 32:
        raise ProofError(f"what {op.name!r} normalises can be negative, or does not fit 32 bits")
    if op.part == "exponent":
        return Range(value.low.bit_length(), value.high.bit_length())
    return Range(0, (1 << MANTISSA_BITS) - 1)


def _clamp_range(op: Clamp) -> Range:
    limits = Range(op.limits.low, op.limits.high)
    inner = op.familiar or op.limits
    if not limits.low <= inner.low <= inner.high <= limits.high or limits.bits > 64:
        raise ProofError(f"the limits of {op.name!r} are not a range")
    return limits


def node_range(
    op: Op, nodes: Sequence[Op], ranges: Sequence[Range], lines: Sequence[Range], signal_bits: int
) -> Range:
    """Given the earlier nodes and their ranges. Raises ProofError if the operation could overflow."""
    match op:
        case Read():
            return Range.of_word(signal_bits)
        case Past():
            return lines[op.line]
        case Sum():
            return sum_range(op, ranges)
        case Lookup():
            return _lookup_range(op, ranges)
        case Mean():
            return _mean_range(op, ranges)
        case Network():
            return _network_range(op, ranges)
        case MatrixProduct():
            return _matrix_range(op, ranges)
        case Element():
            vector = nodes[op.vector]
            if isinstance(vector, MatrixProduct):
                return _row_range(vector, op.index, ranges)
            return ranges[op.vector]
        case Select():
            return _select_range(op, ranges)
        case Divide():
            return _quotient_range(op, ranges)
        case Normalise():
            return _normalised_range(op, ranges)
        case Remainder():
            return Range.of_word(op.bits)
        case Clamp():
            return _clamp_range(op)
        case Feedback():
            return hull([ranges[op.own], ranges[op.measured]])
        case _:
            assert_never(op)


def prove(program: Program) -> list[Range]:
    """The range of every node. Raises ProofError unless the program is free of overflow."""
    lines = [Range(line.low, line.high) for line in program.lines]
    ranges: list[Range] = []
    needs_state: list[bool] = []  # when observing
    needs_measurement: list[bool] = []  # in free run
    for op in program.nodes:
        ranges.append(node_range(op, program.nodes, ranges, lines, program.signal_bits))
        observing = [op.measured] if isinstance(op, Feedback) else operands(op)
        free = [op.own] if isinstance(op, Feedback) else operands(op)
        needs_state.append(isinstance(op, Past) or any(needs_state[node] for node in observing))
        is_measurement = isinstance(op, Read) and op.source == "y_measured"
        if is_measurement and isinstance(op, Read) and program.results[op.channel] >= len(ranges):
            raise ProofError("a measurement is read before the prediction that it is screened by")
        needs_measurement.append(is_measurement or any(needs_measurement[node] for node in free))

    for line, declared in zip(program.lines, lines, strict=True):
        if declared.bits > line.bits:
            raise ProofError(f"the line {line.name!r} needs {declared.bits} bits, and has {line.bits}")
        if not (declared.covers(ranges[line.source]) and declared.covers(ranges[line.rest])):
            raise ProofError(f"what enters the line {line.name!r} can leave its range")
        if needs_state[line.rest] or needs_measurement[line.source]:
            raise ProofError(f"the line {line.name!r} can be given an undefined value")
    for port, node in zip(program.outputs, program.results, strict=True):
        declared = Range(port.low, port.high)
        if (
            declared.bits > program.signal_bits
            or not declared.covers(ranges[node])
            or needs_measurement[node]
        ):
            raise ProofError(f"the output {port.name!r} can leave its range")
    for port in (*program.inputs, *program.outputs):
        if port.low <= missing_word(program.signal_bits):
            raise ProofError(f"the range of {port.name!r} includes the word for a missing signal")
    return ranges
