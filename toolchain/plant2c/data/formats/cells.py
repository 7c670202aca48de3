"""Cells of text as numbers, whichever decimal mark they use."""

import math
import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from plant2c.data.record import Floats
from plant2c.data.table import Column, Texts

MARKS = (".", ",")

_MISSING = {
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
}
_VALUES = dict.fromkeys(_MISSING, math.nan) | {"true": 1.0, "on": 1.0, "false": 0.0, "off": 0.0}
_SPACES = " \u00a0\u202f\u2009'\u2019"
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other}{_SPACES}])\d{{3}}(?:\1\d{{3}})*(?:[{mark}]\d+)?")
    for mark, other in (".,", ",.")
}
_STAMP = re.compile(
    r".{0,32}\d:(?:\d\d|\d:\d\d?)\b.{0,32}"  # with a time of day
    r"|\d{1,4}([-/.])(?:\d{1,2}|[A-Za-z]{3})\1\d{1,4}"  # a date
    r"|\d{8}[T_ ]\d{6}(?:\.\d+)?Z?"  # both, without punctuation
)
# Microsoft's C library prints 1.#INF and -1.#IND, which are words for all that.
_LIKE_A_NUMBER = re.compile(r"[^\w#]*\d(?![.,]#)")
_LEAST_SHARE_OF_NUMBERS = 0.05  # with fewer, it is a column of text in which some cells are numbers
_LONGEST_QUOTE = 40


def number(cell: str, mark: str) -> float | None:
    """NaN if the cell says that it is missing, and None if it is no finite number."""
    value = _ungrouped(cell, mark)
    if value is not None:
        return value
    text = cell.strip().replace("\u2212", "-")
    if text.startswith(("+ ", "- ")):  # a logger may pad between the sign and the digits
        text = text[0] + text[1:].lstrip()
    if len(text) > 1:
        text = text.removesuffix("%").rstrip()
    if text.lower() in _VALUES:
        return _VALUES[text.lower()]
    if grouped := _GROUPED[mark].fullmatch(text):
        text = text.replace(grouped[1], "")
    return _ungrouped(text, mark)


def _ungrouped(text: str, mark: str) -> float | None:
    if "_" in text or (mark == "," and "." in text):  # Python would read 1_000
        return None
    try:
        value = float(text.replace(mark, "."))
    except ValueError:
        return None
    return None if math.isinf(value) else value


def marks_of(cell: str) -> list[str]:
    """The decimal marks with which the cell is a number."""
    return [mark for mark in MARKS if number(cell, mark) is not None]


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def is_number(cell: str) -> bool:
    return not is_missing(cell) and (number(cell, ".") is not None or number(cell, ",") is not None)


def is_stamp(cell: str) -> bool:
    return bool(_STAMP.fullmatch(cell.strip())) and not is_number(cell)


def is_datum(cell: str) -> bool:
    return is_number(cell) or is_stamp(cell)


def is_word(cell: str) -> bool:
    """Such as 'Bad' or '#DIV/0!', as against a damaged number such as '12..5'."""
    return not (_LIKE_A_NUMBER.match(cell) or is_missing(cell) or is_datum(cell))


def with_numbers(column: Column, values: Floats) -> Column:
    """An infinity is how an instrument says that it is out of range."""
    is_infinite = np.isinf(values)
    if is_infinite.any():
        return replace(column, values=np.where(is_infinite, np.nan, values), words=is_infinite)
    return replace(column, values=values)


def with_stamps(column: Column, cells: Texts) -> Column:
    return replace(column, texts=cells, has_stamps=True, fault="it holds dates or times, not numbers")


class TextColumn:
    """A column read with a decimal point and with a decimal comma, unless a cell rules one out."""

    def __init__(self, column: Column, cells: Texts, missing: Collection[str] = ()) -> None:
        import pandas

        self._column = column
        self._cells = cells
        self._missing = missing
        self._codes, self._distinct = pandas.factorize(cells)
        self._is_word = np.zeros(len(self._distinct), dtype=bool)
        self._bad_row = 0
        self._readings = {mark: values for mark in MARKS if (values := self._read(mark)) is not None}

    def _read(self, mark: str) -> Floats | None:
        values = []
        for code, cell in enumerate(self._distinct):
            value = number(cell, mark)
            if value is None:
                if not (is_word(cell) or cell.strip() in self._missing):
                    self._bad_row = max(self._bad_row, int(np.argmax(self._codes == code)))
                    return None
                self._is_word[code] = True
                value = math.nan
            values.append(value)
        return np.array(values)[self._codes]

    @property
    def certain_mark(self) -> str | None:
        return next(iter(self._readings)) if len(self._readings) == 1 else None

    def finish(self, marks_elsewhere: set[str], separator: str, decimal: str | None) -> Column:
        """`marks_elsewhere` are those that other columns are certain of, and `decimal` is the user's."""
        if not self._readings:
            return self._spoilt()
        words = self._is_word[self._codes]
        column = replace(self._column, words=words) if words.any() else self._column
        values, *others = self._readings.values()
        if np.count_nonzero(~np.isnan(values)) < _LEAST_SHARE_OF_NUMBERS * np.count_nonzero(words):
            return self._as_text(int(words.argmax()))
        if not others or np.array_equal(values, others[0], equal_nan=True):
            return replace(column, values=values)

        # Every mark here has three digits after it, as in 1,234: a decimal mark, or a thousands separator.
        with_point, with_comma = self._readings.values()
        differing = np.flatnonzero(np.abs(with_point - with_comma) > 0)
        row = int(differing[0])
        written = "." if abs(with_point[row]) < abs(with_comma[row]) else ","
        is_everywhere = len(differing) == np.count_nonzero(~np.isnan(values))
        if written == "." and separator == ",":
            mark: str | None = "."
        else:
            mark = decimal or _likely_mark(written, is_everywhere, marks_elsewhere, separator)
        if mark:
            return replace(column, values=self._readings[mark])
        low, high = sorted((with_point[row], with_comma[row]), key=abs)
        fault = f"this could be {low:g} or {high:.0f}: give the decimal mark, as --decimal . or --decimal ,"
        return replace(column, fault=fault, bad_row=row)

    def _spoilt(self) -> Column:
        sample = [cell for cell in self._cells[:: len(self._cells) // 100 + 1] if not is_missing(cell)]
        if 2 * sum(map(is_number, sample)) <= len(sample):
            return self._as_text(self._bad_row)
        fault = f"{self._quoted(self._bad_row)} is not a finite number. Mend it, or name it with --missing"
        return replace(self._column, texts=self._cells, fault=fault, bad_row=self._bad_row)

    def _as_text(self, row: int) -> Column:
        return replace(self._column, texts=self._cells, fault=f"it holds text, such as {self._quoted(row)}")

    def _quoted(self, row: int) -> str:
        return repr(self._cells[row].strip()[:_LONGEST_QUOTE])


def _likely_mark(written: str, is_everywhere: bool, marks_elsewhere: set[str], separator: str) -> str | None:
    if marks_elsewhere == {written}:
        return written
    if not is_everywhere:
        return next(iter(marks_elsewhere)) if len(marks_elsewhere) == 1 else None
    # Three decimals after a point are common. So are they after a comma, where semicolons part the cells.
    if not marks_elsewhere and (written == "." or separator == ";"):
        return written
    return None
