"""What a log holds, and what in it would spoil a fit."""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Literal

import msgspec
import numpy as np

from plant2c.data import symptoms
from plant2c.data.columns import Columns, listed, locate
from plant2c.data.formats.any_log import read_table
from plant2c.data.logs import Logs, record_of
from plant2c.data.record import Floats, Record
from plant2c.data.sampling import in_words
from plant2c.data.table import Table, plain
from plant2c.data.timeline import NO_TIME, Clock, stated_sample_time
from plant2c.errors import InputError, Plant2cError
from plant2c.models.dead_time import likely_dead_times

_FEW_ROWS = 200
_SLOW = 0.01  # cycles per sample
_ROWS_AFTER_DOWNSAMPLING = 1000


class ColumnSummary(msgspec.Struct, frozen=True):
    name: str
    """Its position, if it has no name."""
    position: int
    unit: str
    role: Literal["time", "input", "output", ""]
    min: float
    max: float
    missing: int


class OtherColumn(msgspec.Struct, frozen=True):
    name: str
    position: int
    content: str


class Finding(msgspec.Struct, frozen=True):
    kind: str
    column: str | None
    text: str
    advice: str


class Inspection(msgspec.Struct, frozen=True):
    rows: int
    columns: tuple[ColumnSummary, ...]
    """Those that hold numbers."""
    other_columns: tuple[OtherColumn, ...]
    time_column: str | None
    sample_time: float | None
    """In seconds."""
    jitter: float | None
    """RMS, as a share of the sample time."""
    gaps: int
    dead_times: dict[str, int]
    """In samples, for each input that has a clear effect."""
    findings: tuple[Finding, ...]


def inspect(log: Logs, u: Columns = None, y: Columns = None, *, time: str | int | None = None) -> Inspection:
    """Describe one log. Dead time and excitation need `u` and `y`, unless the columns' names show them."""
    table, findings = read_table(log), []
    wanted = listed(table, u), listed(table, y)
    chosen = locate(table, wanted[0] + wanted[1])[0]
    rows = max(len(table.columns[index]) for index in chosen or range(len(table.columns)))
    rows = len(table.row_numbers) if table.row_numbers is not None else rows
    try:
        clock = Clock.of(table, time, chosen, rows)
    except InputError as error:
        if time is not None:
            raise
        clock = None
        findings.append(
            Finding("time", None, str(error), "Without times, rows are taken to be evenly spaced.")
        )

    numeric = [
        i for i, c in enumerate(table.columns) if c.values is not None and not np.isnan(c.values).all()
    ]
    signals = [
        index for index in numeric if not (clock and index == clock.index) and _known(table, index).size > 1
    ]
    inputs, outputs = (
        (chosen[: len(wanted[0])], chosen[len(wanted[0]) :]) if chosen else _guess_roles(table, signals)
    )
    roles: dict[int, Literal["time", "input", "output", ""]] = dict.fromkeys(inputs, "input")
    roles |= dict.fromkeys(outputs, "output")
    roles |= {clock.index: "time"} if clock else {}

    is_even = clock is not None and not clock.timing.unevenness
    period = (clock.timing.period if is_even else None) if clock else stated_sample_time(table)
    breaks = _breaks(table, clock, rows)
    findings += _of_timing(table, clock, breaks, rows)
    findings += (
        finding for index in chosen or signals for finding in _of_column(table, index, roles.get(index, ""))
    )
    findings += [
        Finding(
            "bad cell",
            _name(table, index),
            table.fault(index),
            "Mend or empty that cell, if you need the column.",
        )
        for index, column in enumerate(table.columns)
        if column.bad_row is not None and index not in chosen
    ]
    dead_times: dict[str, int] = {}
    if moving := [index for index in outputs if np.ptp(_known(table, index))]:
        varied = [index for index in inputs if np.ptp(_known(table, index))]
        positions = ([index + 1 for index in side] for side in (varied, moving))
        try:
            record = record_of(
                table,
                next(positions),
                next(positions),
                clock.index + 1 if clock and is_even else NO_TIME,
                None,
            )
            findings += _of_experiment(
                record, [_name(table, index) for index in varied + moving], period, dead_times
            )
        except Plant2cError as error:
            findings.append(
                Finding("no fit", None, str(error), "Dead time and excitation could not be judged.")
            )
    elif not outputs:
        findings.append(
            Finding(
                "roles", None, "Dead time and excitation were not judged.", "Name the signals with -u and -y."
            )
        )

    return Inspection(
        rows,
        tuple(_summary(table, index, roles.get(index, "")) for index in numeric),
        tuple(
            OtherColumn(
                _name(table, index),
                index + 1,
                "time"
                if clock and index == clock.index
                else "it is empty"
                if column.values is not None
                else column.fault,
            )
            for index, column in enumerate(table.columns)
            if index not in numeric and (column.name or column.values is None)
        ),
        _name(table, clock.index) if clock else None,
        period,
        clock.timing.jitter if clock and is_even else None,
        len(breaks),
        dead_times,
        tuple(findings),
    )


