"""Choosing lags and rules on held-out data, for any way of making rules."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from plant2c.data.record import Record
from plant2c.data.signals import describe
from plant2c.errors import CheckError, InputError
from plant2c.graph.simulate import Simulator
from plant2c.learning.program import MAX_TERMS
from plant2c.models.holdout import Assessment, Goal, assess, near_ties_first, priming, split
from plant2c.models.lags import LagRequest, Lags
from plant2c.models.refine import Objective, iteration_work, refine
from plant2c.models.rules import consequents
from plant2c.models.rules.form import Rules
from plant2c.models.stability import failed_probe, is_stable
from plant2c.progress import track

MOST_PARAMETERS = 2500

_SEARCH_ROWS = 1 << 13
_SHORT_RECORD = 2000
_SEARCH_WORK = 12e9
_REFINEMENT_WORK = 10e9
_AGREEMENTS = (1e-7, 1e-4, 1e-2, 1.0)

Maker = Callable[[Lags, Any, Objective], Rules]
"""Rules from lags, a level of detail, and the samples to learn from."""


@dataclass(frozen=True)
class Plan:
    make: Maker
    orders: Sequence[int]
    levels: Sequence[Hashable]
    """The usual one first."""
    capacity: int
    keeps_consequents: bool = False
    """Whether the maker's own consequents stand, rather than being fitted again all at once."""
    robust: bool = False


@dataclass(frozen=True)
class Candidate(Assessment):
    lags: Lags
    level: Hashable
    form: Rules
    """As fitted without the last quarter of the record."""
    agreement: float
    is_refined: bool

    @property
    def rank(self) -> float:
        return self.score + bool(self.fault)


def refuse_if_too_large(lags: Lags, rules: int) -> None:
    terms = 1 + sum(map(len, (*lags.y, *lags.u)))
    if not 1 < terms <= MAX_TERMS or rules * terms * len(lags.y) > MOST_PARAMETERS:
        raise InputError(
            f"{rules} rules of {terms} terms for {len(lags.y)} outputs are "
            f"{rules * terms * len(lags.y):,} parameters. "
            f"The limits are 2 to {MAX_TERMS} terms and {MOST_PARAMETERS:,} parameters: "
            "change the lags or the rules"
        )


class RuleSearch:
    def __init__(self, record: Record, request: LagRequest, ahead: int | None, plan: Plan) -> None:
        self._record, self._request, self._goal, self._plan = record, request, Goal(ahead), plan
        self._signals, self._sample = describe(record), record.thinned(_SEARCH_ROWS)
        self._judged: dict[tuple[Lags, Hashable], Candidate] = {}
        self._work = 0.0

    def run(self, dead_times: Sequence[tuple[int, ...]]) -> tuple[Rules, Candidate]:
        plan, outputs = self._plan, len(self._signals[1])
        orders = [order for order in plan.orders if 8 * order <= self._sample.lengths.max()] or [1]
        choices = list(
            dict.fromkeys(
                self._request.fill(order, order, delays) for order in orders for delays in dead_times
            )
        )
        sizes = [plan.capacity * outputs * (1 + sum(map(len, (*lags.y, *lags.u)))) for lags in choices]
        choices = [
            lags
            for lags, size in zip(choices, sizes, strict=True)
            if size <= max(MOST_PARAMETERS, min(sizes))
        ]
        self._init = priming(self._record, max(lags.memory for lags in choices))
        self._folds = split(self._sample, self._init, self._goal, _SHORT_RECORD * outputs)

        for lags in track(choices, "Lags"):
            if self._work < _SEARCH_WORK:
                self._judge(lags, plan.levels[0])
        best, self._work = min(self._judged.values(), key=lambda candidate: candidate.rank), 0
        for level in track(plan.levels[1:], "Rules"):
            if self._work < _SEARCH_WORK:
                self._judge(best.lags, level)
        return self._chosen()

    def _judge(self, lags: Lags, level: Hashable) -> None:
        made = [self._plan.make(lags, level, fold.one_step) for fold in self._folds]
        found = []

        def consider(forms: Sequence[Rules], agreement: float, is_refined: bool) -> None:
            simulators = [Simulator(form.graph(*self._signals)) for form in forms]
            result = assess(simulators.__getitem__, self._folds, forms[0].coefficients[0].size)
            result = replace(result, fault=result.fault or failed_probe(simulators[0], self._sample))
            found.append(
                Candidate(
                    **vars(result),
                    lags=lags,
                    level=level,
                    form=forms[0],
                    agreement=agreement,
                    is_refined=is_refined,
                )
            )

        if self._plan.keeps_consequents:
            consider(made, 0, False)
        for agreement in () if self._plan.keeps_consequents else _AGREEMENTS:
            pairs = [
                (consequents.least_squares(form, fold.one_step, agreement, self._plan.robust), fold)
                for form, fold in zip(made, self._folds, strict=True)
            ]
            consider([form for form, _ in pairs], agreement, False)
            # Squared errors would give the outliers their say again.
            if not self._plan.robust and (
                self._goal.ahead != 1 or any(f.kind == "predicted" for f in made[0].factors)
            ):
                consider(
                    [self._refined(form, fold.fitting, fold.one_step, agreement, 12) for form, fold in pairs],
                    agreement,
                    True,
                )
            leader = min(found, key=lambda candidate: candidate.rank)
            if leader.agreement != agreement and not leader.fault:
                break
        self._judged[lags, level] = min(found, key=lambda candidate: candidate.rank)

    def _refined(
        self, form: Rules, objective: Objective, one_step: Objective, agreement: float, iterations: int
    ) -> Rules:
        simulator = Simulator(form.graph(*self._signals))
        work = iteration_work(simulator, objective)
        affordable = max(min(iterations, int(_REFINEMENT_WORK / work)), 2)
        self._work += work * refine(
            simulator, objective, affordable, restraint=consequents.restraint(form, one_step, agreement)
        )
        return form.with_parameters(simulator.parameters)

    def _chosen(self) -> tuple[Rules, Candidate]:
        """The rules stay as they were judged, and their consequents are fitted to every row."""
        plan, record = self._plan, self._record
        one_step = Objective.of(record, self._init, 1)
        for best in near_ties_first(
            self._judged.values(), lambda candidate: candidate.form.coefficients.size
        )[:4]:
            if plan.keeps_consequents:
                refitted = plan.make(best.lags, best.level, one_step)
            elif best.is_refined:
                refitted = self._refined(
                    best.form, self._goal.fitting(record, self._init), one_step, best.agreement, 30
                )
            else:
                refitted = consequents.least_squares(best.form, one_step, best.agreement, plan.robust)
            for form in (refitted, best.form):
                if is_stable(Simulator(form.graph(*self._signals)), record):
                    return form, best
        fault = (
            min(self._judged.values(), key=lambda candidate: candidate.rank).fault
            or "a free run over all the data"
        )
        raise CheckError(f"no stable model was found: the best of {len(self._judged)} diverges in {fault}")
