"""A graph's simulation error on a record, and minimising it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from plant2c.data.metrics import rmse
from plant2c.data.record import Floats, Integers, Record
from plant2c.data.schedule import Action, Schedule
from plant2c.data.signals import Signal
from plant2c.fit.optimise import Bounds, levenberg_marquardt
from plant2c.graph.simulate import Simulator

_ROUNDING = 1e-8
"""As a share of an output's deviation. Errors below it tell two models apart no further."""

_STEPS_PER_SAMPLE = 4
"""An n-step prediction costs n steps, so for a long horizon only as many are made as cost this much."""


@dataclass(frozen=True)
class Objective:
    """Predict the scheduled samples of a record."""

    record: Record
    schedule: Schedule
    measured: Floats

    @classmethod
    def of(cls, record: Record, init: int, ahead: int | None = None) -> "Objective":
        """In each stretch `init` samples set the state. The rest is free run, or `ahead`-step prediction."""
        stride = math.ceil((ahead or 1) / _STEPS_PER_SAMPLE)
        schedule = Schedule.of(record, init, ahead, stride)
        return cls(record, schedule, record.y[schedule.scored])

    def restarted_at(self, age: int) -> "Objective":
        """The same samples are scored, but the first `age` of each stretch do not help to set the state."""
        actions = self.schedule.actions.copy()
        actions[self.record.age == age] |= np.uint8(Action.REST)
        return replace(self, schedule=replace(self.schedule, actions=actions))

    @property
    def rows(self) -> Integers:
        return np.flatnonzero(self.schedule.scored)

    def errors(self, simulator: Simulator) -> Floats:
        return rmse(simulator.run(self.record, self.schedule).y, self.measured)

    def normal_equations(self, simulator: Simulator, weights: Floats) -> tuple[Floats, Floats]:
        """J'J and J'r, with each output's rows multiplied by its weight."""
        return simulator.normal_equations(self.record, self.schedule, weights)

    def iteration_work(self, parameters: int) -> float:
        """The cost of one iteration, in units of about a nanosecond.

        Searches count work, and not time, so that they repeat.
        """
        outputs = self.measured.shape[1]
        steps = len(self.record) + len(self.measured) * self.schedule.ahead
        simulation = steps * (100 + 12 * parameters * outputs)
        products = len(self.measured) * outputs * parameters**2 / 20
        return simulation + products + parameters**3


def noise_floor(outputs: Sequence[Signal]) -> Floats:
    return _ROUNDING * np.array([signal.deviation for signal in outputs])


@dataclass(frozen=True)
class Regulariser:
    """What keeps a model with many parameters sensible. See `levenberg_marquardt` for the last two."""

    penalties: Sequence[Any] = ()
    """For each output a sparse matrix M, such that p'Mp is added to its mean squared error."""
    allows: Callable[[Floats], bool] | None = None
    scales: Floats | None = None
    directions: Floats | None = None


class _SimulationError:
    """The mean logarithm of the outputs' errors, in which their units and noise levels do not matter."""

    def __init__(self, simulator: Simulator, objective: Objective, regulariser: Regulariser) -> None:
        self._simulator = simulator
        self._objective = objective
        self._regulariser = regulariser
        self._floor = noise_floor(simulator.graph.outputs)
        self._errors = self._floor
        # Within twice the floor, even if all of the excess is in one output.
        self.least_cost = float(np.log(self._floor).mean() + math.log(2) / len(self._floor))

    def cost(self, parameters: Floats) -> float:
        if self._regulariser.allows and not self._regulariser.allows(parameters):
            return math.inf
        self._simulator.parameters = parameters
        errors = self._objective.errors(self._simulator)
        if self._regulariser.penalties:
            added = [max(parameters @ (penalty @ parameters), 0) for penalty in self._regulariser.penalties]
            errors = np.sqrt(errors**2 + added)
        self._errors = errors + self._floor
        return float(np.log(self._errors).mean())

    def normal_equations(self, parameters: Floats) -> tuple[Floats, Floats]:
        matrix, descent = self._objective.normal_equations(self._simulator, 1 / self._errors)
        for penalty, error in zip(self._regulariser.penalties, self._errors, strict=False):
            weighted = penalty * (len(self._objective.measured) / error**2)
            matrix += weighted.toarray()
            descent -= weighted @ parameters
        return matrix, descent


def refine(
    simulator: Simulator, objective: Objective, iterations: int, regulariser: Regulariser = Regulariser()
) -> int:
    """Improve the simulator's parameters in place. Returns the number of iterations that it took.

    Named parameters keep to their bounds, and are damped by their scales if they state any.
    """
    bounds = None
    if np.isfinite(simulator.lower).any() or np.isfinite(simulator.upper).any():
        bounds = Bounds(simulator.lower, simulator.upper)
    scales = regulariser.scales
    if scales is None and (simulator.scales != 1).any():
        scales = simulator.scales
    solution = levenberg_marquardt(
        _SimulationError(simulator, objective, regulariser),
        simulator.parameters,
        iterations,
        scales=scales,
        bounds=bounds,
        directions=regulariser.directions,
    )
    simulator.parameters = solution.parameters
    return solution.iterations
