"""Named arrays, with or without times of their own: what every binary format and data frame comes to."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from plant2c.data.formats.cells import TextColumn, is_missing, is_stamp, with_numbers, with_stamps
from plant2c.data.reading import Reading
from plant2c.data.record import Floats
from plant2c.data.table import Column, LogTable, require_few_columns

_CELLS_TO_JUDGE = 100
_Path = tuple[str, ...]


@dataclass(frozen=True)
class Series:
    """An array with what its file says of it."""

    values: Any
    times: Floats | None = None
    """In seconds, one for each row."""
    unit: str = ""
    name: str = ""
    """What it goes by where it has no key, as in a list."""


def read_variables(label: str, variables: Mapping[str, Any], reading: Reading) -> LogTable:
    """From a tree of mappings, whose leaves are arrays, `Series` or data frames.

    A vector is a column, and so is each column of a matrix. A field has its own name, if that is enough.
    """
    found = list(_vectors(label, (), variables))
    repeats = Counter(path[-1] for path, _ in found)
    columns = []
    for path, series in found:
        full_name = ".".join(path)
        heading = path[-1] if repeats[path[-1]] == 1 else full_name
        column = _column(Column.headed(heading, series.unit), series.values, reading)
        columns.append(replace(column, alias=full_name, times=series.times))
    return LogTable.of(label, columns)


def read_frame(label: str, frame: Any, reading: Reading) -> LogTable:
    """From pandas or polars."""
    return LogTable.of(
        label, [_column(Column.headed(name), values, reading) for name, values in _named(frame)]
    )


def _named(frame: Any) -> list[tuple[str, np.ndarray]]:
    """An index counts as a column if it has a name or holds times."""
    index = getattr(frame, "index", None)
    if index is None:
        return [(series.name, series.to_numpy()) for series in frame.get_columns()]
    named = list(frame.items())
    if index.name is not None or index.dtype.kind in "mM":
        named.append((index.name or "time", index))
    return [(name if isinstance(name, str) else "", series.to_numpy()) for name, series in named]


def _vectors(label: str, path: _Path, value: Any) -> Iterator[tuple[_Path, Series]]:
    if hasattr(value, "columns"):
        value = dict(_named(value))
    if isinstance(value, list) and value and all(isinstance(item, Mapping) for item in value):
        value = _fields_of_struct_array(value)
    if isinstance(value, Mapping):
        for field, inner in value.items():
            yield from _vectors(label, (*path, str(field)), inner)
        return
    series = value if isinstance(value, Series) else Series(value)
    if not isinstance(series.values, np.ndarray | np.number | float | int):
        return
    array = np.atleast_1d(np.squeeze(series.values))
    if array.dtype.names:
        yield from _vectors(
            label, path, {name: replace(series, values=array[name]) for name in array.dtype.names}
        )
    elif array.ndim == 1 and len(array):
        if series.times is None or len(series.times) == len(array):
            yield path, replace(series, values=array)
    elif array.ndim == 2:
        rows = max(array.shape) if series.times is None else len(series.times)
        signals = array.T if len(array) == rows else array
        require_few_columns(f"{label}: {'.'.join(path)}", len(signals))
        for number, signal in enumerate(signals, start=1):
            yield from _vectors(label, (*path[:-1], f"{path[-1]}_{number}"), replace(series, values=signal))


def _fields_of_struct_array(items: list[Mapping[str, Any]]) -> dict[str, Any]:
    """Structs of single values are rows. Others are numbered."""
    if all(
        np.isscalar(inner) and item.keys() == items[0].keys() for item in items for inner in item.values()
    ):
        return {field: np.array([item[field] for item in items]) for field in items[0]}
    return {str(number): item for number, item in enumerate(items, start=1)}


def _column(column: Column, values: np.ndarray, reading: Reading) -> Column:
    kind = values.dtype.kind
    if kind in "mM":
        elapsed = values - np.datetime64(0, "s") if kind == "M" else values
        return replace(column, unit="s", values=elapsed / np.timedelta64(1, "s"), is_clock=True)
    if kind == "c":
        return replace(column, fault="it holds complex numbers")
    if kind in "biuf":
        return with_numbers(column, values.astype(float))
    if any(isinstance(value, np.ndarray | list) and len(value) > 1 for value in values[:_CELLS_TO_JUDGE]):
        return replace(column, fault="it holds arrays, not numbers")
    cells = np.array([_as_text(value) for value in values], dtype=object)
    sample = [cell for cell in cells[:_CELLS_TO_JUDGE] if not is_missing(cell)]
    if 2 * sum(map(is_stamp, sample)) > len(sample):
        return with_stamps(column, cells)
    return TextColumn(column, cells, reading.missing).finish(set(), "", reading.decimal)


def _as_text(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
