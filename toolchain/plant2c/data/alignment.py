"""The one path from named, timed channels to rows that are evenly spaced."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from plant2c.data.clock import stated_sample_time
from plant2c.data.findings import Finding
from plant2c.data.reading import Reading
from plant2c.data.record import Floats, Mask, is_incomplete, runs_of
from plant2c.data.sampling import in_words, same_rate
from plant2c.data.table import LogTable, counted
from plant2c.data.timeline import OWN_TIMES, ROUTINE, Clock
from plant2c.data.traces import Trace, stored_on_change
from plant2c.errors import InputError

MAX_RESAMPLED_ROWS = 20_000_000

_SPARSE = 0.3  # a column is logged less often if this share of its values has an empty cell below
_FEWEST_SPARSE_ROWS = 10
_FINEST = 10  # times a log's own rate; a finer sample time was probably meant in another unit
_STALE = 10  # periods for which a slow input is held
_FEWEST_FOR_A_RATE = 4


@dataclass(frozen=True)
class Channel:
    title: str
    values: Floats
    """One for each of the clock's times."""
    clock: Clock
    is_input: bool


@dataclass(frozen=True)
class Rows:
    values: Floats
    """A column for each channel, with NaN where it is missing."""
    breaks: Mask
    """For each row, whether it does not follow on from the one before."""
    lost: Floats
    """For each break, how many rows would fill it. Infinity if the times do not tell."""
    period: float | None
    findings: tuple[Finding, ...] = ()
    is_resampled: bool = False


def rows_of(table: LogTable, inputs: Sequence[int], outputs: Sequence[int], reading: Reading) -> Rows:
    indices = [*inputs, *outputs]
    untimed = [index for index in indices if table.columns[index].times is None or reading.ignores_time]
    lengths = {len(table.numbers(index)) for index in untimed}
    if len(lengths) > 1:
        each = ", ".join(f"{table.title(index)} has {len(table.columns[index]):,}" for index in untimed)
        raise InputError(f"{table.label}: the signals differ in length: {each}")
    clock = Clock.of_table(table, reading, untimed, *lengths) if untimed else None
    if clock is None and untimed:
        if len(untimed) < len(indices):
            raise InputError(f"{table.label}: {table.title(untimed[0])} has no times, and other signals have")
        return _rows_without_times(table, inputs, outputs, reading)

    channels = []
    for index in indices:
        times = table.columns[index].times
        own = (
            clock if clock and index in untimed else Clock.of_times(table.label, OWN_TIMES, np.asarray(times))
        )
        channels.append(Channel(table.title(index), table.numbers(index)[own.rows], own, index in inputs))
    findings = tuple(dict.fromkeys(each for channel in channels for each in channel.clock.findings))
    rows = _aligned(table.label, channels, reading)
    return replace(rows, findings=(*findings, *rows.findings))


def _rows_without_times(
    table: LogTable, inputs: Sequence[int], outputs: Sequence[int], reading: Reading
) -> Rows:
    indices = [*inputs, *outputs]
    length = len(table.numbers(outputs[0]))
    breaks = np.isin(np.arange(length), table.after_blank)
    stated = None if reading.ignores_time and reading.sample_time else stated_sample_time(table)
    findings = []
    if stated and table.sample_time:
        text = f"{table.label} states a sample time of {in_words(stated)} above its header."
        findings.append(Finding(ROUTINE, None, text, "If that is wrong, use --time none and --sample-time."))
    if stated and reading.sample_time and not same_rate(stated, reading.sample_time):
        stretch = np.cumsum(breaks)
        times = stated * (
            np.arange(length) - np.flatnonzero(np.diff(stretch, prepend=-1))[stretch - stretch[0]]
        )
        clock = Clock.of_times(table.label, "its sample time", times)  # each stretch starts again from zero
        channels = [Channel(table.title(i), table.numbers(i), clock, i in inputs) for i in indices]
        rows = _aligned(table.label, channels, reading)
        return replace(rows, findings=(*findings, *rows.findings))
    if reading.sample_time and not stated:
        text = f"{table.label} has no times: its rows are taken to be {in_words(reading.sample_time)} apart."
        findings.append(Finding(ROUTINE, None, text, "If that is wrong, give another --sample-time."))
    columns = []
    for index in indices:
        values = table.numbers(index)
        if index in inputs and is_sparse(values):
            findings.append(_held(table.label, table.title(index), values))
            values = _held_down_the_rows(values, breaks)
        columns.append(values)
    lost = np.full(np.count_nonzero(breaks), np.inf)
    return Rows(np.column_stack(columns), breaks, lost, reading.sample_time or stated, tuple(findings))


