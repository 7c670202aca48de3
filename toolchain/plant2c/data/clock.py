"""Finding a log's time column, and reading it as seconds."""

import re
import warnings
from collections.abc import Collection, Sequence

import numpy as np

from plant2c.data.formats.cells import is_missing
from plant2c.data.record import Floats
from plant2c.data.table import Column, Table, plain
from plant2c.errors import InputError

_UNITS = {
    1e-9: "ns nanos nanosecond",
    1e-6: "us μs usec micros microsecond",
    1e-3: "ms msec millis millisecond",
    1.0: "s sec second",
    60.0: "min minute",
    3600.0: "h hr hour",
    86400.0: "d day",
}
SECONDS_IN = {
    word + plural: scale for scale, words in _UNITS.items() for word in words.split() for plural in ("", "s")
}
del SECONDS_IN["ss"], SECONDS_IN["ds"], SECONDS_IN["hs"]

_PREFIX = "elapsed|rel|relative|sim|log|date|unix|up|epoch|test"
_STEM = rf"(?:{_PREFIX})?(?:time(?:stamps?|s)?|zeit|tiempo)|elapsed|epoch"
_NAME = re.compile(rf"(?:{_STEM})(?:utc|since\w*?boot|boot)?(?:in|/)?(?P<unit>{'|'.join(SECONDS_IN)})?")
_SHORT_NAME = re.compile(
    rf"t(?:[\s_/]+(?P<unit>{'|'.join(SECONDS_IN)}))?|(?P<alone>ms|millis|micros|secs?|\w*seconds)"
)
_DURATION = re.compile(r"(?:(\d+) days?,? )?(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?)")
_COMMA_IN_SECONDS = re.compile(r"(?<=:\d\d),")
# Those that pandas does not guess.
_FORMATS = [
    f"{date}{clock}"
    for date in ("%m/%d/%Y ", "%d/%m/%Y ", "%m/%d/%y ", "%d/%m/%y ", "%d.%m.%y ", "")
    for clock in ("%I:%M:%S %p", "%I:%M:%S.%f %p", "%I:%M %p", "%H:%M:%S", "%H:%M:%S.%f", "%H:%M")
]
_DAY = 86400.0


def _unit_in_name(column: Column) -> str | None:
    """None unless the name is one that time columns have."""
    name = column.name.rpartition(".")[2]  # a field of a struct
    if match := _SHORT_NAME.fullmatch(name.casefold()):
        return match["unit"] or match["alone"] or ""
    match = _NAME.fullmatch(plain(name))
    return match and (match["unit"] or "")


