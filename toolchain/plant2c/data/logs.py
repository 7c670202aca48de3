"""From logs to a record: choosing the columns, splitting at gaps, and keeping to one sample time."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from plant2c.data.columns import Columns, Wanted, listed, locate
from plant2c.data.formats.any_log import read_table
from plant2c.data.record import Floats, Origin, Record, numbered
from plant2c.data.sampling import in_words, same_rate
from plant2c.data.table import Table, plain, split_unit
from plant2c.data.timeline import NO_TIME, Clock, evenly_spaced
from plant2c.errors import InputError

Logs = Any
"""A path or a data frame, or a list of them."""

_FEWEST_TO_JUDGE = 50
_UNTIMED = "There is no sample time for"
_SAME_UNITS = {"volt": "v", "amp": "a", "percent": "%", "celsius": "c", "sec": "s", "second": "s"}


def read_logs(
    logs: Logs,
    u: Columns,
    y: Columns,
    *,
    time: Wanted | None = None,
    sample_time: float | None = None,
    hold_missing: bool = False,
) -> Record:
    """Read the inputs `u` and the outputs `y` of one or more logs.

    `time` is the time column, or "none"; by default it is found by its name. `sample_time`, in seconds,
    resamples a log that has times, and states the sample time of one that has not.
    Missing values, gaps and steps back in time split the record; with `hold_missing`, missing outputs do not.
    """
    first, *others = _each(logs)
    record = record_of(read_table(first), u, y, time, sample_time, hold_missing)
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


def record_of(
    table: Table,
    u: Columns,
    y: Columns,
    time: Wanted | None,
    sample_time: float | None,
    hold_missing: bool = False,
) -> Record:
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
    stray: tuple[str, ...] = ()
    if _has_stray_last_row(values):
        values[-1] = np.nan
        stray = (
            f"{table.label}, row {table.row_number(len(values) - 1)}, is left out: "
            "it looks like a total, or was cut short.",
        )
    values, period, notes = evenly_spaced(table, values, clock, sample_time)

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
        period,
        units,
        tuple(index + 1 for index in indices),
        len(table.columns),
        by_position,
        time,
        hold_missing,
    )
    try:
        record = Record.from_logs(
            [(values[:, : len(inputs)], values[:, len(inputs) :])],
            names[: len(inputs)],
            names[len(inputs) :],
            hold_missing,
        )
    except InputError as error:
        raise InputError(f"{table.label}: {error}") from error
    if len(record.starts) > 1:
        notes += (
            f"{table.label} is {len(record.starts):,} stretches, "
            "split at gaps, blank rows or missing values.",
        )
    return replace(record, origin=origin, notes=(*notes, *stray))


def _has_stray_last_row(values: Floats) -> bool:
    """Whether the last row is a spreadsheet's sums, or a number that was cut short, far from all others."""
    others, last = values[:-1], values[-1]
    if len(others) < _FEWEST_TO_JUDGE or np.isnan(others).all(axis=0).any():
        return False
    low, high = np.nanmin(others, axis=0), np.nanmax(others, axis=0)
    is_far = (high > low) & (np.maximum(low - last, last - high) > high - low)
    return bool(is_far.any() or np.isclose(last, np.nansum(others, axis=0), rtol=1e-4, atol=0).all())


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
    notes = []
    if not all(map(table.named, names)) and same_layout and (origin.by_position or is_unnamed):
        wanted = list(positions)
        if not is_unnamed and y is None:
            pairs = ", ".join(
                f"{table.title(place - 1)} for {name!r}" for place, name in zip(positions, names, strict=True)
            )
            notes.append(f"{table.label} has other names than {whose}, and is matched by position: {pairs}.")
    if time is None and origin.time is not None:
        time = (
            origin.time
            if str(origin.time).lower() == NO_TIME or table.named(str(origin.time)) or same_layout
            else None
        )
    split = len(model.input_names)
    record = record_of(
        table,
        wanted[:split] if u is None else u,
        wanted[split:] if y is None else y,
        time,
        sample_time,
        origin.hold_missing,
    )
    return _checked(model, whose, replace(record, notes=(*notes, *record.notes)), table.label)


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
            f"If the log has times, --sample-time {period:g} resamples it"
        )
    if bool(period) != bool(other_period) and not any(n.startswith(_UNTIMED) for n in record.notes):
        unknown, known = (label, whose) if period else (whose, label)
        note = (
            f"{_UNTIMED} {unknown}: it is taken to be the {in_words(period or other_period or 0)} of {known}."
        )
        return replace(record, notes=(*record.notes, note))
    return record


def _spelling(unit: str) -> str:
    """Case matters only in a prefix: mW is not MW."""
    word = re.sub(r"^(°|deg(rees?)?)(?=.)", "", plain(unit))
    prefix = "milli" if unit.startswith("m") and unit[1:2].isupper() else ""
    return prefix + _SAME_UNITS.get(word.removesuffix("s"), word)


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
        held=None if first.held is None else ~np.concatenate([record.is_measured for record in records]),
        origin=msgspec.structs.replace(first.origin, sample_time=periods[0] if periods else None),
        notes=tuple(note for record in records for note in record.notes),
    )
