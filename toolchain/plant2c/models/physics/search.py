"""Finding the unknowns from a poor start: multiple shooting, restarts, and a checked integration."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from plant2c.data.record import Floats, Mask, Record
from plant2c.data.signals import Signal
from plant2c.fit.optimise import Bounds
from plant2c.graph.simulate import Prediction, Simulator
from plant2c.models.physics.accuracy import STABLE, Accuracy
from plant2c.models.physics.shooting import Run, Shooting, Trial, runs_over, simulator_for
from plant2c.models.physics.source import Source
from plant2c.models.physics.step import Plant
from plant2c.transforms.integration import Method

_ITERATIONS = 60
_SHOOTING_ITERATIONS = 15  # at each length of run: they only need to reach the right valley

_SHOOTING_RUNS = (48, 12, 3)
"""The record is cut into so many runs. Short ones cannot drift far, so their error has fewer valleys."""
_SHORTEST_RUN = 24

_RESTART_FACTOR = 5.0
_MOST_RESTARTS = 8
_AGREEING = 3  # attempts that end at the least error, after which another valley is unlikely
_SAME_COST = 0.005
_RESTART_WORK = 1e9  # in nodes computed: a few seconds

_MOST_REFINEMENTS = 4
_ROUGH_SHARE = 0.01  # of an output's deviation: the integration error that the first attempts can bear

_BIAS_IN_STANDARD_ERRORS = 0.25
"""An integration error of e moves a parameter by up to e * sqrt(samples) / RMSE of its standard errors."""
_FIT_SHARES = (0.002, 0.03)  # of the RMSE: the least and the most integration error while fitting
_LEAST_FIT_TOLERANCE = 2e-5  # of an output's deviation, for a log with no noise


class Fitter:
    def __init__(
        self,
        source: Source,
        inputs: Sequence[Signal],
        outputs: Sequence[Signal],
        sample_time: float | None,
        ahead: int | None,
    ) -> None:
        self.source = source
        self.method = Method()
        self._inputs = inputs
        self._outputs = outputs
        self._sample_time = sample_time
        self._ahead = ahead
        self.deviations = np.array([signal.deviation for signal in outputs])
        self._is_continuous = any(state.is_continuous for state in source.states)
        self._state_bounds = Bounds(
            np.array([state.low for state in source.states]),
            np.array([state.high for state in source.states]),
        )

    def runs(self, record: Record, longest: int | None = None) -> list[Run]:
        return runs_over(record, self.source.history, self._ahead, longest)

    def free(self, runs: Sequence[Run]) -> Mask:
        """By run and state: whether the first value is fitted."""
        rows = [[not (run.is_beginning and state.start) for state in self.source.states] for run in runs]
        return np.array(rows, dtype=bool).reshape(len(runs), len(self.source.states))

    def _simulator(
        self, numbers: Floats, method: Method, symbolic: bool, observes: bool = False
    ) -> Simulator:
        plant = Plant(self.source, numbers, self._sample_time, method)
        observes = observes or self._ahead is not None
        return simulator_for(plant, self._inputs, self._outputs, symbolic=symbolic, observes=observes)

    def _over(self, simulator: Simulator, runs: Sequence[Run]) -> Shooting:
        return Shooting(simulator, runs, self._outputs, len(self.source.states))

    def shooting(self, numbers: Floats, runs: Sequence[Run], symbolic: bool = True) -> Shooting:
        return self._over(self._simulator(numbers, self.method, symbolic), runs)

    def trajectory(self, record: Record, trial: Trial, observes: bool = False) -> Floats:
        """The states in every row. The trial has first values for each stretch."""
        observes = observes or self._ahead is not None
        runs = runs_over(replace(record, held=None), 0, 1 if observes else None)
        shooting = self._over(self._simulator(trial.numbers, self.method, False, observes), runs)
        return np.nan_to_num(np.vstack([each.extras for each in shooting.predictions(trial)]))

    def guess(self, record: Record, numbers: Floats, runs: Sequence[Run]) -> Trial:
        """First values from a run in which the measured states follow their measurements."""
        source = self.source
        # The states after a gap are likeliest to be as they were before it.
        record = replace(
            record, starts=np.setdiff1d(record.starts, [row for row in record.resumptions if row])
        )
        usual = np.tile([state.usual_first for state in source.states], (len(record.starts), 1))
        outputs = [
            (place, state.name) for place, state in enumerate(source.states) if state.name in source.outputs
        ]
        measured = [place for place, _ in outputs]
        channels = [source.outputs.index(name) for _, name in outputs]
        usual[:, measured] = record.y[record.starts][:, channels]

        states = self.trajectory(record, Trial(numbers, usual), observes=True)
        states[:, measured] = record.y[:, channels]
        for place in source.hidden:
            states[record.starts, place] = np.median(states[:, place])
        return Trial(numbers, states[[run.first_row for run in runs]])

    def accuracy(self, runs: Sequence[Run], trial: Trial, finest: Floats) -> Accuracy:
        def predictions_with(method: Method) -> list[Prediction]:
            shooting = self._over(self._simulator(trial.numbers, method, symbolic=False), runs)
            return shooting.predictions(trial)

        return Accuracy(predictions_with, finest)

    def search(self, record: Record, rng: np.random.Generator) -> Trial:
        """The best of several attempts, from the file's starting values and from others round them."""
        starts = self.source.starts
        self._choose_rough_method(record, starts)
        whole = self.runs(record)
        simulator = self._simulator(starts, self.method, symbolic=True)
        single = self._over(simulator, whole)
        lengths = sorted({max(len(record) // count, _SHORTEST_RUN) for count in _SHOOTING_RUNS})
        lead = self.source.history + (self._ahead or 0)
        multiple = [
            self._over(simulator, self.runs(record, length + 2 * lead))
            for length in lengths
            if length + 2 * lead < record.lengths.max()
        ]

        attempts = [
            self._attempt(record, starts, [single]),
            self._attempt(record, starts, [*multiple, single]),
        ]
        for restart in range(_MOST_RESTARTS if self.source.parameters else 0):
            least = min(attempt.cost for attempt in attempts)
            agreeing = sum(attempt.cost < least + _SAME_COST for attempt in attempts)
            if agreeing >= _AGREEING or sum(each.work for each in (single, *multiple)) > _RESTART_WORK:
                break
            stages = [single] if restart % 2 else [*multiple, single]
            attempts.append(self._attempt(record, self._scattered(starts, rng), stages))
        # The earliest of the best is the one whose names mean what the user meant, if two lags can swap.
        least = min(attempt.cost for attempt in attempts)
        return next((attempt for attempt in attempts if attempt.cost < least + _SAME_COST), attempts[0])

    def _choose_rough_method(self, record: Record, numbers: Floats) -> None:
        if not self._is_continuous:
            return
        lead = self.source.history + (self._ahead or 0)
        runs = self.runs(record, _SHORTEST_RUN + 2 * lead)
        runs = runs[:: math.ceil(len(runs) / _SHOOTING_RUNS[0])]
        self.method = STABLE  # for the guess
        tolerance = _ROUGH_SHARE * self.deviations
        self.method = self.accuracy(runs, self.guess(record, numbers, runs), tolerance).cheapest(tolerance)

    def _scattered(self, starts: Floats, rng: np.random.Generator) -> Floats:
        numbers = starts.copy()
        for place, parameter in enumerate(self.source.parameters):
            if parameter.start:
                low, high = sorted([parameter.start / _RESTART_FACTOR, parameter.start * _RESTART_FACTOR])
                ends = np.clip([low, high], parameter.low, parameter.high)
                numbers[place] = np.clip(ends[0] * (ends[1] / ends[0]) ** rng.random(), *ends)
            elif math.isfinite(parameter.high - parameter.low):
                numbers[place] = rng.uniform(parameter.low, parameter.high)
        return numbers

    def _attempt(self, record: Record, numbers: Floats, stages: Sequence[Shooting]) -> Trial:
        """Fit over ever longer runs. Each takes its first values from the shorter runs before it.

        Until the last, each parameter keeps the sign of its start, so that a divisor cannot pass through 0.
        """
        is_parameter = np.arange(len(numbers)) < len(self.source.parameters)
        is_positive = is_parameter & np.array([each.low >= 0 for each in self.source.unknowns], dtype=bool)
        trial = self.guess(record, numbers, stages[0].runs)
        for earlier, shooting in zip([None, *stages], stages, strict=False):
            if earlier:
                trial = self._carried(record, earlier.runs, trial, shooting.runs)
            free = self.free(shooting.runs)
            if shooting is stages[-1]:
                trial = shooting.minimise(trial, free, self._state_bounds, _ITERATIONS, is_positive)
            else:
                trial = shooting.minimise(trial, free, self._state_bounds, _SHOOTING_ITERATIONS, is_parameter)
        return trial

    def _carried(self, record: Record, runs: Sequence[Run], trial: Trial, longer: Sequence[Run]) -> Trial:
        every_row = [
            Run.of(replace(record, held=None), run.first_row, run.first_row + len(run.objective.record), 0)
            for run in runs
        ]
        predictions = self.shooting(trial.numbers, every_row, symbolic=False).predictions(trial)
        states = np.nan_to_num(np.vstack([each.extras for each in predictions]))
        return Trial(trial.numbers, states[[run.first_row for run in longer]])

    def refine(self, runs: Sequence[Run], trial: Trial) -> Trial:
        """Fit to the bounds themselves, and again with a finer integration for as long as that matters."""
        for _ in range(_MOST_REFINEMENTS):
            shooting = self.shooting(trial.numbers, runs)
            trial = shooting.minimise(trial, self.free(runs), self._state_bounds, _ITERATIONS)
            if not self._is_continuous or not math.isfinite(trial.cost):
                break
            errors = shooting.errors(trial)
            share = np.clip(
                _BIAS_IN_STANDARD_ERRORS / math.sqrt(max(errors.independent_samples, 1)), *_FIT_SHARES
            )
            tolerance = np.maximum(share * errors.rmse, _LEAST_FIT_TOLERANCE * self.deviations)
            accuracy = self.accuracy(runs, trial, tolerance)
            needed = accuracy.cheapest(tolerance)
            if needed == self.method or (accuracy.error(self.method) <= tolerance).all():
                break
            self.method = needed
        return trial
