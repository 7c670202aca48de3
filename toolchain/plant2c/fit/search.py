"""Judging a family's proposals on a study's folds."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from plant2c.data.metrics import rmse
from plant2c.data.record import Record
from plant2c.fit.candidate import AnyForm, Candidate, Proposal
from plant2c.fit.folds import QUARTERS, TrainingSet
from plant2c.fit.form import Form
from plant2c.fit.gate import PROBES, Gate, failed_probe
from plant2c.fit.objective import Objective, Regulariser, refine
from plant2c.fit.score import Errors, Validation, score
from plant2c.fit.study import SEARCH_ROWS, Study
from plant2c.graph.simulate import Simulator


@dataclass(frozen=True)
class Scope:
    """How much a family can afford. The held-out rows are the same for all, whatever their scopes."""

    rows: int = SEARCH_ROWS
    """A fold is trained on at most three quarters of this many rows."""
    screens: bool = False
    """Proposals are compared on the first fold alone, and only the finalists are judged on all."""
    finalists: int = 1
    probed_rows: int = SEARCH_ROWS
    refinement_work: float = 60e9
    """The most that one refinement may take, in the units of `Search.work`."""


class Search:
    """One family's work on one study. The family calls `judge` with each of its proposals."""

    def __init__(self, study: Study, scope: Scope = Scope()) -> None:
        self.study = study
        self.scope = scope
        self.work = 0.0
        """Spent so far, in units of about a nanosecond. A family adds what it spends by itself."""
        self._objectives: dict[Hashable, Objective] = {}
        self._last_simulator: tuple[Hashable, Simulator] | None = None

    @property
    def training_sets(self) -> list[TrainingSet]:
        """Those that `judge` fits a proposal to."""
        return self._all_sets[:1] if self.scope.screens else self._all_sets

    @cached_property
    def _all_sets(self) -> list[TrainingSet]:
        return [self._training_set(number) for number in range(len(self.study.folds))]

    @cached_property
    def _probed_record(self) -> Record:
        rows = self.scope.probed_rows + QUARTERS * self.study.memory
        return self.study.record.thinned(min(self.scope.rows, rows))

    def _training_set(self, number: int) -> TrainingSet:
        study = self.study
        record = study.folds[number].training
        if len(study.sample) > self.scope.rows:
            record = record.thinned(self.scope.rows * (QUARTERS - 1) // QUARTERS, pieces=QUARTERS - 1)
        return TrainingSet(record, study.init, study.ahead, number)

    def simulator(self, form: Form) -> Simulator:
        """It is good until the next call."""
        skeleton = form.skeleton
        if skeleton is not None and self._last_simulator and self._last_simulator[0] == skeleton:
            simulator = self._last_simulator[1]
            simulator.parameters = form.parameters
            return simulator
        simulator = Simulator(form.graph(*self.study.signals))
        self._last_simulator = (skeleton, simulator)
        return simulator

    def refine(
        self, form: AnyForm, objective: Objective, iterations: int, regulariser: Regulariser
    ) -> AnyForm:
        """The form after at most so many iterations of Levenberg-Marquardt on its simulation error."""
        simulator = self.simulator(form)
        work = objective.iteration_work(len(simulator.parameters))
        affordable = min(iterations, int(self.scope.refinement_work / work))
        self.work += work * (1 + refine(simulator, objective, affordable, regulariser))
        return form.with_parameters(simulator.parameters)

    def judge(self, proposal: Proposal[Any], parent: Candidate | None = None) -> Candidate:
        """Fit, score and probe it. On each fold it may start from the form that `parent` has there."""
        return self.best_of([self.assess(proposal, parent)])

    def assess(self, proposal: Proposal[Any], parent: Candidate | None = None) -> Candidate:
        """Like `judge`, but the probes are left to `best_of`, which spares the losers."""
        forms = tuple(self._fitted(proposal, parent, data) for data in self.training_sets)
        return self._scored(proposal, parent, forms)

    def best_of(self, candidates: Iterable[Candidate]) -> Candidate:
        """The best that passes the gate or, if none does, the best with its fault."""
        faulty = []
        for candidate in sorted(candidates, key=lambda candidate: candidate.score):
            probed = self._probed(candidate)
            if not probed.fault:
                return probed
            faulty.append(probed)
        return faulty[0]

    def on_all_folds(self, candidate: Candidate) -> Candidate:
        """A candidate that was screened on the first fold, judged on the others too."""
        if len(candidate.forms) == len(self._all_sets):
            return candidate
        forms = tuple(self._form_of(candidate, data) for data in self._all_sets)
        scored = self._scored(candidate.proposal, candidate.parent, forms)
        return replace(scored, fault=candidate.fault or scored.fault, is_probed=candidate.is_probed)

    def score(self, proposal: Proposal[Any], form: Form, held_out: Errors, trained: Errors) -> float:
        value = score(held_out, trained, self.study.floor, proposal.free_parameters(form)) + proposal.handicap
        return value + self.study.flexibility_handicap if proposal.is_flexible else value

    def failed_probe(self, form: Form) -> str | None:
        simulator = self.simulator(form)
        self.work += PROBES * len(self._probed_record) * (20 + 2 * len(simulator.parameters))
        return failed_probe(simulator, self._probed_record)

    def _fitted(self, proposal: Proposal[Any], parent: Candidate | None, data: TrainingSet) -> Form:
        # A start comes from the same fold, so no fold starts from a model that has seen its held-out rows.
        return proposal.fit(self, data, self._form_of(parent, data) if parent else None)

    def _form_of(self, candidate: Candidate, data: TrainingSet) -> Form:
        assert data.fold is not None
        if data.fold < len(candidate.forms):
            return candidate.forms[data.fold]
        return self._fitted(candidate.proposal, candidate.parent, data)

    def _probed(self, candidate: Candidate) -> Candidate:
        if candidate.is_probed or candidate.fault or candidate.proposal.gate is not Gate.PROBES:
            return candidate
        return replace(candidate, fault=self.failed_probe(candidate.form), is_probed=True)

    def _scored(self, proposal: Proposal[Any], parent: Candidate | None, forms: Sequence[Form]) -> Candidate:
        ahead = self.study.ahead
        objectives = [self._objectives_for(fold, form.memory) for fold, form in enumerate(forms)]
        predictions = []
        for form, row in zip(forms, objectives, strict=True):
            simulator = self.simulator(form)
            predictions.append([simulator.run(objective.record, objective.schedule) for objective in row])
        errors = [
            Errors.of(runs, [objective.measured for objective in column])
            for runs, column in zip(
                zip(*predictions, strict=True), zip(*objectives, strict=True), strict=True
            )
        ]
        trained = errors[0]
        held_out = errors[1]
        free_run = errors[-1]

        means = np.array([signal.mean for signal in self.study.outputs])
        deviation = rmse(means, np.vstack([row[-1].measured for row in objectives]))
        validation = Validation(
            rmse=tuple(free_run.rmse.tolist()),
            deviation=tuple(deviation.tolist()),
            ahead_rmse=tuple(held_out.rmse.tolist()) if ahead else None,
        )
        fault = None
        if proposal.gate is Gate.PROBES and (held_out.is_clamped or free_run.is_clamped):
            fault = "a free run over held-out data"
        value = self.score(proposal, forms[0], held_out, trained)
        return Candidate(proposal, parent, tuple(forms), held_out, validation, value, fault)

    def _objectives_for(self, fold: int, memory: int) -> list[Objective]:
        """The training rows; the held-out rows; and, if those are at a horizon, the same in free run."""
        study = self.study
        data = self._all_sets[fold]
        trained = data.objective
        if study.priming(memory) > data.init:
            trained = Objective.of(data.record, study.priming(memory), study.ahead)
        objectives = [trained]
        for ahead in dict.fromkeys([study.ahead, None]):
            key = (fold, memory, ahead)
            if key not in self._objectives:
                self._objectives[key] = study.held_out(study.folds[fold], memory, ahead)
            objectives.append(self._objectives[key])
        return objectives
