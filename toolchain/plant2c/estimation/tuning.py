"""Choosing the loads and the noise of an extended Kalman filter, from a record's residuals."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from plant2c.data.record import Floats, Record
from plant2c.estimation.survey import Survey, sizes_of
from plant2c.estimation.trial import Trial, cold_starts, rms, settled
from plant2c.transforms.estimator import Design
from plant2c.transforms.kalman import ExtendedKalman, Noise
from plant2c.transforms.plant import Load, Plant

SLOW_GROWTH = -1 / 1000
"""A model that forgets more slowly than this cannot tell its state from a load in a useful time."""

_ALERT_WALK = 3  # times the innovation, both as shares of their ranges: an input's load, in a step
_ALERT_BIAS_WALK = 0.5
_ALERT_STATE_NOISE = 0.5  # times the innovation's variance, so that it follows where no load has an effect
_START_LOAD = 0.05  # of a signal's range
_BIAS_SAMPLES = 300  # for a slow model, an output's load is an error that fades over this time
_LEAST_NOISE = 2e-4  # of an output's deviation: even a log with none will meet the rounding of a 16-bit word
_NOISE_SHARE = 0.25  # of the likelihood, beside the error of the outputs that have no sensor

# The bounds of the logarithms that are tuned: of the state's noise, the loads' noise and each white noise.
_STATE_BOUNDS = (-8.0, 3.0)
_LOAD_BOUNDS = (-8.5, 2.0)
_WHITE_BOUNDS = (-9.0, 1.0)
_STRIDES = (3.0, 1.5, 0.6, 0.2, 0.07)
_WORTHWHILE = 2e-4
_TUNING_WORK = 4e6  # rows times the square of the state's size, for one run
_FEWEST_ROWS = 1500


@dataclass(frozen=True)
class Tuning:
    design: Design
    """Of the extended Kalman filter, with no watch."""
    noise: Noise
    survey: Survey


class _Noises:
    """The noise as a function of a few logarithms, which are 0 where it is as large as the errors given."""

    def __init__(self, survey: Survey, plant: Plant, sensors: tuple[int, ...], is_slow: bool) -> None:
        self._survey = survey
        self._plant = plant
        self._sensors = list(sensors) or list(range(survey.outputs))
        self._is_slow = is_slow
        self.persistence = 1 - 1 / _BIAS_SAMPLES if is_slow else 1.0

    def of(self, logarithms: Floats, errors: Floats) -> Noise:
        state_share, load_share, *white = np.exp(logarithms)
        survey = self._survey
        graph = self._plant.graph
        count = len(self._plant.loads)
        widths = np.array([signal.training.width for signal in graph.outputs])
        relative = float(np.exp(np.log(errors / widths)[self._sensors].mean()))
        walks = np.array(
            [
                relative * graph.inputs[load.channel].training.width
                if load.side == "input"
                else errors[load.channel]
                for load in self._plant.loads
            ]
        )
        paces = [_ALERT_WALK if load.side == "input" else _ALERT_BIAS_WALK for load in self._plant.loads]
        states = np.pad(survey.state_noise * self._state_unit(errors), (0, count))
        loads = np.diag(np.pad(walks**2, (len(states) - count, 0)))
        quiet = state_share * states + load_share * loads

        start = np.pad(survey.start, (0, count))
        places = np.arange(len(start) - count, len(start))
        if self._is_slow:
            start[places, places] = load_share * walks**2 / (1 - self.persistence**2)
            return Noise(start, quiet, quiet, white * errors**2)
        start[places, places] = [
            (_START_LOAD * self._plant.load_limits(each).high) ** 2 for each in self._plant.loads
        ]
        fast = np.maximum(np.square(paces), load_share) * walks**2
        alert = max(state_share, _ALERT_STATE_NOISE) * states + np.diag(
            np.pad(fast, (len(states) - count, 0))
        )
        return Noise(start, quiet, alert, white * errors**2)

    def _state_unit(self, errors: Floats) -> float:
        """The multiple of the survey's state noise that moves the sensors by their errors."""
        survey = self._survey
        outputs = survey.outputs
        readouts = survey.jacobians[:, :outputs, : len(survey.rises)]
        moved = np.mean(np.square(readouts) @ np.diag(survey.state_noise)[outputs:], axis=0)
        moved = np.where(
            np.diag(survey.state_noise)[:outputs] > 0, np.diag(survey.state_noise)[:outputs], moved
        )
        ratio = (moved / errors**2)[self._sensors].max()
        return float(1 / ratio) if ratio > 0 else 1.0


