"""Setting an estimator's band, its alarm and its test for stuck sensors, from what a record shows."""

import math
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from plant2c.data.record import Floats, Mask, Record, runs_of
from plant2c.data.signals import Signal, Span
from plant2c.estimation.trial import Estimates, Trial, cold_starts, rms, settled
from plant2c.estimation.tuning import Tuning
from plant2c.transforms.estimator import SURPRISE_SAMPLES, Design
from plant2c.transforms.monitor import AVERAGED_SAMPLES, CLIP_PER_THRESHOLD, SensorLimits, Watch

COVERAGE = 0.95
CATCHING_SAMPLES = 50

_NORMAL_BAND = 1.96
_MOSTLY_MODEL = 1.5  # times the one-step error: a free run that is this much worse is not just noisy
_FORGETS = -2e-5  # the growth below which a free run needs no correction
_LEAST_PULL = 1 / 1024
_STABLE = 1e-4  # the growth up to which a free run can be left alone while the alarm is up
_WARM_UPS = (32, 64, 128, 256, 512, 1024)
_SURPRISE_DEVIATIONS = 4

_LEAST_THRESHOLD = 3.6  # held-out errors: as high as is sure to catch an offset of five in time
_MARGIN = 1.1  # over the largest statistic of the healthy plant
_UNUSUAL_SHARE = 0.01  # of the samples, at each end of an output's range
_RARE_WIDTH = 0.05  # of that range, at most
_EXTRAPOLATION_ERRORS = 30  # held-out errors: one for each 3% of the range
_LINEAR_EXTRAPOLATION_ERRORS = 3  # a straight line that was good enough so far does not suddenly turn
_THRESHOLD_STEP = 1.03

_COARSEST_STEP = 1 / 16  # of an output's range
_FEWEST_SILENT = 32  # readings. A sensor that resolves half its noise repeats so many once in 1e20
_TRAVEL_ERRORS = 3
_FOLDS = 4
_FAULT_STARTS = 100


class AlarmFigures(msgspec.Struct, frozen=True):
    """For one sensor, in its unit."""

    threshold: float
    smallest_fault: float
    """The offset, of either sign, that is caught within `CATCHING_SAMPLES` at 95% of the places tried."""
    false_alarms: int
    """In each quarter of the record, with a threshold from the other three."""
    samples: int


@dataclass(frozen=True)
class Calibration:
    design: Design
    alarms: tuple[AlarmFigures, ...]


def calibrate(design: Design, tuning: Tuning, record: Record, errors: Floats) -> Calibration:
    """`errors` are the model's in free run on held-out data. The record's own are scaled up to them."""
    runs = cold_starts(record)
    trial = Trial(design)
    estimates = trial.run(runs)
    scored = settled(runs)
    design = replace(design, band=_band(design, trial, runs, estimates, errors))
    if not design.sensors:
        return Calibration(design, ())

    sensors = list(design.sensors)
    innovations = (runs.y - estimates.predicted)[scored][:, sensors]
    surprises = _SURPRISE_DEVIATIONS * rms(_averaged(innovations, SURPRISE_SAMPLES))
    surprises = np.maximum(surprises, np.sqrt(tuning.noise.white[sensors]))
    watch, residuals = _healthy_residuals(design, tuning, record, errors, surprises)

    limits = []
    alarms = []
    for place, channel in enumerate(sensors):
        error = float(errors[channel])
        own = residuals.of(place, error)
        threshold = _threshold(own, error)
        signal = design.plant.graph.outputs[channel]
        noise = math.sqrt(tuning.noise.white[channel])
        standstill = _standstill(watch.sensors[place], signal, residuals, place, noise, error)
        limits.append(replace(standstill, threshold=threshold))
        alarms.append(_figures(own, error, threshold))
    return Calibration(replace(design, watch=replace(watch, sensors=limits)), tuple(alarms))