def is_sparse(values: Floats) -> bool:
    """Whether a column is logged less often than the rows, rather than missing now and then."""
    is_known = ~np.isnan(values)
    ends = np.count_nonzero(is_known[:-1] & ~is_known[1:])
    return bool(ends > 2 and ends >= _SPARSE * np.count_nonzero(is_known)) or _has_only_lone_values(is_known)


def _has_only_lone_values(is_known: Mask) -> bool:
    """As the input of a step test has, if it is stored on change."""
    return len(is_known) > _FEWEST_SPARSE_ROWS and not (is_known[:-1] & is_known[1:]).any()


def _held(label: str, title: str, values: Floats) -> Finding:
    text = f"{label}: {title} is held between its {counted(np.count_nonzero(~np.isnan(values)), 'value')}."
    return Finding("held", None, text, "That is right for an input that is stored when it changes.")


def _held_down_the_rows(values: Floats, restarts: Mask) -> Floats:
    rows = np.arange(len(values))
    return values[np.maximum.accumulate(np.where(~np.isnan(values) | restarts, rows, 0))]


def _aligned(label: str, channels: list[Channel], reading: Reading) -> Rows:
    findings = []
    is_shared = all(np.array_equal(channel.clock.times, channels[0].clock.times) for channel in channels)
    sparse = [is_sparse(channel.values) for channel in channels]
    if reading.hold_missing:
        sparse = [thin and channel.is_input for channel, thin in zip(channels, sparse, strict=True)]
    is_shared &= all(channel.is_input for channel, thin in zip(channels, sparse, strict=True) if thin)
    for place in np.flatnonzero(sparse).tolist():
        channel = channels[place]
        if is_shared:
            findings.append(_held(label, channel.title, channel.values))
            goes_back = np.diff(channel.clock.times, prepend=-np.inf) < 0
            channels[place] = replace(channel, values=_held_down_the_rows(channel.values, goes_back))
        else:
            known = np.flatnonzero(~np.isnan(channel.values))
            channels[place] = replace(channel, values=channel.values[known], clock=channel.clock.at(known))
    if is_shared:
        channels = [replace(channel, clock=channels[-1].clock) for channel in channels]

    outputs = [channel for channel in channels if not channel.is_input]
    slowest = max(outputs, key=lambda channel: channel.clock.timing.period)
    clock = slowest.clock
    timing = clock.timing
    _require_one_source(label, slowest)
    if timing.unevenness and reading.sample_time is None:
        source = f"the times of {slowest.title}" if clock.source == OWN_TIMES else clock.source
        raise InputError(
            f"{label} is not evenly sampled: by {source}, {timing.unevenness}. "
            "Resample it with --sample-time SECONDS, or ignore the times with --time none"
        )
    if reading.sample_time and (timing.unevenness or not same_rate(timing.period, reading.sample_time)):
        rows = _resampled(label, channels, slowest, reading.sample_time, is_shared)
        return replace(rows, findings=(*findings, *rows.findings))

    if is_shared:
        values = np.column_stack([channel.values for channel in channels])
    else:
        values = _at_times_of(label, channels, slowest)
        text = (
            f"{label}: the signals have different times, and are read at those of {slowest.title}, "
            f"every {in_words(timing.period)}."
        )
        findings.append(Finding("rates", None, text, "Inputs are held between their samples."))
        findings += _of_uncovered(label, channels, slowest, values)
    steps = np.diff(clock.times, prepend=clock.times[0])[timing.breaks] / timing.period
    lost = np.where(steps < 0, np.inf, np.maximum(np.round(steps) - 1, 0))
    return Rows(values, timing.breaks, lost, reading.sample_time or timing.period, tuple(findings))


