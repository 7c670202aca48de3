"""The times of a table's rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from plant2c.data.clock import find_time, seconds
from plant2c.data.columns import has_column, locate
from plant2c.data.findings import Finding
from plant2c.data.formats.lines import left_out, require_few_lost
from plant2c.data.reading import Reading
from plant2c.data.record import Floats, Integers
from plant2c.data.sampling import Timing
from plant2c.data.stamps import calendar_times
from plant2c.data.table import Column, LogTable, split_unit
from plant2c.errors import InputError

OWN_TIMES = "its own times"
ROUTINE = "routine"
"""The kind of a finding that a fit notes, but that is no fault of the log."""


@dataclass(frozen=True)
class Clock:
    """When the values of one or more columns were taken."""

    label: str
    source: str
    """Where the times come from, for a message."""
    rows: Integers
    """Those that have a time, oldest first."""
    times: Floats
    """Of those rows, in seconds."""
    index: int | None = None
    """Of the time column."""
    findings: tuple[Finding, ...] = ()

    @cached_property
    def timing(self) -> Timing:
        try:
            return Timing.of(self.times)
        except InputError as error:
            raise InputError(f"{self.label}, {self.source}: {error}. --time none ignores it") from error

    def at(self, places: Integers) -> "Clock":
        return replace(self, rows=self.rows[places], times=self.times[places])

    @classmethod
    def of_times(cls, label: str, source: str, times: Floats, index: int | None = None) -> "Clock":
        rows = np.flatnonzero(~np.isnan(times))
        if np.sign(np.diff(times[rows])).sum() >= 0:
            return cls(label, source, rows, times[rows], index)
        text = f"{label} has its newest row first, and is read backwards."
        finding = Finding("time", None, text, "If that is wrong, use --time none.")
        return cls(label, source, rows[::-1], times[rows[::-1]], index, (finding,))

    @classmethod
    def of_table(
        cls, table: LogTable, reading: Reading, taken: Sequence[int], length: int | None
    ) -> "Clock | None":
        """`taken` are inputs and outputs, which have `length` rows."""
        if reading.ignores_time:
            return None
        index, unit = time_column(table, reading, taken, length)
        if index is None or reading.time is None:
            calendar = calendar_times(table)
            if calendar is not None and (index is None or not _outdoes(table.columns[index], calendar)):
                return cls.of_times(table.label, "the columns of its calendar", calendar)
        if index is None:
            return None
        times, assumed_unit = seconds(table, index, unit, reading.sample_time)
        source = f"column {table.title(index)}"
        if length not in (None, len(times)):
            raise InputError(
                f"{table.label}, {source}: it has {len(times):,} values, and the signals have {length:,}. "
                "--time none ignores it"
            )
        clock = cls.of_times(table.label, source, times, index)
        findings = [*clock.findings, *_of_rows_without_time(table, times, taken, source)]
        if assumed_unit:
            text = f"{table.label}, {source}, has no unit: it is taken as {assumed_unit}."
            advice = f'If that is wrong, give the unit, as in --time "{table.name(index)} [ms]".'
            kind = ROUTINE if assumed_unit == "seconds" else "time"
            findings.insert(0, Finding(kind, table.name(index), text, advice))
        return replace(clock, findings=tuple(findings))


def _outdoes(column: Column, calendar: Floats) -> bool:
    """Whether it has stamps, or climbs from row to row where the calendar stands still."""
    climbs = (np.diff(column.known) > 0).all()
    return column.has_stamps or bool(climbs and (np.diff(calendar) == 0).any())


def time_column(
    table: LogTable, reading: Reading, taken: Sequence[int], length: int | None
) -> tuple[int | None, str]:
    """Its index, and the unit that the user gave it, which overrides the log's."""
    if reading.time is None:
        return find_time(table, taken, length), ""
    if isinstance(reading.time, int):
        return locate(table, [reading.time])[0][0], ""
    name, unit = split_unit(reading.time)
    if any(column.name == reading.time for column in table.columns):
        return locate(table, [reading.time])[0][0], ""
    wanted = reading.time if has_column(table, reading.time) else name
    return locate(table, [wanted])[0][0], unit


def _of_rows_without_time(table: LogTable, times: Floats, taken: Sequence[int], source: str) -> list[Finding]:
    has_value = np.zeros(len(times), dtype=bool)
    for index in taken:
        has_value |= ~np.isnan(table.numbers(index))
    numbers = [table.row_number(row) for row in np.flatnonzero(has_value & np.isnan(times))]
    if len(numbers) > 2:  # a sheet may end in a total and a mean
        cause = f"{source} has no time. Mend it, or use --time none"
        require_few_lost(table.label, numbers, len(times) - len(numbers), cause)
    return [left_out(table.label, numbers, "no time")] if numbers else []