def _band(design: Design, trial: Trial, runs: Record, estimates: Estimates, errors: Floats) -> Floats:
    """In deviations. For a measured output the filter's own covariance is right, since it was tuned to be.

    An unmeasured output's band must hold the record. Where a sensor's held-out error is mostly the model's,
    another log may have it as a lasting offset, so the band must also hold what that would do.
    """
    scored = settled(runs)
    is_measured = np.isin(np.arange(len(errors)), design.sensors)
    deviations = np.maximum((estimates.high - estimates.low)[scored] / 2, np.finfo(float).tiny)
    misses = np.quantile(np.abs(runs.y - estimates.y)[scored] / deviations, COVERAGE, axis=0)

    one_step = rms((runs.y - estimates.predicted)[scored])
    is_biased = is_measured & (errors > _MOSTLY_MODEL * one_step)
    offsets = np.sqrt(np.where(is_biased, errors**2 - one_step**2, 0))
    shifted = trial.run(replace(runs, y=runs.y + offsets)).y
    shifts = _NORMAL_BAND * rms((shifted - estimates.y)[scored]) / rms(deviations)
    unmeasured = np.clip(np.maximum(misses, shifts), _NORMAL_BAND / 10, _NORMAL_BAND * 20)
    return np.where(is_measured, _NORMAL_BAND, unmeasured)


@dataclass(frozen=True)
class _Residuals:
    """The readings and the monitor's free run, over the record and then from several cold starts."""

    readings: Floats
    expected: Floats
    allowances: Floats
    is_watched: Mask
    is_whole_record: Mask

    def of(self, sensor: int, error: float) -> "_Series":
        """At least as large as the held-out error."""
        values = np.where(self.is_watched, (self.readings - self.expected)[:, sensor], 0)
        size = float(rms(values[self.is_watched & self.is_whole_record]))
        return _Series(
            values * min(max(error / size, 1), 2) if size else values, self.allowances[:, sensor], self
        )


@dataclass(frozen=True)
class _Series:
    values: Floats
    allowances: Floats
    source: _Residuals

    def statistic(self, threshold: float) -> Floats:
        return _statistic(self.values, self.allowances, threshold)


def _statistic(residuals: Floats, allowances: Floats, threshold: float) -> Floats:
    """What the monitor compares with its threshold, while the alarm is down."""
    clip = CLIP_PER_THRESHOLD * threshold
    return _averaged(
        np.clip(residuals - np.clip(residuals, -allowances, allowances), -clip, clip), AVERAGED_SAMPLES
    )


def _averaged(values: Floats, samples: int) -> Floats:
    from scipy.signal import lfilter  # slow to import

    return lfilter([1 / samples], [1, 1 / samples - 1], values, axis=0)


def _healthy_residuals(
    design: Design, tuning: Tuning, record: Record, errors: Floats, surprises: Floats
) -> tuple[Watch, _Residuals]:
    """With the shortest warm-up after which a cold start looks no worse than the record itself."""
    growth = tuning.survey.growth
    pull = 0.0 if growth < _FORGETS else min(max(-math.expm1(-3 * growth), _LEAST_PULL), 1.0)
    signals = [design.plant.graph.outputs[channel] for channel in design.sensors]
    extrapolation = errors * (
        _LINEAR_EXTRAPOLATION_ERRORS if tuning.survey.is_linear else _EXTRAPOLATION_ERRORS
    )
    silent = [
        _never_passed(signal, record.y[:, channel], float(extrapolation[channel]), surprise)
        for channel, signal, surprise in zip(design.sensors, signals, surprises.tolist(), strict=True)
    ]
    starts = cold_starts(record, count=12, longest=2 * _WARM_UPS[-1])
    possible = [each for each in _WARM_UPS if 2 * each <= starts.lengths.max()] or [
        int(starts.lengths.max()) // 2 + 1
    ]
    # A load on the input would move such a model for good, so there the alarm could never fall again.
    stops_pulling = pull > 0 and growth < _STABLE and not design.chases_loads
    watch = Watch(silent, possible[-1], pull, stops_pulling)
    trial = Trial(replace(design, watch=watch), ["free_run", "allowances"], tunes_warm_up=True)
    sensors = list(design.sensors)

    def with_warm_up(warm_up: int) -> _Residuals:
        trial.simulator.parameters = np.array([warm_up], float)
        parts = []
        for runs in (record, starts):
            trial.run(runs)
            is_watched = (runs.age >= warm_up) & runs.is_measured
            is_whole = np.full(len(runs), runs is record)
            expected = trial.probes["free_run"][:, sensors]
            parts.append((runs.y[:, sensors], expected, trial.probes["allowances"], is_watched, is_whole))
        return _Residuals(*map(np.concatenate, zip(*parts, strict=True)))

    def thresholds(residuals: _Residuals) -> Floats:
        sizes = errors[sensors].tolist()
        return np.array([_threshold(residuals.of(place, size), size) for place, size in enumerate(sizes)])

    trials = {warm_up: with_warm_up(warm_up) for warm_up in possible}
    costs = {warm_up: float(np.log(thresholds(each)).mean()) for warm_up, each in trials.items()}
    chosen = next(each for each in possible if costs[each] <= min(costs.values()) + math.log(_MARGIN))
    return replace(watch, warm_up=chosen), trials[chosen]


