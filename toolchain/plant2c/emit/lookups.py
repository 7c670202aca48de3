"""Table interpolation in C. It reads only the corners of the cell that holds the point."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from plant2c.emit.sums import Local
from plant2c.emit.text import Names, Statement
from plant2c.fixed.program import CELL_FORMATS, Axis, Lookup

_MOST_NESTED_AXES = 3


@dataclass(frozen=True)
class CellArray:
    name: str
    op: Lookup

    @property
    def type(self) -> str:
        return "uint8_t" if self.op.cell_bits == 8 else f"int{self.op.cell_bits}_t"

    @property
    def row_length(self) -> int:
        knots = self.op.axes[-1].knots
        return knots * max(9 // knots, 1) if knots <= 16 else 12


class Lookups:
    """Those of one function. Tables that read the same position share its place."""

    def __init__(
        self, locals_: Mapping[int, Local], names: Names, arrays: dict[Lookup, CellArray], model_name: str
    ) -> None:
        self._locals, self._names, self._arrays, self._model_name = locals_, names, arrays, model_name
        self._places: dict[tuple[Axis, int], str] = {}

    def define(self, op: Lookup, name: str) -> list[Statement]:
        array = self._arrays.setdefault(op, CellArray(f"{self._model_name}_cells{len(self._arrays) + 1}", op))
        statements: list[Statement] = []
        places = [self._place(axis, CELL_FORMATS[op.cell_bits].fraction_bits, statements) for axis in op.axes]
        strides = [math.prod(axis.knots for axis in op.axes[index + 1 :]) for index in range(len(op.axes))]
        steps = [f"({stride}u * {place}.knot)" for stride, place in zip(strides[:-1], places, strict=False)]
        near = self._names.claim(name.replace("table", "near"))
        statements.append(
            Statement(
                f"const P2C_ROM {array.type} *{near} = "
                f"&{array.name}[{' + '.join([*steps, f'{places[-1]}.knot'])}];"
            )
        )

        offsets = [0]
        for stride in strides[:-1]:
            offsets = [offset + side for offset in offsets for side in (0, stride)]
        pair, between = f"p2c_pair{op.cell_bits}", "p2c_between32" if op.cell_bits == 32 else "p2c_between"
        if len(op.axes) > _MOST_NESTED_AXES:
            return statements + self._in_loops(name, near, offsets, places, pair, between)
        if len(op.axes) == 1:
            return [*statements, Statement(f"const int32_t {name} = {pair}({near}, {places[0]});")]

        def square(result: str, corner: str) -> list[Statement]:
            opening = f"const int32_t {result} = {between}("
            second = f"{pair}(&{corner}[{strides[-2]}], {places[-1]}), {places[-2]});"
            return [
                Statement(f"{opening}{pair}({corner}, {places[-1]}),"),
                Statement(" " * len(opening) + second),
            ]

        if len(op.axes) == 2:
            return statements + square(name, near)
        far = self._names.claim(name.replace("table", "far"))
        low, high = (self._names.claim(f"{name}_{side}") for side in ("low", "high"))
        return [
            *statements,
            Statement(f"const P2C_ROM {array.type} *{far} = &{near}[p2c_stride({strides[0]}u)];"),
            *square(low, near),
            *square(high, far),
            Statement(f"const int32_t {name} = {between}({low}, {high}, {places[0]});"),
        ]

    def _place(self, axis: Axis, wanted_bits: int, statements: list[Statement]) -> str:
        if (axis, wanted_bits) not in self._places:
            position = self._locals[axis.position]
            name = self._places[axis, wanted_bits] = self._names.claim(
                f"{re.sub('_(knots|sum).*', '', position.text)}_at"
            )
            arguments = f"{position.narrowed_to(32)}, {axis.fraction_bits}u, {wanted_bits}u"
            statements.append(Statement(f"const p2c_place_t {name} = p2c_place({arguments});"))
        return self._places[axis, wanted_bits]

    def _in_loops(
        self, name: str, near: str, offsets: list[int], places: list[str], pair: str, between: str
    ) -> list[Statement]:
        """Halve a list of corners, one axis at a time."""
        pairs, heights = self._names.claim(f"{name}_pairs"), self._names.claim(f"{name}_heights")
        count = len(offsets)
        lines = [
            f"static const P2C_ROM uint{16 if offsets[-1] < 1 << 16 else 32}_t {pairs}[{count}] = {{",
            *(
                f"    {', '.join(f'{offset}u' for offset in offsets[row : row + 8])},"
                for row in range(0, count, 8)
            ),
            "};",
            f"int32_t {heights}[{count}];",
            f"for (size_t i = 0u; i < {count}u; i++) {{",
            f"    {heights}[i] = {pair}(&{near}[{pairs}[i]], {places[-1]});",
            "}",
        ]
        for place in places[-2:0:-1]:
            count //= 2
            lines += [
                f"for (size_t i = 0u; i < {count}u; i++) {{",
                f"    {heights}[i] = {between}({heights}[2u * i], {heights}[(2u * i) + 1u], {place});",
                "}",
            ]
        lines.append(f"const int32_t {name} = {between}({heights}[0], {heights}[1], {places[0]});")
        return list(map(Statement, lines))
