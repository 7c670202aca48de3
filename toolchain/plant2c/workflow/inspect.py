"""What a log holds, and what in it would spoil a fit."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

import msgspec
import numpy as np

from plant2c.data.columns import Columns, listed, locate
from plant2c.data.findings import (
    FEWEST_ROWS_FOR_DYNAMICS,
    Finding,
    of_experiment,
    of_length,
    of_measurement,
    without_glitches,
)
from plant2c.data.formats.any_log import read_table
from plant2c.data.logs import Logs, record_of
from plant2c.data.record import Floats, Record
from plant2c.data.sampling import in_words
from plant2c.data.table import Table, plain
from plant2c.data.timeline import NO_TIME, Clock, stated_sample_time
from plant2c.errors import InputError, Plant2cError
from plant2c.fit.dead_time import likely_dead_times


class ColumnSummary(msgspec.Struct, frozen=True):
    name: str
    """Its position, if it has no name."""
    position: int
    unit: str
    role: Literal["time", "input", "output", ""]
    min: float
    max: float
    missing: int


class OtherColumn(msgspec.Struct, frozen=True):
    name: str
    position: int
    content: str


class Inspection(msgspec.Struct, frozen=True):
    rows: int
    columns: tuple[ColumnSummary, ...]
    """Those that hold numbers."""
    other_columns: tuple[OtherColumn, ...]
    time_column: str | None
    sample_time: float | None
    """In seconds."""
    jitter: float | None
    """RMS, as a share of the sample time."""
    gaps: int
    dead_times: dict[str, int]
    """In samples, for each input that has a clear effect."""
    findings: tuple[Finding, ...]


def inspect(log: Logs, u: Columns = None, y: Columns = None, *, time: str | int | None = None) -> Inspection:
    """Describe one log. Dead time and excitation need `u` and `y`, unless the columns' names show them."""
    table, findings = read_table(log), []
    wanted = listed(table, u), listed(table, y)
    chosen = locate(table, wanted[0] + wanted[1])[0]
    rows = max(len(table.columns[index]) for index in chosen or range(len(table.columns)))
    rows = len(table.row_numbers) if table.row_numbers is not None else rows
    try:
        clock = Clock.of(table, time, chosen, rows)
    except InputError as error:
        if time is not None:
            raise
        clock = None
        findings.append(
            Finding("time", None, str(error), "Without times, rows are taken to be evenly spaced.")
        )

    numeric = [
        i for i, c in enumerate(table.columns) if c.values is not None and not np.isnan(c.values).all()
    ]
    signals = [
        index for index in numeric if not (clock and index == clock.index) and _known(table, index).size > 1
    ]
    inputs, outputs = (
        (chosen[: len(wanted[0])], chosen[len(wanted[0]) :]) if chosen else _guess_roles(table, signals)
    )
    roles: dict[int, Literal["time", "input", "output", ""]] = dict.fromkeys(inputs, "input")
    roles |= dict.fromkeys(outputs, "output")
    roles |= {clock.index: "time"} if clock else {}

    is_even = clock is not None and not clock.timing.unevenness
    period = (clock.timing.period if is_even else None) if clock else stated_sample_time(table)
    breaks = _breaks(table, clock, rows)
    findings += _of_timing(table, clock, breaks, rows)
    findings += (
        finding for index in chosen or signals for finding in _of_column(table, index, roles.get(index, ""))
    )
    findings += [
        Finding(
            "bad cell",
            _name(table, index),
            table.fault(index),
            "Mend or empty that cell, if you need the column.",
        )
        for index, column in enumerate(table.columns)
        if column.bad_row is not None and index not in chosen
    ]
    dead_times: dict[str, int] = {}
    if moving := [index for index in outputs if np.ptp(_known(table, index))]:
        varied = [index for index in inputs if np.ptp(_known(table, index))]
        positions = ([index + 1 for index in side] for side in (varied, moving))
        try:
            record = record_of(
                table,
                next(positions),
                next(positions),
                clock.index + 1 if clock and is_even else NO_TIME,
                None,
            )
            findings += _of_dynamics(
                record, [_name(table, index) for index in varied + moving], period, dead_times
            )
        except Plant2cError as error:
            findings.append(
                Finding("no fit", None, str(error), "Dead time and excitation could not be judged.")
            )
    elif not outputs:
        findings.append(
            Finding(
                "roles", None, "Dead time and excitation were not judged.", "Name the signals with -u and -y."
            )
        )

    return Inspection(
        rows,
        tuple(_summary(table, index, roles.get(index, "")) for index in numeric),
        tuple(
            OtherColumn(
                _name(table, index),
                index + 1,
                "time"
                if clock and index == clock.index
                else "it is empty"
                if column.values is not None
                else column.fault,
            )
            for index, column in enumerate(table.columns)
            if index not in numeric and (column.name or column.values is None)
        ),
        _name(table, clock.index) if clock else None,
        period,
        clock.timing.jitter if clock and is_even else None,
        len(breaks),
        dead_times,
        tuple(findings),
    )