def _never_passed(
    signal: Signal, values: Floats, extrapolation_error: float, surprise: float
) -> SensorLimits:
    """Limits with which no flag rises."""
    low, high = np.quantile(values, [_UNUSUAL_SHARE, 1 - _UNUSUAL_SHARE]).tolist()
    # The record may be only the end of the training data, and so miss much of its range.
    usual = signal.training.widened(1 - 2 * _RARE_WIDTH)
    never = 2 * signal.limits.width
    return SensorLimits(
        threshold=never,
        usual=Span(min(low, usual.low), max(high, usual.high)),
        extrapolation_error=extrapolation_error,
        surprise=surprise,
        coarsest_step=never,
        noisy_step=0,
        most_repeats=_FEWEST_SILENT,
        travel=never,
    )


def _threshold(series: _Series, error: float, rows: Mask | None = None) -> float:
    """The lowest that leaves a margin over these rows."""
    threshold = _LEAST_THRESHOLD * error
    while True:
        statistic = np.abs(series.statistic(threshold))
        if threshold >= _MARGIN * (statistic if rows is None else statistic[rows]).max(initial=0):
            return threshold
        threshold *= _THRESHOLD_STEP


def _figures(series: _Series, error: float, threshold: float) -> AlarmFigures:
    rows = np.flatnonzero(series.source.is_watched & series.source.is_whole_record)
    false_alarms = 0
    for held_out in np.array_split(rows, _FOLDS):
        others = np.isin(np.arange(len(series.values)), np.setdiff1d(rows, held_out))
        own = _threshold(series, error, others)
        false_alarms += len(runs_of(np.abs(series.statistic(own))[held_out] > own)[0])

    firsts = rows[np.linspace(0, max(len(rows) - CATCHING_SAMPLES, 0), _FAULT_STARTS).astype(int)]
    windows = np.minimum(firsts + np.arange(CATCHING_SAMPLES)[:, None], rows[-1])
    fading = (1 - 1 / AVERAGED_SAMPLES) ** np.arange(1, CATCHING_SAMPLES + 1)[:, None]
    before = fading * series.statistic(threshold)[firsts - 1]

    def caught(offset: float) -> float:
        statistic = before + _statistic(
            series.values[windows] + offset, series.allowances[windows], threshold
        )
        return float(np.mean(np.abs(statistic).max(axis=0) > threshold))

    fault = threshold / 2
    while min(caught(fault), caught(-fault)) < COVERAGE:
        fault *= _THRESHOLD_STEP
    return AlarmFigures(threshold, fault, false_alarms, len(rows))


def _standstill(
    limits: SensorLimits, signal: Signal, residuals: _Residuals, sensor: int, noise: float, error: float
) -> SensorLimits:
    """With limits that no standstill in the record would have passed."""
    readings = residuals.readings[residuals.is_whole_record, sensor]
    expected = residuals.expected[residuals.is_whole_record, sensor]
    changes = np.abs(np.diff(readings))
    resolution = float(changes[changes > 0].min(initial=signal.training.width))
    starts, stops = runs_of((changes == 0) & residuals.is_watched[residuals.is_whole_record][1:])
    travels = [np.ptp(expected[start : stop + 1]) for start, stop in zip(starts, stops, strict=True)]
    return replace(
        limits,
        coarsest_step=max(2 * resolution, _COARSEST_STEP * signal.training.width),
        noisy_step=noise / 2,
        most_repeats=max(_FEWEST_SILENT, 4 * int((stops - starts).max(initial=0))),
        travel=max(_TRAVEL_ERRORS * error, 2 * max(travels, default=0) - 2 * resolution),
    )
