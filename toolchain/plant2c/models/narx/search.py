"""Choosing the lags, degree and terms of a polynomial model."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from plant2c.errors import InputError
from plant2c.fit.candidate import Candidate
from plant2c.fit.lags import Delays, LagRequest
from plant2c.fit.search import Search
from plant2c.models.narx.growth import Growth
from plant2c.models.narx.linear import (
    FULL_ITERATIONS,
    STAGE_WORK,
    LinearSearch,
    Structure,
    refuse_too_many_terms,
)
from plant2c.models.narx.proposals import Hint
from plant2c.models.narx.selection import candidate_count, selection_work
from plant2c.models.narx.structure import Basis, Library, Ranking, Shape
from plant2c.models.polynomial import MAX_TERMS, Equations, Monomial
from plant2c.progress import track

MAX_CANDIDATES = 2_000_000

_MOST_SELECTION_WORK = 600e9
"""For the library that the user asked for: about ten minutes."""

_USUAL_SELECTION_WORK = 5e9

_ORDERS = (1, 2, 3, 5, 10)
_ORDERS_AT_OTHER_DELAYS = (2, 5)
_PRODUCT_DEGREES = (2, 3)
_HIGHEST_DEGREE = 5

_TERM_COUNTS = (3, 5, 8, 12, 18, 27, 40, 60)
_ROWS_PER_TERM = 10
_TERMS_ALWAYS_TRIED = 12
_WORTH_MORE_TERMS = 0.01
_SELECTION_ITERATIONS = 6

_HIGHEST_SEED_ORDER = 6
_MOST_GROWTH_STEPS = 25
_WORTH_A_GROWTH_STEP = 0.005
_STEP_ITERATIONS = 15
_LARGEST_LISTED_LIBRARY = 100_000
_SHRUNK_LEADERS = 4

_NEARLY_EXACT = 10
"""Times the noise floor. Such a model may have fewer terms than were asked for, since no other helps."""


class TermSearch(LinearSearch):
    """A degree or a number of terms that is None is chosen."""

    def __init__(
        self, search: Search, lags: LagRequest, degree: int | None, terms: int | None, seed: int
    ) -> None:
        super().__init__(search, lags)
        self._degree = degree
        self._terms = terms
        self._rng = np.random.default_rng(seed)

    def candidates(self) -> list[Candidate]:
        self._refuse_if_too_large()
        linear = self.study.linear
        if self.lags == self.study.lags and linear.is_as_asked:
            self.judged = {leader.form.monomials: leader for leader in linear.leaders}
            order = linear.order
            delays = linear.dead_times[0]
        else:
            within_lags = self.best_linear()
            order = within_lags.y_count
            delays = within_lags.delays

        best = self.scan(list(self._grid(delays)), "Selecting terms")
        best = self.descend(best, steps=(1,), rounds=2, task="Adjusting lags")
        if self._degree is None and best.shape is Shape.PRODUCTS and best.degree == _PRODUCT_DEGREES[-1]:
            higher = range(best.degree + 1, _HIGHEST_DEGREE + 1)
            self.scan([replace(best, degree=degree) for degree in higher], "Higher degrees")
        self._grow(best, order)
        if self._terms is None:
            self._shrink()
        return [candidate for candidate in self.judged.values() if self.is_as_asked(candidate)]

    @property
    def stage_work(self) -> float:
        ranks = (candidate.rank for candidate in self.judged.values())
        linear = self.study.linear.leaders[0].rank
        return self.search.allowance(STAGE_WORK, gain=math.exp(linear - min(ranks, default=linear)))

    def is_as_asked(self, candidate: Candidate) -> bool:
        if self._terms is None:
            return True
        most = max(len(row) - 1 for row in candidate.form.terms)
        if (candidate.held_out.rmse < _NEARLY_EXACT * self.study.floor).all():
            return most <= self._terms
        return most == self._terms

    def _refuse_if_too_large(self) -> None:
        rows = len(self.study.sample)
        outputs = len(self.study.outputs)
        regressors = len(self.lags.smallest.regressors)
        fewest_terms = regressors if self._degree in (None, 1) else min(regressors, _TERM_COUNTS[0])
        refuse_too_many_terms(self._terms or fewest_terms, outputs)
        candidates = candidate_count(regressors, self._degree or 1)
        work = selection_work(min(candidates, MAX_CANDIDATES), rows, self._terms or _TERM_COUNTS[-1])
        if candidates > MAX_CANDIDATES or outputs * work > _MOST_SELECTION_WORK:
            raise InputError(
                f"this search is too large: {regressors} lagged signals at degree {self._degree} make "
                f"{candidates:,} candidate terms, over {rows:,} rows. "
                "Use fewer lags, fewer terms or a lower degree"
            )

    def _grid(self, linear_delays: Delays) -> Iterator[Structure]:
        """Small structures first, in case the work runs out."""
        of_one_signal = [(Basis.CENTRED, Shape.POWERS), (Basis.INCREMENTS, Shape.POWERS)]
        if self.study.integrators:
            of_one_signal.insert(0, (Basis.INCREMENTS, Shape.FRICTION))
        for order in _ORDERS:
            # A linear model that fits badly can be far out on the dead time.
            others = self.first_delays if order in _ORDERS_AT_OTHER_DELAYS else []
            for delays in dict.fromkeys([linear_delays, *others]):
                for basis, shape in of_one_signal:
                    yield Structure(order, order + 1, delays, basis, self._degree or _HIGHEST_DEGREE, shape)
                for degree in [self._degree] if self._degree else _PRODUCT_DEGREES:
                    for basis in Basis if delays == linear_delays else [Basis.CENTRED]:
                        yield Structure(order, order + 1, delays, basis, degree, Shape.PRODUCTS)

    def models_from(self, library: Library, structure: Structure) -> Iterator[Candidate]:
        """With more and more of its terms, in the order of their one-step gains."""
        if structure.shape is None:
            yield from super().models_from(library, structure)
            return
        data = self.search.training_sets[0]
        rows = len(data.objective.measured)
        outputs = len(self.study.outputs)
        counts = self._term_counts(rows)
        if not counts or not self._can_afford(library, rows, counts[-1]):
            return
        records = [data.record]
        if self.study.cross_folds:
            # A short record cannot spare a quarter: what happens only there may be what shows a term.
            records.append(self.study.sample)
        for record in records:
            rankings = [
                Ranking(library, record, channel, data.init, counts[-1], self.level(library.factors, channel))
                for channel in range(outputs)
            ]
            lowest = math.inf
            setbacks = 0
            for count in counts:
                monomials = tuple(ranking.best(count) for ranking in rankings)
                candidate = self.judge(monomials, FULL_ITERATIONS if self._terms else _SELECTION_ITERATIONS)
                yield candidate
                setbacks = 0 if candidate.rank < lowest - _WORTH_MORE_TERMS else setbacks + 1
                lowest = min(lowest, candidate.rank)
                if setbacks >= 2 and count >= _TERMS_ALWAYS_TRIED:
                    break
            self.search.work += outputs * selection_work(library.size, rows, count)

    def _term_counts(self, rows: int) -> list[int]:
        if self._terms:
            return [self._terms]
        first, *others = _TERM_COUNTS
        counts = [first, *(count for count in others if _ROWS_PER_TERM * count <= rows)]
        return [count for count in counts if (count + 1) * len(self.study.outputs) <= MAX_TERMS]

    def _can_afford(self, library: Library, rows: int, terms: int) -> bool:
        if not (self._terms or 1) <= library.size <= MAX_CANDIDATES:
            return False
        has_products = any(best and shape is Shape.PRODUCTS for (_, shape), best in self._best.items())
        allowance = min(_USUAL_SELECTION_WORK, self.stage_work)
        if self._degree and not has_products:
            allowance = _MOST_SELECTION_WORK
        if self._terms:  # one count is judged, and not many
            allowance *= 2
        return len(self.study.outputs) * selection_work(library.size, rows, terms) <= allowance

    def _growth(self) -> Growth:
        data = self.search.training_sets[0]
        objective = data.in_runs_of(self.run_length) if self.run_length else data.objective
        return Growth(self.search, objective, self.template, self.limits)

    def _grow(self, best: Structure, linear_order: int) -> None:
        """Improve the best model, and build others up from small linear ones, by simulation error."""
        starts: dict[Library, Candidate | None] = {}
        if library := self.library(best):
            starts[library] = self._best.get((library, best.shape))
        orders = [] if self._terms else [1, 2, 3, min(linear_order, _HIGHEST_SEED_ORDER)]
        for order in dict.fromkeys(orders):
            for basis in (Basis.CENTRED, Basis.INCREMENTS):
                structure = Structure(
                    order, order + 1, best.delays, basis, self._degree or _PRODUCT_DEGREES[-1]
                )
                if library := self.library(structure):
                    starts.setdefault(library, next(self.models_from(library, structure), None))

        deadline = self.search.work + self.stage_work
        growth = self._growth()
        for library, start in track(list(starts.items()), "Growing terms"):
            if start and not self.has_exact() and self.search.work < deadline:
                steps = growth.growing(start.form, self._pools(library, growth.pool_size), self._terms)
                steps = islice(steps, _MOST_GROWTH_STEPS)
                self._follow(steps, start, deadline, patience=4, margin=-_WORTH_A_GROWTH_STEP)

    def _shrink(self) -> None:
        """Give each leader the chance to be as good with fewer terms."""
        deadline = self.search.work + self.stage_work / 2
        growth = self._growth()
        leaders = sorted(self.judged.values(), key=lambda candidate: candidate.rank)[:_SHRUNK_LEADERS]
        for start in track(leaders, "Dropping terms"):
            if self.search.work < deadline:
                steps = growth.shrinking(start.form)
                self._follow(steps, start, deadline, patience=2, margin=start.held_out.tie)

    def _follow(
        self, steps: Iterator[Equations], start: Candidate, deadline: float, patience: int, margin: float
    ) -> None:
        """Judge each step, until `patience` in a row rank above the best so far plus `margin`."""
        last = start
        lowest = start.rank
        setbacks = 0
        for equations in steps:
            last = self.judge(equations.monomials, _STEP_ITERATIONS, Hint(equations, last))
            setbacks = 0 if last.rank < lowest + margin else setbacks + 1
            lowest = min(lowest, last.rank)
            if setbacks == patience or self.search.work > deadline:
                return

    def _pools(self, library: Library, size: int) -> Iterator[list[list[Monomial]]]:
        """Candidates for each output: all of them, or else the powers and a random share of the products."""
        powers = library.powers(self._degree or _HIGHEST_DEGREE)
        products = [] if library.size > _LARGEST_LISTED_LIBRARY else library.products()
        kept = powers[: size // 2 if products else size]
        levels = [self.level(library.factors, channel) for channel in range(len(self.study.outputs))]
        while True:
            drawn = self._rng.permutation(len(products))[: size - len(kept)]
            pool = kept + [products[index] for index in drawn]
            yield [[monomial for monomial in pool if level not in monomial] for level in levels]