def _require_one_source(label: str, output: Channel) -> None:
    """Rows that share their times, and leap to and fro, come from several devices."""
    repeats = np.count_nonzero(np.diff(output.clock.times) == 0)
    values = output.values[~np.isnan(output.values)]
    if repeats < max(_SPARSE * len(values), 10):
        return
    for devices in range(2, min(9, len(values))):
        if 3 * np.abs(values[devices:] - values[:-devices]).mean() < np.abs(np.diff(values)).mean():
            raise InputError(
                f"{label} seems to mix {devices} sources: its times repeat, and {output.title} leaps to and "
                "fro. Keep the rows of one, or add a column that names them"
            )


def _traces(label: str, channels: Sequence[Channel], is_shared: bool) -> list[list[Trace]]:
    """For each run of the logger, which ends where the time goes back, the trace of each channel."""
    origin = channels[-1].clock.times[0]  # times since 1970 have too few digits left for sums
    per_channel = []
    for channel in channels:
        times = channel.clock.times - origin
        period = math.inf
        is_even = False
        if not channel.is_input or len(np.unique(times)) >= _FEWEST_FOR_A_RATE:
            timing = channel.clock.timing
            period = timing.period
            is_even = not timing.unevenness
            if is_even and (is_shared or timing.is_coarse):
                times = timing.evened(times)
        cuts = np.flatnonzero(np.diff(times) < 0) + 1
        pieces = zip(np.split(times, cuts), np.split(channel.values, cuts), strict=True)
        per_channel.append([Trace(times, values, period, is_even) for times, values in pieces])
    if len(set(map(len, per_channel))) > 1:
        title = max(zip(map(len, per_channel), (channel.title for channel in channels), strict=True))[1]
        raise InputError(
            f"{label}: the time of {title} goes backwards, so it cannot be matched with the other signals. "
            "Sort the rows by time, or split the log there"
        )
    return [list(run) for run in zip(*per_channel, strict=True)]


def _at_times_of(label: str, channels: Sequence[Channel], slowest: Channel) -> Floats:
    place = next(place for place, channel in enumerate(channels) if channel is slowest)
    period = slowest.clock.timing.period
    runs = []
    for traces in _traces(label, channels, is_shared=False):
        values = _sampled(channels, traces, traces[place].times, period, period)
        values[:, place] = traces[place].values
        runs.append(values)
    return np.vstack(runs)


def _of_uncovered(label: str, channels: Sequence[Channel], slowest: Channel, values: Floats) -> list[Finding]:
    findings = []
    for channel, column in zip(channels, values.T, strict=True):
        uncovered = np.count_nonzero(np.isnan(column) & ~np.isnan(slowest.values))
        if uncovered == np.count_nonzero(~np.isnan(slowest.values)):
            raise InputError(f"{label}: {channel.title} and {slowest.title} were not logged at the same time")
        if uncovered:
            text = f"{label}: {channel.title} is not known at {counted(uncovered, 'sample')} of the output."
            findings.append(Finding("rows left out", None, text, "Log the signals over the same time."))
    return findings


def _output_trace(trace: Trace, period: float) -> tuple[Trace, Mask]:
    known = trace.known()
    return stored_on_change(known) or (known, known.outages(period))


def _sampled(
    channels: Sequence[Channel], traces: Sequence[Trace], grid: Floats, step: float, period: float
) -> Floats:
    """The channels at times that are `step` apart, on the way to `period`."""
    columns = []
    for channel, trace in zip(channels, traces, strict=True):
        if np.isnan(trace.values).all():
            columns.append(np.full(len(grid), np.nan))
        elif channel.is_input:
            columns.append(_input_at(trace, grid, step, period))
        else:
            known, outages = _output_trace(trace, period)
            columns.append(known.interpolated(grid, step, outages))
    return np.column_stack(columns)


