"""The block of numbers in lines of cells, below any titles and settings, as a table."""

import io
import warnings
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from plant2c.data.formats import header
from plant2c.data.formats.cells import TextColumn, is_word, with_numbers, with_stamps
from plant2c.data.formats.header import Cells, Shape
from plant2c.data.formats.lines import Ledger, encoded, split
from plant2c.data.reading import Reading
from plant2c.data.record import Integers
from plant2c.data.table import Column, LogTable, require_few_columns
from plant2c.errors import InputError

HEAD_ROWS = 1200
"""The numbers must begin well within this many rows."""

CELL_SEPARATOR = "\x1f"
"""ASCII's unit separator, for cells that came apart some other way."""

_DOUBLE_SPACED = 0.8  # the share of rows that follow a blank one


class NoNumbersError(InputError):
    """There is no block of numbers."""


def read_block(
    label: str,
    lines: list[str],
    separator: str,
    reading: Reading,
    numbers: Integers | None = None,
    ends_in_a_line: bool = False,
) -> LogTable:
    """`numbers` are the lines' numbers in the file. `ends_in_a_line` if the last has no line end."""
    if numbers is None:
        numbers = np.arange(1, len(lines) + 1)
    head = {place: split(line, separator) for place, line in enumerate(lines[:HEAD_ROWS])}
    written = {place: cells for place, cells in head.items() if not header.is_blank(cells)}
    rows = list(written.values())
    if not rows and len(lines) <= HEAD_ROWS:
        raise NoNumbersError(f"{label} is empty")
    require_few_columns(label, max(map(header.filled_width, rows), default=0))
    typical = header.typical_rows(rows)
    if not typical:
        where = f" in its first {HEAD_ROWS:,} rows" if len(lines) > HEAD_ROWS else ""
        raise NoNumbersError(f"{label} has no rows of numbers{where}")
    shape = Shape.of(typical)
    first = header.start_of_data(rows, shape)
    start = list(written)[first]

    columns = header.columns_of(rows[:first], shape)
    why_unnamed = "it has no header"
    if not columns and first and 1 < (names := header.filled_width(rows[first - 1])) < shape.width:
        why_unnamed = f"row {numbers[list(written)[first - 1]]} has {names} names for {shape.width} columns"
        if separator == "," and not any("." in cell for cells in typical for cell in cells):
            raise InputError(
                f"{label}: {why_unnamed}. If commas are decimal marks, separate the columns with semicolons"
            )
    width = shape.width if columns else max(map(header.filled_width, [rows[first], *typical]))
    columns += [Column("")] * (width - len(columns))

    ledger = Ledger(label, lines, numbers, separator, start, shape, columns)
    samples = ledger.samples(ends_in_a_line)
    block = _Block([lines[place] for place in samples.tolist()], separator, len(columns))
    return LogTable.of(
        label,
        block.read(columns, shape, typical, reading),
        row_numbers=numbers[samples],
        after_blank=_after_interruptions(samples, ledger.interruptions()),
        why_unnamed=why_unnamed,
        sample_time=header.sample_time_in(rows[:first]),
        findings=tuple(ledger.findings()),
    )


def _after_interruptions(samples: Integers, interruptions: Integers) -> Integers:
    following = np.unique(np.searchsorted(samples, interruptions))
    if len(following) > _DOUBLE_SPACED * len(samples) > 2:  # as from line ends that were converted twice
        spacing = np.diff(samples)
        return np.flatnonzero(spacing > np.median(spacing)) + 1
    return following[(following > 0) & (following < len(samples))]


class _Stream(io.RawIOBase):
    """Lines as a file, without a second copy of them all."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._pieces = encoded(lines)
        self._unread = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._unread and (piece := next(self._pieces, None)) is not None:
            self._unread = piece + b"\n"
        size = min(len(buffer), len(self._unread))
        buffer[:size] = self._unread[:size]
        self._unread = self._unread[size:]
        return size


class _Block:
    """Lines that are all samples, for pandas to read."""

    def __init__(self, lines: Sequence[str], separator: str, width: int) -> None:
        # pandas takes the number of columns from the first line, so that is a full and empty one.
        self._lines = [separator * width, *lines]
        self._separator = separator

    def read(
        self, columns: Sequence[Column], shape: Shape, typical: Sequence[Cells], reading: Reading
    ) -> list[Column]:
        places = range(len(columns))
        mark = self._decimal_mark(shape)
        numbers = {}
        texts = {}
        if mark:
            not_numbers = [place for place in places if place in shape.stamps or _is_text(place, typical)]
            for place, cells in self._parsed(places, not_numbers, mark).items():
                if place in not_numbers:
                    texts[place] = cells
                elif cells.dtype.kind in "iuf":
                    numbers[place] = with_numbers(columns[place], cells.astype(float, copy=False))
        if unread := [place for place in places if place not in numbers and place not in texts]:
            texts |= self._parsed(unread, unread, ".")

        stamps = {place: with_stamps(columns[place], texts.pop(place)) for place in shape.stamps}
        readers = {
            place: TextColumn(columns[place], cells, reading.missing) for place, cells in texts.items()
        }
        marks = {*shape.marks, *filter(None, (reader.certain_mark for reader in readers.values()))}
        read = numbers | stamps
        for place, reader in readers.items():
            read[place] = reader.finish(marks, self._separator, reading.decimal)
        return [read[place] for place in places]

    def _decimal_mark(self, shape: Shape) -> str | None:
        """None if only the whole of each column can show it."""
        if self._separator == ",":
            return "."
        if len(shape.marks) == 1:
            return next(iter(shape.marks))
        has_marks = any(b"." in piece or b"," in piece for piece in encoded(self._lines))
        return None if has_marks else "."

    def _parsed(self, places: Collection[int], as_text: Collection[int], mark: str) -> dict[int, Any]:
        import pandas

        # It warns of a column with both words and numbers, which is then read again as text.
        with warnings.catch_warnings(action="ignore", category=pandas.errors.DtypeWarning):
            frame = pandas.read_csv(
                io.BufferedReader(_Stream(self._lines)),
                sep=self._separator,
                decimal=mark,
                header=None,
                usecols=list(places),
                dtype=dict.fromkeys(as_text, object),
                keep_default_na=False,
                na_values={place: ["", "nan", "NaN"] for place in places if place not in as_text},
                skip_blank_lines=False,
                skipinitialspace=True,
            )
        return {place: frame[place].to_numpy()[1:] for place in places}


def _is_text(place: int, typical: Sequence[Cells]) -> bool:
    return any(is_word(cells[place]) for cells in typical if place < len(cells))
