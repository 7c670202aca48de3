"""Choosing the lags, dead times, degree and terms of a polynomial model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from plant2c.data.record import Record
from plant2c.data.signals import FEWEST_ROWS, describe
from plant2c.data.symptoms import rare_moves
from plant2c.errors import InputError
from plant2c.models import dead_time
from plant2c.models.fitted import Baseline
from plant2c.models.growth import Growth, pool_size
from plant2c.models.holdout import Goal
from plant2c.models.lags import LagRequest
from plant2c.models.least_squares import Template
from plant2c.models.polynomial import MAX_TERMS, Equations, Factor, Monomial, Monomials
from plant2c.models.selection import candidate_count, selection_work
from plant2c.models.structure import Basis, Library, Ranking, Shape, integrating_outputs, lagged_factors
from plant2c.models.trials import SEARCH_ROWS, Candidate, Trials
from plant2c.progress import track

MAX_CANDIDATES = 2_000_000
_MOST_SELECTION_WORK = 600e9
_USUAL_SELECTION_WORK = 5e9
_STAGE_WORK = 30e9

_LINEAR_ORDERS = (1, 2, 3, 4, 6, 10, 0)
_NONLINEAR_ORDERS = (1, 2, 3, 5, 10)
_LONGEST_WINDOW = 14
_TERM_COUNTS = (3, 5, 8, 12, 18, 27, 40, 60)
_HIGHEST_DEGREE = 5
_UNSTABLE = 1.0  # added to a score, so that the search leaves unstable ground without being blind on it
_DOUBT = math.log(4)
_STEEPNESS = 0.05


@dataclass(frozen=True)
class Structure:
    y_count: int
    u_count: int
    delays: tuple[int, ...]
    basis: Basis = Basis.CENTRED
    degree: int = 1
    shape: Shape | None = None
    """None is a linear model with every lag in its windows, and no selection."""


class Search:
    """Settings that are None are chosen. Every candidate is kept, for `Trials.choose`."""

    def __init__(
        self,
        record: Record,
        lags: LagRequest,
        degree: int | None,
        terms: int | None,
        ahead: int | None,
        seed: int,
    ) -> None:
        self._lags, self._degree, self._terms = lags, degree, terms
        self._rng = np.random.default_rng(seed)
        self._signals = describe(record)
        sample = record.thinned(SEARCH_ROWS)
        self._refuse_if_too_large(len(sample))

        # Lags are affordable up to a share of the stretch that a typical row lies in.
        stretch = int(np.median(np.repeat(sample.lengths, sample.lengths))) - (ahead or 0)
        no_delay = (0,) * len(lags.delays)
        estimate = dead_time.estimate_dead_times(sample) if None in lags.delays else no_delay
        self._first_delays = list(dict.fromkeys([no_delay, estimate]))
        window = max(1, min(_LONGEST_WINDOW, stretch // 4, (len(sample) - FEWEST_ROWS) // 2))
        self._is_step_test = bool(rare_moves(sample))
        order = max(
            1, min(window, 8, len(sample) // (10 * (len(lags.y) + len(lags.u))), 200 // len(lags.y) ** 2)
        )
        self._integrators = integrating_outputs(sample, lags.fill(order, order + 1, estimate), self._signals)
        goal = Goal(ahead, longest_run=max(len(sample) // 32, 100) if self._integrators else None)
        self.trials = Trials(record, lags.fill(window, window + 1, estimate).memory, goal)
        self._judged: dict[Monomials, Candidate] = {}
        self._best: dict[tuple[Library, Shape | None], Candidate | None] = {}
        self._linear = Structure(1, 2, estimate)

    @property
    def is_misleading(self) -> bool:
        """Whether held-out errors on this record flatter nonlinear models."""
        return bool(self._integrators) or self._is_step_test

    def linear(self) -> list[Candidate]:
        """ARX models, with every lag in their windows."""
        bases = [Basis.CENTRED, Basis.INCREMENTS] if self._integrators else [Basis.CENTRED]
        grid = [
            Structure(order, order + 1, delays, basis=basis)
            for order in _LINEAR_ORDERS
            for delays in self._first_delays
            for basis in bases
        ]
        self._linear = self._descend(
            self._scan(grid, "Linear models"), (1, 2, 4, 8), 12, "Dead time and lags"
        )
        return list(self._judged.values())

    def baseline(self) -> Baseline | None:
        """The best of the linear models, if one is stable."""
        choice = self.trials.choose(self.linear())
        return Baseline(choice[1], choice[0].validation) if choice else None

    @property
    def dead_times(self) -> list[tuple[int, ...]]:
        """After `linear`: the likely ones, best first."""
        # A linear model does not see an input that acts sooner only through a product.
        sooner = tuple(max(delay - 1, 0) for delay in self._linear.delays)
        return list(dict.fromkeys([self._linear.delays, sooner, *reversed(self._first_delays)]))[:3]

    def nonlinear(self) -> list[Candidate]:
        """After `linear`, whose dead times it starts from."""
        structures = list(self._nonlinear_grid())
        best = self._descend(self._scan(structures, "Selecting terms"), (1,), 2, "Adjusting lags")
        if self._degree is None and best.shape is Shape.PRODUCTS and best.degree == 3:
            self._scan(
                [replace(best, degree=degree) for degree in range(4, _HIGHEST_DEGREE + 1)], "Higher degrees"
            )
        self._grow(best)
        if self._terms is None:
            self._shrink()
        return [candidate for candidate in self._judged.values() if self._is_as_asked(candidate)]

    def _is_as_asked(self, candidate: Candidate) -> bool:
        if self._terms is None:
            return True
        exact = (
            candidate.held_out.errors < [1e-7 * signal.deviation for signal in self.trials.outputs]
        ).all()
        counts = [len(row) - 1 for row in candidate.template.monomials]
        return max(counts) <= self._terms and (bool(exact) or max(counts) == self._terms)

    def _refuse_if_too_large(self, rows: int) -> None:
        lags = self._lags.fill(1, 1, [0] * len(self._lags.delays))
        regressors, outputs = sum(map(len, (*lags.y, *lags.u))), len(lags.y)
        candidates = candidate_count(regressors, self._degree or 1)
        terms = self._terms or min(
            regressors, MAX_TERMS + 1 if self._degree in (None, 1) else _TERM_COUNTS[0]
        )
        if (terms + 1) * outputs > MAX_TERMS:
            raise InputError(
                f"this model would have {(terms + 1) * outputs:,} terms, and the limit is {MAX_TERMS:,}"
            )
        work = outputs * selection_work(
            min(candidates, MAX_CANDIDATES), rows, self._terms or _TERM_COUNTS[-1]
        )
        if candidates > MAX_CANDIDATES or work > _MOST_SELECTION_WORK:
            raise InputError(
                f"this search is too large: {regressors} lagged signals at degree {self._degree} make "
                f"{candidates:,} candidate terms, over {rows:,} rows. "
                "Use fewer lags, fewer terms or a lower degree"
            )

    def _nonlinear_grid(self) -> Iterator[Structure]:
        """Small structures first, in case the work runs out."""
        for order in _NONLINEAR_ORDERS:
            # A linear model that fits badly can be far out on the dead time.
            for delays in dict.fromkeys(
                [self._linear.delays, *(self._first_delays if order in (2, 5) else [])]
            ):
                simple = [(Basis.INCREMENTS, Shape.FRICTION)] if self._integrators else []
                for basis, shape in [
                    *simple,
                    (Basis.CENTRED, Shape.POWERS),
                    (Basis.INCREMENTS, Shape.POWERS),
                ]:
                    yield Structure(order, order + 1, delays, basis, self._degree or _HIGHEST_DEGREE, shape)
                for degree in (2, 3) if self._degree is None else (self._degree,):
                    bases = Basis if delays == self._linear.delays else [Basis.CENTRED]
                    yield from (
                        Structure(order, order + 1, delays, basis, degree, Shape.PRODUCTS) for basis in bases
                    )

    def _scan(self, structures: Sequence[Structure], task: str) -> Structure:
        """The best of these, or of as many as the work allows."""
        deadline, scores = self.trials.work + _STAGE_WORK, {}
        for structure in track(structures, task):
            scores[structure] = self._explore(structure)
            if min(scores.values()) < math.inf and (self.trials.work > deadline or self._is_exact()):
                break
        return min(scores, key=scores.__getitem__)

    def _descend(self, structure: Structure, steps: Sequence[int], rounds: int, task: str) -> Structure:
        """Move one dead time or one lag count at a time, while that helps."""
        deadline = self.trials.work + _STAGE_WORK / 2
        for _ in track(range(rounds), task):
            start = structure
            for channel in range(len(start.delays)):
                before, delay, after = (
                    structure.delays[:channel],
                    structure.delays[channel],
                    structure.delays[channel + 1 :],
                )
                shifted = [max(delay + sign * step, 0) for step in steps for sign in (-1, 1)]
                moves = [replace(structure, delays=(*before, other, *after)) for other in shifted]
                structure = self._better(structure, moves, deadline)
            moves = [replace(structure, y_count=max(structure.y_count + step, 0)) for step in (-1, 1)]
            moves += [replace(structure, u_count=max(structure.u_count + step, 1)) for step in (-1, 1)]
            if structure.u_count > 1:  # the same window, without its first lag
                later = tuple(delay + 1 for delay in structure.delays)
                moves.append(replace(structure, u_count=structure.u_count - 1, delays=later))
            structure = self._better(structure, moves, deadline)
            if structure == start:
                break
        return structure

    def _better(self, structure: Structure, moves: Sequence[Structure], deadline: float) -> Structure:
        for move in moves:
            if self.trials.work < deadline and self._explore(move) < self._explore(structure) - 0.002:
                structure = move
        return structure

    def _is_exact(self) -> bool:
        deviations = np.array([signal.deviation for signal in self.trials.outputs])
        return any(
            not candidate.fault
            and (candidate.held_out.errors < 1e-8 * deviations).all()
            and self._is_as_asked(candidate)
            for candidate in self._judged.values()
        )

    def _library(self, structure: Structure) -> Library | None:
        lags = self._lags.fill(structure.y_count, structure.u_count, structure.delays)
        if lags.memory > self.trials.memory:
            return None
        factors = lagged_factors(lags, structure.basis, *self._signals)
        return Library(factors, structure.degree, structure.shape or Shape.PRODUCTS)

    def _explore(self, structure: Structure) -> float:
        """The score of the structure's best candidate."""
        library = self._library(structure)
        if library is None:
            return math.inf
        key = library, structure.shape
        if key not in self._best:
            candidates = self._selected_models(library) if structure.shape else self._full_model(library)
            self._best[key] = min(candidates, key=_rank, default=None)
        best = self._best[key]
        return _rank(best) if best else math.inf

    def _full_model(self, library: Library) -> Iterator[Candidate]:
        row, outputs = ((), *library.powers(1)), len(self.trials.outputs)
        rows = len(self.trials.folds[0].training.measured)
        if len(row) * outputs <= MAX_TERMS and len(row) * (5 if self._judged else 1) <= rows:
            yield self._judge((row,) * outputs, 20)

    def _selected_models(self, library: Library) -> Iterator[Candidate]:
        training, outputs = self.trials.folds[0].training, range(len(self.trials.outputs))
        rows = len(training.measured)
        counts = (
            [self._terms]
            if self._terms
            else [n for n in _TERM_COUNTS if n == _TERM_COUNTS[0] or 10 * n <= rows]
        )
        counts = [count for count in counts if (count + 1) * len(outputs) <= MAX_TERMS]
        work = len(outputs) * selection_work(min(library.size, MAX_CANDIDATES + 1), rows, counts[-1])
        first_of_its_kind = not any(
            best and shape is Shape.PRODUCTS for (_, shape), best in self._best.items()
        )
        allowance = _MOST_SELECTION_WORK if self._degree and first_of_its_kind else _USUAL_SELECTION_WORK
        if not (self._terms or 1) <= library.size <= MAX_CANDIDATES or work > allowance * (
            2 if self._terms else 1
        ):
            return
        # A short record cannot spare a quarter: what happens only there may be what shows a term.
        for record in [training.record, self.trials.sample][: len(self.trials.folds)]:
            rankings = [
                Ranking(
                    library,
                    record,
                    channel,
                    self.trials.init,
                    counts[-1],
                    self._level(library.factors, channel),
                )
                for channel in outputs
            ]
            best, setbacks = math.inf, 0
            for count in counts:
                candidate = self._judge(
                    tuple(ranking.best(count) for ranking in rankings), 20 if self._terms else 6
                )
                yield candidate
                setbacks = 0 if _rank(candidate) < best - 0.01 else setbacks + 1
                best = min(best, _rank(candidate))
                if setbacks >= 2 and count >= 12:
                    break
            self.trials.work += len(outputs) * selection_work(library.size, rows, count)

    def _grow(self, best: Structure) -> None:
        """Improve the best model, and build others up from small linear ones, by simulation error."""
        starts = (
            [(library, self._best.get((library, best.shape)))] if (library := self._library(best)) else []
        )
        for order in dict.fromkeys([1, 2, 3, min(self._linear.y_count, 6)] if self._terms is None else []):
            for basis in (Basis.CENTRED, Basis.INCREMENTS):
                structure = Structure(order, order + 1, best.delays, basis, self._degree or 3)
                if library := self._library(structure):
                    starts.append((library, next(self._full_model(library), None)))
        deadline = self.trials.work + _STAGE_WORK
        growth = Growth(self.trials, self._template)
        for library, start in track(list(dict(reversed(starts)).items())[::-1], "Growing terms"):
            if start and not self._is_exact() and self.trials.work < deadline:
                steps = growth.growing(start.equations, self._pools(library), self._terms)
                self._follow(islice(steps, 25), start, deadline, patience=4, margin=-0.005)

    def _shrink(self) -> None:
        """Give each leader the chance to be as good with fewer terms."""
        deadline = self.trials.work + _STAGE_WORK / 2
        growth = Growth(self.trials, self._template)
        for start in track(sorted(self._judged.values(), key=_rank)[:4], "Dropping terms"):
            if self.trials.work < deadline:
                self._follow(growth.shrinking(start.equations), start, deadline, patience=2, margin=start.tie)

    def _follow(
        self, steps: Iterator[Equations], start: Candidate, deadline: float, patience: int, margin: float
    ) -> None:
        """Judge each step, until `patience` in a row score above the best so far plus `margin`."""
        lowest, setbacks = _rank(start), 0
        for equations in steps:
            rank = _rank(self._judge(equations.monomials, 15, equations.parameters))
            setbacks = 0 if rank < lowest + margin else setbacks + 1
            lowest = min(lowest, rank)
            if setbacks == patience or self.trials.work > deadline:
                return

    def _pools(self, library: Library) -> Iterator[list[list[Monomial]]]:
        """Candidates for each output: all of them, or else the powers and a random share of the products."""
        size = pool_size(self.trials)
        powers = library.powers(self._degree or _HIGHEST_DEGREE)
        products = [] if library.size > 100_000 else library.products()
        while True:
            kept = powers[: size // 2 if products else size]
            drawn = self._rng.permutation(len(products))[: size - len(kept)]
            pool = kept + [products[index] for index in drawn]
            levels = [self._level(library.factors, channel) for channel in range(len(self.trials.outputs))]
            yield [[monomial for monomial in pool if level not in monomial] for level in levels]

    def _level(self, factors: Sequence[Factor], channel: int) -> Factor | None:
        """An integrating output's last value, if it is the only one of its values among these factors."""
        own = [factor for factor in factors if factor.kind == "y" and factor.channel == channel]
        return own[0] if channel in self._integrators and len(own) == 1 and own[0].lag == 1 else None

    def _template(self, monomials: Monomials) -> Template:
        pinned = []
        for channel, row in enumerate(monomials):
            level = self._level([factor for monomial in row for factor in monomial], channel)
            pinned += [monomial == (level,) for monomial in row]
        known = np.array(pinned, dtype=float)
        return Template(monomials, known, np.eye(len(known))[:, known == 0])

    def _judge(self, monomials: Monomials, iterations: int, start: np.ndarray | None = None) -> Candidate:
        known = self._judged.get(monomials)
        if known and start is None:
            return known
        candidate = self.trials.judge(self._template(monomials), iterations, start)
        terms = [monomial for row in monomials for monomial in row]
        if self._integrators and any(len(monomial) > 1 for monomial in terms):
            # Such a plant is logged in closed loop, where the input and the level follow the motion.
            # Nonlinear terms in those then fit held-out data well, and any other input badly.
            plain = candidate.template.known.sum() == len(self._integrators) and all(
                map(Shape.FRICTION.allows, terms)
            )
            candidate = replace(candidate, score=candidate.score + (0 if plain else _DOUBT))
        elif self._is_step_test and any(len(monomial) > 1 for monomial in terms):
            # So few moves cannot show whether a nonlinear term holds for any others.
            candidate = replace(candidate, score=candidate.score + _DOUBT)
        # A high power may fit a little better, and runs away sooner beyond the data.
        candidate = replace(
            candidate, score=candidate.score + _STEEPNESS * max(0, *(len(monomial) - 3 for monomial in terms))
        )
        self._judged[monomials] = min(filter(None, (known, candidate)), key=_rank)
        return candidate


def _rank(candidate: Candidate) -> float:
    return candidate.score + (_UNSTABLE if candidate.fault else 0)