def _name(table: Table, index: int) -> str:
    return table.columns[index].name or str(index + 1)


def _known(table: Table, index: int) -> Floats:
    values = table.numbers(index)
    return values[~np.isnan(values)]


def _summary(table: Table, index: int, role: Literal["time", "input", "output", ""]) -> ColumnSummary:
    column, known = table.columns[index], _known(table, index)
    ends = float(known.min()), float(known.max())
    return ColumnSummary(_name(table, index), index + 1, column.unit, role, *ends, len(column) - len(known))


def _guess_roles(table: Table, signals: Sequence[int]) -> tuple[list[int], list[int]]:
    inputs, outputs = (
        [index for index in signals if re.fullmatch(rf"(?:{words})\d*", plain(table.columns[index].name))]
        for words in ("u|in|input", "y|out|output")
    )
    return (inputs, outputs) if outputs else ([], [])


def _breaks(table: Table, clock: Clock | None, rows: int) -> list[int]:
    """The rows that begin a new stretch, apart from missing values."""
    if clock is None:
        return sorted({row for row in table.after_blank.tolist() if 0 < row < rows})
    return [] if clock.timing.unevenness else clock.rows[clock.timing.breaks].tolist()


def _of_timing(table: Table, clock: Clock | None, breaks: Sequence[int], rows: int) -> Iterator[Finding]:
    for note in clock.notes if clock and "taken as seconds" not in "".join(clock.notes) else ():
        yield Finding(
            "time", None, note, "If that is wrong, put the unit in the column's name, or use --time none."
        )
    if clock and clock.timing.unevenness:
        advice = f"Resample with --sample-time {clock.timing.period:.3g}, or log at a fixed rate."
        yield Finding(
            "uneven sampling",
            _name(table, clock.index),
            f"It is not evenly sampled: {clock.timing.unevenness}.",
            advice,
        )
    if breaks:
        cause = "a gap or a step backwards in time" if clock else "a blank row"
        places = ", ".join(str(table.row_number(row)) for row in breaks[:5]) + (
            ", ..." if len(breaks) > 5 else ""
        )
        advice = (
            "A fit takes the stretches one by one, so a few gaps need nothing done. Many leave little to fit."
        )
        yield Finding("gap", None, f"There is {cause} before row{'s' * (len(breaks) > 1)} {places}.", advice)
    if rows < _FEW_ROWS:
        yield Finding(
            "few rows",
            None,
            f"It has only {rows} rows.",
            f"Log at least {_FEW_ROWS}, and thousands for a nonlinear model.",
        )


