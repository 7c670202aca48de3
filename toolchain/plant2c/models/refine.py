"""Levenberg-Marquardt on the simulation error of any graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.linalg

from plant2c.data.metrics import rmse
from plant2c.data.record import Floats, Integers, Mask, Record
from plant2c.data.schedule import Schedule
from plant2c.graph.simulate import Simulator

_SMALL_GAIN = 2e-4
_MOST_FOR_EIGENVALUES = 128  # they serve every damping at once, and cost as much as twenty factorisations


@dataclass(frozen=True)
class Objective:
    """Predict the scheduled samples of a record."""

    record: Record
    schedule: Schedule
    measured: Floats

    @classmethod
    def of(cls, record: Record, init: int, ahead: int | None = None, stride: int = 1) -> "Objective":
        schedule = Schedule.of(record, init, ahead, stride)
        return cls(record, schedule, record.y[schedule.scored])

    @property
    def rows(self) -> Integers:
        return np.flatnonzero(self.schedule.scored)

    def only(self, wanted: Mask) -> "Objective":
        """The same run, scored on fewer samples."""
        scored = self.schedule.scored & wanted
        return Objective(self.record, replace(self.schedule, scored=scored), self.record.y[scored])

    def errors(self, simulator: Simulator) -> Floats:
        return rmse(simulator.run(self.record, self.schedule).y, self.measured)

    def normal_equations(self, simulator: Simulator, weights: Floats) -> tuple[Floats, Floats]:
        """J^T J and J^T r, with each output's rows multiplied by its weight."""
        size = len(simulator.parameters)
        curvature, gradient, row = np.zeros((size, size)), np.zeros(size), 0
        for block in simulator.linearise(self.record, self.schedule):
            assert block.jacobian is not None
            residuals = self.measured[row : row + len(block.y)] - block.y
            row += len(block.y)
            for channel, weight in enumerate(weights):
                jacobian = np.ascontiguousarray(block.jacobian[:, channel])
                with np.errstate(over="ignore", invalid="ignore"):  # a chaotic model's derivatives explode
                    curvature += weight**2 * (jacobian.T @ jacobian)
                    gradient += weight**2 * (residuals[:, channel] @ jacobian)
        return curvature, gradient


def noise_floor(simulator: Simulator) -> Floats:
    """Errors below this are rounding, and tell two models apart no further."""
    return 1e-8 * np.array([signal.deviation for signal in simulator.graph.outputs])


def iteration_work(simulator: Simulator, objective: Objective) -> float:
    """The cost of one iteration, in units of about a nanosecond. Searches count work, so that they repeat."""
    size, outputs = len(simulator.parameters), len(simulator.graph.outputs)
    steps = len(objective.record) + len(objective.measured) * objective.schedule.ahead
    return steps * (100 + 12 * size * outputs) + len(objective.measured) * outputs * size**2 / 20 + size**3


@dataclass(frozen=True)
class Restraint:
    """What keeps a model with many parameters sensible."""

    penalties: Sequence[Any] = ()
    """For each output a sparse matrix M, such that p'Mp is added to its mean squared error."""
    allows: Callable[[Floats], bool] = lambda parameters: True
    units: Floats | None = None
    """A natural size for each parameter, to damp by.

    Otherwise those that the data barely see would move furthest.
    """

    def costs(self, errors: Floats, parameters: Floats) -> Floats:
        if not self.penalties:
            return errors
        return np.sqrt(
            errors**2 + [max(parameters @ (penalty @ parameters), 0) for penalty in self.penalties]
        )


def refine(
    simulator: Simulator,
    objective: Objective,
    iterations: int,
    directions: Floats | None = None,
    restraint: Restraint = Restraint(),
) -> int:
    """Improve the simulator's parameters in place, along the columns of `directions` if it is given.

    The cost is the sum of the logarithms of the outputs' errors, so their units and noise levels do not
    matter. Returns the number of iterations that it took.
    """
    floor = noise_floor(simulator)

    def costs() -> Floats:
        return restraint.costs(objective.errors(simulator), simulator.parameters) + floor

    errors, damping, small_gains = costs(), 1e-5, 0
    for done in range(iterations):
        if small_gains == 2 or (errors < 2 * floor).all():
            return done
        start = simulator.parameters
        curvature, gradient = objective.normal_equations(simulator, 1 / errors)
        if not np.isfinite(curvature).all():
            return done
        for penalty, error in zip(restraint.penalties, errors, strict=False):
            weighted = penalty * (len(objective.measured) / error**2)
            curvature, gradient = curvature + weighted.toarray(), gradient - weighted @ start
        if directions is not None:
            curvature, gradient = directions.T @ curvature @ directions, gradient @ directions
        step_for = _damped_steps(curvature, gradient, restraint.units)
        while True:
            step = step_for(damping)
            simulator.parameters = start + (step if directions is None else directions @ step)
            trial = costs() if restraint.allows(simulator.parameters) else errors
            gain = float(np.mean(np.log(errors / trial)))
            if gain > 0:
                break
            damping *= 10
            if damping > 1e4:
                simulator.parameters = start
                return done + 1
        errors, damping = trial, max(damping / 10, 1e-14)
        small_gains = small_gains + 1 if gain < _SMALL_GAIN else 0
    return iterations


def _damped_steps(curvature: Floats, gradient: Floats, units: Floats | None) -> Callable[[float], Floats]:
    scale = np.sqrt(np.diag(curvature))
    if units is not None:
        scale = np.sqrt(np.median(np.square(scale * units))) / units
    scale[scale == 0] = 1
    matrix, target = curvature / scale / scale[:, None], gradient / scale
    if len(scale) <= _MOST_FOR_EIGENVALUES:
        values, vectors = scipy.linalg.eigh(matrix, check_finite=False)
        return lambda damping: vectors @ (target @ vectors / (np.maximum(values, 0) + damping)) / scale

    def by_cholesky(damping: float) -> Floats:
        try:
            factor = scipy.linalg.cho_factor(matrix + damping * np.eye(len(scale)), check_finite=False)
        except np.linalg.LinAlgError:
            return np.zeros(len(scale))  # no gain, so the damping rises
        return scipy.linalg.cho_solve(factor, target, check_finite=False) / scale

    return by_cholesky
