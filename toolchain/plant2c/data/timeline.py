"""Putting a table's rows on an even time base."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plant2c.data.clock import find_time, seconds
from plant2c.data.columns import Wanted, locate
from plant2c.data.record import Floats
from plant2c.data.sampling import Timing, in_words, resample, same_rate
from plant2c.data.table import Table, plain
from plant2c.errors import InputError

NO_TIME = "none"


@dataclass(frozen=True)
class Clock:
    """A table's time column."""

    index: int
    rows: np.ndarray
    """Those that have a time, oldest first."""
    times: Floats
    """Of those rows, in seconds."""
    timing: Timing
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, table: Table, time: Wanted | None, taken: Sequence[int], length: int | None
    ) -> "Clock | None":
        if isinstance(time, str) and time.lower() == NO_TIME:
            return None
        index = find_time(table, taken, length) if time is None else locate(table, [time])[0][0]
        if index is None:
            return None
        times, assumed_unit = seconds(table, index)
        rows, where = np.flatnonzero(~np.isnan(times)), f"{table.label}, column {table.title(index)}"
        notes = [f"{where}, has no unit: it is taken as {assumed_unit}."] if assumed_unit else []
        if np.sign(np.diff(times[rows])).sum() < 0:
            rows = rows[::-1]
            notes.append(f"{table.label} has its newest row first, and is read backwards.")
        try:
            if length not in (None, len(times)):
                raise InputError(f"it has {len(times):,} values, and the signals have {length:,}")
            return cls(index, rows, times[rows], Timing.of(times[rows]), tuple(notes))
        except InputError as error:
            raise InputError(f"{where}: {error}. --time none ignores it") from error


def stated_sample_time(table: Table) -> float | None:
    """From a lone value named Ts or dt."""
    for column in table.columns:
        is_named = plain(column.name) in ("ts", "dt", "sampletime") and column.unit in ("", "s")
        if is_named and column.values is not None:
            known = column.values[~np.isnan(column.values)]
            if len(known) == 1 and known[0] > 0:
                return float(known[0])
    return None


def evenly_spaced(
    table: Table, values: Floats, clock: Clock | None, sample_time: float | None
) -> tuple[Floats, float | None, tuple[str, ...]]:
    """The rows with one of NaN at each break, their sample time, and what the user should know."""
    if clock is None:
        period = stated_sample_time(table)
        if not (period and sample_time) or same_rate(period, sample_time):
            return np.insert(values, table.after_blank, np.nan, axis=0), sample_time or period, ()
        rows = np.arange(len(values))
        times = period * rows + 10 * sample_time * np.cumsum(np.isin(rows, table.after_blank))
        clock = Clock(0, rows, times, Timing.of(times))

    # With a clock a blank row means nothing: the times say whether the log goes on.
    values, timing = values[clock.rows], clock.timing
    if timing.unevenness and sample_time is None:
        raise InputError(
            f"{table.label} is not evenly sampled: "
            f"by column {table.title(clock.index)}, {timing.unevenness}. "
            "Resample it with --sample-time SECONDS, or ignore the times with --time none"
        )
    if sample_time is None or (same_rate(timing.period, sample_time) and not timing.unevenness):
        broken = np.insert(values, np.flatnonzero(timing.breaks), np.nan, axis=0)
        return broken, sample_time or timing.period, clock.notes
    try:
        stretches = resample(clock.times, values, timing, sample_time)
    except InputError as error:
        raise InputError(f"cannot resample {table.label}: {error}") from error
    if not stretches:
        raise InputError(
            f"{table.label} has no unbroken stretch as long as the sample time, {in_words(sample_time)}"
        )
    gap = np.full((1, values.shape[1]), np.nan)
    before = "uneven times" if timing.unevenness else in_words(timing.period)
    note = f"{table.label} was resampled from {before} to {in_words(sample_time)}."
    return (
        np.vstack([part for stretch in stretches for part in (stretch, gap)]),
        sample_time,
        (*clock.notes, note),
    )
