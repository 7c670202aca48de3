"""Searching lags and dead times among linear models. The best is a study's baseline."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from plant2c.errors import CheckError, InputError
from plant2c.fit.candidate import Candidate, Choice
from plant2c.fit.choice import choose
from plant2c.fit.lags import Delays, Factor, LagRequest, sooner
from plant2c.fit.search import Search
from plant2c.fit.study import MISLEADING_HANDICAP, LinearFit, Study
from plant2c.models.least_squares import Template
from plant2c.models.narx.proposals import Hint, LeastSquares, increment_limits, judge_terms
from plant2c.models.narx.structure import Basis, Library, Shape, lagged_factors
from plant2c.models.polynomial import MAX_TERMS, Monomials
from plant2c.progress import track

STAGE_WORK = 30e9
"""What one stage of a search may spend, in the units of `Search.work`."""

FULL_ITERATIONS = 20

# Every fit searches the linear models, so that search keeps in proportion to the record.
_WORK_PER_VALUE = 0.6e6
_LEAST_WORK = 1.5e9

_ORDERS = (1, 2, 3, 4, 6, 10, 0)
_DELAY_STEPS = (1, 2, 4, 8)
_MOST_ROUNDS = 12
_LEAST_GAIN = 0.002
_ROWS_PER_TERM = 5
_LIKELY_DEAD_TIMES = 3
_KEPT_LEADERS = 12

_SHORT_RUNS = 32
_SHORTEST_RUN = 100

_USUAL_DEGREE = 3
_STEEPNESS_HANDICAP = 0.05
"""For each degree above the usual. A high power may fit a little better, and runs away sooner."""


@dataclass(frozen=True)
class Structure:
    y_count: int
    u_count: int
    delays: Delays
    basis: Basis = Basis.CENTRED
    degree: int = 1
    shape: Shape | None = None
    """None is a linear model with every lag in its windows, and no selection."""


def refuse_too_many_terms(terms: int, outputs: int) -> None:
    """`terms` is for each output, besides the constant."""
    total = (terms + 1) * outputs
    if total > MAX_TERMS:
        raise InputError(f"this model would have {total:,} terms, and the limit is {MAX_TERMS:,}")


def too_small_a_log(study: Study) -> InputError:
    return InputError(
        f"no model of this size can be fitted to {len(study.record):,} rows from these lags at this degree: "
        "ask for fewer terms or lags, or give more data"
    )


def search_linear(study: Study) -> LinearFit:
    """The best linear model with the user's lags; failing that, with any lags; failing that, the mean."""
    any_lags = LagRequest.of(study.record)
    for lags in dict.fromkeys([study.lags, any_lags]):
        try:
            return LinearSearch(Search(study), lags).linear_fit()
        except (CheckError, InputError):
            continue
    return LinearSearch(Search(study), LagRequest.of(study.record, y_lags=0, u_lags=0)).linear_fit()


