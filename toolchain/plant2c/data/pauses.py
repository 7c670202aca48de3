"""Bridging short pauses in a log.

A free run starts again from the measurement after each break, which hides a model's slow errors.
"""

import numpy as np

from plant2c.data.alignment import MAX_RESAMPLED_ROWS, Rows
from plant2c.data.findings import Finding
from plant2c.data.record import Floats, Mask, Record, is_incomplete, runs_of
from plant2c.data.sampling import in_words
from plant2c.data.table import counted
from plant2c.errors import InputError

_SHORT_PAUSE = 0.05  # of the response time
_FEWEST_PAUSES = 3  # one or two restarts hide little, and are the safer reading
_SHORT_STRETCH = 3  # response times; a model's error takes about that long to build up
_MOST_ROWS_TO_JUDGE = 100_000
_LEEWAY = 1.05  # a pause that the user calls 2 s is seldom exactly that


def response_rows(outputs: Floats) -> float:
    """For the quickest output, the lag at which its autocorrelation has fallen to 1/e."""
    stride = len(outputs) // _MOST_ROWS_TO_JUDGE + 1
    lags = []
    for column in outputs[::stride].T:
        known = column[~np.isnan(column)]
        if len(known) and np.ptp(known):
            spectrum = np.fft.rfft((known - known.mean()) / np.ptp(known), 2 * len(known))
            correlation = np.fft.irfft(np.abs(spectrum) ** 2)[: len(known)]
            lags.append(int(np.argmax(correlation < correlation[0] / np.e)) - 1)
    return stride * min(lags, default=0)


def bridged(label: str, rows: Rows, inputs: int, bridge: float | None) -> tuple[Floats, Mask, list[Finding]]:
    """The values with a row of NaN at each break that remains, and which rows were interpolated.

    `bridge` is the longest pause to fill, of lost rows or of missing values. By default only lost rows are
    filled, if that happens often, briefly beside the plant's response, and with no leap in the outputs.
    """
    places = np.flatnonzero(rows.breaks)
    longest = 0.0
    if bridge is None:
        is_short = _are_short(rows, inputs)
    elif bridge == 0:
        is_short = np.zeros(len(places), dtype=bool)
    elif rows.period is None:
        raise InputError(f"{label} has no times, so --bridge needs --sample-time")
    else:
        longest = _LEEWAY * bridge / rows.period
        is_short = rows.lost <= longest
    counts = np.where(is_short, rows.lost, 1)
    if counts.sum() > MAX_RESAMPLED_ROWS:
        raise InputError(f"{label}: bridging its pauses would add over {MAX_RESAMPLED_ROWS:,} rows")
    added = np.repeat(places, counts.astype(int))
    values = np.insert(rows.values, added, np.nan, axis=0)
    is_lost = np.insert(
        np.zeros(len(rows.values), dtype=bool), added, np.repeat(is_short, counts.astype(int))
    )
    is_break = np.insert(np.zeros(len(rows.values), dtype=bool), added, True) & ~is_lost

    interpolated = np.zeros(len(values), dtype=bool)
    pauses = int(np.count_nonzero(is_short & (rows.lost == 0)))
    if is_short.any() or longest:
        for start, stop in zip(*runs_of(is_incomplete(values)), strict=True):
            is_inside = start > 0 and stop < len(values) and not is_break[start:stop].any()
            if is_inside and (is_lost[start:stop].all() or stop - start <= longest):
                _fill(values[start - 1 : stop + 1], inputs)
                interpolated[start:stop] = True
                pauses += 1
    if not pauses:
        return values, interpolated, []
    text = (
        f"{label}: {counted(pauses, 'short pause')} {'is' if pauses == 1 else 'are'} bridged with "
        f"{counted(int(interpolated.sum()), 'row')}, which are neither fitted nor scored."
    )
    return values, interpolated, [Finding("bridged", None, text, "--bridge 0 splits the log there instead.")]


def _are_short(rows: Rows, inputs: int) -> Mask:
    is_short = np.isfinite(rows.lost)
    if np.count_nonzero(is_short) < _FEWEST_PAUSES:
        return np.zeros_like(is_short)
    outputs = rows.values[:, inputs:]
    is_short &= np.maximum(rows.lost, 1) <= _SHORT_PAUSE * response_rows(outputs)
    steps = np.nan_to_num(np.abs(np.diff(outputs, axis=0, prepend=outputs[:1])))
    largest = steps[~rows.breaks].max(axis=0)
    spanned = np.where(is_short, rows.lost + 1, 0)
    is_short &= (steps[rows.breaks] <= 2 * np.outer(spanned, largest)).all(axis=1)
    return is_short if np.count_nonzero(is_short) >= _FEWEST_PAUSES else np.zeros_like(is_short)


def _fill(values: Floats, inputs: int) -> None:
    """The first and last rows are whole. Inputs are held, and outputs interpolated."""
    places = np.arange(len(values))
    for number, column in enumerate(values.T):
        is_known = ~np.isnan(column)
        if number < inputs:
            column[:] = column[np.maximum.accumulate(np.where(is_known, places, 0))]
        else:
            column[:] = np.interp(places, places[is_known], column[is_known])


def restarts_note(label: str, record: Record, period: float | None) -> str:
    """How a log that is in several stretches was split, and whether that flatters a free run."""
    note = f"{label} is {len(record.starts):,} stretches, split at gaps, blank rows or missing values."
    typical = float(np.median(np.repeat(record.lengths, record.lengths)))
    if len(record.starts) > _FEWEST_PAUSES and typical < _SHORT_STRETCH * response_rows(record.y):
        length = in_words(typical * period) if period else f"{typical:.0f} rows"
        note += (
            f" A free run restarts from the measurement about every {length}, before the plant has settled, "
            "which flatters its error. If the pauses are short, --bridge SECONDS joins the stretches."
        )
    return note
