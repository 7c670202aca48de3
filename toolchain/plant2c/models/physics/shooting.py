"""The simulation error over runs that each have their own first state, and minimising it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import msgspec
import numpy as np

from plant2c.data.record import Floats, Integers, Mask, Record
from plant2c.data.schedule import Action
from plant2c.data.signals import Signal
from plant2c.fit.objective import Objective, noise_floor
from plant2c.fit.optimise import Bounds, Damping, levenberg_marquardt
from plant2c.fit.score import Errors
from plant2c.graph.expressions import Value
from plant2c.graph.simulate import Prediction, Simulator
from plant2c.models.physics.source import Source
from plant2c.models.physics.step import ANYTHING, Plant, StateRange, StepWriter

_DAMPING = Damping(first=1e-3, fall=5, most=1e8, patience=3)

_LOGARITHM_DAMPING = 0.01
"""For each sample. It keeps a step in a logarithm below 5, however little the error depends on it."""

_FURTHEST_LOGARITHM = 30.0  # from the start: a parameter that has gone so far is as good as 0 or infinite


@dataclass(frozen=True)
class Run:
    """Consecutive rows of a record."""

    objective: Objective
    first_row: int
    is_beginning: bool
    """Whether it begins a log, so that states with a start have that value."""

    @classmethod
    def of(cls, record: Record, start: int, stop: int, init: int, ahead: int | None = None) -> "Run":
        objective = Objective.of(record.part((start, stop)), init, ahead)
        objective.schedule.actions[0] = Action.REST | (objective.schedule.actions[0] & Action.OBSERVE)
        return cls(
            objective, start, is_beginning=bool(record.age[start] == 0) and start not in record.resumptions
        )


def runs_over(record: Record, init: int, ahead: int | None = None, longest: int | None = None) -> list[Run]:
    """One for each stretch or, if a stretch has over `longest` rows, for each of its equal parts."""
    runs = []
    for start, length in zip(record.starts.tolist(), record.lengths.tolist(), strict=True):
        edges = np.linspace(start, start + length, math.ceil(length / (longest or length)) + 1).astype(int)
        runs += [Run.of(record, first, stop, init, ahead) for first, stop in pairwise(edges)]
    return runs


@dataclass(frozen=True)
class Trial:
    """Values for all that is unknown."""

    numbers: Floats
    firsts: Floats
    """By run and state."""
    cost: float = math.inf


def unlimited(outputs: Sequence[Signal]) -> list[Signal]:
    """An output at its limit would tell the fit nothing."""
    return [msgspec.structs.replace(signal, training=ANYTHING, limits=ANYTHING) for signal in outputs]


def given_firsts(writer: StepWriter, source: Source) -> list[Value]:
    """Each state's first value, from the parameters that `Shooting` sets for each run."""
    step = writer.step
    given = [step.parameter(f"{state.name}_first", 0) for state in source.states]
    is_beginning = step.parameter("is_beginning", 1) > 0
    return [
        is_beginning.select(writer.declared_start(state), value) if state.start else value
        for state, value in zip(source.states, given, strict=True)
    ]


def simulator_for(
    plant: Plant, inputs: Sequence[Signal], outputs: Sequence[Signal], *, symbolic: bool, observes: bool
) -> Simulator:
    """For `Shooting`. Unless it is symbolic, its extras are the states.

    Unless it `observes`, no measurement sets a state: noise in a first sample would bias the whole run.
    """
    source = plant.source
    ranges = [StateRange.as_declared(state) for state in source.states]
    writer = StepWriter(plant, inputs, unlimited(outputs), ranges, symbolic)
    firsts = given_firsts(writer, source)
    states = writer.with_measurements() if observes else writer.states
    return Simulator(writer.finish(states, firsts, source.history, () if symbolic else writer.states))


