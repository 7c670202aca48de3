"""Rounding a table's cells."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from plant2c.data.signals import Span
from plant2c.fixed.builder import TWO
from plant2c.fixed.encoding import floor_log2
from plant2c.fixed.program import CellFormat
from plant2c.graph import ops


def knot_spacing(axis: Span, knots: int) -> Fraction:
    return (Fraction(axis.high) - Fraction(axis.low)) / (knots - 1)


@dataclass(frozen=True)
class Cells:
    """An interpolated word stands for offset + word * unit * 2**exponent."""

    words: tuple[int, ...]
    offset: Fraction
    unit: Fraction
    exponent: int

    @classmethod
    def of(cls, graph: ops.Graph, node: ops.Node, table: ops.Table, form: CellFormat) -> "Cells":
        """In the units of whatever reads the table, so that a shift and an addition take the place of a
        product.
        """
        spacings = [
            knot_spacing(axis, knots)
            for reader in graph.nodes
            if isinstance(reader, ops.Table)
            for operand, axis, knots in zip(reader.operands, reader.axes, reader.cells.shape, strict=True)
            if operand == node
        ]
        unit, lowest = spacings[0] if spacings else Fraction(1), float(table.cells.min())
        height = Fraction(float(np.ptp(table.cells))) / unit
        exponent = -floor_log2(form.largest * form.gain / height) if height else -100
        exponent = max(exponent, -form.most_fraction_bits) if spacings else exponent
        step = unit * TWO**exponent
        words = np.rint((table.cells.ravel() - lowest) / float(step * form.gain)).astype(np.int64)
        # Interpolating along each axis rounds down by half a step, on average.
        return cls(tuple(words.tolist()), Fraction(lowest) + step * table.cells.ndim / 2, unit, exponent)
