"""Named arrays: MATLAB and NumPy files, and data frames."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from plant2c.data.formats.cells import ColumnReader, is_missing, is_number, is_stamp
from plant2c.data.table import MAX_COLUMNS, Column, Table
from plant2c.errors import InputError


def read_variables(label: str, variables: Mapping[str, Any]) -> Table:
    """A vector is a column, and so is each column of a matrix.

    A field has its own name, if that is enough.
    """
    found = [leaf for name, value in variables.items() for leaf in _vectors(label, (name,), value)]
    repeats = Counter(path[-1] for path, _ in found)
    columns = [
        replace(_column(path[-1] if repeats[path[-1]] == 1 else ".".join(path), values), alias=".".join(path))
        for path, values in found
    ]
    return Table.of(label, columns)


def read_frame(label: str, frame: Any) -> Table:
    """From pandas or polars. An index counts as a column if it has a name or holds times."""
    index = getattr(frame, "index", None)
    if index is None:
        named = [(series.name, series.to_numpy()) for series in frame.get_columns()]
    else:
        named = [(name, series.to_numpy()) for name, series in frame.items()]
        if index.name is not None or index.dtype.kind in "mM":
            named.append((index.name or "time", index.to_numpy()))
    return Table.of(label, [_column(name if isinstance(name, str) else "", values) for name, values in named])


def _vectors(label: str, path: tuple[str, ...], value: Any) -> Iterator[tuple[tuple[str, ...], np.ndarray]]:
    if isinstance(value, Mapping):
        for field, inner in value.items():
            yield from _vectors(label, (*path, field), inner)
        return
    if (
        isinstance(value, list) and value and all(isinstance(item, Mapping) for item in value)
    ):  # a struct array
        if all(np.ndim(inner) == 0 for item in value for inner in item.values()):
            yield from _vectors(
                label, path, {field: np.array([item[field] for item in value]) for field in value[0]}
            )
        else:
            yield from _vectors(
                label, path, {str(number): item for number, item in enumerate(value, start=1)}
            )
        return
    if isinstance(value, str | bytes | list) or not isinstance(value, np.ndarray | float | int):
        return
    array = np.atleast_1d(np.squeeze(value))
    if array.dtype.names:
        yield from _vectors(label, path, {field: array[field] for field in array.dtype.names})
    elif array.ndim == 1 and len(array):
        yield path, array
    elif array.ndim == 2:
        signals = array.T if len(array) >= array.shape[1] else array  # time runs along the longer side
        if len(signals) > MAX_COLUMNS:
            raise InputError(
                f"{label}: {'.'.join(path)} has {len(signals):,} columns, and the limit is {MAX_COLUMNS:,}"
            )
        for number, signal in enumerate(signals, start=1):
            yield (*path[:-1], f"{path[-1]}_{number}"), signal


def _column(heading: str, values: np.ndarray) -> Column:
    column = Column.headed(heading)
    if values.dtype.kind in "mM":
        known = values[~np.isnat(values)]
        seconds = (values - (known[0] if len(known) else values)) / np.timedelta64(1, "s")
        return replace(column, unit="s", values=seconds, is_clock=True)
    if values.dtype.kind == "c":
        return replace(column, fault="it holds complex numbers")
    if values.dtype.kind in "biuf":
        numbers = values.astype(float)
        if (infinite := np.flatnonzero(np.isinf(numbers))).size:
            return replace(
                column, fault=f"{numbers[infinite[0]]} is not a finite number", bad_row=int(infinite[0])
            )
        return replace(column, values=numbers)
    if any(isinstance(value, np.ndarray) and value.size > 1 for value in values[:100]):
        return replace(column, fault="it holds arrays, not numbers")
    cells = [value.decode("ascii", "replace") if isinstance(value, bytes) else str(value) for value in values]
    sample = [cell for cell in cells[:100] if not is_missing(cell)]
    reader = ColumnReader(
        column, *(2 * sum(map(test, sample)) > len(sample) for test in (is_number, is_stamp))
    )
    reader.extend(cells)
    return reader.finish(set(), comma_separates=False)
