"""Taking what is not a measurement out of a table's signals, and saying so.

The findings are saved with the model, even without its data, so they quote no measured value.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from plant2c.data import faults
from plant2c.data.columns import has_column, locate
from plant2c.data.findings import Finding
from plant2c.data.formats.cells import number
from plant2c.data.reading import Reading
from plant2c.data.record import Floats, Mask
from plant2c.data.table import LogTable, counted, rows_in_words
from plant2c.errors import InputError

_IF_REAL = "If those are real readings, --missing none keeps them."


def screened(table: LogTable, inputs: Sequence[int], outputs: Sequence[int], reading: Reading) -> LogTable:
    """With NaN for the sentinels and the stuck readings in those columns."""
    named = [value for text in reading.missing if (value := _number_in(text, reading)) is not None]
    # Outputs come first, so that an input is judged by outputs that have lost their own codes.
    for index in (*outputs, *inputs):
        values = table.numbers(index)
        if (words := table.columns[index].words) is not None and words.any():
            advice = "Each run of them is a gap."
            table = _without(table, index, words, "status word", "has a word in place of a number", advice)
        for code in named:
            is_code = np.isclose(values, code, rtol=1e-7, atol=0)
            table = _without(table, index, is_code, "sentinel", f"is {code:.10g}", "--missing named it.")
        if not reading.believes_every_number:
            for code in faults.sentinels(table.numbers(index), index in inputs):
                responses = _at_times_of(table, index, outputs)
                if index in inputs and faults.is_obeyed(code, values == code, responses):
                    continue
                is_known = np.isclose(faults.SENTINELS, code, rtol=1e-6, atol=0).any()
                cause = f"has the error code {code:.10g}" if is_known else "has one value far from all others"
                table = _without(table, index, values == code, "sentinel", cause, _IF_REAL)
    if reading.believes_every_number:
        return table

    believed = table
    for index in (*outputs, *inputs):
        witnesses = outputs if index in inputs else inputs or [other for other in outputs if other != index]
        frozen = faults.stuck(
            believed.numbers(index), _at_times_of(believed, index, witnesses), index in inputs
        )
        table = _without(table, index, frozen, "stuck", "is stuck at one value", _IF_REAL)
    return table


def _number_in(text: str, reading: Reading) -> float | None:
    """As the user would type it, or as the log has it."""
    value = number(text, ".")
    return number(text, ",") if value is None or ("," in text and reading.decimal == ",") else value


def _at_times_of(table: LogTable, index: int, others: Sequence[int]) -> Iterator[Floats]:
    """Those of the other columns that can be matched with the rows of one."""
    column = table.columns[index]
    for other in others:
        times = table.columns[other].times
        values = table.columns[other].values
        if values is None:
            continue
        if column.times is not None and times is not None:
            yield np.interp(column.times, times, values)
        elif len(values) == len(column):
            yield values


def _without(table: LogTable, index: int, is_false: Mask, kind: str, cause: str, advice: str) -> LogTable:
    rows = np.flatnonzero(is_false)
    if not rows.size:
        return table
    where = rows_in_words([table.row_number(row) for row in rows[:10]])
    if table.columns[index].times is not None:
        where = where.replace("row", "its sample")
    text = (
        f"{table.label}: {table.title(index)} {cause} in {counted(len(rows), 'row')}, "
        f"which {'is' if len(rows) == 1 else 'are'} left out as missing: {where}."
    )
    values = np.where(is_false, np.nan, table.numbers(index))
    return table.with_column(index, values=values).noting(Finding(kind, table.name(index), text, advice))


def periods_to_unwrap(table: LogTable, reading: Reading, aliases: Mapping[str, int]) -> dict[int, float]:
    """By column. `aliases` are the names that a model has for columns of this table."""
    periods = {}
    for request in reading.unwrap:
        name, _, stated = request.rpartition(":")
        period = math.tau if stated.strip().lower() == "2pi" else number(stated, ".")
        if not name or period is None or has_column(table, request):
            name = request
            period = None
        index = aliases[name] if name in aliases else locate(table, [name])[0][0]
        if period is None:
            values = table.numbers(index)
            period = faults.wrap_period(values, is_input=False)
            period = period or faults.likely_period(values, table.columns[index].unit)
        if period is None or not period > 0:
            raise InputError(
                f"{table.label}: give the period at which {table.title(index)} wraps, "
                f'as in --unwrap "{table.name(index)}:360"'
            )
        periods[index] = period
    return periods


def with_unwrapped(table: LogTable, periods: Mapping[int, float]) -> LogTable:
    for index, period in periods.items():
        values, wraps = faults.unwrapped(table.numbers(index), period)
        text = (
            f"{table.label}: {table.title(index)} is unwrapped at {counted(wraps, 'wrap')} of {period:.10g}."
        )
        advice = "The firmware must give the model the unwrapped signal too."
        finding = Finding("unwrapped", table.name(index), f"{text} {advice}", "Nothing more is needed.")
        table = table.with_column(index, values=values).noting(finding)
    return table


def wrapping(table: LogTable, index: int, is_input: bool) -> tuple[float, Finding] | None:
    """The period, if the column wraps and the user has not said so."""
    period = faults.wrap_period(table.numbers(index), is_input)
    if period is None:
        return None
    wraps = faults.unwrapped(table.numbers(index), period)[1]
    text = (
        f"{table.label}: {table.title(index)} has {counted(wraps, 'wrap')} at {period:.10g}, and is split at "
        f'each. --unwrap "{table.name(index)}" joins the turns into one signal.'
    )
    return period, Finding(
        "wrap", table.name(index), text, "If the jumps are real, --missing none keeps them."
    )
