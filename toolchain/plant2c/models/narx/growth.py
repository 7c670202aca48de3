"""Adding and dropping terms by simulation error.

One-step selection spends terms on explaining measurement noise, and undervalues those that act
slowly. Here each candidate enters the model with a coefficient of zero, and the Gauss-Newton
approximation says what it would gain in free run.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from plant2c.data.record import Floats, Mask
from plant2c.data.signals import Span
from plant2c.fit.objective import Objective
from plant2c.fit.search import Search
from plant2c.models.least_squares import Template
from plant2c.models.narx.proposals import refined
from plant2c.models.polynomial import Equations, Monomial, Monomials

_POOL_WORK = 2e9
_LARGEST_POOL = 500

_TERMS_PER_ADDITION = 10
"""A step adds one term, and one more for every so many that the model has. Likewise when it drops them."""
_TERMS_PER_REMOVAL = 12

_ITERATIONS_AFTER_ADDING = 15
_ITERATIONS_AFTER_DROPPING = 3
_MOST_IDLE_TERMS = 3

_BEYOND_CHANCE = 8
"""Over the number of samples, this is the gain in log error of a coefficient four standard errors from 0."""
_WORTH_A_TERM = 0.001


class Growth:
    def __init__(
        self,
        search: Search,
        objective: Objective,
        template_of: Callable[[Monomials], Template],
        limits: tuple[Span, ...],
    ) -> None:
        self._search = search
        self._objective = objective
        self._template_of = template_of
        self._limits = limits
        self._outputs = range(len(search.study.outputs))

    @property
    def pool_size(self) -> int:
        """How many candidates for each output one step can afford to weigh."""
        affordable = math.sqrt(_POOL_WORK / self._objective.measured.size)
        return int(min(_LARGEST_POOL, affordable)) // len(self._outputs)

    def growing(
        self, equations: Equations, pools: Iterator[Sequence[Sequence[Monomial]]], terms: int | None
    ) -> Iterator[Equations]:
        """One model for each pool of candidates: grown from the last and, if asked, cut to `terms`."""
        with suppress(np.linalg.LinAlgError):
            for pool in pools:
                equations = self._refined(self._extended(equations, pool), _ITERATIONS_AFTER_ADDING)
                equations = self._cut_to(equations, terms) if terms else self._without_idle_terms(equations)
                yield equations

    def shrinking(self, equations: Equations) -> Iterator[Equations]:
        """Ever smaller models."""
        with suppress(np.linalg.LinAlgError):
            while True:
                for _ in range(1 + len(equations.parameters) // _TERMS_PER_REMOVAL):
                    equations = self._without_weakest(equations, self._outputs)
                yield equations

    def _extended(self, equations: Equations, pool: Sequence[Sequence[Monomial]]) -> Equations:
        present = equations.by_term
        offered = ((channel, monomial) for channel, row in enumerate(pool) for monomial in row)
        slots = sorted({*present, *offered})
        matrix, descent, _ = self._linearised(
            self._assembled({slot: present.get(slot, 0.0) for slot in slots})
        )
        matrix += 1e-8 * np.eye(len(slots))
        chosen = [index for index, slot in enumerate(slots) if slot in present]
        movable = [index for index, is_free in zip(chosen, self._is_free(equations), strict=True) if is_free]
        for _ in range(1 + len(present) // _TERMS_PER_ADDITION):
            # What each candidate would gain once those already in the model have adjusted to it.
            weights = np.linalg.solve(matrix[np.ix_(movable, movable)], matrix[movable])
            remaining = np.diag(matrix) - (weights * matrix[movable]).sum(axis=0)
            gains = np.square(descent - descent[movable] @ weights) / np.maximum(remaining, 1e-14)
            gains[chosen] = -1
            if gains.max() > 0:
                chosen.append(int(gains.argmax()))
                movable.append(chosen[-1])
        return self._assembled({slots[index]: present.get(slots[index], 0.0) for index in chosen})

    def _cut_to(self, equations: Equations, terms: int) -> Equations:
        while crowded := [channel for channel, row in enumerate(equations.terms) if len(row) - 1 > terms]:
            equations = self._without_weakest(equations, crowded)
        return equations

    def _without_idle_terms(self, equations: Equations) -> Equations:
        """A term stays if it is well beyond chance and, on a long record, worth its cost."""
        worthwhile = max(_BEYOND_CHANCE / len(self._objective.measured), _WORTH_A_TERM)
        for _ in range(_MOST_IDLE_TERMS):
            smaller = self._without_weakest(equations, self._outputs)
            if np.log(self._errors(smaller) / self._errors(equations)).sum() > worthwhile:
                break
            equations = smaller
        return equations

    def _without_weakest(self, equations: Equations, channels: Sequence[int]) -> Equations:
        """Drop the term of these outputs that the others can best make up for."""
        slots = list(equations.by_term)
        values = equations.parameters
        free = np.flatnonzero(self._is_free(equations))
        droppable = [channel in channels and monomial != () for channel, monomial in (slots[i] for i in free)]
        if not any(droppable):
            raise np.linalg.LinAlgError("no term is left to drop")
        matrix, _, scale = self._linearised(equations)
        covariance = np.linalg.inv(matrix[np.ix_(free, free)] + 1e-12 * np.eye(len(free)))
        scaled = (values * scale)[free]
        losses = np.square(scaled) / np.abs(np.diag(covariance))
        weakest = int(np.where(droppable, losses, np.inf).argmin())
        values[free] -= covariance[weakest] * scaled[weakest] / covariance[weakest, weakest] / scale[free]
        kept = dict(zip(slots, values, strict=True))
        del kept[slots[free[weakest]]]
        return self._refined(self._assembled(kept), _ITERATIONS_AFTER_DROPPING)

    def _assembled(self, coefficients: dict[tuple[int, Monomial], float]) -> Equations:
        slots = sorted(coefficients)
        monomials = tuple(
            tuple(monomial for owner, monomial in slots if owner == channel) for channel in self._outputs
        )
        return Equations.of(monomials, map(coefficients.__getitem__, slots), self._limits)

    def _is_free(self, equations: Equations) -> Mask:
        return self._template_of(equations.monomials).known == 0

    def _refined(self, equations: Equations, iterations: int) -> Equations:
        template = self._template_of(equations.monomials)
        return refined(self._search, equations, template, self._objective, iterations)

    def _errors(self, equations: Equations) -> Floats:
        return self._objective.errors(self._search.simulator(equations)) + self._search.study.floor

    def _linearised(self, equations: Equations) -> tuple[Floats, Floats, Floats]:
        """The normal equations in units of the noise, scaled to a unit diagonal; and that scale."""
        weights = 1 / self._errors(equations)
        self._search.work += self._objective.iteration_work(len(equations.parameters))
        matrix, descent = self._objective.normal_equations(self._search.simulator(equations), weights)
        if not np.isfinite(matrix).all():
            raise np.linalg.LinAlgError("the derivatives overflow")
        scale = np.sqrt(np.diag(matrix))
        scale[scale == 0] = 1
        return matrix / scale / scale[:, None], descent / scale, scale
