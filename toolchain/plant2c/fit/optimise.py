"""Levenberg-Marquardt, for any problem that can state its cost and its normal equations."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import scipy

from plant2c.data.record import Floats, Mask


class Problem(Protocol):
    least_cost: float
    """A cost that is as good as exact."""

    def cost(self, parameters: Floats) -> float:
        """A logarithm of the error, so that a difference is a share of it. Infinite where not allowed."""

    def normal_equations(self, parameters: Floats) -> tuple[Floats, Floats]:
        """J'J and J'r, where J is the Jacobian of the predictions and r the residuals.

        The parameters are those of the last call of `cost`.
        """


@dataclass(frozen=True)
class Damping:
    """The schedule of the damping. The defaults suit a start that is near its minimum."""

    first: float = 1e-5
    rise: float = 10
    """The factor after a step that fails."""
    fall: float = 10
    """The divisor after a step that gains."""
    least: float = 1e-14
    most: float = 1e4
    """If no step gains even with this much, the minimum is reached."""
    patience: int = 2
    """So many small gains in a row end the search."""
    is_absolute: bool = False
    """It is added to the normal matrix as that stands, and is not a share of its diagonal."""


@dataclass(frozen=True)
class Bounds:
    """Each parameter's ends, which may be infinite."""

    lower: Floats
    upper: Floats

    def clip(self, parameters: Floats) -> Floats:
        return np.clip(parameters, self.lower, self.upper)

    def blocks(self, parameters: Floats, descent: Floats) -> Mask:
        """Which parameters are on a bound, and would leave through it."""
        below = (parameters <= self.lower) & (descent < 0)
        above = (parameters >= self.upper) & (descent > 0)
        return below | above


@dataclass(frozen=True)
class Solution:
    parameters: Floats
    cost: float
    iterations: int


SMALL_GAIN = 2e-4
"""A step that takes less than this share off the error is hardly worth its time."""


def levenberg_marquardt(
    problem: Problem,
    start: Floats,
    iterations: int,
    *,
    damping: Damping = Damping(),
    scales: Floats | None = None,
    bounds: Bounds | None = None,
    directions: Floats | None = None,
) -> Solution:
    """Lower the problem's cost from `start`.

    `scales` is a natural size for each parameter. Without it each is damped by its own sensitivity, so
    that those which the data barely see move furthest. With `directions`, every step is a combination of
    its columns, and there can be no scales or bounds.
    """
    assert directions is None or (scales is None and bounds is None)
    parameters = bounds.clip(start) if bounds else start
    cost = problem.cost(parameters)
    weight = damping.first
    small_gains = 0
    for done in range(iterations):
        if small_gains == damping.patience or not problem.least_cost < cost < math.inf:
            return Solution(parameters, cost, done)
        matrix, descent = problem.normal_equations(parameters)
        if not np.isfinite(matrix).all():
            return Solution(parameters, cost, done)
        if directions is not None:
            matrix = directions.T @ matrix @ directions
            descent = descent @ directions
        diagonal = _damping_diagonal(matrix, scales, damping.is_absolute)
        if bounds:
            free = ~bounds.blocks(parameters, descent)
            matrix = matrix * np.outer(free, free)
            descent = descent * free

        while True:
            step = _damped_step(matrix, descent, weight * diagonal)
            if step is not None:
                trial = parameters + (step if directions is None else directions @ step)
                trial = bounds.clip(trial) if bounds else trial
                trial_cost = problem.cost(trial)
                if trial_cost < cost:
                    break
            weight *= damping.rise
            if weight > damping.most:
                return Solution(parameters, cost, done + 1)

        small_gains = small_gains + 1 if cost - trial_cost < SMALL_GAIN else 0
        parameters = trial
        cost = trial_cost
        weight = max(weight / damping.fall, damping.least)
    return Solution(parameters, cost, iterations)


def _damping_diagonal(matrix: Floats, scales: Floats | None, is_absolute: bool) -> Floats:
    if is_absolute:
        return np.ones(len(matrix)) if scales is None else scales**-2.0
    diagonal = matrix.diagonal()
    if scales is not None:
        diagonal = np.median(diagonal * scales**2) / scales**2
    return np.where(diagonal > 0, diagonal, 1)


def _damped_step(matrix: Floats, descent: Floats, added: Floats) -> Floats | None:
    """None if rounding has left the matrix indefinite, which more damping cures."""
    damped = matrix.copy()
    damped.flat[:: len(damped) + 1] += added
    _, step, failed = scipy.linalg.lapack.dposv(damped.T, descent, overwrite_a=True)
    return None if failed or not np.isfinite(step).all() else step
