"""A log as it was saved: named columns, before any is chosen as an input or an output."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from plant2c.data.record import Floats, Integers
from plant2c.errors import InputError

MAX_COLUMNS = 4096

# y(k), u(t) and x[0] have no unit.
_WITH_UNIT = re.compile(r"(.*?\S)\s*(?:\((?![kt]\)|\d+\))([^()]*)\)|\[(?![kt]\]|\d+\])([^\[\]]*)\])")
_LONGEST_NAME = 200
_WIDE_BRACKETS = str.maketrans("\uff08\uff09\uff3b\uff3d", "()[]")


def split_unit(heading: str) -> tuple[str, str]:
    """'Level (m)' as ('Level', 'm')."""
    heading = " ".join(heading.translate(_WIDE_BRACKETS).split())[:_LONGEST_NAME]
    match = _WITH_UNIT.fullmatch(heading)
    return (match[1], (match[2] or match[3] or "").strip()) if match else (heading, "")


def plain(name: str) -> str:
    """What is left of a name without its case and spacing."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name)).casefold()


@dataclass(frozen=True)
class Column:
    name: str
    """Empty if it has none."""
    unit: str = ""
    values: Floats | None = None
    """NaN where a cell is missing. None if the column is not numbers."""
    stamps: Sequence[str] | None = None
    """Dates or times of day, as they were written."""
    fault: str = "it holds text, not numbers"
    """Why there are no values."""
    bad_row: int | None = None
    """The first row with a cell that spoils a column of numbers."""
    alias: str = ""
    is_clock: bool = False
    """The values are seconds, from a type that holds times."""

    @classmethod
    def headed(cls, heading: str, unit: str = "") -> "Column":
        name, own_unit = split_unit(heading)
        return cls(name, own_unit or unit)

    @property
    def heading(self) -> str:
        return f"{self.name} [{self.unit}]" if self.unit else self.name

    def __len__(self) -> int:
        return len(self.values) if self.values is not None else len(self.stamps or ())


@dataclass(frozen=True)
class Table:
    label: str
    columns: tuple[Column, ...]
    row_numbers: Integers | None = None
    """Each row's number in the file, if that is not just its place."""
    after_blank: Integers = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    """The rows that follow a blank one."""
    why_unnamed: str = "it has no header"

    @classmethod
    def of(cls, label: str, columns: Sequence[Column], **details: object) -> "Table":
        if len(columns) > MAX_COLUMNS:
            raise InputError(
                f"{label} has {len(columns):,} columns, and the limit is {MAX_COLUMNS:,}: is it on its side?"
            )
        if not any(
            (column.values is not None and len(column)) or column.bad_row is not None for column in columns
        ):
            raise InputError(f"{label} has no column of numbers")
        # 'Speed (left)' and 'Speed (right)' differ in their names, not their units.
        names, headings = Counter(c.name for c in columns), Counter(c.heading for c in columns)
        kept = [
            replace(c, name=f"{c.name} ({c.unit})", unit="")
            if c.unit and headings[c.heading] < names[c.name]
            else c
            for c in columns
        ]
        return cls(label, tuple(kept), **details)  # type: ignore[arg-type]

    def title(self, index: int) -> str:
        """The column, for a message."""
        return repr(self.columns[index].name) if self.columns[index].name else str(index + 1)

    def row_number(self, row: int) -> int:
        return row + 1 if self.row_numbers is None else int(self.row_numbers[row])

    def fault(self, index: int) -> str:
        column = self.columns[index]
        row = "" if column.bad_row is None else f"row {self.row_number(column.bad_row)}, "
        return f"{self.label}, {row}column {self.title(index)}: {column.fault}"

    def numbers(self, index: int) -> Floats:
        values = self.columns[index].values
        if values is None:
            raise InputError(self.fault(index))
        if np.isnan(values).all():
            raise InputError(f"{self.label}, column {self.title(index)}: it is empty")
        return values

    def named(self, wanted: str) -> list[int]:
        """The columns that match a name most closely."""
        name, unit = split_unit(wanted)
        tests = (
            lambda column: wanted == column.name,
            lambda column: (name, unit) == (column.name, column.unit),
            lambda column: plain(wanted) == plain(column.name),
            lambda column: plain(name) == plain(column.name) and (not unit or column.unit in ("", unit)),
            lambda column: plain(name) == plain(column.name) and plain(unit) == plain(column.unit),
            lambda column: plain(name) == plain(split_unit(column.alias)[0]),
        )
        found = (
            [index for index, column in enumerate(self.columns) if column.name and test(column)]
            for test in tests
        )
        return next(filter(None, found), []) if plain(name) else []

    def listing(self) -> str:
        if not any(column.name for column in self.columns):
            return f"{self.why_unnamed.capitalize()}, so give positions from 1 to {len(self.columns)}"
        shown = [
            f"{index + 1} {column.heading!r}" for index, column in enumerate(self.columns) if column.name
        ]
        return f"Its columns are: {', '.join(shown[:60])}{', ...' if len(shown) > 60 else ''}"
