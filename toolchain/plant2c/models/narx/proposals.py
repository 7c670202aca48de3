"""The ways to find the coefficients of given terms: one-step least squares, and refinement from there."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from plant2c.data.record import Floats
from plant2c.data.signals import Span
from plant2c.fit.candidate import Candidate, Proposal
from plant2c.fit.folds import TrainingSet
from plant2c.fit.objective import Objective, Regulariser
from plant2c.fit.search import Search
from plant2c.fit.study import Study
from plant2c.models.least_squares import Template
from plant2c.models.polynomial import Equations

_FINAL_ITERATIONS = 30

_DRIFT_HANDICAP = math.log(1.5)
"""A linear model fits one long run of an integrating plant by tuning its drift, for that log alone."""

_INCREMENT_ROOM = 4
"""Times the largest step in the log, which leaves room for brisker inputs."""


def increment_limits(study: Study) -> tuple[Span, ...]:
    record = study.record
    steps = np.abs(np.diff(record.y, axis=0))[record.age[1:] > 0].max(axis=0, initial=0)
    peaks = [
        float(_INCREMENT_ROOM * step or signal.limits.width)
        for step, signal in zip(steps, study.outputs, strict=True)
    ]
    return tuple(Span(-peak, peak) for peak in peaks)


def refined(
    search: Search, equations: Equations, template: Template, objective: Objective, iterations: int
) -> Equations:
    coefficients, unknowns = template.directions.shape
    if not unknowns:
        return equations
    is_free = unknowns == coefficients and not template.known.any()
    regulariser = Regulariser(directions=None if is_free else template.directions)
    return search.refine(equations, objective, iterations, regulariser)


@dataclass(eq=False)
class LeastSquares(Proposal[Equations]):
    template: Template
    limits: tuple[Span, ...]
    is_flexible: bool
    handicap: float

    def fit(self, search: Search, data: TrainingSet, start: Equations | None) -> Equations:
        coefficients = self.template.fit(data.for_regression, data.one_step.rows)
        return Equations.of(self.template.monomials, coefficients, self.limits)

    def free_parameters(self, form: Equations) -> int:
        return self.template.directions.shape[1]


@dataclass(frozen=True)
class Hint:
    """Further starting values, for terms that were reached by adding or dropping some."""

    first_fold: Equations
    """With the very terms, as the step fitted them to the first fold."""
    previous: Candidate
    """The model from before the step, which has a form for every fold."""


@dataclass(eq=False)
class Refinement(LeastSquares):
    """Levenberg-Marquardt on the simulation error. Its parent is the least-squares fit of the same terms."""

    iterations: int = _FINAL_ITERATIONS
    run_length: int | None = None
    """Fit to runs of this length. One long run of an integrating plant is all drift, and hides the rest."""
    hint: Hint | None = field(default=None, repr=False)

    def fit(self, search: Search, data: TrainingSet, start: Equations | None) -> Equations:
        assert start
        objective = self._objective(data)
        if self.hint:
            hinted = start.with_parameters(self._hinted(search, data, self.hint))
            start = min((hinted, start), key=lambda equations: _cost(search, equations, objective))
        return refined(search, start, self.template, objective, self.iterations)

    def refit(self, search: Search, data: TrainingSet, judged: Equations) -> Equations:
        return refined(search, judged, self.template, self._objective(data), _FINAL_ITERATIONS)

    def _objective(self, data: TrainingSet) -> Objective:
        return data.in_runs_of(self.run_length) if self.run_length else data.objective

    def _hinted(self, search: Search, data: TrainingSet, hint: Hint) -> Floats:
        """Coefficients that come from no other fold than this."""
        if data is search.training_sets[0]:
            return hint.first_fold.parameters
        neighbour: Equations = search.form_of(hint.previous, data)
        known = neighbour.by_term
        slots = list(hint.first_fold.by_term)
        if known.keys() <= set(slots):
            coefficients = np.array([known.get(slot, 0.0) for slot in slots])
            return np.where(self.template.known == 0, coefficients, self.template.known)
        # The neighbour's own run has no noise to bias a one-step fit of the new terms to it.
        y = data.record.y.copy()
        run = Objective.of(replace(data.record, held=None), data.init)
        y[run.rows] = search.simulator(neighbour).run(run.record, run.schedule).y
        return self.template.fit(replace(data.record, y=y), data.one_step.rows)


def _cost(search: Search, equations: Equations, objective: Objective) -> float:
    return float(np.log(objective.errors(search.simulator(equations)) + search.study.floor).sum())


def judge_terms(
    search: Search, plain: LeastSquares, iterations: int, run_length: int | None, hint: Hint | None = None
) -> Candidate:
    """The better on held-out data of least squares and of refinement: in short runs too, if there are any."""
    fitted = search.assess(plain)
    candidates = [fitted]
    is_linear = all(len(monomial) <= 1 for row in plain.template.monomials for monomial in row)
    for length in dict.fromkeys([run_length, None]):
        handicap = plain.handicap
        if run_length and not length and is_linear:
            handicap += _DRIFT_HANDICAP
        proposal = Refinement(
            plain.template, plain.limits, plain.is_flexible, handicap, iterations, length, hint
        )
        candidates.append(search.assess(proposal, parent=fitted))
    return search.best_of(candidates)
