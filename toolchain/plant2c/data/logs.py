"""From logs to a record: choosing the columns, splitting at gaps, and keeping to one sample time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from plant2c.data.clock import find_time, seconds
from plant2c.data.columns import Columns, Wanted, listed, locate
from plant2c.data.formats.any_log import read_table
from plant2c.data.record import Floats, Origin, Record, numbered
from plant2c.data.sampling import Timing, in_words, resample, same_rate
from plant2c.data.table import Table, plain, split_unit
from plant2c.errors import InputError

Logs = Any
"""A path or a data frame, or a list of them."""

NO_TIME = "none"


def read_logs(
    logs: Logs, u: Columns, y: Columns, *, time: Wanted | None = None, sample_time: float | None = None
) -> Record:
    """Read the inputs `u` and the outputs `y` of one or more logs.

    `time` is the time column, or "none"; by default it is found by its name. `sample_time`, in seconds,
    resamples a log that has times, and states the sample time of one that has not.
    Missing values, gaps and steps back in time split the record.
    """
    first, *others = _each(logs)
    record = record_of(read_table(first), u, y, time, sample_time)
    return _joined(
        [
            record,
            *(
                _like(record, "the first log", read_table(log), None, None, time, sample_time)
                for log in others
            ),
        ]
    )


def read_like(
    model: Record,
    logs: Logs,
    u: Columns = None,
    y: Columns = None,
    *,
    time: Wanted | None = None,
    sample_time: float | None = None,
) -> Record:
    """The signals of a model's training record, from other logs. `u` and `y` say where, if names do not."""
    if isinstance(logs, Record):
        return _checked(model, "the model", logs, "the record")
    return _joined(
        [_like(model, "the model", read_table(log), u, y, time, sample_time) for log in _each(logs)]
    )


def _each(logs: Logs) -> list[Any]:
    each = list(logs) if isinstance(logs, list | tuple) else [logs]
    if not each:
        raise InputError("no log was given")
    return each


@dataclass(frozen=True)
class Clock:
    """A table's time column."""

    index: int
    times: Floats
    """In seconds; NaN where one is missing."""
    timing: Timing
    """Of the rows that have a time."""

    @classmethod
    def of(cls, table: Table, time: Wanted | None, taken: Sequence[int], rows: int | None) -> "Clock | None":
        if isinstance(time, str) and time.lower() == NO_TIME:
            return None
        index = find_time(table, taken, rows) if time is None else locate(table, [time])[0][0]
        if index is None:
            return None
        times = seconds(table, index)
        try:
            if rows not in (None, len(times)):
                raise InputError(f"it has {len(times):,} values, and the signals have {rows:,}")
            return cls(index, times, Timing.of(times[~np.isnan(times)]))
        except InputError as error:
            raise InputError(
                f"{table.label}, column {table.title(index)}: {error}. --time none ignores it"
            ) from error


def stated_sample_time(table: Table) -> float | None:
    """From a lone value named Ts or dt."""
    for column in table.columns:
        if (
            plain(column.name) in ("ts", "dt", "sampletime")
            and column.values is not None
            and column.unit in ("", "s")
        ):
            known = column.values[~np.isnan(column.values)]
            if len(known) == 1 and known[0] > 0:
                return float(known[0])
    return None


def record_of(table: Table, u: Columns, y: Columns, time: Wanted | None, sample_time: float | None) -> Record:
    if sample_time is not None and not 0 < sample_time < math.inf:
        raise InputError(f"the sample time must be a number of seconds above zero, not {sample_time}")
    inputs, outputs = listed(table, u), listed(table, y)
    if not outputs:
        raise InputError("there must be at least one output")
    indices, by_position = locate(table, inputs + outputs)
    columns = [table.numbers(index) for index in indices]
    if len(set(map(len, columns))) > 1:
        lengths = ", ".join(
            f"{table.title(i)} has {len(column):,}" for i, column in zip(indices, columns, strict=True)
        )
        raise InputError(f"{table.label}: the signals differ in length: {lengths}")
    values = np.column_stack(columns)
    clock = Clock.of(table, time, indices, len(values))
    values, period, notes = _evenly_spaced(table, values, clock, sample_time)

    names = [table.columns[index].name for index in indices]
    is_named = all(names) and len(set(names)) == len(names)
    names = names if is_named else [*numbered("u", len(inputs)), *numbered("y", len(outputs))]
    # A unit that the log lacks may come with the name, as in -y 'level [m]'.
    given = [
        "" if isinstance(want, int) or want == name else split_unit(want)[1]
        for want, name in zip(inputs + outputs, names, strict=True)
    ]
    units = tuple(table.columns[index].unit or unit for index, unit in zip(indices, given, strict=True))
    origin = Origin(
        period, units, tuple(index + 1 for index in indices), len(table.columns), by_position, time
    )
    try:
        record = Record.from_logs(
            [(values[:, : len(inputs)], values[:, len(inputs) :])], names[: len(inputs)], names[len(inputs) :]
        )
    except InputError as error:
        raise InputError(f"{table.label}: {error}") from error
    if len(record.starts) > 1:
        notes += (
            f"{table.label} is {len(record.starts):,} stretches, "
            "split at gaps, blank rows or missing values.",
        )
    return replace(record, origin=origin, notes=notes)