class Shooting:
    """The simulator's parameters are the numbers to fit, followed by those of `given_firsts`."""

    def __init__(
        self, simulator: Simulator, runs: Sequence[Run], outputs: Sequence[Signal], states: int
    ) -> None:
        self.simulator = simulator
        self.runs = runs
        self.outputs = outputs
        self.count = len(simulator.parameters) - states - 1
        """How many numbers there are. A simulator whose numbers are constants has none."""
        self.samples = sum(len(run.objective.measured) for run in runs)
        self.work = 0
        """So far, in nodes computed. A search counts this, and not time, so that it repeats."""

    def each_run(self, trial: Trial) -> Iterator[Objective]:
        """Sets the simulator's parameters for one run after another."""
        for run, firsts in zip(self.runs, trial.firsts, strict=True):
            self.simulator.parameters = np.concatenate(
                [trial.numbers[: self.count], firsts, [run.is_beginning]]
            )
            self.work += len(run.objective.record) * len(self.simulator.graph.nodes)
            yield run.objective

    def predictions(self, trial: Trial) -> list[Prediction]:
        return [self.simulator.run(each.record, each.schedule) for each in self.each_run(trial)]

    def errors(self, trial: Trial) -> Errors:
        return Errors.of(self.predictions(trial), [run.objective.measured for run in self.runs])

    def places(self, free: Mask) -> list[tuple[Integers, Integers]]:
        """For each run: the simulator's columns that are fitted, and where they are in the whole problem."""
        shared = np.arange(self.count)
        places = []
        taken = self.count
        for row in free:
            own = np.flatnonzero(row)
            places.append((np.r_[shared, self.count + own], np.r_[shared, taken + np.arange(len(own))]))
            taken += len(own)
        return places

    def minimise(
        self, start: Trial, free: Mask, states: Bounds, iterations: int, logarithms: Mask | None = None
    ) -> Trial:
        """Fit the numbers, and the first values that are `free`.

        The numbers that are fitted as `logarithms` keep their signs, and may start much further off.
        """
        lower = np.r_[self.simulator.lower[: self.count], np.broadcast_to(states.lower, free.shape)[free]]
        upper = np.r_[self.simulator.upper[: self.count], np.broadcast_to(states.upper, free.shape)[free]]
        bounds = Bounds(np.maximum(lower, ANYTHING.low), np.minimum(upper, ANYTHING.high))
        values = bounds.clip(np.r_[start.numbers, start.firsts[free]])
        signs = np.zeros(len(values))
        if logarithms is not None:
            signs[: self.count] = np.where(logarithms, np.sign(values[: self.count]), 0)
        problem = _Problem(self, start, free, signs, bounds)
        with np.errstate(all="ignore"):
            first = np.where(signs, np.log(np.abs(values)), values)
            if not len(first):
                return replace(start, cost=problem.cost(first))
            sizes = np.log(np.sort([signs * bounds.lower, signs * bounds.upper], axis=0).clip(min=0))
            sizes = sizes.clip(first - _FURTHEST_LOGARITHM, first + _FURTHEST_LOGARITHM)
            within = Bounds(np.where(signs, sizes[0], bounds.lower), np.where(signs, sizes[1], bounds.upper))
            solution = levenberg_marquardt(problem, first, iterations, damping=_DAMPING, bounds=within)
            return replace(problem.trial(solution.parameters), cost=solution.cost)


class _Problem:
    """The mean logarithm of the outputs' errors, in which their units and noise levels do not matter."""

    def __init__(self, shooting: Shooting, start: Trial, free: Mask, signs: Floats, bounds: Bounds) -> None:
        """`signs` has that of each value which is fitted as a logarithm, and 0 for the others."""
        self._shooting = shooting
        self._start = start
        self._free = free
        self._signs = signs
        self._is_logarithm = signs != 0
        self._bounds = bounds
        self._places = shooting.places(free)
        self._floor = noise_floor(shooting.outputs)
        self._errors = self._floor
        self.least_cost = float(np.log(self._floor).mean() + math.log(2) / len(self._floor))

    def _values(self, parameters: Floats) -> Floats:
        return self._bounds.clip(np.where(self._is_logarithm, self._signs * np.exp(parameters), parameters))

    def trial(self, parameters: Floats) -> Trial:
        values = self._values(parameters)
        count = self._shooting.count
        firsts = self._start.firsts.copy()
        firsts[self._free] = values[count:]
        return Trial(values[:count], firsts)

    def cost(self, parameters: Floats) -> float:
        shooting = self._shooting
        predictions = zip(shooting.predictions(self.trial(parameters)), shooting.runs, strict=True)
        squares = sum(np.square(each.y - run.objective.measured).sum(axis=0) for each, run in predictions)
        self._errors = np.sqrt(squares / shooting.samples) + self._floor
        cost = float(np.log(self._errors).mean())
        return cost if math.isfinite(cost) else math.inf

    def normal_equations(self, parameters: Floats) -> tuple[Floats, Floats]:
        shooting = self._shooting
        matrix = np.zeros((len(parameters), len(parameters)))
        descent = np.zeros(len(parameters))
        objectives = shooting.each_run(self.trial(parameters))
        for objective, (columns, places) in zip(objectives, self._places, strict=True):
            own_matrix, own_descent = objective.normal_equations(shooting.simulator, 1 / self._errors)
            matrix[np.ix_(places, places)] += own_matrix[np.ix_(columns, columns)]
            descent[places] += own_descent[columns]
        chain = np.where(self._is_logarithm, self._values(parameters), 1)
        damping = np.where(self._is_logarithm, _LOGARITHM_DAMPING * shooting.samples, 0)
        return matrix * np.outer(chain, chain) + np.diag(damping), descent * chain
