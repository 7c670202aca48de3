"""Scoring a model on a log, beside its linear baseline."""

from typing import Literal, Unpack

import msgspec
import numpy as np

from plant2c.data.columns import Columns
from plant2c.data.coverage import Outside
from plant2c.data.logs import Logs, read_like
from plant2c.data.metrics import ndei, rmse, step_ndei, vaf
from plant2c.data.reading import ReadingOptions
from plant2c.data.record import Floats, Record
from plant2c.data.schedule import Schedule
from plant2c.estimation.cold_start import ColdStart
from plant2c.graph.ops import LIMITED
from plant2c.graph.simulate import Simulator
from plant2c.models.base import schedule_for
from plant2c.models.families import ModelLike, fitted_of
from plant2c.models.fitted import Fitted
from plant2c.models.unmeasured import cold_start_errors
from plant2c.models.verdict import warnings_of


class LogScore(msgspec.Struct, frozen=True):
    """One log's share of an evaluation."""

    rmse: tuple[float, ...] | None
    """None if the log is too short for any sample to be scored."""
    samples: int


class Evaluation(msgspec.Struct, frozen=True):
    """Each list has one entry per output, in its units."""

    outputs: tuple[str, ...]
    rmse: tuple[float, ...]
    max_error: tuple[float, ...]
    """The largest, of either sign, at any scored sample."""
    logs: tuple[LogScore, ...]
    """In the order given."""
    baseline_rmse: tuple[float, ...] | None
    """Of the best linear model of the training data."""
    deviation: tuple[float, ...]
    """Of the measurements: the error of always predicting their mean."""
    ndei: tuple[float, ...]
    """RMSE over the deviation."""
    step_ndei: tuple[float, ...]
    """RMSE over the mean change from one sample to the next."""
    vaf: tuple[float, ...]
    """The variance accounted for, in percent."""
    ahead: int | None
    init: int
    samples: int
    clamped: int
    """Samples at which a signal met the end of its range."""
    notes: tuple[str, ...]
    """On how this log was read."""
    warnings: tuple[str, ...]
    """From the model's fit."""
    outside: Outside | None = None
    """How much of the log lies outside what training covered. None if the model's file does not say."""
    cold_starts: tuple[ColdStart, ...] = ()
    """For each unmeasured output, what a device sees when it starts anywhere in this log."""


class Score(msgspec.Struct, frozen=True):
    """An evaluation, with the error of the compiled C on the same samples."""

    evaluation: Evaluation
    integer_rmse: tuple[float, ...]
    log: Literal["test", "training", "synthetic"]


def evaluate(
    model: ModelLike,
    log: Logs,
    *,
    ahead: int | None = None,
    init: int | None = None,
    u: Columns = None,
    y: Columns = None,
    **reading: Unpack[ReadingOptions],
) -> Evaluation:
    """The error in free run, or `ahead` samples ahead.

    In each unbroken stretch `init` measured outputs set the state and are not scored: by default, as many
    as the model needs. The columns are the model's own, unless `u` and `y` name others.
    """
    fitted = fitted_of(model)
    record = fitted.form.runnable(read_like(fitted.record(), log, u, y, **reading))
    primed = fitted.form.memory if init is None else init
    schedule = schedule_for(record, primed, ahead)
    prediction = Simulator(fitted.graph()).run(record, schedule)
    measured = record.y[schedule.scored]
    baseline = baseline_prediction(fitted, record, ahead, init)
    return Evaluation(
        tuple(signal.name for signal in fitted.outputs),
        as_numbers(rmse(prediction.y, measured)),
        as_numbers(np.abs(prediction.y - measured).max(axis=0)),
        _by_log(record, schedule, prediction.y),
        as_numbers(rmse(baseline[0], record.y[baseline[1].scored])) if baseline else None,
        as_numbers(measured.std(axis=0)),
        as_numbers(ndei(prediction.y, measured)),
        as_numbers(
            step_ndei(
                prediction.y, measured, np.diff(record.y, axis=0)[(schedule.scored & (record.age > 0))[1:]]
            )
        ),
        as_numbers(vaf(prediction.y, measured)),
        ahead,
        primed,
        len(measured),
        int(np.count_nonzero(prediction.status & LIMITED)),
        record.notes,
        tuple(warnings_of(fitted)),
        fitted.coverage.outside(record) if fitted.coverage else None,
        cold_start_errors(fitted, record),
    )


def _by_log(record: Record, schedule: Schedule, predicted: Floats) -> tuple[LogScore, ...]:
    rows = np.flatnonzero(schedule.scored)
    edges = np.searchsorted(rows, np.setdiff1d(record.starts, record.resumptions)[1:])
    return tuple(
        LogScore(as_numbers(rmse(y, record.y[scored])) if len(scored) else None, len(scored))
        for y, scored in zip(np.split(predicted, edges), np.split(rows, edges), strict=True)
    )


def baseline_prediction(
    fitted: Fitted, record: Record, ahead: int | None, init: int | None
) -> tuple[Floats, Schedule] | None:
    """Unless `init` is given, the baseline too gets all the samples that it needs to set its state."""
    if (graph := fitted.baseline_graph()) is None:
        return None
    schedule = Schedule.of(record, max(graph.memory, fitted.form.memory) if init is None else init, ahead)
    return (Simulator(graph).run(record, schedule).y, schedule) if schedule.scored.any() else None


def as_numbers(values: Floats) -> tuple[float, ...]:
    return tuple(values.tolist())
