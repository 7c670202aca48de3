"""Choosing a table's columns by name or position."""

import csv
import re
from collections.abc import Sequence

from plant2c.data.clock import find_time
from plant2c.data.table import LogTable
from plant2c.errors import InputError

Columns = str | int | Sequence[str | int] | None
"""Names or positions from 1: one, a sequence, or a string of them separated by commas."""

Wanted = str | int


def listed(table: LogTable, columns: Columns) -> list[Wanted]:
    if isinstance(columns, str):
        if "," in columns and table.named(columns):  # one name, with a comma in it
            return [columns]
        return [
            name.strip() for name in next(csv.reader([columns.replace("\n", " ")], skipinitialspace=True), [])
        ]
    if columns is None:
        return []
    return [columns] if isinstance(columns, int) else list(columns)


def locate(table: LogTable, wanted: Sequence[Wanted]) -> tuple[list[int], bool]:
    """The columns' indices, and whether they were all given as positions."""
    bare = [want for want in wanted if isinstance(want, str) and re.fullmatch(r"[0-9]{1,9}", want)]
    are_names = bool(bare) and all(map(table.named, bare))
    if are_names and all(1 <= int(want) <= len(table.columns) for want in bare):
        # An oscilloscope names its channels 1, 2, ... after a column of times, which nobody means.
        positions = [int(want) - 1 for want in bare]
        differ = positions != [table.named(want)[0] for want in bare]
        if differ and find_time(table, (), None) not in positions:
            raise InputError(
                f"in {table.label}, {bare[0]} is both a column's name and another's position: "
                f"write name:{bare[0]} or position:{bare[0]}"
            )
    resolved = [want if want in bare and are_names else _as_position(want) for want in wanted]
    indices = [_index(table, want) for want in resolved]
    if repeated := [index for index in indices if indices.count(index) > 1]:
        raise InputError(
            f"column {table.title(repeated[0])} is chosen twice: it may be one input or one output"
        )
    return indices, all(isinstance(want, int) for want in resolved)


def has_column(table: LogTable, want: Wanted) -> bool:
    """Whether `locate` has anything to go by."""
    want = _as_position(want)
    if isinstance(want, str):
        return bool(table.named(want) or table.named(want.removeprefix("name:")))
    return 1 <= want <= len(table.columns) or bool(table.named(str(want)))


def _as_position(want: Wanted) -> Wanted:
    match = isinstance(want, str) and re.fullmatch(r"(?:position:)?([0-9]{1,9})", want)
    return int(match[1]) if match else want


def _index(table: LogTable, want: Wanted) -> int:
    if not isinstance(want, str):
        if not 1 <= want <= len(table.columns):
            raise InputError(f"{table.label} has no column {want}. {table.listing()}")
        return want - 1
    found = table.named(want) or table.named(want.removeprefix("name:"))
    if not found:
        raise InputError(f"{table.label} has no column {want!r}. {table.listing()}")
    if len(found) > 1:
        names = [table.columns[index].name for index in found]
        if len(set(names)) == len(names) and want not in names:
            raise InputError(
                f"in {table.label}, {want!r} could be {' or '.join(map(repr, names[:8]))}: name one"
            )
        positions = " or ".join(str(index + 1) for index in found)
        raise InputError(
            f"{table.label} has {len(found)} columns named {want!r}: give a position, {positions}"
        )
    return found[0]
