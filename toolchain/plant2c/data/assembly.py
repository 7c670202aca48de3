"""From one table to a record: choosing the signals, screening them, and putting them on one time base."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from plant2c.data import faults, screening
from plant2c.data.alignment import Rows, rows_of
from plant2c.data.columns import Wanted, locate
from plant2c.data.findings import Finding
from plant2c.data.pauses import bridged, restarts_note
from plant2c.data.reading import Reading
from plant2c.data.record import Floats, Origin, Record, numbered
from plant2c.data.table import LogTable, counted, plain, split_unit
from plant2c.errors import InputError

_FEWEST_TO_JUDGE = 50  # rows, for whether the last is one of them


@dataclass(frozen=True)
class Assembled:
    record: Record
    findings: tuple[Finding, ...]
    """What its notes say, with advice."""


def assemble(
    table: LogTable,
    inputs: Sequence[Wanted],
    outputs: Sequence[Wanted],
    reading: Reading,
    known: Sequence[str] = (),
) -> Assembled:
    """`known` are the names that a model has for these signals."""
    if not outputs:
        raise InputError("there must be at least one output")
    wanted = [*inputs, *outputs]
    indices, by_position = locate(table, wanted)
    split = len(inputs)
    names = [table.columns[index].name for index in indices]
    if not all(names) or len(set(names)) < len(names):
        names = [*numbered("u", split), *numbered("y", len(outputs))]

    table = screening.screened(table, indices[:split], indices[split:], reading)
    periods = screening.periods_to_unwrap(table, reading, dict(zip(known, indices, strict=False)))
    table = screening.with_unwrapped(table, periods)
    table = _without_stray_last_row(table, indices)
    table, turns = _with_turns_joined(table, indices, split, reading, periods)
    rows = _split_at_wraps(rows_of(table, indices[:split], indices[split:], reading), turns)
    values, interpolated, of_pauses = bridged(table.label, rows, split, reading.bridge)
    try:
        logs = [(values[:, :split], values[:, split:])]
        record = Record.from_logs(logs, names[:split], names[split:], reading.hold_missing, interpolated)
    except InputError as error:
        raise InputError(f"{table.label}: {error}") from error

    findings = (*table.findings, *rows.findings, *of_pauses)
    notes = [finding.text for finding in findings]
    if incomplete := len(rows.values) - np.count_nonzero(record.is_measured):
        notes.append(f"{table.label} lacks a value in {counted(incomplete, 'row')} of {len(rows.values):,}.")
    if len(record.starts) > 1:
        notes.append(restarts_note(table.label, record, rows.period))
    # Other logs are resampled only if this one was, so that one at another rate is still refused.
    name_of = dict(zip(indices, names, strict=True))
    kept = msgspec.structs.replace(
        reading,
        sample_time=reading.sample_time if rows.is_resampled else None,
        unwrap=tuple(
            f"{name_of.get(index, table.name(index))}:{period!r}" for index, period in periods.items()
        ),
    )
    origin = Origin(
        rows.period,
        tuple(_unit(table, index, want) for index, want in zip(indices, wanted, strict=True)),
        tuple(index + 1 for index in indices),
        len(table.columns),
        by_position,
        kept,
    )
    return Assembled(replace(record, origin=origin, notes=tuple(notes)), findings)


def _unit(table: LogTable, index: int, want: Wanted) -> str:
    """A unit that the log lacks may come with the name, as in -y 'level [m]'."""
    column = table.columns[index]
    if column.unit or not isinstance(want, str) or plain(want) == plain(column.name):
        return column.unit
    return split_unit(want)[1]


def _without_stray_last_row(table: LogTable, indices: Sequence[int]) -> LogTable:
    """The last row may be a spreadsheet's sums, or a number that was cut short, far from all others."""
    columns = [table.numbers(index) for index in indices]
    is_text = table.row_numbers is not None
    if not is_text or len(columns[0]) <= _FEWEST_TO_JUDGE or not _is_stray(np.column_stack(columns)):
        return table
    for index, values in zip(indices, columns, strict=True):
        table = table.with_column(index, values=np.append(values[:-1], np.nan))
    row = table.row_number(len(columns[0]) - 1)
    text = f"{table.label}, row {row}, is left out: it looks like a total, or was cut short."
    return table.noting(Finding("rows left out", None, text, "If it is a sample, add one after it."))


def _is_stray(values: Floats) -> bool:
    others = values[:-1]
    last = values[-1]
    if np.isnan(others).all(axis=0).any():
        return False
    low = np.nanmin(others, axis=0)
    high = np.nanmax(others, axis=0)
    is_far = (high > low) & (np.maximum(low - last, last - high) > high - low)
    is_sum = np.isclose(last, np.nansum(others, axis=0), rtol=1e-4, atol=0)
    return bool(is_far.any() or is_sum.all())


def _with_turns_joined(
    table: LogTable, indices: Sequence[int], inputs: int, reading: Reading, unwrapped: Mapping[int, float]
) -> tuple[LogTable, dict[int, tuple[float, float]]]:
    """Nothing may be interpolated across a wrap, so a signal that wraps is unwrapped until it is aligned.

    Returns the lowest value and the period of each such signal, by its place.
    """
    turns = {}
    for place, index in enumerate(indices):
        if index in unwrapped or reading.believes_every_number:
            continue
        if found := screening.wrapping(table, index, is_input=place < inputs):
            period, finding = found
            values = table.numbers(index)
            turns[place] = (faults.lowest_of_turn(values, period), period)
            table = table.with_column(index, values=faults.unwrapped(values, period)[0]).noting(finding)
    return table, turns


def _split_at_wraps(rows: Rows, turns: Mapping[int, tuple[float, float]]) -> Rows:
    if not turns:
        return rows
    values = rows.values.copy()
    lost = np.full(len(values), np.nan)
    lost[rows.breaks] = rows.lost
    for place, (lowest, period) in turns.items():
        known = np.flatnonzero(~np.isnan(values[:, place]))
        turn = np.floor((values[known, place] - lowest) / period)
        values[known, place] -= period * turn
        lost[known[1:][np.diff(turn) != 0]] = np.inf
    breaks = ~np.isnan(lost)
    return replace(rows, values=values, breaks=breaks, lost=lost[breaks])
