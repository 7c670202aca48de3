"""Searching lags and rules, for any way of placing rules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from plant2c.errors import InputError
from plant2c.fit.candidate import Candidate, Proposal
from plant2c.fit.folds import TrainingSet
from plant2c.fit.lags import LagRequest, Lags
from plant2c.fit.search import Scope, Search
from plant2c.fit.study import Study
from plant2c.learning.program import MAX_TERMS
from plant2c.models.rules import consequents
from plant2c.models.rules.form import Rules
from plant2c.progress import track

MOST_PARAMETERS = 2500

_SEARCH_ROWS = 1 << 13
_STAGE_WORK = 12e9
_REFINEMENT_WORK = 10e9
_ROWS_PER_LAG = 8
_SEARCH_ITERATIONS = 12
_FINAL_ITERATIONS = 30

_AGREEMENTS = (1e-7, 1e-4, 1e-2, 1.0)
"""Weights of the penalty that draws the rules' consequents together, each tried while the last one helped."""


@dataclass(frozen=True)
class Plan:
    make: Callable[[Lags, Any, TrainingSet], Rules]
    """Rules from lags, a level of detail, and the rows to learn from."""
    orders: Sequence[int]
    levels: Sequence[Any]
    """The usual one first."""
    capacity: int
    keeps_consequents: bool = False
    """Whether the maker's own consequents stand, rather than being fitted again all at once."""
    robust: bool = False


def scope_of(study: Study) -> Scope:
    return Scope(_SEARCH_ROWS, refinement_work=_REFINEMENT_WORK, fewest_iterations=2)


def _parameters(lags: Lags, rules: int) -> int:
    return rules * (1 + len(lags.regressors)) * len(lags.y)


def refuse_if_too_large(lags: Lags, rules: int) -> None:
    terms = 1 + len(lags.regressors)
    if not 1 < terms <= MAX_TERMS or _parameters(lags, rules) > MOST_PARAMETERS:
        raise InputError(
            f"{rules} rules of {terms} terms for {len(lags.y)} outputs are "
            f"{_parameters(lags, rules):,} parameters. "
            f"The limits are 2 to {MAX_TERMS} terms and {MOST_PARAMETERS:,} parameters: "
            "change the lags or the rules"
        )


class RuleProposal(Proposal[Rules]):
    def free_parameters(self, form: Rules) -> int:
        """One rule's. The others are drawn towards it."""
        return form.coefficients[0].size


@dataclass(eq=False)
class _Placed(RuleProposal):
    """The rules as their maker leaves them."""

    plan: Plan
    lags: Lags
    level: Any
    _made: dict[TrainingSet, Rules] = field(default_factory=dict)

    def fit(self, search: Search, data: TrainingSet, start: Rules | None) -> Rules:
        if data not in self._made:
            self._made[data] = self.plan.make(self.lags, self.level, data)
        return self._made[data]


@dataclass(eq=False)
class _LeastSquares(RuleProposal):
    """In the final model the rules stay as they were judged, and only their consequents are fitted again."""

    placed: _Placed
    agreement: float

    def fit(self, search: Search, data: TrainingSet, start: Rules | None) -> Rules:
        rules = start or self.placed.fit(search, data, None)
        return consequents.least_squares(rules, data.one_step, self.agreement, self.placed.plan.robust)


@dataclass(eq=False)
class _Refinement(RuleProposal):
    """Of its parent's consequents, on the simulation error."""

    agreement: float

    def fit(self, search: Search, data: TrainingSet, start: Rules | None) -> Rules:
        assert start
        iterations = _FINAL_ITERATIONS if data.fold is None else _SEARCH_ITERATIONS
        regulariser = consequents.regulariser(start, data.one_step, self.agreement)
        return search.refine(start, data.objective, iterations, regulariser)


def search_rules(search: Search, request: LagRequest, plan: Plan) -> list[Candidate]:
    """Lags at the usual level of detail, and then the other levels with the best lags."""
    by_lags = {}
    deadline = search.work + _STAGE_WORK
    for lags in track(_lag_choices(search.study, request, plan), "Lags"):
        if search.work < deadline:
            by_lags[lags] = _best_consequents(search, _Placed(plan, lags, plan.levels[0]))

    best_lags = min(by_lags, key=lambda lags: by_lags[lags].rank)
    candidates = list(by_lags.values())
    deadline = search.work + _STAGE_WORK
    for level in track(plan.levels[1:], "Rules"):
        if search.work < deadline:
            candidates.append(_best_consequents(search, _Placed(plan, best_lags, level)))
    return candidates


def _lag_choices(study: Study, request: LagRequest, plan: Plan) -> list[Lags]:
    orders = [order for order in plan.orders if _ROWS_PER_LAG * order <= study.sample.lengths.max()] or [1]
    choices = (request.fill(order, order, delays) for order in orders for delays in study.linear.dead_times)
    sizes = {lags: _parameters(lags, plan.capacity) for lags in choices}
    most = max(MOST_PARAMETERS, min(sizes.values()))
    return [lags for lags, size in sizes.items() if size <= most]


def _best_consequents(search: Search, placed: _Placed) -> Candidate:
    if placed.plan.keeps_consequents:
        return search.judge(placed)
    rivals: list[Candidate] = []
    for agreement in _AGREEMENTS:
        plain = search.assess(_LeastSquares(placed, agreement))
        rivals.append(plain)
        has_feedback = any(factor.kind == "predicted" for factor in plain.form.factors)
        is_optimal = search.study.ahead == 1 and not has_feedback
        # Refining robust consequents on squared errors would give the outliers their say again.
        if not is_optimal and not placed.plan.robust:
            rivals.append(search.assess(_Refinement(agreement), parent=plain))
        leader = search.best_of(rivals)
        if leader.proposal.agreement != agreement and not leader.fault:
            break
        rivals = [leader]
    return leader
