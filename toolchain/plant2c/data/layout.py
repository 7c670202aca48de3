"""Logs in which one row is not one sample of every signal: long format, repeated rows, and several files."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any
from unicodedata import normalize

import numpy as np

from plant2c.data.clock import is_time, seconds
from plant2c.data.findings import Finding
from plant2c.data.formats.lines import left_out, require_few_lost
from plant2c.data.reading import Reading
from plant2c.data.record import Floats, Integers
from plant2c.data.table import MAX_COLUMNS, Column, LogTable, counted
from plant2c.data.timeline import Clock
from plant2c.data.units import letters_of
from plant2c.errors import InputError

_TAG = re.compile(
    r"(?:tag|name|signal|channel|entity|field|topic|sensor|var|variable|metric|parameter|key|point|item|pid|"
    r"dev|device|node|id|address|series)(?:name|id)?"
)
_VALUE = re.compile(r"(?:var|tag|float|numeric)?value|val|state|reading|payload")
_UNIT = re.compile(r"units?|uom|unitofmeasurement")
_INTERLEAVED = 0.3  # the share of rows whose tag differs from the one before
_MOSTLY = 0.9
_FEWEST_ROWS_OF_A_TAG = 3  # on average; a column with more different cells is free text
_MOST_NUMBERED_TAGS = 64
_ROWS_TO_JUDGE = 5000


def arranged(table: LogTable, reading: Reading) -> LogTable:
    """With no row repeated, and with a column for each signal if they came one below the other."""
    if reading.time is None and (paired := _with_paired_times(table, reading)):
        return paired
    rows = max(map(len, table.columns))
    try:
        clock = Clock.of_table(table, reading, (), rows)
    except InputError:
        has_tags = any(column.texts is not None and _is_named_as_tag(column) for column in table.columns)
        if has_tags and any(_VALUE.fullmatch(letters_of(column.name)) for column in table.columns):
            raise
        return table  # which column is the time may depend on the signals, and the error will come with them
    if clock is None or any(
        len(column) not in (0, rows) or column.times is not None for column in table.columns
    ):
        return table
    times = np.full(rows, np.nan)
    times[clock.rows] = clock.times
    is_assumed = any(finding.column for finding in clock.findings)
    if clock.index is not None and table.columns[clock.index].has_stamps and not is_assumed:
        table = table.with_column(clock.index, stamp_seconds=times)
    for index in _possible_tags(table, clock):
        if wide := _unstacked(table, index, times, clock):
            return wide
    return _without_repeats(table, times)


def _with_paired_times(table: LogTable, reading: Reading) -> LogTable | None:
    """None unless the columns come in like groups, each beginning with its own, different, times."""
    filled = [index for index, column in enumerate(table.columns) if column.known.size or column.has_stamps]
    if not filled or not is_time(table.columns[filled[0]]):
        return None
    places = [place for place, index in enumerate(filled) if is_time(table.columns[index])]
    width = len(filled) // len(places)
    if len(places) < 2 or width < 2 or places != list(range(0, len(filled), width)):
        return None
    groups = [filled[place : place + width] for place in places]
    # A cycler also has a date and several elapsed times, but they differ in their kind or their unit.
    firsts = [table.columns[group[0]] for group in groups]
    if len({(first.has_stamps, first.unit, len(first)) for first in firsts}) > 1:
        return None
    fastest = max((group[0] for group in groups), key=lambda index: table.columns[index].known.size)
    clocks = [_clock_of_group(table, reading, group, fastest) for group in groups]
    timed = [clock for clock in clocks if clock]
    if all(np.array_equal(clock.times, timed[0].times) for clock in timed):
        return None
    for clock, (_, *signals) in zip(timed, groups, strict=True):
        for index in signals:
            column = table.columns[index].at(clock.rows)
            table = table.with_column(index, values=column.values, words=column.words, times=clock.times)
        table = table.noting(*clock.findings)
    text = f"{table.label}: each signal is timed by the time column before it."
    finding = Finding("rates", None, text, "If that is wrong, name one column with --time.")
    return replace(table, row_numbers=None).noting(finding)


def _clock_of_group(table: LogTable, reading: Reading, group: Sequence[int], fastest: int) -> Clock | None:
    """A slow signal's steps may be too long to show their unit, which is then that of the `fastest` times."""
    first, *signals = group
    own = reading.updated(time=first + 1)
    try:
        return Clock.of_table(table, own, signals, None)
    except InputError:
        unit = seconds(table, fastest, "", reading.sample_time)[1]
        return Clock.of_table(
            table.with_column(first, unit=table.columns[first].unit or unit), own, signals, None
        )


