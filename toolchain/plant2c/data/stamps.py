"""Dates and times of day, written as text, in seconds."""

import re
import warnings
from typing import Any

import numpy as np

from plant2c.data.formats.cells import is_missing
from plant2c.data.record import Floats
from plant2c.data.table import Column, LogTable, Texts, plain
from plant2c.data.units import DAY
from plant2c.errors import InputError

_DURATION = re.compile(r"(?:(\d+) ?d(?:ays?)?,? +)?(?:(\d+):)?(\d+):(\d\d?(?:[.,]\d+)?)")
_TIME_OF_DAY = re.compile(r"\d\d?:[\d:.,]+(?: ?[AP]M)?")
_BEFORE_FRACTION = re.compile(r"(?<=:\d\d:\d\d)[,:](?=\d)")
_ZONE = re.compile(r" (?![AP]M)[A-Z]{2,5}$")
_ISO = "ISO8601"
_PACKED_DATE = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:\d\d){1,4}")
_LAST_HHMM = 2359  # up to here the digits could be hours and minutes, or minutes and seconds
_END_OF_HHMMSS = 240_000
_FEWEST_CARRIES = 3  # fewer leaps from 59 to 100 could be gaps
# Those that pandas does not guess.
_DATES = [
    "%m/%d/%Y",
    "%d/%m/%Y",
    "%m/%d/%y",
    "%d/%m/%y",
    "%d.%m.%y",
    "%y/%m/%d",
    "%y-%m-%d",
    "%d-%m-%y",
    "%d-%b-%y",
]
_CLOCKS = ["%I:%M:%S %p", "%I:%M:%S.%f %p", "%I:%M %p", "%H:%M:%S", "%H:%M:%S.%f", "%H:%M"]
_FORMATS = [*(f"{date} {clock}" for date in _DATES for clock in _CLOCKS), *_CLOCKS, *_DATES]
_DATE_PARTS = {"year", "month", "day"}
_CLOCK_PARTS = (
    (3600, "hour", "hr"),
    (60, "minute", "min"),
    (1, "second", "sec"),
    (1e-3, "millisecond", "ms"),
)
_CELLS_TO_JUDGE = 100
_LONGEST_MISSING_WORD = 4


def sample_of(column: Column) -> list[str]:
    """The first cells that are not missing, if the column holds dates or times."""
    cells = column.texts[:_CELLS_TO_JUDGE] if column.has_stamps and column.texts is not None else ()
    return [cell.strip() for cell in cells if not is_missing(cell)]


def has_only_dates(column: Column) -> bool:
    sample = sample_of(column)
    return bool(sample) and not any(":" in cell for cell in sample)


def read_stamps(table: LogTable, index: int, stamps: Texts) -> tuple[Floats, str]:
    """NaN where a cell is missing; and the unit, if one had to be assumed."""
    rows = np.flatnonzero([len(cell) > _LONGEST_MISSING_WORD or not is_missing(cell) for cell in stamps])
    cells = list(map(str.strip, stamps[rows]))
    if not cells:
        raise InputError(f"{table.label}, column {table.title(index)}: it is empty")
    if _BEFORE_FRACTION.search(" ".join(cells[:_CELLS_TO_JUDGE])) or _ZONE.search(cells[0]):
        cells = [_ZONE.sub("", _BEFORE_FRACTION.sub(".", cell)) for cell in cells]
    if "_" in cells[0]:
        cells = [cell.replace("_", " ") for cell in cells]
    times = _durations(cells) if _DURATION.fullmatch(cells[0]) else _dates(cells)

    assumed = ""
    heading = table.columns[index].heading.casefold()
    if re.fullmatch(r"\d+:\d\d", cells[0]) and "ss" not in heading:
        if times[0] == 0 and "hh" not in heading:
            assumed = "minutes and seconds"
        else:
            assumed = "hours and minutes"
            times = 60 * times
    if (unread := np.flatnonzero(np.isnan(times))).size:
        where = f"{table.label}, row {table.row_number(rows[unread[0]])}, column {table.title(index)}"
        raise InputError(
            f"{where}: {cells[unread[0]][:40]!r} cannot be read as a time. Mend it, or use --time none"
        )
    if _TIME_OF_DAY.fullmatch(cells[0]):
        dates = _dates_beside(table) if times.max() < DAY else None
        if dates is None or np.isnan(dates[rows]).any():
            times = _past_midnight(times)
        else:
            # Some loggers write only the date on which they began.
            times = times + dates[rows] if np.ptp(dates[rows]) else _past_midnight(times) + dates[rows]
    values = np.full(len(stamps), np.nan)
    values[rows] = times
    return values, assumed


def _dates_beside(table: LogTable) -> Floats | None:
    """From a column of dates, which may be written only where they change."""
    import pandas

    for column in table.columns:
        if column.texts is not None and has_only_dates(column):
            cells = pandas.Series(column.texts).str.strip().replace("", None).ffill().bfill()
            codes, distinct = pandas.factorize(cells)
            return _dates(list(distinct))[codes]
    return None


def calendar_times(table: LogTable) -> Floats | None:
    """From columns named year, month and day, or hour, minute and second, or all of those."""
    import pandas

    numbers = {plain(column.name): column.values for column in table.columns if column.values is not None}
    dates = {name: numbers[name] for name in _DATE_PARTS & numbers.keys()}
    of_day = []
    for scale, *names in _CLOCK_PARTS:
        name = next((name for name in names if name in numbers), None)
        if name is None:  # without hours, 'min' is no minute
            break
        of_day.append(scale * numbers[name])
    if len({len(part) for part in (*dates.values(), *of_day)}) > 1:
        return None
    if dates.keys() == _DATE_PARTS:
        midnights = _since_1970(pandas.to_datetime(pandas.DataFrame(dates), utc=True, errors="coerce"))
        times = midnights + np.sum(of_day, axis=0)
        return None if np.isnan(times).all() else times
    is_clock = len(of_day) > 2 and not np.isnan(of_day).any()
    return _past_midnight(np.sum(of_day, axis=0)) if is_clock else None


