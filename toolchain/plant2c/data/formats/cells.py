"""Cells of text as numbers, whichever decimal mark they use."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from plant2c.data.record import Floats
from plant2c.data.table import Column

_MISSING = (
    "",
    "-",
    "--",
    "---",
    "?",
    "na",
    "n/a",
    "#n/a",
    "#nv",
    "nan",
    "-nan",
    "null",
    "none",
    "nat",
    "<na>",
)
_WORDS = dict.fromkeys(_MISSING, math.nan) | {"true": 1.0, "on": 1.0, "false": 0.0, "off": 0.0}
_SPACES = " \u00a0\u202f\u2009'\u2019"
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other}{_SPACES}])\d{{3}}(?:\1\d{{3}})*(?:[{mark}]\d+)?")
    for mark, other in (".,", ",.")
}
_STAMP = re.compile(r".{0,32}\d:(?:\d\d|\d:\d\d?)\b.{0,32}|\d{1,4}([-/.])(?:\d{1,2}|[A-Za-z]{3})\1\d{1,4}")


def number(cell: str, mark: str) -> float | None:
    """NaN if the cell says that it is missing, and None if it is no finite number."""
    text = cell.strip().replace("\u2212", "-")
    text = text[:-1].rstrip() if text.endswith("%") and len(text) > 1 else text
    if (word := _WORDS.get(text.lower())) is not None:
        return word
    if grouped := _GROUPED[mark].fullmatch(text):
        text = text.replace(grouped[1], "")
    if "_" in text or (mark == "," and "." in text):  # Python would read 1_000
        return None
    try:
        value = float(text.replace(mark, "."))
    except ValueError:
        return None
    return None if math.isinf(value) else value


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def is_number(cell: str) -> bool:
    return not is_missing(cell) and (number(cell, ".") is not None or number(cell, ",") is not None)


def is_stamp(cell: str) -> bool:
    return bool(_STAMP.fullmatch(cell.strip())) and not is_number(cell)


def _numbers(cells: Sequence[str], text: str, mark: str) -> Floats | int:
    """The values, or the place of the first cell that has none. `text` is the cells joined by NUL."""
    if "_" not in text and not (mark == "," and "." in text):
        try:
            values = np.fromiter(
                map(float, text.replace(",", ".").split("\0") if mark == "," else cells), float
            )
            if len(values) == len(cells) and not np.isinf(values).any():
                return values
        except ValueError:
            pass
    known: dict[str, float | None] = {}
    for place, cell in enumerate(cells):
        if cell not in known:
            known[cell] = number(cell, mark)
            if known[cell] is None:
                return place
    return np.fromiter(map(known.__getitem__, cells), float)


class ColumnReader:
    """Reads a column with a decimal point and with a decimal comma at once, until a cell rules one out."""

    def __init__(self, column: Column, is_numeric: bool, has_stamps: bool) -> None:
        self._column, self._is_numeric = column, is_numeric
        self._readings: dict[str, list[Floats]] = {".": [], ",": []}
        self._stamps: list[str] | None = [] if has_stamps else None
        self._bad: tuple[int, str] = (-1, "")
        self._rows = 0

    def extend(self, cells: Sequence[str]) -> None:
        if self._stamps is not None:
            self._stamps += cells
            return
        text = "\0".join(cells) if self._readings else ""
        shared = (
            _numbers(cells, text, ".") if self._readings and "." not in text and "," not in text else None
        )
        for mark, blocks in list(self._readings.items()):
            values = _numbers(cells, text, mark) if shared is None else shared
            if isinstance(values, int):
                self._bad = max(self._bad, (self._rows + values, cells[values]))
                del self._readings[mark]
            else:
                blocks.append(values)
        self._rows += len(cells)

    @property
    def certain_mark(self) -> str | None:
        return next(iter(self._readings)) if len(self._readings) == 1 else None

    def finish(self, marks_elsewhere: set[str], comma_separates: bool) -> Column:
        if self._stamps is not None:
            return replace(self._column, stamps=self._stamps, fault="it holds dates or times, not numbers")
        if not self._readings:
            row, cell = self._bad
            if not self._is_numeric:
                return replace(self._column, fault=f"it holds text, such as {cell.strip()[:40]!r}")
            return replace(self._column, fault=f"{cell.strip()[:40]!r} is not a finite number", bad_row=row)
        readings = {mark: np.concatenate(blocks) for mark, blocks in self._readings.items()}
        if len(readings) == 1 or np.array_equal(readings["."], readings[","], equal_nan=True):
            return replace(self._column, values=next(iter(readings.values())))

        # Every mark here has three digits after it, as in 1,234: a decimal mark, or a thousands separator.
        differing = np.flatnonzero(np.abs(readings["."] - readings[","]) > 0)
        row = int(differing[0])
        written = "." if abs(readings["."][row]) < abs(readings[","][row]) else ","
        everywhere = len(differing) == np.count_nonzero(~np.isnan(readings["."]))
        is_plain = written == "." and (comma_separates or (everywhere and "," not in marks_elsewhere))
        if marks_elsewhere == {written} or is_plain:
            return replace(self._column, values=readings[written])
        if everywhere and not marks_elsewhere and not comma_separates:
            return replace(self._column, values=readings[written])
        if len(marks_elsewhere) == 1 and not everywhere:
            return replace(self._column, values=readings[next(iter(marks_elsewhere))])
        low, high = sorted((readings["."][row], readings[","][row]), key=abs)
        fault = (
            f"this could be {low:g} or {high:.0f}: "
            "save the log without thousands separators, or with other decimals"
        )
        return replace(self._column, fault=fault, bad_row=row)
