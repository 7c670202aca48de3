"""Adding and dropping terms by simulation error.

One-step selection spends terms on explaining measurement noise, and undervalues those that act
slowly. Here each candidate enters the model with a coefficient of zero, and the Gauss-Newton
approximation says what it would gain in free run.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from plant2c.data.record import Floats
from plant2c.models.least_squares import Template
from plant2c.models.polynomial import Equations, Monomial, Monomials
from plant2c.models.refine import iteration_work, noise_floor
from plant2c.models.trials import Trials

_POOL_WORK = 2e9
_LARGEST_POOL = 500


def pool_size(trials: Trials) -> int:
    """How many candidates for each output one step can afford to weigh."""
    return int(min(_LARGEST_POOL, math.sqrt(_POOL_WORK / trials.folds[0].fitting.measured.size))) // len(
        trials.outputs
    )


class Growth:
    def __init__(self, trials: Trials, template_of: Callable[[Monomials], Template]) -> None:
        self._trials, self._template_of = trials, template_of
        self._objective = trials.folds[0].fitting

    def growing(
        self, equations: Equations, pools: Iterator[Sequence[Sequence[Monomial]]], terms: int | None
    ) -> Iterator[Equations]:
        """One model for each pool of candidates: grown from the last and, if asked, cut to `terms`."""
        with suppress(np.linalg.LinAlgError):
            for pool in pools:
                equations = self._refined(self._extended(equations, pool), 15)
                while terms and (
                    crowded := [i for i, row in enumerate(equations.terms) if len(row) - 1 > terms]
                ):
                    equations = self._without_weakest(equations, crowded)
                if terms is None:
                    equations = self._without_idle_terms(equations)
                yield equations

    def shrinking(self, equations: Equations) -> Iterator[Equations]:
        """Ever smaller models."""
        with suppress(np.linalg.LinAlgError):
            while True:
                for _ in range(1 + len(equations.parameters) // 12):
                    equations = self._without_weakest(equations, range(len(equations.terms)))
                yield equations

    def _extended(self, equations: Equations, pool: Sequence[Sequence[Monomial]]) -> Equations:
        present = _coefficients(equations)
        slots = sorted(
            {*present, *((channel, monomial) for channel, row in enumerate(pool) for monomial in row)}
        )
        curvature, gradient, _ = self._linearised(
            self._assembled({slot: present.get(slot, 0.0) for slot in slots})
        )
        curvature += 1e-8 * np.eye(len(slots))
        chosen = [index for index, slot in enumerate(slots) if slot in present]
        free = self._is_free(equations)
        pending = [index for index, movable in zip(chosen, free, strict=True) if movable]
        for _ in range(1 + len(present) // 10):
            # What each candidate would gain once those already in the model have adjusted to it.
            weights = np.linalg.solve(curvature[np.ix_(pending, pending)], curvature[pending])
            remaining = np.diag(curvature) - (weights * curvature[pending]).sum(axis=0)
            gains = np.square(gradient - gradient[pending] @ weights) / np.maximum(remaining, 1e-14)
            gains[chosen] = -1
            if gains.max() > 0:
                chosen.append(int(gains.argmax()))
                pending.append(chosen[-1])
        return self._assembled({slots[index]: present.get(slots[index], 0.0) for index in chosen})

    def _without_idle_terms(self, equations: Equations) -> Equations:
        """A term stays if it is well beyond chance and, on a long record, worth 0.1% of the error."""
        worthwhile = max(8 / len(self._objective.measured), 0.001)
        for _ in range(3):
            smaller = self._without_weakest(equations, range(len(equations.terms)))
            if np.log(self._errors(smaller) / self._errors(equations)).sum() > worthwhile:
                break
            equations = smaller
        return equations

    def _without_weakest(self, equations: Equations, channels: Sequence[int]) -> Equations:
        """Drop the term of these outputs that the others can best make up for."""
        slots, values = list(_coefficients(equations)), equations.parameters
        free = np.flatnonzero(self._is_free(equations))
        droppable = [slots[index][0] in channels and slots[index][1] != () for index in free]
        if not any(droppable):
            raise np.linalg.LinAlgError("no term is left to drop")
        curvature, _, scale = self._linearised(equations)
        covariance = np.linalg.inv(curvature[np.ix_(free, free)] + 1e-12 * np.eye(len(free)))
        scaled = (values * scale)[free]
        weakest = int(np.where(droppable, np.square(scaled) / np.abs(np.diag(covariance)), np.inf).argmin())
        values[free] -= covariance[weakest] * scaled[weakest] / covariance[weakest, weakest] / scale[free]
        kept = dict(zip(slots, values, strict=True))
        del kept[slots[free[weakest]]]
        return self._refined(self._assembled(kept), 3)

    def _assembled(self, coefficients: dict[tuple[int, Monomial], float]) -> Equations:
        slots = sorted(coefficients)
        monomials = tuple(
            tuple(monomial for owner, monomial in slots if owner == channel)
            for channel in range(len(self._trials.outputs))
        )
        return self._trials.equations(monomials, map(coefficients.__getitem__, slots))

    def _is_free(self, equations: Equations) -> Floats:
        return self._template_of(equations.monomials).directions.sum(axis=1)

    def _refined(self, equations: Equations, iterations: int) -> Equations:
        simulator = self._trials.simulator(equations)
        self._trials.refine(simulator, self._template_of(equations.monomials), self._objective, iterations)
        return equations.with_parameters(simulator.parameters)

    def _errors(self, equations: Equations) -> Floats:
        simulator = self._trials.simulator(equations)
        return self._objective.errors(simulator) + noise_floor(simulator)

    def _linearised(self, equations: Equations) -> tuple[Floats, Floats, Floats]:
        """The normal equations in units of the noise, scaled to a unit diagonal; and that scale."""
        simulator = self._trials.simulator(equations)
        self._trials.work += iteration_work(simulator, self._objective)
        curvature, gradient = self._objective.normal_equations(simulator, 1 / self._errors(equations))
        if not np.isfinite(curvature).all():
            raise np.linalg.LinAlgError("the derivatives overflow")
        scale = np.sqrt(np.diag(curvature))
        scale[scale == 0] = 1
        return curvature / scale / scale[:, None], gradient / scale, scale


def _coefficients(equations: Equations) -> dict[tuple[int, Monomial], float]:
    return {
        (channel, term.factors): term.coefficient
        for channel, row in enumerate(equations.terms)
        for term in row
    }
