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

_UNIT = "|".join(SECONDS_IN)
_PREFIX = "elapsed|rel|relative|sim|log|date|unix|up|epoch|test"
_STEM = rf"(?:{_PREFIX})?(?:time(?:stamps?|s)?|zeit|tiempo)|elapsed|epoch"
_NAME = re.compile(rf"(?:{_STEM})(?:utc|since\w*?boot|boot)?(?:in)?(?P<unit>{_UNIT})?")
_SHORT_NAME = re.compile(rf"t(?:[\W_]+(?P<unit>{_UNIT}))?|(?P<alone>ms|millis|micros|secs?|\w*seconds)")
_NO_UNITS = ("", "utc", "unix", "epoch", "local")
_DURATION = re.compile(r"(?:(\d+) days?,? )?(?:(\d+):)?(\d+):(\d\d?(?:[.,]\d+)?)")
_BEFORE_FRACTION = re.compile(r"(?<=:\d\d:\d\d)[,:](?=\d)")
_ZONE = re.compile(r" (?![AP]M)[A-Z]{2,5}$")
# Those that pandas does not guess.
_FORMATS = [
    f"{date}{clock}"
    for date in ("%m/%d/%Y ", "%d/%m/%Y ", "%m/%d/%y ", "%d/%m/%y ", "%d.%m.%y ", "")
    for clock in ("%I:%M:%S %p", "%I:%M:%S.%f %p", "%I:%M %p", "%H:%M:%S", "%H:%M:%S.%f", "%H:%M")
]
_DAY = 86400.0


def _word(text: str) -> str:
    return re.sub(r"\W", "", plain(text))


def _unit_in_name(column: Column) -> str | None:
    """None unless the name is one that time columns have."""
    name = column.name.rstrip(".").rpartition(".")[2]  # a field of a struct
    if match := _SHORT_NAME.fullmatch(name.casefold()):
        return match["unit"] or match["alone"] or ""
    match = _NAME.fullmatch(_word(name))
    return match and (match["unit"] or "")


def find_time(table: Table, taken: Collection[int], rows: int | None) -> int | None:
    """The column that is most surely the time. `taken` are inputs and outputs."""
    has_numbers = [
        column.values is not None and not np.isnan(column.values).all() for column in table.columns
    ]
    structs = {table.columns[index].alias.rpartition(".")[0] for index in taken}
    ranked = []
    for index, column in enumerate(table.columns):
        fits = index not in taken and (rows is None or len(column) in (0, rows))
        if fits and (doubt := _doubt(column, is_first=not any(has_numbers[:index]))) is not None:
            ranked.append((column.alias.rpartition(".")[0] not in structs, doubt, index))
    return min(ranked)[2] if ranked else None