def _of_column(table: Table, index: int, role: str) -> Iterator[Finding]:
    name, known = _name(table, index), _known(table, index)
    if (missing := np.flatnonzero(np.isnan(table.numbers(index)))).size:
        text = f"{name!r} is missing in {len(missing):,} rows, from row {table.row_number(missing[0])}."
        yield Finding(
            "missing values",
            name,
            text,
            "Each run of them is a gap, if you use the column. "
            "If it is logged less often, resample with --sample-time.",
        )
    if not np.ptp(known):
        advice = "Leave it out, or log a run that varies it."
        yield Finding("constant", name, f"{name!r} is constant at {known[0]:g}: it never moves.", advice)
    if role != "input" and (rows := np.flatnonzero(symptoms.spikes(table.numbers(index)))).size:
        text = (
            f"{name!r} has {len(rows):,} lone values far from the others, "
            f"from row {table.row_number(rows[0])}."
        )
        yield Finding(
            "glitch", name, text, "If the sensor failed there, empty those cells: a few can spoil a fit."
        )
    for level, count in symptoms.clipped_at(known) if role != "input" else ():
        advice = (
            "If that is the sensor's limit, empty those cells, or log a gentler run: "
            "a fit would take it for the plant's."
        )
        yield Finding(
            "clipped", name, f"{name!r} looks clipped: it sticks at {level:g} for {count:,} samples.", advice
        )


def _of_experiment(
    record: Record, names: Sequence[str], period: float | None, dead_times: dict[str, int]
) -> Iterator[Finding]:
    inputs, outputs = names[: record.u.shape[1]], names[record.u.shape[1] :]
    weak = [
        (name, text) for name, values in zip(inputs, record.u.T, strict=True) if (text := _weakness(values))
    ]
    for first, second in combinations(range(len(inputs)), 2):
        if abs(np.corrcoef(record.u[:, first], record.u[:, second])[0, 1]) > 0.95:
            weak.append(
                (
                    inputs[second],
                    f"moves together with {inputs[first]!r}, so their effects cannot be told apart",
                )
            )
    for name, text in weak:
        yield Finding(
            "weak excitation",
            name,
            f"{name!r} {text}.",
            "Log a run with a richer input: plant2c excite makes one.",
        )
    glitches = np.any([symptoms.spikes(values) for values in record.y.T], axis=0)
    for row in np.flatnonzero(glitches):
        record.y[row] = record.y[row - 1]
    if len(record) < 32:
        return

    if (fastest := max(symptoms.bandwidth(values) for values in record.y.T)) < _SLOW:
        factor = int(min(0.05 / fastest, len(record) / _ROWS_AFTER_DOWNSAMPLING))
        if factor >= 3:
            option = (
                f"--sample-time {factor * period:.3g}" if period else "--sample-time, given a time column"
            )
            text = (
                f"{', '.join(map(repr, outputs))} may be oversampled: "
                f"99% of the power is in periods of over {1 / fastest:.0f} samples."
            )
            advice = (
                f"Unless the firmware must run at this rate, fit at 1/{factor} of it ({option}): "
                "the model will be better conditioned."
            )
            yield Finding("oversampling", outputs[0], text, advice)

    for name, delay in zip(inputs, likely_dead_times(record), strict=True):
        if delay is None:
            advice = "Check the columns. If they are right, move it further, or leave it out."
            yield Finding("weak excitation", name, f"{name!r} shows no clear effect on the outputs.", advice)
            continue
        dead_times[name] = delay
        if delay > 1:
            text = f"{name!r} has a likely dead time of {delay} samples" + (
                f", {in_words(delay * period)}." if period else "."
            )
            yield Finding("dead time", name, text, f"A fit looks for it by itself; --delay {delay} fixes it.")


def _weakness(values: Floats) -> str | None:
    if (count := len(symptoms.moves(values))) < symptoms.FEW_MOVES:
        return f"makes only {count} large move{'s' * (count != 1)}"
    if len(np.unique(values)) == 2:
        return "has only two levels, which is enough for a linear model but shows no nonlinearity in between"
    return (
        "is a single sine, which shows the plant at one frequency" if symptoms.is_one_sine(values) else None
    )
