"""Reading comma-separated logs."""

import csv
import math
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import numpy as np

from plant2c.data.record import Floats, Record, numbered
from plant2c.errors import InputError
from plant2c.files import PathLike

Columns = str | int | Sequence[str | int]
"""Names or 1-based positions: one, a sequence, or a string of them separated by commas."""

_MISSING = {"", "na", "n/a", "#n/a", "null", "none"}
_NumberedRow = tuple[int, list[str]]


def read_logs(paths: PathLike | Sequence[PathLike], u: Columns | None, y: Columns) -> Record:
    """Read the chosen columns of one or more logs. Blank rows and missing values split the record."""
    files = [Path(path) for path in (paths if isinstance(paths, list | tuple) else [paths])]  # type: ignore[arg-type]
    if not files:
        raise InputError("no log was given")
    inputs, outputs = _listed(u), _listed(y)
    chosen = inputs + outputs
    logs = []
    for path in files:
        values, names = _read(path, chosen)
        logs.append((values[:, : len(inputs)], values[:, len(inputs) :]))
        if len(logs) == 1:
            header = names
            # Later logs are matched by name, so that one with its columns swapped is not misread.
            chosen = list(names) if names else chosen
    names = header or numbered("u", len(inputs)) + numbered("y", len(outputs))
    return Record.from_logs(logs, names[: len(inputs)], names[len(inputs) :])


def _listed(columns: Columns | None) -> list[str | int]:
    if isinstance(columns, str):
        return [name.strip() for name in next(csv.reader([columns], skipinitialspace=True), [])]
    return [] if columns is None else [columns] if isinstance(columns, int) else list(columns)


@contextmanager
def _numbered_rows(path: Path) -> Iterator[Iterator[_NumberedRow]]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file, skipinitialspace=True)
            yield ((reader.line_num, row) for row in reader)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (UnicodeError, csv.Error) as error:
        raise InputError(f"{path} is not comma-separated UTF-8 text: {error}") from error


def _read(path: Path, chosen: list[str | int]) -> tuple[Floats, tuple[str, ...] | None]:
    """The chosen columns, and their names if the header gives each one of its own."""
    with _numbered_rows(path) as rows:
        first = next((row for row in rows if any(cell.strip() for cell in row[1])), None)
        if first is None:
            raise InputError(f"{path} is empty")
        cells = [cell.strip() for cell in first[1]]
        has_header = any(_number(cell) is None for cell in cells)
        header = cells if has_header else [""] * len(cells)
        positions = [_position(path, header, column) for column in chosen]
        if len(set(positions)) < len(positions):
            raise InputError("a column is chosen twice: each may be one input or one output")
        values = _parse(path, rows if has_header else chain([first], rows), header, positions)
    names = tuple(header[position] for position in positions)
    return values, names if all(name and header.count(name) == 1 for name in names) else None


def _position(path: Path, header: list[str], column: str | int) -> int:
    if isinstance(column, str) and column and column in header:
        if header.count(column) > 1:
            raise InputError(f"{path} has {header.count(column)} columns named {column!r}: give a position")
        return header.index(column)
    if str(column).isdecimal() and 1 <= int(column) <= len(header):
        return int(column) - 1
    if not any(header):
        raise InputError(f"{path} has no header, so no column {column!r}: use positions 1 to {len(header)}")
    hint = ", since only commas separate columns" if len(header) == 1 else ""
    raise InputError(f"{path} has no column {column!r}. It has: {', '.join(map(repr, header[:40]))}{hint}")


def _number(cell: str) -> float | None:
    try:
        return None if "_" in cell else float(cell)  # Python would read 1_000
    except ValueError:
        return math.nan if cell.strip().lower() in _MISSING else None


def _parse(path: Path, rows: Iterable[_NumberedRow], header: list[str], positions: list[int]) -> Floats:
    values = array("d")
    for line, row in rows:
        if len(row) != len(header):
            if not any(cell.strip() for cell in row):
                row = [""] * len(header)
            elif len(row) < len(header) or any(cell.strip() for cell in row[len(header) :]):
                raise InputError(
                    f"{path}, line {line}: {len(row)} cells, and the first row has {len(header)}"
                )
        for position in positions:
            value = _number(row[position])
            if value is None or math.isinf(value):
                raise InputError(
                    f"{path}, line {line}, column {header[position] or position + 1!r}: "
                    f"{row[position][:40]!r} is not a finite number"
                )
            values.append(value)
    if not values:
        raise InputError(f"{path} has no rows of numbers")
    return np.frombuffer(values).reshape(-1, len(positions))
