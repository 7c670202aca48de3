"""Table interpolation in C. It reads only the corners of the cell that holds the point."""

import math
import re
from collections.abc import Sequence

from plant2c.emit.scope import Array, FileScope, FunctionScope
from plant2c.emit.text import Statement
from plant2c.fixed.program import CELL_FORMATS, Axis, Lookup

_MOST_NESTED_AXES = 3  # beyond this, loops are smaller than nested calls
_OFFSETS_PER_LINE = 8


def declare_cells(file: FileScope, op: Lookup) -> str:
    """The name of the table's constant array."""
    file.headers.add("table")
    knots = op.axes[-1].knots
    row_length = knots * max(9 // knots, 1) if knots <= 16 else 12  # whole rows of the table, where they fit
    note = f"{op.cells_note or op.note}: {' by '.join(str(axis.knots) for axis in op.axes)} cells"
    if len(op.axes) > 1:
        note += ", with the last axis along the rows"
    return file.declare("cells", note, Array("", _cell_type(op), op.cells, row_length))


def place_of(position: str, axis: Axis, op: Lookup) -> str:
    """The initialiser of a p2c_place_t: a position's knot and its fraction."""
    split = f"{position}, {axis.fraction_bits}u"
    return f"{{p2c_knot({split}), p2c_fraction({split}, {CELL_FORMATS[op.cell_bits].fraction_bits}u)}}"


def _cell_type(op: Lookup) -> str:
    return "uint_least8_t" if op.cell_bits == 8 else f"int{op.cell_bits}_t"


def _between(op: Lookup) -> str:
    return "p2c_between32" if op.cell_bits == 32 else "p2c_between"


class Lookups:
    """Those of one function. Tables that read the same position share its place."""

    def __init__(self, scope: FunctionScope) -> None:
        self._scope = scope
        self._places: dict[tuple[Axis, int], str] = {}

    def define(self, op: Lookup, name: str) -> list[Statement]:
        cells = declare_cells(self._scope.file, op)
        lines: list[str] = []
        places = [self._place(axis, op, lines) for axis in op.axes]
        strides = [math.prod(axis.knots for axis in op.axes[index + 1 :]) for index in range(len(op.axes))]
        steps = [f"({stride}u * {place}.knot)" for stride, place in zip(strides[:-1], places, strict=False)]
        first_corner = f"&{cells}[{' + '.join([*steps, f'{places[-1]}.knot'])}]"
        fractions = [f"{place}.fraction" for place in places]
        if len(op.axes) == 1:
            lines.append(f"const int32_t {name} = p2c_pair{op.cell_bits}({first_corner}, {fractions[0]});")
        else:
            near = self._scope.claim(f"{name}_near")
            lines.append(f"const P2C_ROM {_cell_type(op)} *{near} = {first_corner};")
            interpolate = self._nested if len(op.axes) <= _MOST_NESTED_AXES else self._in_loops
            lines += interpolate(op, name, near, strides, fractions)
        return list(map(Statement, lines))

    def _place(self, axis: Axis, op: Lookup, lines: list[str]) -> str:
        key = axis, CELL_FORMATS[op.cell_bits].fraction_bits
        if key not in self._places:
            position_name = self._scope.file.program.nodes[axis.position].name
            name = self._scope.claim(re.sub("_(knots|sum).*", "", position_name) + "_at")
            lines.append(
                f"const p2c_place_t {name} = {place_of(self._scope.int32(axis.position), axis, op)};"
            )
            self._places[key] = name
        return self._places[key]

    def _nested(
        self, op: Lookup, name: str, near: str, strides: Sequence[int], fractions: Sequence[str]
    ) -> list[str]:
        """For two or three axes."""
        pair = f"p2c_pair{op.cell_bits}"

        def square(result: str, corner: str) -> list[str]:
            opening = f"const int32_t {result} = {_between(op)}("
            second = f"{pair}(&{corner}[{strides[-2]}], {fractions[-1]}), {fractions[-2]});"
            return [f"{opening}{pair}({corner}, {fractions[-1]}),", " " * len(opening) + second]

        if len(op.axes) == 2:
            return square(name, near)
        far, low, high = (self._scope.claim(f"{name}_{part}") for part in ("far", "low", "high"))
        return [
            f"const P2C_ROM {_cell_type(op)} *{far} = &{near}[p2c_stride({strides[0]}u)];",
            *square(low, near),
            *square(high, far),
            f"const int32_t {name} = {_between(op)}({low}, {high}, {fractions[0]});",
        ]

    def _in_loops(
        self, op: Lookup, name: str, near: str, strides: Sequence[int], fractions: Sequence[str]
    ) -> list[str]:
        """Halve a list of corners, one axis at a time."""
        offsets = [0]
        for stride in strides[:-1]:
            offsets = [offset + side for offset in offsets for side in (0, stride)]
        pairs = self._scope.claim(f"{name}_pairs")
        heights = self._scope.claim(f"{name}_heights")
        between = _between(op)
        count = len(offsets)
        lines = [
            f"static const P2C_ROM uint{16 if offsets[-1] < 1 << 16 else 32}_t {pairs}[{count}] = {{",
            *(
                f"    {', '.join(f'{offset}u' for offset in offsets[row : row + _OFFSETS_PER_LINE])},"
                for row in range(0, count, _OFFSETS_PER_LINE)
            ),
            "};",
            f"int32_t {heights}[{count}];",
            f"for (size_t i = 0u; i < {count}u; i++) {{",
            f"    {heights}[i] = p2c_pair{op.cell_bits}(&{near}[{pairs}[i]], {fractions[-1]});",
            "}",
        ]
        for fraction in fractions[-2:0:-1]:
            count //= 2
            lines += [
                f"for (size_t i = 0u; i < {count}u; i++) {{",
                f"    {heights}[i] = {between}({heights}[2u * i], {heights}[(2u * i) + 1u], {fraction});",
                "}",
            ]
        lines.append(f"const int32_t {name} = {between}({heights}[0], {heights}[1], {fractions[0]});")
        return lines