def _possible_tags(table: LogTable, clock: Clock) -> Iterator[int]:
    """Those with a tag's name come first."""
    for index in sorted(
        range(len(table.columns)), key=lambda index: not _is_named_as_tag(table.columns[index])
    ):
        column = table.columns[index]
        if index == clock.index or column.has_stamps or column.bad_row is not None:
            continue
        if column.texts is not None:
            yield index
        elif column.values is not None:
            first = column.values[:_ROWS_TO_JUDGE]
            if (first == np.round(first)).all() and len(np.unique(first)) <= _MOST_NUMBERED_TAGS:
                yield index


def _is_named_as_tag(column: Column) -> bool:
    return bool(_TAG.fullmatch(letters_of(column.name)))


def _unstacked(table: LogTable, index: int, times: Floats, clock: Clock) -> LogTable | None:
    """None unless the column at `index` says which signal, or which device, each row is of."""
    tags = table.columns[index]
    codes, names = _distinct(tags)
    is_lone = len(names) == 1 and not _is_named_as_tag(tags)
    if is_lone or (codes < 0).any() or not len(names) <= min(MAX_COLUMNS, len(codes) / _FEWEST_ROWS_OF_A_TAG):
        return None
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    numeric = [column for place, column in enumerate(table.columns) if place not in (index, clock.index)]
    numeric = [column for column in numeric if column.known.size]
    signals = [column for column in numeric if _VALUE.fullmatch(letters_of(column.name))]
    is_declared = len(signals) == 1 and _is_named_as_tag(tags) and not _labels_runs(groups, times)
    if not is_declared:
        signals = [column for column in numeric if any(_varies(column.at(rows)) for rows in groups)]
    if len(names) == 1 or not signals or not (is_declared or _are_mixed(tags, codes, groups, times, signals)):
        return None

    untimed = [table.row_number(row) for row in np.flatnonzero(np.isnan(times))]
    require_few_lost(table.label, untimed, len(times) - len(untimed), f"{clock.source} has no time")
    units = next((c.texts for c in table.columns if _UNIT.fullmatch(letters_of(c.name))), None)
    columns = []
    for name, rows in zip(names, groups, strict=True):
        tag = name if isinstance(name, str) else f"{tags.name}{name:g}"
        for signal in signals:
            heading = Column.headed(tag, signal.unit if units is None else units[rows[0]].strip())
            if len(signals) > 1:
                heading = Column(f"{tag}.{signal.name}", signal.unit)
            columns.append(
                replace(signal.at(rows), name=heading.name, unit=heading.unit, alias="", times=times[rows])
            )
    text = f"{table.label} has {counted(len(columns), 'signal')}, told apart by column {table.title(index)}."
    findings = [*table.findings, *(each for each in clock.findings if each.column)]
    if untimed:
        findings.append(left_out(table.label, untimed, "no time"))
    findings.append(Finding("long format", table.name(index), text, "Choose them by these names."))
    return LogTable.of(table.label, columns, findings=tuple(findings))


def _distinct(tags: Column) -> tuple[Integers, Sequence[Any]]:
    """For each row which tag it has, and the tags. Spaces around a tag do not count."""
    import pandas

    if tags.texts is None:
        return pandas.factorize(tags.values)
    codes, written = pandas.factorize(tags.texts)
    merged, names = pandas.factorize(
        np.array([normalize("NFC", tag.strip()) for tag in written], dtype=object)
    )
    return merged[codes], names


def _labels_runs(groups: Sequence[Integers], times: Floats) -> bool:
    """Whether each tag's rows begin after those of the one before have ended, as with test points."""
    is_in_one_piece = all(rows[-1] - rows[0] + 1 == len(rows) for rows in groups)
    return is_in_one_piece and bool((np.diff(times) > 0).all())


def _varies(column: Column) -> bool:
    return column.known.size > 1 and bool(np.ptp(column.known))