def find_time(table: Table, taken: Collection[int], rows: int | None) -> int | None:
    """The column that is named like a time or, failing that, holds times. `taken` are inputs and outputs."""
    ranked = []
    for index, column in enumerate(table.columns):
        if index in taken or (rows is not None and len(column) not in (0, rows)):
            continue
        in_seconds = plain(column.unit) in SECONDS_IN
        is_named = _unit_in_name(column) is not None
        if column.stamps is not None or column.is_clock:
            sample = [cell for cell in (column.stamps or ())[:100] if not is_missing(cell)]
            is_date_only = bool(sample) and ":" not in sample[0] and len(set(sample)) < len(sample)
            if not is_date_only:
                ranked.append((1 if is_named else 2, index))
        elif column.values is None:
            if is_named and column.name != "T":  # to be refused, unless another column serves
                ranked.append((5 if column.bad_row is None else 0, index))
        elif (is_named and (in_seconds or not column.unit)) or (in_seconds and index == 0):
            steps = np.diff(column.values[~np.isnan(column.values)])
            advances = (
                steps.size and steps.max() > 0 and np.count_nonzero(steps < 0) <= max(len(steps) // 10, 1)
            )
            # T is as often a temperature.
            if advances and (column.name != "T" or in_seconds or np.ptp(steps) < 0.1 * steps.max()):
                ranked.append((0 if is_named else 3, index))
        elif not column.name and all(
            other.values is None or np.isnan(other.values).all() for other in table.columns[:index]
        ):
            # In a log without a header: a first column that climbs evenly, and is no count of the rows.
            steps = np.diff(column.values)
            usual = np.median(steps) if steps.size > 2 else 0
            if usual > 0 and usual != 1 and np.mean(np.abs(steps - usual) < 0.1 * usual) > 0.9:
                ranked.append((4, index))
    structs = {table.columns[index].alias.rpartition(".")[0] for index in taken}
    ranked.sort(key=lambda entry: (table.columns[entry[1]].alias.rpartition(".")[0] not in structs, entry))
    return ranked[0][1] if ranked else None


def seconds(table: Table, index: int) -> Floats:
    """NaN where a cell is missing."""
    column = table.columns[index]
    if column.stamps is not None:
        return _read_stamps(table, index, column.stamps)
    if column.values is None:
        raise InputError(f"{table.fault(index)}. Mend it, or use --time none")
    values = table.numbers(index)
    unit = (
        plain(column.unit)
        or _unit_in_name(column)
        or "".join(re.findall(r"[\s_](\w+)$", column.name)[-1:]).casefold()
    )
    if column.unit and unit not in SECONDS_IN:
        raise InputError(f"{table.label}, column {table.title(index)}: {column.unit!r} is not a unit of time")
    known = values[~np.isnan(values)]
    return (values - known[0]) * (SECONDS_IN.get(unit) or _implied_unit(known))


def _implied_unit(values: Floats) -> float:
    """Seconds, unless the numbers can only be a date: a finer count since 1970, or a spreadsheet's days."""
    if 36526 < values[0] < 60000 and len(values) > 1 and (step := float(np.median(np.diff(values)))) > 0:
        # As days, the step is a round number of seconds; as seconds, it is no round number.
        is_round = [
            any(abs(x / r - 1) < 0.005 for r in (float(f"{x:.0e}"), 15, 120, 900, 1800, 3600))
            for x in (step, step * _DAY)
        ]
        return _DAY if is_round == [False, True] else 1.0
    return next((scale for scale in (1e-3, 1e-6, 1e-9) if 1e9 < values[0] * scale < 5e9), 1.0)


def _read_stamps(table: Table, index: int, stamps: Sequence[str]) -> Floats:
    rows = [row for row, cell in enumerate(stamps) if len(cell) > 7 or not is_missing(cell)]
    cells = [stamps[row].strip() for row in rows]
    times = _durations(cells) if _DURATION.fullmatch(cells[0]) else _dates(cells)
    for place in np.flatnonzero(np.isnan(times))[:1]:
        where = f"{table.label}, row {table.row_number(rows[place])}, column {table.title(index)}"
        raise InputError(
            f"{where}: {cells[place][:40]!r} cannot be read as a time. Mend it, or use --time none"
        )
    values = np.full(len(stamps), np.nan)
    values[rows] = times
    return values


def _durations(cells: Sequence[str]) -> Floats:
    """Hours, minutes and seconds: elapsed, or on a clock that passes midnight."""

    def total(cell: str) -> float:
        if not (match := _DURATION.fullmatch(cell)):
            return np.nan
        days, hours, minutes, rest = match.groups("0")
        return float(days) * _DAY + float(hours) * 3600 + float(minutes) * 60 + float(rest.replace(",", "."))

    values = np.fromiter(map(total, cells), float)
    if cells[0].count(":") == 1 and "." not in cells[0] and len(set(cells[:100])) == len(cells[:100]):
        values *= 60  # 14:05 is a time of day, where 14:05.3 is minutes and seconds
    return _past_midnight(values)


def _past_midnight(values: Floats) -> Floats:
    return values + _DAY * np.cumsum(np.diff(values, prepend=values[0]) < -0.9 * _DAY)


def _dates(cells: Sequence[str]) -> Floats:
    import pandas

    if any("," in cell for cell in cells[:100]):
        cells = [_COMMA_IN_SECONDS.sub(".", cell) for cell in cells]

    def read(some: Sequence[str], form: str) -> Floats:
        times = pandas.to_datetime(pandas.Series(some, dtype=object), format=form, utc=True, errors="coerce")
        values = (times - times.iloc[0]).dt.total_seconds().to_numpy()
        return values if "%d" in form or form == "ISO8601" else _past_midnight(values)

    def misfit(form: str) -> tuple[int, float]:
        """Day and month may be either way round. Read the wrong way, each midnight is a leap of a month."""
        values = read([*cells[:: len(cells) // 500 + 1], cells[-1]], form)
        return int(np.isnan(values).sum()), float(np.nansum(np.abs(np.diff(values))))

    with warnings.catch_warnings(action="ignore"):
        guesses = (
            pandas.tseries.api.guess_datetime_format(cells[0], dayfirst=first) for first in (False, True)
        )
        formats = (
            ["ISO8601"] if re.match(r"\d{4}-\d\d-\d\d", cells[0]) else [*filter(None, guesses), *_FORMATS]
        )
        return read(cells, min(formats, key=misfit))