def _evenly_spaced(
    table: Table, values: Floats, clock: Clock | None, sample_time: float | None
) -> tuple[Floats, float | None, tuple[str, ...]]:
    """The rows with one of NaN at each break, their sample time, and what the user should know."""
    if clock is None:
        period = stated_sample_time(table)
        if not (period and sample_time) or same_rate(period, sample_time):
            return np.insert(values, table.after_blank, np.nan, axis=0), sample_time or period, ()
        times = period * (
            np.arange(len(values)) + 10 * np.cumsum(table.blank_before(len(values))) * sample_time / period
        )
        clock = Clock(0, times, Timing.of(times))

    # With a clock a blank row means nothing: the times say whether the log goes on.
    timed, timing = ~np.isnan(clock.times), clock.timing
    if timing.unevenness and sample_time is None:
        raise InputError(
            f"{table.label} is not evenly sampled: "
            f"by column {table.title(clock.index)}, {timing.unevenness}. "
            "Resample it with --sample-time SECONDS, or ignore the times with --time none"
        )
    if sample_time is None or (same_rate(timing.period, sample_time) and not timing.unevenness):
        values[~timed] = np.nan
        return (
            np.insert(values, np.flatnonzero(timed)[timing.breaks], np.nan, axis=0),
            sample_time or timing.period,
            (),
        )
    try:
        stretches = resample(clock.times[timed], values[timed], timing, sample_time)
    except InputError as error:
        raise InputError(f"cannot resample {table.label}: {error}") from error
    if not stretches:
        raise InputError(
            f"{table.label} has no unbroken stretch as long as the sample time, {in_words(sample_time)}"
        )
    gap = np.full((1, values.shape[1]), np.nan)
    before = "uneven times" if timing.unevenness else in_words(timing.period)
    note = f"{table.label} was resampled from {before} to {in_words(sample_time)}."
    return np.vstack([rows for stretch in stretches for rows in (stretch, gap)]), sample_time, (note,)


def _like(
    model: Record,
    whose: str,
    table: Table,
    u: Columns,
    y: Columns,
    time: Wanted | None,
    sample_time: float | None,
) -> Record:
    """By name where possible, so that a log with its columns in another order is not misread."""
    origin, names = model.origin, [*model.input_names, *model.output_names]
    positions = origin.positions or tuple(range(1, len(names) + 1))
    is_unnamed = not any(column.name for column in table.columns)
    same_layout = len(table.columns) == (origin.width or len(names))
    wanted: list[Wanted] = [f"name:{name}" if name.isdecimal() else name for name in names]
    if not all(map(table.named, names)) and same_layout and (origin.by_position or is_unnamed):
        wanted = list(positions)
    if time is None and origin.time is not None:
        time = (
            origin.time
            if str(origin.time).lower() == NO_TIME or table.named(str(origin.time)) or same_layout
            else None
        )
    split = len(model.input_names)
    record = record_of(
        table, wanted[:split] if u is None else u, wanted[split:] if y is None else y, time, sample_time
    )
    return _checked(model, whose, record, table.label)


def _checked(model: Record, whose: str, record: Record, label: str) -> Record:
    if (record.u.shape[1], record.y.shape[1]) != (model.u.shape[1], model.y.shape[1]):
        raise InputError(
            f"{whose} has {model.u.shape[1]} inputs and {model.y.shape[1]} outputs: "
            f"choose as many from {label}"
        )
    ours, theirs = (*model.input_names, *model.output_names), (*record.input_names, *record.output_names)
    if ours != theirs and set(ours) == set(theirs) and not record.origin.positions:
        raise InputError(
            f"{label} has the signals {list(theirs)}, and {whose} has them in the order {list(ours)}"
        )
    for name, unit, other in zip(ours, model.origin.units, record.origin.units, strict=False):
        if unit and other and _spelling(unit) != _spelling(other):
            raise InputError(f"{name!r} is in {other!r} in {label}, and in {unit!r} in {whose}")
    period, other_period = model.origin.sample_time, record.origin.sample_time
    if period and other_period and not same_rate(period, other_period):
        raise InputError(
            f"{label} has a sample time of {in_words(other_period)}, and {whose} has {in_words(period)}. "
            f"To resample, give --sample-time {period:g}"
        )
    if bool(period) != bool(other_period):
        unknown, known = (label, whose) if period else (whose, label)
        note = (
            f"There is no sample time for {unknown}: "
            f"it is taken to be the {in_words(period or other_period or 0)} of {known}."
        )
        return replace(record, notes=(*record.notes, note))
    return record


def _spelling(unit: str) -> str:
    """Case matters only in a prefix: mW is not MW."""
    return ("milli" if unit.startswith("m") and unit[1:2].isupper() else "") + plain(unit).replace("°", "deg")


def _joined(records: Sequence[Record]) -> Record:
    first = records[0]
    periods = [record.origin.sample_time for record in records if record.origin.sample_time]
    if periods and not same_rate(min(periods), max(periods)):
        raise InputError(
            f"the logs have sample times from {in_words(min(periods))} to {in_words(max(periods))}. "
            f"To resample, give --sample-time {max(periods):g}"
        )
    if len(records) == 1:
        return first
    offsets = np.cumsum([0, *map(len, records[:-1])])
    return replace(
        first,
        u=np.vstack([record.u for record in records]),
        y=np.vstack([record.y for record in records]),
        starts=np.concatenate(
            [record.starts + offset for record, offset in zip(records, offsets, strict=True)]
        ),
        origin=msgspec.structs.replace(first.origin, sample_time=periods[0] if periods else None),
        notes=tuple(note for record in records for note in record.notes),
    )