def unpacked(values: Floats) -> Floats | None:
    """In seconds, if the numbers are dates or times without punctuation, as 20240305235800 and 235800 are."""
    is_known = ~np.isnan(values)
    known = values[is_known]
    is_date = bool(_PACKED_DATE.fullmatch(f"{known[0]:.0f}"))
    seconds = _unpacked_dates(known) if is_date else _unpacked_times_of_day(known)
    if seconds is None:
        return None
    times = np.full(len(values), np.nan)
    times[is_known] = seconds
    return times


def _unpacked_dates(known: Floats) -> Floats | None:
    import pandas

    # A plain count passes for dates until its last two digits overflow.
    if np.ptp(known) < 100 or (known != np.round(known)).any():
        return None
    digits = pandas.Series(known.astype(np.int64).astype(str))
    form = "%Y%m%d%H%M%S"[: len(digits[0]) - 2]
    dates = pandas.to_datetime(digits, format=form, utc=True, errors="coerce")
    return None if dates.isna().any() else _since_1970(dates)


def _unpacked_times_of_day(known: Floats) -> Floats | None:
    if known.min() < 0 or not _LAST_HHMM < known.max() < _END_OF_HHMMSS:
        return None
    minutes, seconds = np.divmod(known, 100)
    hours, minutes = np.divmod(minutes, 100)
    is_carry = np.diff(minutes) != 0
    if max(minutes.max(), seconds.max()) >= 60 or np.count_nonzero(is_carry) < _FEWEST_CARRIES:
        return None
    of_day = _past_midnight(3600 * hours + 60 * minutes + seconds)
    steps = np.diff(of_day)
    # Unpacked, the step into a new minute is like any other.
    if is_carry.all() or np.median(np.abs(steps[is_carry])) > max(1.5 * np.abs(steps[~is_carry]).mean(), 1):
        return None
    return of_day


def _durations(cells: list[str]) -> Floats:
    def total(cell: str) -> float:
        if not (match := _DURATION.fullmatch(cell)):
            return np.nan
        days, hours, minutes, rest = match.groups("0")
        return float(days) * DAY + float(hours) * 3600 + float(minutes) * 60 + float(rest.replace(",", "."))

    return np.fromiter(map(total, cells), float)


def _past_midnight(values: Floats) -> Floats:
    steps = np.diff(values, prepend=values[0])
    midnights = np.where(np.abs(steps) > 0.9 * DAY, -np.sign(steps), 0)  # the newest row may be first
    return values + DAY * np.cumsum(midnights) if values.max() < DAY else values


def _since_1970(times: Any) -> Floats:
    import pandas

    return (times - pandas.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(copy=True)


def _dates(cells: list[str]) -> Floats:
    """Times of day alone count from midnight."""
    import pandas

    def read(some: list[str], form: str) -> Floats:
        texts = pandas.Series(some, dtype=object)
        values = np.full(len(some), np.nan)
        for variant in _variants(form):
            if (unread := np.isnan(values)).any():
                times = pandas.to_datetime(texts[unread], format=variant, utc=True, errors="coerce")
                values[unread] = _since_1970(times)
        return values if "%d" in form or form == _ISO else values % DAY

    def misfit(form: str) -> tuple[int, float]:
        """Day and month may be either way round. Read the wrong way, each midnight is a leap of a month."""
        values = read([*cells[:: len(cells) // _CELLS_TO_JUDGE + 1], cells[-1]], form)
        return int(np.isnan(values).sum()), float(np.nansum(np.abs(np.diff(values))))

    example = max(cells[:_CELLS_TO_JUDGE], key=len)
    if re.match(r"\d{4}-\d\d-\d\d", example) and not example.endswith("M"):
        return read(cells, _ISO)
    with warnings.catch_warnings(action="ignore"):
        guess = pandas.tseries.api.guess_datetime_format
        guesses = filter(None, (guess(example, dayfirst=is_first) for is_first in (False, True)))
        forms = [form for form in (*guesses, *_FORMATS) if _fits(example, form)]
        best = min(forms or [_ISO], key=misfit)
        date_form, _, clock_form = best.partition(" ")
        if not clock_form.startswith("%H:%M") or " " in clock_form or "%z" in clock_form:
            return read(cells, best)
        # pandas reads ISO's form ten times as fast as any other, and a log has few different dates.
        codes, dates = pandas.factorize(np.array([cell.partition(" ")[0] for cell in cells], dtype=object))
        clocks = ["1970-01-01 " + (cell.partition(" ")[2] or "00:00") for cell in cells]
        return read(list(dates), date_form)[codes] + read(clocks, _ISO)


def _fits(cell: str, form: str) -> bool:
    import pandas

    return not pandas.isna(pandas.to_datetime(cell, format=form, utc=True, errors="coerce"))


def _variants(form: str) -> list[str]:
    """Programs leave out a fraction of zero, seconds of zero, and the time at midnight."""
    whole = form.replace(".%f", "")
    date = re.split(r"[ T]%[HI]", form)[0]
    return list(dict.fromkeys([form, whole, whole.replace("%S", "%S.%f"), whole.replace(":%S", ""), date]))