def tune(survey: Survey, record: Record, sensors: tuple[int, ...], errors: Floats) -> Tuning:
    """By the likelihood of the readings and, from cold starts, the error of the outputs that have none.

    A log seldom has loads, so how fast they are chased after a surprise is not tuned.
    """
    graph = survey.plant.graph
    hidden = [channel for channel in range(survey.outputs) if channel not in sensors]
    is_slow = bool(hidden) and survey.growth > SLOW_GROWTH
    loads = tuple(Load("output", channel) for channel in sensors) if is_slow else survey.loads_for(sensors)
    plant = Plant(graph, loads)
    noises = _Noises(survey, plant, sensors, is_slow)

    rows = max(int(_TUNING_WORK / (len(plant.slots) + len(loads) + survey.outputs) ** 2), _FEWEST_ROWS)
    runs = cold_starts(record) if hidden else record
    runs = runs.thinned(rows) if not hidden else runs.part((0, max(rows, int(runs.lengths[0]))))
    scored = settled(runs)

    bounds = np.array([_STATE_BOUNDS, _LOAD_BOUNDS, *[_WHITE_BOUNDS] * survey.outputs])
    least_noise = _LEAST_NOISE * np.array([signal.deviation for signal in graph.outputs])
    bounds[2:, 0] = np.maximum(bounds[2:, 0], 2 * np.log(least_noise / errors))
    logarithms = np.array([-3.0, -5.0, *[-0.5] * survey.outputs])
    corrector = ExtendedKalman(noises.of(logarithms, errors), sizes_of(plant), is_tunable=True)
    design = Design(plant, sensors, survey.first, noises.persistence, corrector, np.ones(survey.outputs))
    trial = Trial(replace(design, chases_loads=not is_slow))
    is_measured = np.isin(np.arange(survey.outputs), sensors)

    def innovations(noise: Noise) -> tuple[Floats, Floats]:
        """The errors of the predictions, or of unmeasured outputs' estimates; and their variances."""
        trial.simulator.parameters = corrector.parameters(replace(noise, alert=noise.quiet))
        estimates = trial.run(runs)
        variances = np.square((estimates.high - estimates.low)[scored] / 2)
        # After a reading it is P R / (P + R), and the innovation's is P + R.
        room = np.maximum(noise.white - variances, 1e-6 * noise.white)
        variances = np.where(is_measured, noise.white**2 / room, np.maximum(variances, noise.white))
        return (runs.y - np.where(is_measured, estimates.predicted, estimates.y))[scored], variances

    def cost(candidate: Floats) -> float:
        residuals, variances = innovations(noises.of(candidate, errors))
        unlikelihood = float(np.mean(np.log(variances) + residuals**2 / variances)) / 2
        if not hidden:
            return unlikelihood
        floor = 1e-3 * errors[hidden]
        return float(np.log(rms(residuals[:, hidden]) + floor).mean()) + _NOISE_SHARE * unlikelihood

    logarithms = _pattern_search(cost, logarithms, bounds)
    noise = noises.of(logarithms, errors)
    # The alert noise goes by the one-step error, which may be far below that of a free run.
    one_step = np.clip(rms(innovations(noise)[0]), 1e-2 * errors, errors)
    alert = noises.of(np.minimum(logarithms, bounds[:, 0]), one_step).alert
    noise = replace(noise, alert=noise.quiet if is_slow else noise.quiet + alert)
    corrector = ExtendedKalman(noise, sizes_of(plant))
    return Tuning(replace(design, corrector=corrector, chases_loads=not is_slow), noise, survey)


def _pattern_search(cost: Callable[[Floats], float], start: Floats, bounds: Floats) -> Floats:
    """Step along one axis after another for as long as that helps, with ever shorter strides."""
    best = start
    least = cost(best)
    for stride in _STRIDES:
        for axis in [*range(2, len(best)), 0, 1]:
            for direction in (-stride, stride):
                has_moved = False
                while True:
                    trial = best.copy()
                    trial[axis] = np.clip(trial[axis] + direction, *bounds[axis])
                    value = cost(trial) if trial[axis] != best[axis] else math.inf
                    if not value < least - _WORTHWHILE:
                        break
                    best = trial
                    least = value
                    has_moved = True
                if has_moved:
                    break
    return best