def _are_mixed(
    tags: Column, codes: Integers, groups: Sequence[Integers], times: Floats, signals: Sequence[Column]
) -> bool:
    """Whether the tags' rows cover the same time. A mode or the name of a run is no such tag."""
    changes = np.diff(codes) != 0
    steps = np.diff(times)
    direction = np.sign(np.nansum(np.sign(steps))) or 1
    steps_within = np.concatenate([np.diff(times[rows]) for rows in groups])
    is_tag_like = tags.texts is not None or _is_named_as_tag(tags)
    if np.mean(direction * steps_within > 0) < _MOSTLY and not is_tag_like:
        return False
    if changes.mean() < _INTERLEAVED:
        goes_back = np.mean(direction * steps[changes] < 0) > 0.5
        if goes_back:
            return is_tag_like and len(signals) == 1
        return _are_interjected(groups, times) and is_tag_like and _are_smoother_apart(signals, groups)
    if np.mean(steps[changes] == 0) > _INTERLEAVED and np.mean(steps_within == 0) < 1 - _MOSTLY:
        # Other numbers that go round, such as milliseconds beside whole seconds, leave the signals smooth.
        return is_tag_like or _are_smoother_apart(signals, groups)
    return is_tag_like and _are_smoother_apart(signals, groups)


def _are_interjected(groups: Sequence[Integers], times: Floats) -> bool:
    """Whether the commonest tag keeps its beat across the other rows, as it does beside a slower source."""
    rows = max(groups, key=len)
    steps = np.abs(np.diff(times[rows]))
    is_interrupted = np.diff(rows) > 1
    if np.count_nonzero(is_interrupted) < _FEWEST_ROWS_OF_A_TAG or is_interrupted.all():
        return False
    return bool(np.median(steps[is_interrupted]) < 1.5 * np.median(steps[~is_interrupted]))


def _are_smoother_apart(signals: Sequence[Column], groups: Sequence[Integers]) -> bool:
    """Whether any signal moves much less within each group of rows than from row to row."""
    for column in signals:
        apart = np.concatenate([np.diff(column.at(rows).known) for rows in groups])
        if 3 * np.abs(apart).sum() < np.abs(np.diff(column.known)).sum():
            return True
    return False


def _without_repeats(table: LogTable, times: Floats) -> LogTable:
    """Unless some rows of one time differ: then the clock is coarse, and equal rows are samples too."""
    repeats = np.flatnonzero(np.diff(times) == 0) + 1
    if not repeats.size:
        return table
    is_copy = np.ones(len(repeats), dtype=bool)
    for column in table.columns:
        if column.values is not None and not _counts_rows(column.values):
            before = column.values[repeats - 1]
            is_copy &= (column.values[repeats] == before) | (
                np.isnan(column.values[repeats]) & np.isnan(before)
            )
    if is_copy.mean() < 0.99:
        return table
    kept = np.delete(np.arange(len(times)), repeats[is_copy])
    numbers = np.arange(1, len(times) + 1) if table.row_numbers is None else table.row_numbers
    return replace(
        table,
        columns=tuple(column.at(kept) for column in table.columns),
        row_numbers=numbers[kept],
        after_blank=np.searchsorted(kept, table.after_blank),
    ).noting(left_out(table.label, numbers[repeats[is_copy]], "copies of the row before"))


def _counts_rows(values: Floats) -> bool:
    return bool((np.diff(values) == 1).all())


def side_by_side(tables: Sequence[LogTable], reading: Reading) -> LogTable:
    """One table from files that each hold some of the signals.

    A signal also goes by its file's name, as in level.value, or as level if it is the file's only one.
    """
    columns = []
    findings: list[Finding] = []
    for table in tables:
        findings += table.findings
        signals = {index: column for index, column in enumerate(table.columns) if column.known.size}
        if any(column.times is None for column in signals.values()):
            clock = Clock.of_table(table, reading, (), max(map(len, table.columns)))
            if clock is not None:
                findings += clock.findings
                untimed = np.delete(np.arange(max(map(len, table.columns))), clock.rows)
                numbers = [table.row_number(row) for row in untimed]
                require_few_lost(table.label, numbers, len(clock.rows), f"{clock.source} has no time")
                if numbers:
                    findings.append(left_out(table.label, numbers, "no time"))
                signals = {
                    index: replace(column.at(clock.rows), times=clock.times)
                    for index, column in signals.items()
                    if index != clock.index and len(column) == max(map(len, table.columns))
                }
        stem = PurePath(table.label.rpartition(":")[2]).name.partition(".")[0]
        for column in signals.values():
            alias = stem if len(signals) == 1 else f"{stem}.{column.name}"
            columns.append(replace(column, alias=alias))
        columns += [column for column in table.columns if column.bad_row is not None]
    names = [column.name for column in columns]
    columns = [
        column if column.name and names.count(column.name) == 1 else replace(column, name=column.alias)
        for column in columns
    ]
    label = " with ".join(table.label for table in tables)
    how = "time" if any(column.times is not None for column in columns) else "row"
    joined = Finding("joined", None, f"{label}: the files are joined by {how}.", "They must share one clock.")
    return LogTable.of(label, columns, findings=(*findings, joined))