def _doubt(column: Column, is_first: bool) -> int | None:
    """How much there is that this is the time column. None if it is not."""
    has_time_unit, has_no_unit = _word(column.unit) in SECONDS_IN, _word(column.unit) in _NO_UNITS
    # T is as often a temperature.
    is_named = _unit_in_name(column) is not None and (column.name != "T" or has_time_unit)
    if column.stamps is not None or column.is_clock:
        sample = [cell for cell in (column.stamps or ())[:100] if not is_missing(cell)]
        is_date_only = bool(sample) and ":" not in sample[0] and len(set(sample)) < len(sample)
        return None if is_date_only else 1 if is_named else 2
    if column.values is None:  # to be refused, unless another column serves
        return None if not is_named else 5 if column.bad_row is None else 0
    steps = np.diff(column.values[~np.isnan(column.values)])
    rising, falling = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    if (
        not (has_time_unit or has_no_unit)
        or not rising + falling
        or min(rising, falling) > max(len(steps) // 10, 1)
    ):
        return None
    if is_named or (has_time_unit and is_first):
        return 0 if is_named else 3
    # Under any other name it has to climb evenly, and be more than a count of the rows.
    usual, is_hinted = np.median(steps), re.search("time|^t(out)?$", _word(column.name))
    is_even = len(steps) > 2 and usual > 0 and np.mean(np.abs(steps - usual) < 0.1 * usual) > 0.9
    return 4 if is_even and (is_hinted or (is_first and usual != 1)) else None


def seconds(table: Table, index: int) -> tuple[Floats, str]:
    """NaN where a cell is missing; and the unit, if one had to be assumed."""
    column = table.columns[index]
    if column.stamps is not None:
        return _read_stamps(table, index, column.stamps)
    if column.values is None:
        raise InputError(f"{table.fault(index)}. Mend it, or use --time none")
    values, unit = table.numbers(index), _word(column.unit)
    if unit not in (*SECONDS_IN, *_NO_UNITS):
        raise InputError(f"{table.label}, column {table.title(index)}: {column.unit!r} is not a unit of time")
    known = values[~np.isnan(values)]
    last_word = re.split(r"[\W_]+", column.name.casefold())[-1]
    stated = next((word for word in (unit, _unit_in_name(column), last_word) if word in SECONDS_IN), None)
    assumed = "" if stated else _implied_unit(known)
    return (values - known[0]) * SECONDS_IN[stated or assumed], assumed


def _implied_unit(values: Floats) -> str:
    """Seconds, unless the numbers look like dates: a finer count since 1970, or Excel's or MATLAB's days."""
    steps = np.abs(np.diff(values))
    if steps.any() and (36526 < values[0] < 60000 or 730486 < values[0] < 760000):
        step = steps[steps <= 2 * np.median(steps[steps > 0])].mean()
        is_round = [
            any(
                abs(x / near - 1) < 0.005
                for near in (float(f"{x:.0e}"), 0.25, 1.5, 2.5, 15, 120, 900, 1800, 3600)
            )
            for x in (step, step * _DAY)
        ]
        return "days" if is_round == [False, True] else "seconds"
    finer = ("milliseconds", "microseconds", "nanoseconds")
    return next((unit for unit in finer if 1e9 < values[0] * SECONDS_IN[unit] < 5e9), "seconds")


def _read_stamps(table: Table, index: int, stamps: Sequence[str]) -> tuple[Floats, str]:
    rows = [row for row, cell in enumerate(stamps) if len(cell) > 7 or not is_missing(cell)]
    cells, assumed = [stamps[row].strip() for row in rows], ""
    if _BEFORE_FRACTION.search(" ".join(cells[:100])) or _ZONE.search(cells[0]):
        cells = [_ZONE.sub("", _BEFORE_FRACTION.sub(".", cell)) for cell in cells]
    times = _durations(cells) if _DURATION.fullmatch(cells[0]) else _dates(cells)
    if re.fullmatch(r"\d+:\d\d", cells[0]) and "ss" not in table.columns[index].heading.casefold():
        starts_at_zero = not times[0] and "hh" not in table.columns[index].heading.casefold()
        assumed = "minutes and seconds" if starts_at_zero else "hours and minutes"
        times = times if starts_at_zero else _past_midnight(60 * times)
    for place in np.flatnonzero(np.isnan(times))[:1]:
        where = f"{table.label}, row {table.row_number(rows[place])}, column {table.title(index)}"
        raise InputError(
            f"{where}: {cells[place][:40]!r} cannot be read as a time. Mend it, or use --time none"
        )
    values = np.full(len(stamps), np.nan)
    values[rows] = times
    return values, assumed


def _durations(cells: Sequence[str]) -> Floats:
    """Hours, minutes and seconds: elapsed, or on a clock that passes midnight."""

    def total(cell: str) -> float:
        if not (match := _DURATION.fullmatch(cell)):
            return np.nan
        days, hours, minutes, rest = match.groups("0")
        return float(days) * _DAY + float(hours) * 3600 + float(minutes) * 60 + float(rest.replace(",", "."))

    return _past_midnight(np.fromiter(map(total, cells), float))


def _past_midnight(values: Floats) -> Floats:
    return values + _DAY * np.cumsum(np.diff(values, prepend=values[0]) < -0.9 * _DAY)


def _dates(cells: Sequence[str]) -> Floats:
    import pandas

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
