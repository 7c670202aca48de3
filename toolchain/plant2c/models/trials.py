"""Fitting sets of polynomial terms, scoring them on held-out data, and choosing among them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from plant2c.data.record import Floats, Record
from plant2c.data.signals import Span, describe
from plant2c.graph.simulate import Simulator
from plant2c.models.holdout import Goal, HeldOut, split
from plant2c.models.least_squares import Template
from plant2c.models.polynomial import Equations, Monomials
from plant2c.models.refine import Objective, iteration_work, noise_floor, refine
from plant2c.models.stability import failed_probe, leaves_its_limits

SEARCH_ROWS = 1 << 15
"""A search sees at most this many rows. The model that it picks is then fitted to all of them."""

_NEAR_TIE = 0.01
_FEWEST_INDEPENDENT = 100
_MOST_REFINEMENT_WORK = 60e9


@dataclass(frozen=True)
class Candidate:
    template: Template
    equations: Equations
    """As fitted without the last quarter of the record."""
    refined: bool
    """Whether refinement did better on held-out data than one-step least squares."""
    held_out: HeldOut
    free_run: HeldOut
    score: float
    """The mean logarithm of the held-out errors, plus a charge for each parameter. Lower is better."""
    fault: str | None
    """Why it must not be returned."""

    @property
    def tie(self) -> float:
        """Scores within this of its own are as good, as far as the evidence goes."""
        return max(_NEAR_TIE, 0.2 / math.sqrt(max(self.held_out.independent_samples, 1)))


class Trials:
    def __init__(self, record: Record, init: int, goal: Goal) -> None:
        self.record, self.init, self.goal = record, init, goal
        self.inputs, self.outputs = describe(record)
        self.sample = record.thinned(SEARCH_ROWS)
        self.folds = split(self.sample, init, goal)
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
        plain = [template.fit(fold.training.record, self.init) for fold in self.folds]
        equations = self.equations(template.monomials, plain[0])
        simulator = self.simulator(equations)
        floor = noise_floor(simulator)
        refined = []
        for fold, coefficients in zip(self.folds, plain, strict=True):
            simulator.parameters = coefficients
            if start is not None:
                errors = fold.fitting.errors(simulator) + floor
                simulator.parameters = start
                if np.log((fold.fitting.errors(simulator) + floor) / errors).sum() > 0:
                    simulator.parameters = coefficients
            self.refine(simulator, template, fold.fitting, iterations)
            refined.append(simulator.parameters)

        candidates = []
        for fits in (plain, refined):
            held_out = HeldOut.measure(simulator, fits, [fold.validation for fold in self.folds])
            free_run = (
                HeldOut.measure(simulator, fits, [f.free_run for f in self.folds])
                if self.goal.ahead
                else held_out
            )
            # The best of hundreds of candidates is partly the luckiest, and more so the more it can bend.
            charge = (
                template.directions.shape[1]
                / len(floor)
                / max(held_out.independent_samples, _FEWEST_INDEPENDENT)
            )
            trained = HeldOut.measure(simulator, fits, [fold.training for fold in self.folds]).errors
            # Doing better on held-out data than on training data is largely luck: it counts half.
            errors = np.sqrt(held_out.errors * np.maximum(held_out.errors, trained))
            score = float(np.log(errors + floor).mean()) + charge
            candidates.append((score, fits is refined, fits[0], held_out, free_run))

        verdicts = []
        for score, is_refined, parameters, held_out, free_run in sorted(
            candidates, key=lambda entry: entry[:2]
        ):
            simulator.parameters = parameters
            diverged = held_out.diverged or free_run.diverged
            fault = "a free run over held-out data" if diverged else failed_probe(simulator, self.sample)
            self.work += 17 * len(self.sample) * (20 + 2 * len(parameters))
            fitted = equations.with_parameters(parameters)
            verdicts.append(Candidate(template, fitted, is_refined, held_out, free_run, score, fault))
            if fault is None:
                return verdicts[-1]
        return verdicts[0]

    def refit(self, candidate: Candidate) -> Simulator:
        """The candidate, fitted in the same way to every row."""
        simulator = self.simulator(candidate.equations)
        # The rows that it was judged on, unless that gives up much: a log's first samples are its least
        # reliable.
        spared = np.count_nonzero(self.record.age < self.init) < 0.1 * len(self.record)
        memory = self.init if spared else candidate.equations.memory
        if candidate.refined:
            self.refine(simulator, candidate.template, self.goal.fitting(self.record, memory), 30)
        else:
            simulator.parameters = candidate.template.fit(self.record, memory)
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
            if fallback and best.score > fallback[0].score + 10 * _NEAR_TIE:
                break
            if self._is_stable(simulator := self.refit(best)):
                return best, best.equations.with_parameters(simulator.parameters)
            if not fallback and self._is_stable(self.simulator(best.equations)):
                fallback = best, best.equations
        return fallback

    def _is_stable(self, simulator: Simulator) -> bool:
        return not leaves_its_limits(simulator, self.record) and not failed_probe(simulator, self.record)