class LinearSearch:
    """Every candidate is kept in `judged`, by its terms."""

    def __init__(self, search: Search, lags: LagRequest) -> None:
        self.search = search
        self.study = search.study
        self.lags = lags
        self.judged: dict[Monomials, Candidate] = {}
        self.limits = increment_limits(self.study)
        self._best: dict[tuple[Library, Shape | None], Candidate | None] = {}

    @property
    def first_delays(self) -> list[Delays]:
        return list(dict.fromkeys([(0,) * len(self.study.inputs), self.study.first_dead_times]))

    @property
    def run_length(self) -> int | None:
        """Of the short runs that an integrating plant is also fitted to. A step test's show nothing."""
        study = self.study
        if study.ahead or study.is_step_test or not study.integrators:
            return None
        return max(len(study.sample) // _SHORT_RUNS, _SHORTEST_RUN)

    @property
    def stage_work(self) -> float:
        return min(max(_WORK_PER_VALUE * self.study.sample.y.size, _LEAST_WORK), STAGE_WORK)

    def best_linear(self) -> Structure:
        """Judge ARX models, with every lag in their windows."""
        refuse_too_many_terms(len(self.lags.smallest.regressors), len(self.study.outputs))
        bases = [Basis.CENTRED, Basis.INCREMENTS] if self.study.integrators else [Basis.CENTRED]
        grid = [
            Structure(order, order + 1, delays, basis)
            for order in _ORDERS
            for delays in self.first_delays
            for basis in bases
        ]
        return self.descend(
            self.scan(grid, "Linear models"), _DELAY_STEPS, _MOST_ROUNDS, "Dead time and lags"
        )

    def linear_fit(self) -> LinearFit:
        best = self.best_linear()
        if not self.judged:
            raise too_small_a_log(self.study)
        candidates = sorted(self.judged.values(), key=lambda candidate: candidate.rank)
        choice: Choice = choose(self.search, candidates, baseline=None)
        dead_times = dict.fromkeys([best.delays, sooner(best.delays), *reversed(self.first_delays)])
        return LinearFit(
            baseline=choice,
            is_as_asked=self.lags == self.study.lags,
            order=best.y_count,
            dead_times=tuple(dead_times)[:_LIKELY_DEAD_TIMES],
            leaders=tuple(candidates[:_KEPT_LEADERS]),
        )

    def scan(self, structures: Sequence[Structure], task: str) -> Structure:
        """The best of these, or of as many as the work allows."""
        begun = self.search.work
        ranks = {}
        for structure in track(structures, task):
            ranks[structure] = self._explore(structure)
            if min(ranks.values()) < math.inf and (
                self.search.work > begun + self.stage_work or self.has_exact()
            ):
                break
        return min(ranks, key=ranks.__getitem__)

    def descend(self, structure: Structure, steps: Sequence[int], rounds: int, task: str) -> Structure:
        """Move one dead time or one lag count at a time, while that helps."""
        deadline = self.search.work + self.stage_work / 2
        for _ in track(range(rounds), task):
            start = structure
            for channel in range(len(start.delays)):
                structure = self._better(structure, _other_delays(structure, channel, steps), deadline)
            structure = self._better(structure, _other_windows(structure), deadline)
            if structure == start:
                break
        return structure

    def _better(self, structure: Structure, moves: Sequence[Structure], deadline: float) -> Structure:
        for move in moves:
            if self.search.work < deadline and self._explore(move) < self._explore(structure) - _LEAST_GAIN:
                structure = move
        return structure

    def is_as_asked(self, candidate: Candidate) -> bool:
        return True

    def has_exact(self) -> bool:
        """Whether a model leaves nothing but rounding error."""
        return any(
            not candidate.fault
            and (candidate.held_out.rmse < self.study.floor).all()
            and self.is_as_asked(candidate)
            for candidate in self.judged.values()
        )

    def library(self, structure: Structure) -> Library | None:
        """None if its lags are longer than the study allows."""
        lags = self.lags.fill(structure.y_count, structure.u_count, structure.delays)
        if lags.memory > self.study.memory:
            return None
        factors = lagged_factors(lags, structure.basis, *self.study.signals)
        return Library(factors, structure.degree, structure.shape or Shape.PRODUCTS)

    def _explore(self, structure: Structure) -> float:
        """The rank of the structure's best candidate."""
        library = self.library(structure)
        if library is None:
            return math.inf
        key = (library, structure.shape)
        if key not in self._best:
            candidates = self.models_from(library, structure)
            self._best[key] = min(candidates, key=lambda candidate: candidate.rank, default=None)
        best = self._best[key]
        return best.rank if best else math.inf

    def models_from(self, library: Library, structure: Structure) -> Iterator[Candidate]:
        """The one with all of its linear terms, if the log can bear that."""
        row = ((), *library.powers(1))
        outputs = len(self.study.outputs)
        rows_needed = _ROWS_PER_TERM * len(row) if self.judged else len(row)
        rows = len(self.search.training_sets[0].objective.measured)
        if len(row) * outputs <= MAX_TERMS and rows_needed <= rows:
            yield self.judge((row,) * outputs, FULL_ITERATIONS)

    def level(self, factors: Sequence[Factor], channel: int) -> Factor | None:
        """An integrating output's last value, if it is the only one of its values among these factors."""
        own = [factor for factor in factors if factor.kind == "y" and factor.channel == channel]
        if channel in self.study.integrators and len(own) == 1 and own[0].lag == 1:
            return own[0]
        return None

    def template(self, monomials: Monomials) -> Template:
        """Each `level` has its coefficient pinned at 1."""
        pinned = []
        for channel, row in enumerate(monomials):
            level = self.level([factor for monomial in row for factor in monomial], channel)
            pinned += [monomial == (level,) for monomial in row]
        is_pinned = np.array(pinned)
        return Template(monomials, np.where(is_pinned, 1.0, 0.0), np.eye(len(pinned))[:, ~is_pinned])

    def judge(self, monomials: Monomials, iterations: int, hint: Hint | None = None) -> Candidate:
        known = self.judged.get(monomials)
        if known and hint is None:
            return known
        template = self.template(monomials)
        degree = max(len(monomial) for row in monomials for monomial in row)
        is_flexible = degree > 1 and not self._is_friction(template)
        handicap = _STEEPNESS_HANDICAP * max(degree - _USUAL_DEGREE, 0)
        if self._bends_a_rare_input(monomials) and not (is_flexible and self.study.flexibility_handicap):
            handicap += MISLEADING_HANDICAP
        plain = LeastSquares(template, self.limits, is_flexible, handicap)
        candidate = judge_terms(self.search, plain, iterations, self.run_length, hint)
        if known is None or candidate.rank < known.rank:
            self.judged[monomials] = candidate
        return candidate

    def _bends_a_rare_input(self, monomials: Monomials) -> bool:
        bent = {factor for row in monomials for monomial in row if len(monomial) > 1 for factor in monomial}
        return any(factor.kind == "u" and factor.channel in self.study.rare_inputs for factor in bent)

    def _is_friction(self, template: Template) -> bool:
        """Whether it is an integrator, nonlinear only in its speed. A closed loop does show such terms."""
        integrators = len(self.study.integrators)
        if not integrators or np.count_nonzero(template.known) != integrators:
            return False
        return all(Shape.FRICTION.allows(monomial) for row in template.monomials for monomial in row)


def _other_delays(structure: Structure, channel: int, steps: Sequence[int]) -> list[Structure]:
    moves = []
    for step in steps:
        for shift in (-step, step):
            delays = list(structure.delays)
            delays[channel] = max(delays[channel] + shift, 0)
            moves.append(replace(structure, delays=tuple(delays)))
    return moves


def _other_windows(structure: Structure) -> list[Structure]:
    moves = [replace(structure, y_count=max(structure.y_count + step, 0)) for step in (-1, 1)]
    moves += [replace(structure, u_count=max(structure.u_count + step, 1)) for step in (-1, 1)]
    if structure.u_count > 1:  # the same window, without its first lag
        later = tuple(delay + 1 for delay in structure.delays)
        moves.append(replace(structure, u_count=structure.u_count - 1, delays=later))
    return moves
