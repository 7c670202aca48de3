"""Rounding a table's cells."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from plant2c.data.signals import Span
from plant2c.fixed.builder import TWO
from plant2c.fixed.encoding import floor_log2
from plant2c.fixed.program import CellFormat
from plant2c.graph import ops

_POSITION_BITS = 30  # so that a position, and the sum that makes it, fit 32 bits
_FLAT_EXPONENT = -100  # any scale suits a table whose cells are all equal


def knot_spacing(axis: Span, knots: int) -> Fraction:
    return (Fraction(axis.high) - Fraction(axis.low)) / (knots - 1)


def most_fraction_bits(knots: int) -> int:
    return _POSITION_BITS - knots.bit_length()


@dataclass(frozen=True)
class Cells:
    """An interpolated word stands for offset + word * unit * 2**exponent."""

    words: tuple[int, ...]
    offset: Fraction
    unit: Fraction
    exponent: int

    @classmethod
    def of(cls, graph: ops.Graph, node: ops.Node, table: ops.Table, form: CellFormat) -> "Cells":
        """In the units of the table's reader, so that a shift and an addition replace a product."""
        readers = [
            (axis, knots)
            for reader in graph.nodes
            if isinstance(reader, ops.Table)
            for operand, axis, knots in zip(reader.operands, reader.axes, reader.cells.shape, strict=True)
            if operand == node
        ]
        unit = knot_spacing(*readers[0]) if readers else Fraction(1)
        lowest = float(table.cells.min())
        height = Fraction(float(np.ptp(table.cells))) / unit
        exponent = -floor_log2(form.largest * form.gain / height) if height else _FLAT_EXPONENT
        exponent = max([exponent, *(-most_fraction_bits(knots) for _, knots in readers)])
        step = unit * TWO**exponent
        words = np.rint((table.cells.ravel() - lowest) / float(step * form.gain)).astype(np.int64)
        # What rounding down takes, on average. An early shift loses nothing on the first axis.
        if form.early_shift:
            loss = Fraction((table.cells.ndim - 1) << form.early_shift, 4)
        else:
            loss = Fraction(table.cells.ndim, 2)
        return cls(tuple(words.tolist()), Fraction(lowest) + step * loss, unit, exponent)
