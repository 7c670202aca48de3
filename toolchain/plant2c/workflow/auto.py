"""`auto`: a race of the families, for the most accurate model whose compiled code fits."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
from threadpoolctl import threadpool_limits

from plant2c.data.record import Record
from plant2c.errors import CheckError, InputError, Plant2cError
from plant2c.fit.study import Study
from plant2c.models.base import Model
from plant2c.models.families import FAMILIES, model_named
from plant2c.models.fitted import Fitted, Leaderboard, Standing
from plant2c.models.holdout import NEAR_TIE
from plant2c.models.lags import LagRequest, whole_number
from plant2c.models.narx.linear import search_linear
from plant2c.progress import track
from plant2c.targets.cores import DEFAULT_CORE, HOST, core_named
from plant2c.verification.budget import Budget
from plant2c.workflow.destination import Destination, ExportOptions
from plant2c.workflow.entries import Entry, Result, run

EFFORTS = ("quick", "normal", "thorough")
LINEAR = "arx"

_DOUBT = math.log(4)
_PROMISING = math.log(1.25)
_CLEAR_GAIN = 0.05
_MOST_FINALS = 2


@dataclass(kw_only=True, eq=False)
class Auto(Model):
    KIND: ClassVar[str] = "auto"

    effort: str = "normal"
    target: str | None = None
    max_flash: int | None = None
    max_ram: int | None = None
    max_instructions: int | None = None
    jobs: int | None = None
    """Workers. By default, one for each processor."""
    families: Sequence[str] | None = None
    given: dict[str, Any] | None = None
    """Settings of the families, such as `y_lags`. Only those that have them all take part."""

    def fit_record(self, record: Record, target: str | None = None) -> Self:
        with tempfile.TemporaryDirectory() as nowhere:
            return self.fit_for(record, Destination.of(nowhere, ExportOptions(target=target or self.target)))

    def fit_for(self, record: Record, destination: Destination) -> Self:
        """Costs are those of this very export."""
        self.check_settings()
        if self.effort not in EFFORTS:
            raise InputError(f"unknown effort {self.effort!r}: choose from {', '.join(EFFORTS)}")
        budget, given = Budget(self.max_flash, self.max_ram, self.max_instructions), dict(self.given or {})
        if destination.core == HOST:
            if budget:
                raise InputError("costs are measured on an emulated core: give a --target for the budget")
            destination = replace(destination, core=core_named(DEFAULT_CORE))
        named = [model_named(kind) for kind in self.families or FAMILIES]
        kinds = [
            m.KIND
            for m in named
            if given.keys() <= m.get_params().keys() and (m.CAN_LEARN or not destination.options.learn)
        ]
        if not kinds:
            raise InputError(
                "no kind of model has all these settings: "
                f"{', '.join(given)}{', and learns' * destination.options.learn}"
            )
        given |= {"ahead": self.ahead, "seed": self.seed, "open_loop": self.open_loop}
        jobs = -1 if self.jobs is None else whole_number("jobs", self.jobs, 1, 4096)
        if len(kinds) == 1 and not budget:
            if self.effort != "normal":
                race = _Race(record, destination, kinds, given, budget, self.effort, jobs)
                given = race.settings_at_effort(FAMILIES[kinds[0]]) | given
            self.fitted_ = model_named(kinds[0], **given).fit_record(record, destination.core.name).fitted_
            return self
        self.fitted_ = _Race(record, destination, kinds, given, budget, self.effort, jobs).winner()
        return self


def make_model(kind: str = Auto.KIND, **settings: Any) -> Model:
    """An unfitted model of the named family. With settings of `Auto`, it is a race within that family."""
    own = {name: settings.pop(name) for name in Auto().get_params() if name in settings}
    if kind == Auto.KIND:
        return Auto(given=settings or None).set_params(**own)
    if own.keys() - {"ahead", "seed", "open_loop"}:
        return Auto(families=[model_named(kind, **settings).KIND], given=settings).set_params(**own)
    return model_named(kind, **settings, **own)


class _Race:
    def __init__(
        self,
        record: Record,
        destination: Destination,
        kinds: list[str],
        given: dict[str, Any],
        budget: Budget,
        effort: str,
        jobs: int,
    ) -> None:
        self._record, self._destination, self._kinds, self._given = record, destination, kinds, given
        self._budget, self._effort, self._jobs, self._results = budget, effort, jobs, list[Result]()
        request = LagRequest.parse(
            given.get("y_lags"), given.get("u_lags"), given.get("delay"), record.u.shape[1], record.y.shape[1]
        )
        self._study = Study(record, request, given["ahead"], search_linear)

    def winner(self) -> Fitted:
        notes = []
        try:
            self._rounds()
        except KeyboardInterrupt:
            if not any(map(self._qualifies, self._results)):
                raise
            notes.append("The search was interrupted: this is the best model so far.")
        best = self._best()
        assert best.fitted
        ranked = sorted(self._results, key=lambda result: (result.score, str(result.entry)))
        leaderboard = Leaderboard(
            self._destination.core.name, tuple(self._standing(result, best) for result in ranked)
        )
        return msgspec.structs.replace(
            best.fitted, leaderboard=leaderboard, notes=(*best.fitted.notes, *notes)
        )

    def settings_at_effort(self, family: type[Model]) -> dict[str, Any]:
        with threadpool_limits(1):
            self._study.linear  # noqa: B018
        return family.at_effort(self._effort, self._lags(family, 3))

    def _rounds(self) -> None:
        """The linear model; the favourites, with trials of the rest; the good trials; smaller models."""
        self._run([Entry(LINEAR)] * (LINEAR in self._kinds), jobs=1)
        others = [FAMILIES[kind] for kind in self._kinds if kind != LINEAR]
        if any(self._qualifies(result) and self._is_exact(result) for result in self._results):
            return
        with threadpool_limits(1):
            self._study.linear  # noqa: B018
        searched = [
            family for family in others if family.IS_FAVOURITE or self._effort == "thorough"
        ] or others[:1] * (len(others) == 1)
        entries = [
            Entry(family.KIND, family.at_effort(self._effort, self._lags(family, 3))) for family in searched
        ]
        if self._effort == "normal" or not searched:
            entries += [
                Entry(f.KIND, f.TRIAL | self._lags(f, 2), is_trial=True) for f in others if f not in searched
            ]
        self._run(entries)

        leader = min(filter(self._is_sound, self._results), key=self._rank, default=None)
        bar = (
            math.inf
            if leader is None or not searched
            else self._rank(leader) + (-_CLEAR_GAIN if leader.is_noise else _PROMISING)
        )
        trials = sorted(
            (r for r in self._results if r.entry.is_trial and self._rank(r) < bar), key=self._rank
        )
        self._run([Entry(result.entry.kind) for result in trials[:_MOST_FINALS]])

        leader = min(filter(self._is_sound, self._results), key=self._rank, default=None)
        if self._budget and not (leader and self._qualifies(leader)):
            self._run(list(self._smaller_entries()))

    def _lags(self, family: type[Model], order: int) -> dict[str, Any]:
        """A short window at the linear model's dead time, where the user's own lags leave room for one."""
        lags = {
            "y_lags": order,
            "u_lags": order + 1,
            "delay": [max(delay - 1, 0) for delay in self._study.linear.dead_times[0]],
        }
        return (
            {}
            if lags.keys() & self._given.keys()
            or "equation" in self._given
            or "y_lags" not in family().get_params()
            else lags
        )

    def _smaller_entries(self) -> Iterator[Entry]:
        for family in map(FAMILIES.__getitem__, self._kinds if "equation" not in self._given else ()):
            for settings in family.SMALLER:
                if free := {name: value for name, value in settings.items() if name not in self._given}:
                    yield Entry(family.KIND, self._lags(family, settings.get("y_lags", 2)) | free)

    def _run(self, entries: Sequence[Entry], jobs: int | None = None) -> None:
        import joblib

        calls = [
            joblib.delayed(run)(entry, self._given, self._record, self._destination) for entry in entries
        ]
        if calls:
            parallel = joblib.Parallel(
                jobs or self._jobs, return_as="generator_unordered", batch_size=1, max_nbytes=None
            )
            for result in track(parallel(calls), "Racing the families", total=len(calls)):
                self._results.append(result)
        self._results.sort(key=lambda result: str(result.entry))

    def _is_exact(self, result: Result) -> bool:
        return bool(result.score < np.log(1e-5 * self._record.y.std(axis=0)).mean())

    def _is_sound(self, result: Result) -> bool:
        return result.cost is not None

    def _qualifies(self, result: Result) -> bool:
        return result.cost is not None and not self._budget.breaches(result.cost)

    def _rank(self, result: Result) -> float:
        """Held-out data flatters a flexible model of an integrating plant, or of a step test."""
        return result.score + _DOUBT * (
            bool(self._study.flexibility_handicap) and not FAMILIES[result.entry.kind].DOUBTS_ITSELF
        )

    def _best(self) -> Result:
        if not (fitting := list(filter(self._qualifies, self._results))):
            raise self._failure()
        leader = min(fitting, key=self._rank)
        # A nonlinear model must gain more than luck would give it.
        margin = min(max(_CLEAR_GAIN, leader.evidence**-0.5), 0.35)
        linear = [r for r in fitting if r.entry.kind == LINEAR and r.score <= self._rank(leader) + margin]
        contenders, tie = linear or fitting, max(2 * NEAR_TIE, 0.2 * leader.evidence**-0.5)
        near = [r for r in contenders if self._rank(r) <= min(map(self._rank, contenders)) + tie]
        return min(near, key=lambda r: (r.cost.instructions, r.cost.flash) if r.cost else ())

    def _failure(self) -> Plant2cError:
        costs = [(result.cost, result.entry) for result in self._results if result.cost]
        if not costs:
            return next(result.fault for result in self._results if result.fault)
        cost, entry = min(
            costs, key=lambda pair: max(used / limit for _, used, limit in self._budget.lines(pair[0]))
        )
        flash, ram, instructions = cost.totals
        return CheckError(
            f"no model fits the budget on {cost.target}. "
            f"The smallest ({entry}) takes {flash:,} bytes of flash, "
            f"{ram:,} of RAM with its stack, and {instructions:,} instructions"
        )

    def _standing(self, result: Result, best: Result) -> Standing:
        errors = result.fitted and (result.fitted.validation.ahead_rmse or result.fitted.validation.rmse)
        if result.fault:
            outcome = str(result.fault).split(":")[0]
        elif result.cost is None:
            outcome = ""
        elif result is best or not self._qualifies(result):
            outcome = "; ".join(self._budget.breaches(result.cost)) or "chosen"
        else:
            outcome = "not enough better" * (result.score < best.score)
        return Standing(str(result.entry), errors or (), result.cost.totals if result.cost else None, outcome)