def _name(table: Table, index: int) -> str:
    return table.columns[index].name or str(index + 1)


def _known(table: Table, index: int) -> Floats:
    values = table.numbers(index)
    return values[~np.isnan(values)]


def _summary(table: Table, index: int, role: Literal["time", "input", "output", ""]) -> ColumnSummary:
    column, known = table.columns[index], _known(table, index)
    ends = float(known.min()), float(known.max())
    return ColumnSummary(_name(table, index), index + 1, column.unit, role, *ends, len(column) - len(known))


def _guess_roles(table: Table, signals: Sequence[int]) -> tuple[list[int], list[int]]:
    inputs, outputs = (
        [index for index in signals if re.fullmatch(rf"(?:{words})\d*", plain(table.columns[index].name))]
        for words in ("u|in|input", "y|out|output")
    )
    return (inputs, outputs) if outputs else ([], [])


def _breaks(table: Table, clock: Clock | None, rows: int) -> list[int]:
    """The rows that begin a new stretch, apart from missing values."""
    if clock is None:
        return sorted({row for row in table.after_blank.tolist() if 0 < row < rows})
    return [] if clock.timing.unevenness else clock.rows[clock.timing.breaks].tolist()


def _of_timing(table: Table, clock: Clock | None, breaks: Sequence[int], rows: int) -> Iterator[Finding]:
    for note in clock.notes if clock and "taken as seconds" not in "".join(clock.notes) else ():
        yield Finding(
            "time", None, note, "If that is wrong, put the unit in the column's name, or use --time none."
        )
    if clock and clock.timing.unevenness:
        advice = f"Resample with --sample-time {clock.timing.period:.3g}, or log at a fixed rate."
        yield Finding(
            "uneven sampling",
            _name(table, clock.index),
            f"It is not evenly sampled: {clock.timing.unevenness}.",
            advice,
        )
    if breaks:
        cause = "a gap or a step backwards in time" if clock else "a blank row"
        places = ", ".join(str(table.row_number(row)) for row in breaks[:5]) + (
            ", ..." if len(breaks) > 5 else ""
        )
        advice = (
            "A fit takes the stretches one by one, so a few gaps need nothing done. Many leave little to fit."
        )
        yield Finding("gap", None, f"There is {cause} before row{'s' * (len(breaks) > 1)} {places}.", advice)
    yield from of_length(rows)


def _of_column(table: Table, index: int, role: str) -> Iterator[Finding]:
    name, known = _name(table, index), _known(table, index)
    if (missing := np.flatnonzero(np.isnan(table.numbers(index)))).size:
        text = f"{name!r} is missing in {len(missing):,} rows, from row {table.row_number(missing[0])}."
        yield Finding(
            "missing values",
            name,
            text,
            "Each run of them is a gap, if you use the column. "
            "If it is logged less often, resample with --sample-time.",
        )
    if not np.ptp(known):
        advice = "Leave it out, or log a run that varies it."
        yield Finding("constant", name, f"{name!r} is constant at {known[0]:g}: it never moves.", advice)
    if role != "input":
        yield from of_measurement(name, table.numbers(index), lambda row: f"row {table.row_number(row)}")


def _of_dynamics(
    record: Record, names: Sequence[str], period: float | None, dead_times: dict[str, int]
) -> Iterator[Finding]:
    inputs = tuple(names[: record.u.shape[1]])
    record = replace(
        record,
        input_names=inputs,
        output_names=tuple(names[len(inputs) :]),
        origin=msgspec.structs.replace(record.origin, sample_time=period),
    )
    yield from of_experiment(record)
    if len(record) < FEWEST_ROWS_FOR_DYNAMICS:
        return
    for name, delay in zip(inputs, likely_dead_times(without_glitches(record)), strict=True):
        if delay is None:
            advice = "Check the columns. If they are right, move it further, or leave it out."
            yield Finding("weak excitation", name, f"{name!r} shows no clear effect on the outputs.", advice)
            continue
        dead_times[name] = delay
        if delay > 1:
            text = f"{name!r} has a likely dead time of {delay} samples" + (
                f", {in_words(delay * period)}." if period else "."
            )
            yield Finding("dead time", name, text, f"A fit looks for it by itself; --delay {delay} fixes it.")
