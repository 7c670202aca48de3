"""Finding a log's time column, and reading it as seconds."""

import re
from collections.abc import Collection
from enum import IntEnum

import numpy as np

from plant2c.data.record import Floats, runs_of
from plant2c.data.sampling import in_words, same_rate
from plant2c.data.stamps import has_only_dates, read_stamps, sample_of, unpacked
from plant2c.data.table import Column, LogTable
from plant2c.data.units import DAY, SECONDS_IN, letters_of, stated_period
from plant2c.errors import InputError

_UNIT = "|".join(SECONDS_IN)
_PREFIX = "elapsed|rel|relative|sim|log|date|unix|up|epoch|test|total"
_STEM = rf"(?:{_PREFIX})?(?:time(?:stamps?|s)?|zeit|tiempo|temps|tempo|время|時間|时间|時刻)|elapsed|epoch"
_OTHER_NAMES = ("ts", "stamp", "t_stamp")  # only in lower case, since Ts is as often a temperature
_NAME = re.compile(rf"(?:{_STEM})(?:utc|since\w*?boot|boot)?(?:in)?(?P<unit>{_UNIT})?")
_SHORT_NAME = re.compile(rf"t(?:[\W_]+(?P<unit>{_UNIT}))?|t?(?P<alone>ms|millis|micros|secs?|\w*seconds)")
_HINT = re.compile(r"time|^t(?:out)?$|^x(?:value|axis)$")
_BETWEEN_WORDS = re.compile(r"[\W_]+|(?<=[a-z]{2})(?=[A-Z][a-zS])")  # mAh and uS are single words
_NO_UNITS = ("", "utc", "unix", "epoch", "local")
_FINER_UNITS = ("milliseconds", "microseconds", "nanoseconds")

_EXCEL_DAYS = (36526, 60000)  # from the year 2000
_MATLAB_DAYS = (730486, 760000)
_SECONDS_SINCE_1970 = (1e9, 5e9)  # from the year 2001
_ROUND_STEPS = (0.25, 1.5, 2.5, 15, 120, 900, 1800, 3600)  # besides those with one digit
_LONGEST_ODD_STEP = 120  # seconds; slower loggers run at a round number of minutes
_SHORTEST_IN_MILLIS = 10  # a smaller whole step is as likely to be seconds
_USUAL_SECONDS = (10, 12, 15)  # besides half minutes; whole steps of 20, 50 or 100 are mostly milliseconds
_LONGEST_STEP = 31 * DAY
_MOST_RESTARTS = 2
_FEWEST_UNEVEN_STEPS = 20  # fewer could climb by chance
_NEAR_USUAL = 0.1  # of the usual step
_EVEN_STEPS = 0.9  # a column climbs evenly if this share of its steps is near the usual one
_NEAR_ROUND = 0.005  # of a round step; a logger's clock is not further out
_WAVERING_STEPS = 0.2  # with this share one off the usual step, the unit is finer than the loop is steady


class _Evidence(IntEnum):
    """Why a column is taken for the time, the surest first."""

    NAME = 0
    NAMED_STAMPS = 1
    STAMPS = 2
    RESTARTS = 3
    UNIT = 4
    CLIMBS_EVENLY = 5
    CLIMBS = 6
    NAMED_TEXT = 7


def _unit_in_name(column: Column) -> str | None:
    """None unless the name is one that time columns have."""
    name = column.name.rstrip(".").rpartition(".")[2]  # a field of a struct
    if name in _OTHER_NAMES:
        return ""
    if match := _SHORT_NAME.fullmatch(name.casefold()):
        return match["unit"] or match["alone"] or ""
    match = _NAME.fullmatch(letters_of(name))
    return match and (match["unit"] or "")


def _unit_among_words(column: Column) -> str | None:
    """As in ms_today, run_h or loopMs. Only at the end is a letter, or 'min', likely to be a unit."""
    *first, last = (word.casefold() for word in _BETWEEN_WORDS.split(column.name))
    sure = [word for word in first if len(word) > 1 and SECONDS_IN.get(word, DAY) <= 1]
    return next((word for word in (last, *sure) if word in SECONDS_IN), None)