def _input_at(trace: Trace, grid: Floats, step: float, period: float) -> Floats:
    if not trace.is_even:  # it is stored when it changes
        return trace.held(grid, step, None)
    known = trace.known()
    outages = known.outages(period)
    if trace.period > 2 * period and (np.diff(known.values) != 0).all():
        # It too may be stored when it changes, on a beat, which it skips when the level stays.
        lasting = replace(trace, period=_STALE * trace.period)
        return lasting.held(grid, step, lasting.outages(period))
    held = known.held(grid, step, outages)
    if step < period or known.is_faster_than(step):
        return np.where(np.isnan(held), np.nan, known.mean(grid, step))
    return held


def _resampled(
    label: str, channels: Sequence[Channel], slowest: Channel, period: float, is_shared: bool
) -> Rows:
    """Going down, inputs and outputs alike are low-pass filtered first, with no delay."""
    timing = slowest.clock.timing
    steps = np.diff(slowest.clock.times)
    steps = steps[steps > 0]
    finest = float(np.quantile(steps, 0.1)) if timing.unevenness else timing.period
    if period < finest / _FINEST:
        raise InputError(
            f"cannot resample {label}: {in_words(period)} is over ten times finer than its own "
            f"{in_words(finest)}: is that in seconds?"
        )
    if timing.unevenness:
        fineness = max(round(period / steps[steps <= _STALE * timing.period].mean()), 1)
    else:
        fineness = max(math.ceil(period / timing.period - 1e-3), 1)

    place = next(place for place, channel in enumerate(channels) if channel is slowest)
    pieces = []
    lost = []
    rows = 0.0
    is_on_change = False
    for traces in _traces(label, channels, is_shared):
        if np.isnan(traces[place].values).all():
            continue
        is_on_change |= stored_on_change(traces[place].known()) is not None
        known, outages = _output_trace(traces[place], period)
        firsts = known.times[np.concatenate([[True], outages])]
        spans = known.times[np.concatenate([outages, [True]])] - firsts
        rows += spans.sum() / period
        if rows > MAX_RESAMPLED_ROWS:
            raise InputError(
                f"cannot resample {label}: at {in_words(period)} "
                f"it would have over {MAX_RESAMPLED_ROWS:,} rows"
            )
        step = period / fineness
        grids = [
            first + step * np.arange(int(span / step + 1e-3) + 1)
            for first, span in zip(firsts, spans, strict=True)
            if span >= period
        ]
        if not grids:
            continue
        fine = _sampled(channels, traces, np.concatenate(grids), step, period)
        end = -math.inf
        for grid, values in zip(grids, np.split(fine, np.cumsum(list(map(len, grids)))[:-1]), strict=True):
            pieces.append(_decimated(values, fineness))
            lost.append(max(np.round((grid[0] - end) / period) - 1, 0))
            end = grid[::fineness][-1]
    if not pieces:
        raise InputError(f"{label} has no unbroken stretch as long as the sample time, {in_words(period)}")

    values = np.vstack(pieces)
    breaks = np.isin(np.arange(len(values)), np.cumsum(list(map(len, pieces))))
    before = "uneven times" if timing.unevenness else in_words(timing.period)
    if is_on_change:
        before = "values stored on change"
    text = f"{label} was resampled from {before} to {in_words(period)}."
    finding = Finding("resampled", None, text, "Inputs are held between their samples.")
    return Rows(values, breaks, np.array(lost[1:]), period, (finding,), is_resampled=True)


def _decimated(values: Floats, factor: int) -> Floats:
    if factor == 1:
        return values
    import scipy.signal

    result = np.full_like(values[::factor], np.nan)
    for start, stop in zip(*runs_of(~is_incomplete(values)), strict=True):
        first = math.ceil(start / factor)
        run = values[first * factor : stop]
        if len(run):
            filtered = run[0] + scipy.signal.resample_poly(run - run[0], 1, factor, padtype="edge")
            result[first : first + len(filtered)] = filtered
    return result
