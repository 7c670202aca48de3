"""Fitting sets of polynomial terms, scoring them on held-out data, and choosing among them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from plant2c.data.record import Floats, Record
from plant2c.data.signals import Span, describe
from plant2c.graph.simulate import Simulator
from plant2c.models.holdout import NEAR_TIE, Assessment, Goal, assess, priming, split
from plant2c.models.least_squares import Template
from plant2c.models.polynomial import Equations, Monomials
from plant2c.models.refine import Objective, iteration_work, noise_floor, refine
from plant2c.models.stability import failed_probe, is_stable

SEARCH_ROWS = 1 << 15
"""A search sees at most this many rows. The model that it picks is then fitted to all of them."""

_MOST_REFINEMENT_WORK = 60e9


@dataclass(frozen=True)
class Candidate(Assessment):
    template: Template
    equations: Equations
    """As fitted without the last quarter of the record."""
    refined_for: Goal | None
    """None if one-step least squares did better on held-out data than refinement."""


class Trials:
    def __init__(self, record: Record, memory: int, goal: Goal) -> None:
        self.record, self.goal = record, goal
        self.memory, self.init = memory, priming(record, memory)
        """The most that a candidate may need, and how many samples set its state."""
        self.inputs, self.outputs = describe(record)
        self.sample = record.thinned(SEARCH_ROWS)
        self.folds = split(self.sample, self.init, goal)
        self.work = 0.0
        """Spent so far, in the units of `iteration_work`."""
        # Four times the largest step leaves room for inputs brisker than the training data.
        steps = np.abs(np.diff(record.y, axis=0))[record.age[1:] > 0].max(axis=0, initial=0)
        peaks = [
            float(4 * step or signal.limits.width) for step, signal in zip(steps, self.outputs, strict=True)
        ]
        self._increment_limits = tuple(Span(-peak, peak) for peak in peaks)

    def equations(self, monomials: Monomials, coefficients: Iterable[float]) -> Equations:
        return Equations.of(monomials, coefficients, self._increment_limits)

    def simulator(self, equations: Equations) -> Simulator:
        return Simulator(equations.graph(self.inputs, self.outputs))

    def refine(self, simulator: Simulator, template: Template, objective: Objective, iterations: int) -> None:
        work = iteration_work(simulator, objective)
        affordable = min(iterations, int(_MOST_REFINEMENT_WORK / work)) if template.directions.size else 0
        self.work += work * (1 + refine(simulator, objective, affordable, template.directions))

    def judge(self, template: Template, iterations: int, start: Floats | None = None) -> Candidate:
        """Fit on each fold by least squares and by refinement, and keep whichever validates better."""
        plain = [template.fit(fold.one_step.record, fold.one_step.rows) for fold in self.folds]
        equations = self.equations(template.monomials, plain[0])
        simulator = self.simulator(equations)
        candidates = [self._scored(simulator, template, equations, None, plain)]
        # Where the goal is short runs, the whole run is tried as well.
        for goal in dict.fromkeys([self.goal, Goal(self.goal.ahead)]):
            fits = []
            for fold, coefficients in zip(self.folds, plain, strict=True):
                objective = fold.fitting if goal == self.goal else fold.training
                simulator.parameters = _better_start(simulator, objective, coefficients, start)
                self.refine(simulator, template, objective, iterations)
                fits.append(simulator.parameters)
            candidates.append(self._scored(simulator, template, equations, goal, fits))

        faulty = []
        for candidate in sorted(candidates, key=lambda candidate: candidate.score):
            simulator.parameters = candidate.equations.parameters
            self.work += 17 * len(self.sample) * (20 + 2 * len(plain[0]))
            if not (fault := candidate.fault or failed_probe(simulator, self.sample)):
                return candidate
            faulty.append(replace(candidate, fault=fault))
        return faulty[0]

    def _scored(
        self,
        simulator: Simulator,
        template: Template,
        equations: Equations,
        goal: Goal | None,
        fits: list[Floats],
    ) -> Candidate:
        """`fits` has the parameters of each fold."""

        def fitted_without(fold: int) -> Simulator:
            simulator.parameters = fits[fold]
            return simulator

        found = assess(fitted_without, self.folds, template.directions.shape[1])
        return Candidate(
            **vars(found), template=template, equations=equations.with_parameters(fits[0]), refined_for=goal
        )

    def refit(self, candidate: Candidate) -> Simulator:
        """The candidate, fitted in the same way to every row."""
        simulator = self.simulator(candidate.equations)
        # The rows it was judged on, unless that gives up much: a log's first samples are its least reliable.
        spared = np.count_nonzero(self.record.age < self.init) < 0.1 * len(self.record)
        memory = self.init if spared else min(self.init, candidate.equations.memory)
        if candidate.refined_for:
            self.refine(simulator, candidate.template, candidate.refined_for.fitting(self.record, memory), 30)
        else:
            simulator.parameters = candidate.template.fit(self.record, self.record.rows_after(memory))
        return simulator

    def choose(self, candidates: Iterable[Candidate]) -> tuple[Candidate, Equations] | None:
        """Of the candidates that nearly tie with the best, the smallest that is stable once refitted."""
        remaining = [candidate for candidate in candidates if candidate.fault is None]
        fallback = None
        for _ in range(min(len(remaining), 12)):
            leader = min(remaining, key=lambda candidate: candidate.score)
            limit = leader.score + leader.tie
            best = min(remaining, key=lambda c: (c.equations.size if c.score <= limit else math.inf, c.score))
            remaining = [candidate for candidate in remaining if candidate is not best]
            if fallback and best.score > fallback[0].score + 10 * NEAR_TIE:
                break
            if is_stable(simulator := self.refit(best), self.record):
                return best, best.equations.with_parameters(simulator.parameters)
            if not fallback and is_stable(self.simulator(best.equations), self.record):
                fallback = best, best.equations
        return fallback


def _better_start(simulator: Simulator, objective: Objective, plain: Floats, given: Floats | None) -> Floats:
    def cost(parameters: Floats) -> float:
        simulator.parameters = parameters
        return float(np.log(objective.errors(simulator) + noise_floor(simulator)).sum())

    return plain if given is None or cost(given) > cost(plain) else given
