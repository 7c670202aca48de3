"""Lowering a division.

A divisor near zero gives a quotient of any size, and a word that held them all would have no digits left for
the usual ones. So a quotient saturates, with a flag, at the size that the largest dividend gives when the
divisor is a fixed share of its own largest.
"""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from plant2c.fixed import algebra
from plant2c.fixed.algebra import Polynomial
from plant2c.fixed.builder import TWO, Grid
from plant2c.fixed.program import Divide, Select, Sum, Term
from plant2c.fixed.proof import Range
from plant2c.fixed.selects import Selects
from plant2c.fixed.values import Values, Word
from plant2c.graph import ops

_DIVIDEND_BITS = 31  # before it is widened
_QUOTIENT_BITS = 31


@dataclass(frozen=True)
class _Widths:
    dividend: Literal[32, 64]
    divisor: int
    headroom: int
    """The quotient saturates at 2**headroom times the largest dividend over the largest divisor."""


# By the width of a multiplier's operands. Either way a usual quotient keeps over half of that width.
_WIDTHS = {16: _Widths(32, 17, 6), 32: _Widths(64, 31, 12)}


def lower_quotient(values: Values, selects: Selects, node: ops.Node, op: ops.Divide) -> Polynomial:
    builder = values.builder
    if (known := algebra.constant_of(values.of[op.divisor])) is not None:
        return algebra.product(1 / known if known else known, [values.of[op.dividend]])
    if not values.bounds(op.dividend, node).peak or not values.bounds(op.divisor, node).peak:
        return {}

    widths = _WIDTHS[values.arithmetic.operand_bits]
    name = values.numbered("quotient")
    dividend = _operand(values, node, op.dividend, _DIVIDEND_BITS, f"{name}_dividend")
    divisor = _operand(values, node, op.divisor, widths.divisor, f"{name}_divisor")
    divisors = builder.ranges[divisor.node]
    if divisors.low <= 0 <= divisors.high:
        _flag_zero(values, selects, node, divisor.node, name)

    least_divisor = max(divisors.low, -divisors.high, divisors.peak >> widths.headroom, 1)
    peak = builder.ranges[dividend.node].peak
    room = min(widths.dividend, _QUOTIENT_BITS + least_divisor.bit_length() - 1) - 1
    shift = max(room - peak.bit_length(), 0)
    widened = _shifted_up(values, dividend.node, shift, f"{name}_widened")
    unit = dividend.factor / divisor.factor
    note = f"{name} = {values.factor_of(op.dividend)} / {values.factor_of(op.divisor)}"
    if unit != 1:
        note += f", in units of {float(unit):.6g}"
    quotient = builder.add(Divide(widened, divisor.node, widths.dividend, name=name, note=note))

    largest = (peak << shift) // least_divisor + 1
    proved = builder.ranges[quotient]
    limits = Range(max(proved.low, -largest), min(proved.high, largest))
    note = "A divisor near zero makes the quotient saturate."
    quotient = selects.guard(node, quotient, limits, f"{name}_limited", note)
    grid = Grid(Fraction(0), dividend.scale / divisor.scale / TWO**shift)
    values.variables[node] = builder.define(quotient, grid, name)
    return {(quotient,): unit}


def _operand(values: Values, node: ops.Node, operand: ops.Node, bits: int, name: str) -> Word:
    """With a clamp, if the proof could not otherwise see its width, or how far it stays from zero."""
    builder = values.builder
    if known := algebra.constant_of(values.of[operand]):
        return Word(builder.constant(1 if known > 0 else -1), Fraction(1), abs(known))
    bounds = values.bounds(operand, node)
    word = values.word_from_zero(values.of[operand], bounds, bits, name)
    true = word.covering(bounds)
    if bounds.low > 0:
        true = Range(max(true.low, 1), true.high)
    if bounds.high < 0:
        true = Range(true.low, min(true.high, -1))
    proved = builder.ranges[word.node]
    seems_nearer_zero = 2 * proved.low < true.low >= 0 or 2 * proved.high > true.high <= 0
    if proved.bits <= true.bits + 1 and not seems_nearer_zero:
        return word
    return Word(values.narrowed(word.node, true, f"{name}_limited"), word.scale, word.factor)


def _shifted_up(values: Values, word: int, shift: int, name: str) -> int:
    words = values.builder.ranges[word]
    if words.low == words.high:
        return values.builder.constant(words.low << shift)
    if not shift:
        return word
    return values.builder.add_narrowest(Sum(0, (Term(1 << shift, word),), 0, 64, name=name))


def _flag_zero(values: Values, selects: Selects, node: ops.Node, divisor: int, name: str) -> None:
    """The quotient is then 0, which no limit on it would notice."""
    builder = values.builder
    divisors = builder.ranges[divisor]
    note = "A divisor of zero gives a quotient of zero."
    if divisors.low < 0:
        divisor = builder.add(Select(divisor, 0, builder.constant(1), divisor, name=f"{name}_positive"))
    selects.guard(node, divisor, Range(1, max(divisors.high, 1)), f"{name}_nonzero", note)
