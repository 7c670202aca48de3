"""Sampling a function for linear interpolation, as finely as its curvature demands.

Between knots h apart, the chord is within h**2 / 8 times the curvature of the function.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

import numpy as np

from plant2c.data.record import Floats
from plant2c.errors import CheckError
from plant2c.fixed.builder import TWO
from plant2c.fixed.encoding import floor_log2
from plant2c.fixed.program import CELL_FORMATS, Axis, CellBits, Lookup
from plant2c.graph.functions import Function
from plant2c.graph.ranges import Interval, image

TOLERANCES: dict[CellBits, float] = {16: 2.0**-14, 32: 2.0**-18}
"""Of the height of a function's table. Each two bits more would double its cells."""

_MOST_CELLS = 2049  # a longer table is split where the curvature changes
_MOST_PIECES = 8
_SPLIT_OCTAVES = 32  # below its furthest end, in which a table may be split
_SAMPLES = 1025


@dataclass(frozen=True)
class Curve:
    """A table of one axis. An interpolated word stands for offset + word * scale."""

    first: Fraction
    spacing: Fraction
    """The argument at the first knot, and from each knot to the next."""
    cell_bits: CellBits
    cells: tuple[int, ...]
    offset: Fraction
    scale: Fraction
    note: str

    @classmethod
    def of(
        cls, heights: Floats, first: Fraction, spacing: Fraction, cell_bits: CellBits, note: str
    ) -> "Curve":
        form = CELL_FORMATS[cell_bits]
        lowest = float(heights.min())
        rise = Fraction(float(np.ptp(heights))) or Fraction(1)
        # A rise of exactly a power of two costs the top cell one count, rather than every cell one bit.
        step = 1 / TWO ** floor_log2((form.largest + 1) / rise)
        cells = np.minimum(np.rint((heights - lowest) / float(step)), form.largest).astype(np.int64)
        return cls(first, spacing, cell_bits, tuple(cells.tolist()), Fraction(lowest), step / form.gain, note)

    def lookup(self, axis: Axis, name: str = "", note: str = "") -> Lookup:
        return Lookup((axis,), self.cell_bits, self.cells, self.note, name=name, note=note)


@lru_cache(maxsize=256)
def pieces(function: Function, span: Interval, cell_bits: CellBits) -> tuple[Curve, ...]:
    """Curves whose sum is the function on this span, if each stops at its ends. Usually there is one."""
    tolerance = TOLERANCES[cell_bits] * image(function, span).width
    kept = _without_flat_ends(function, span, tolerance / 2)
    layout = _Layout(function, kept, tolerance)
    parts = [kept]
    while layout.cells(longest := max(parts, key=layout.cells)) > _MOST_CELLS:
        if len(parts) == _MOST_PIECES:
            raise _too_wide(function, span)
        index = parts.index(longest)
        parts[index : index + 1] = layout.split(longest)

    curves: list[Curve] = []
    for part in parts:
        spacing = layout.spacing(part)
        knots = spacing * np.arange(math.floor(part.low / spacing), math.ceil(part.high / spacing) + 1)
        heights = _without_bias(function(knots))
        # An end cell stands for all of the flat stretch beyond it.
        if span.low < knots[0] and part is parts[0]:
            heights[0] = function(span.low)
        if span.high > knots[-1] and part is parts[-1]:
            heights[-1] = function(span.high)
        note = f"{function.name} from {knots[0]:.7g} to {knots[-1]:.7g}"
        if curves:
            heights -= heights[0]
            note += ", less its first value"
        curves.append(Curve.of(heights, Fraction(knots[0]), Fraction(spacing), cell_bits, note))
    return tuple(curves)


@lru_cache(maxsize=64)
def stretch(function: Function, start: float, length: float, cell_bits: CellBits) -> Curve:
    """For a period or an octave, in a power of two of steps. It stops just short of the end."""
    span = Interval(start, math.nextafter(start + length, start))
    tolerance = TOLERANCES[cell_bits] * image(function, span).width
    steps = 2 ** max(math.ceil(math.log2(length / _longest_chord(function, span, tolerance))), 0)
    if steps >= _MOST_CELLS:
        raise _too_wide(function, span)
    heights = function(np.linspace(*span, steps + 1))
    note = f"{function.name} from {start:.7g} to {start + length:.7g}"
    return Curve.of(heights, Fraction(start), Fraction(length) / steps, cell_bits, note)


def _without_bias(heights: Floats) -> Floats:
    """Chords all lie on one side of a bend, by a twelfth of its second difference on average.

    Moving the knots by that leaves less than half the error, and none that a state would add up.
    """
    moved = heights.copy()
    moved[1:-1] -= np.diff(heights, 2) / 12
    return moved.clip(heights.min(), heights.max())


def _too_wide(function: Function, span: Interval) -> CheckError:
    return CheckError(
        f"a table of {function.name} from {span.low:.4g} to {span.high:.4g} would be too large: "
        "give its argument narrower limits"
    )


def _longest_chord(function: Function, span: Interval, tolerance: float) -> float:
    curvature = function.curvature(*span)
    if math.isinf(curvature):
        raise _too_wide(function, span)
    return min(math.sqrt(8 * tolerance / curvature), span.width) if curvature and tolerance else span.width


@dataclass(frozen=True)
class _Layout:
    """The knots for a part of the whole span."""

    function: Function
    whole: Interval
    tolerance: float

    def spacing(self, part: Interval) -> float:
        """A power of two, so that a shift finds the knot. Where two parts join, both have a knot."""
        spacing = 2.0 ** math.floor(math.log2(_longest_chord(self.function, part, self.tolerance)))
        while any(end % spacing for end in part if end not in self.whole):
            spacing /= 2
        return spacing

    def cells(self, part: Interval) -> float:
        return part.width / self.spacing(part) + 1

    def split(self, part: Interval) -> list[Interval]:
        """In two, at a power of two or near the middle, whichever leaves the fewest cells."""
        top = math.ceil(math.log2(part.peak))
        points = [sign * 2.0**exponent for exponent in range(top - _SPLIT_OCTAVES, top) for sign in (-1, 1)]
        unit = 2.0 ** math.floor(math.log2(part.width / 4))
        middle = round((part.low + part.high) / 2 / unit) * unit
        inside = [x for x in (middle, *points) if part.low < x < part.high]
        splits = [[Interval(part.low, x), Interval(x, part.high)] for x in inside]
        return min(splits, key=lambda parts: sum(map(self.cells, parts)))


def _without_flat_ends(function: Function, span: Interval, tolerance: float) -> Interval:
    """Beyond what is left, the function stays this near its value at the end of the span, as tanh does."""
    at_low, at_high = function(np.array(span))
    kept = span
    while True:
        points = np.linspace(*kept, _SAMPLES)
        heights = function(points)
        first = max(int(np.argmax(np.abs(heights - at_low) > tolerance)) - 1, 0)
        last = max(int(np.argmax(np.abs(heights - at_high)[::-1] > tolerance)) - 1, 0)
        narrower = Interval(float(points[first]), float(points[-1 - last]))
        is_settled = narrower.width > kept.width / 2
        kept = narrower
        if is_settled or kept.width <= 0:
            break
    if kept.width <= 0:
        return span
    # To round numbers, so that spans that differ only in their flat ends have the same table.
    unit = 2.0 ** math.floor(math.log2(kept.width / 8))
    return Interval(math.floor(kept.low / unit) * unit, math.ceil(kept.high / unit) * unit).within(span)