def find_time(table: LogTable, taken: Collection[int], rows: int | None) -> int | None:
    """The column that is most surely the time. `taken` are inputs and outputs."""
    filled = (index for index, column in enumerate(table.columns) if 2 * column.known.size > len(column))
    first = next(filled, None)  # settings may stand beside the first rows
    structs = {table.columns[index].alias.rpartition(".")[0] for index in taken}
    ranked = []
    for index, column in enumerate(table.columns):
        if index in taken or column.times is not None or (rows is not None and len(column) not in (0, rows)):
            continue
        evidence = _evidence(column, is_first=index == first)
        if evidence is not None:
            is_in_other_struct = column.alias.rpartition(".")[0] not in structs
            ranked.append((is_in_other_struct, evidence, index))
    return min(ranked)[2] if ranked else None


def is_time(column: Column) -> bool:
    """Whether it would be taken for the time wherever it stood."""
    return _evidence(column, is_first=False) not in (None, _Evidence.NAMED_TEXT)


def _evidence(column: Column, is_first: bool) -> _Evidence | None:
    has_time_unit = letters_of(column.unit) in SECONDS_IN
    # T is as often a temperature.
    is_named = _unit_in_name(column) is not None and (column.name != "T" or has_time_unit)
    if column.has_stamps or column.is_clock:
        sample = sample_of(column)
        is_date = has_only_dates(column) and len(set(sample)) < len(sample)
        is_fixed = column.texts is not None and len(column) > 1 and (column.texts == column.texts[0]).all()
        if is_date or (is_fixed and not is_named) or len(column) == 1:
            return None
        if column.texts is not None and len(runs_of(column.texts == column.texts[0])[0]) > _MOST_RESTARTS + 1:
            return _Evidence.RESTARTS
        return _Evidence.NAMED_STAMPS if is_named else _Evidence.STAMPS
    if column.values is None:  # to be refused, unless another column serves
        if not is_named:
            return None
        return _Evidence.NAMED_TEXT if column.bad_row is None else _Evidence.NAME
    if not has_time_unit and letters_of(column.unit) not in _NO_UNITS:
        return None

    steps = np.diff(column.known)
    rising = np.count_nonzero(steps > 0)
    falling = np.count_nonzero(steps < 0)
    if not rising + falling or min(rising, falling) > max(len(steps) // 10, 1):
        return None
    if is_named:
        # Milliseconds beside a date, or a cycler's time within each step, start again and again.
        return _Evidence.NAME if min(rising, falling) <= _MOST_RESTARTS else _Evidence.RESTARTS
    if has_time_unit and is_first:
        return _Evidence.UNIT
    # Under any other name it has to climb, and be more than a count of the rows.
    usual = np.median(steps)
    is_hinted = has_time_unit or _unit_among_words(column) or _HINT.search(letters_of(column.name))
    if usual <= 0 or not (is_hinted or (is_first and usual != 1)):
        return None
    if len(steps) > 2 and np.mean(np.abs(steps - usual) < _NEAR_USUAL * usual) > _EVEN_STEPS:
        return _Evidence.CLIMBS_EVENLY
    is_surely_rising = len(steps) >= _FEWEST_UNEVEN_STEPS and not falling and column.name != "T"
    return _Evidence.CLIMBS if is_surely_rising or (is_hinted and is_first and column.name != "T") else None


def stated_sample_time(table: LogTable) -> float | None:
    """From the settings above the header, or from a lone value with a name such as Ts or fs."""
    lone = (column for column in table.columns if column.values is not None and len(column.known) == 1)
    periods = (stated_period(column.heading, repr(float(column.known[0]))) for column in lone)
    return table.sample_time or next(filter(None, periods), None)


def seconds(table: LogTable, index: int, unit: str, sample_time: float | None) -> tuple[Floats, str]:
    """NaN where a cell is missing; and the unit, if one had to be assumed. `unit` is the user's."""
    column = table.columns[index]
    if column.stamp_seconds is not None:
        return column.stamp_seconds, ""
    if column.has_stamps and column.texts is not None:
        return read_stamps(table, index, column.texts)
    if column.values is None:
        raise InputError(f"{table.fault(index)}. --time none ignores the column")
    values = table.numbers(index)
    if column.is_clock:
        return values, ""
    unit = unit or column.unit
    if letters_of(unit) not in (*SECONDS_IN, *_NO_UNITS):
        raise InputError(f"{table.label}, column {table.title(index)}: {unit!r} is not a unit of time")
    words = (letters_of(unit), _unit_in_name(column), _unit_among_words(column), _unit_of_program(table))
    stated = next((word for word in words if word in SECONDS_IN), None)
    if not unit and _is_from_wincc(table, column):
        return values * (DAY / 1e6), ""
    if stated:
        return values * SECONDS_IN[stated], ""
    if (packed := unpacked(values)) is not None:
        return packed, "the digits of a date or a time of day"
    assumed = _assumed_unit(table, index, sample_time)
    return values * SECONDS_IN[assumed], assumed


def _unit_of_program(table: LogTable) -> str | None:
    """ROS's rostopic writes nanoseconds under `time`, and begins every other name with `field`."""
    first, *others = (column.name for column in table.columns)
    return (
        "ns" if first == "time" and others and all(re.match(r"field(\.|\d*$)", n) for n in others) else None
    )


def _is_from_wincc(table: LogTable, column: Column) -> bool:
    """Siemens's panels write millionths of a day under the name Time_ms."""
    return column.name == "Time_ms" and bool(table.named("TimeString"))


def _assumed_unit(table: LogTable, index: int, sample_time: float | None) -> str:
    values = table.columns[index].known
    steps = np.abs(np.diff(values))
    if not steps.any():
        return "seconds"
    tick = float(np.median(steps[steps > 0]))
    step = float(steps[steps <= 2 * tick].mean())

    def unit_that_gives(period: float | None) -> str | None:
        units = ("seconds", *_FINER_UNITS) if period else ()
        return next((unit for unit in units if period and same_rate(step * SECONDS_IN[unit], period)), None)

    known = unit_that_gives(stated_sample_time(table)) or _unit_of_dates(values[0], step)
    counts_rows = bool(table.sample_time) and tick == 1
    is_plausible = _is_plausible_in_seconds(tick) and not _are_like_millis(values, tick)
    if known or (is_plausible and not counts_rows):
        return known or "seconds"
    if given := unit_that_gives(sample_time):
        return given
    where = f"{table.label}, column {table.title(index)},"
    advice = f'Give the unit, as in --time "{table.name(index)} [ms]" (or s, us, ns)'
    if table.sample_time and counts_rows:
        raise InputError(
            f"{where} has no unit, and its steps of 1 are not the {in_words(table.sample_time)} that the "
            f"header states. If it counts the rows, use --time none. {advice} if it does not"
        )
    raise InputError(f"{where} has no unit, and steps of {tick:.6g} are unlikely to be seconds. {advice}")


def _unit_of_dates(first: float, step: float) -> str | None:
    """If the numbers look like dates: Excel's or MATLAB's days, or a count since 1970 finer than seconds."""
    if any(low < first < high for low, high in (_EXCEL_DAYS, _MATLAB_DAYS)):
        return "days" if _is_round(step * DAY) and not _is_round(step) and step < 1 else None
    low, high = _SECONDS_SINCE_1970
    return next((unit for unit in _FINER_UNITS if low < first * SECONDS_IN[unit] < high), None)


def _is_round(step: float) -> bool:
    return any(abs(step / near - 1) < _NEAR_ROUND for near in (float(f"{step:.0e}"), *_ROUND_STEPS))


def _are_like_millis(values: Floats, step: float) -> bool:
    """Firmware's millis() gives whole numbers, whose steps may waver."""
    low, high = _SECONDS_SINCE_1970
    is_odd_in_seconds = step >= _SHORTEST_IN_MILLIS and step % 30 != 0
    if not is_odd_in_seconds or low < values[0] < high or (values != np.round(values)).any():
        return False
    wavers = np.mean(np.abs(np.abs(np.diff(values)) - step) == 1) > _WAVERING_STEPS
    return bool(wavers or (step < _LONGEST_ODD_STEP and step not in _USUAL_SECONDS))


def _is_plausible_in_seconds(step: float) -> bool:
    """Loggers take 600 or 3,600 seconds, whereas 250 or 4,000 are milliseconds or less."""
    if step <= _LONGEST_ODD_STEP:
        return True
    whole = 60 * round(step / 60)
    fits_the_day = DAY % whole == 0 or whole % DAY == 0
    return fits_the_day and abs(step / whole - 1) < _NEAR_ROUND and step <= _LONGEST_STEP
