"""Searching the state-space models of one order. All of it is done on the common fold's training rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from plant2c.fit.candidate import Candidate, Proposal
from plant2c.fit.folds import TrainingSet
from plant2c.fit.lags import Delays
from plant2c.fit.search import Search
from plant2c.models.states.estimator import form_of
from plant2c.models.states.form import States
from plant2c.models.states.growth import Growth, whitened
from plant2c.models.states.system import Samples, System
from plant2c.models.states.training import Shrinkage, iteration_work, samples_of, trained, with_first_states

_MOST_SEGMENTS = 32
_MOST_ROWS = 1 << 17
_FINAL_ITERATIONS = 25
_JUDGED_SURVIVORS = 2

_UNITS = 6

_TABLE_HANDICAP = 0.05
"""Beyond its data a table goes on straight, where a plant's curve and a polynomial go on bending."""

_GAIN_WORK = 20e6
"""Choosing a candidate's observer gain."""
_FINAL_GAIN_WORK = 150e6


@dataclass(eq=False)
class Grown(Proposal[States]):
    """A system that has been trained on `samples`, which are the rows that it is then asked to fit."""

    system: System
    samples: Samples
    delays: Delays
    shrinkage: Shrinkage | None

    def __post_init__(self) -> None:
        self.is_flexible = len(self.system.tables) > 0
        self.handicap = _TABLE_HANDICAP if self.is_flexible else 0.0

    def fit(self, search: Search, data: TrainingSet, start: States | None) -> States:
        assert search.training_sets == [data] and data.fold
        record = data.fold.training.thinned(search.scope.rows)
        system = whitened(self.system, self.samples)
        return form_of(system, self.samples, self.delays, search.study, record, is_final=False)

    def refit(self, search: Search, data: TrainingSet, judged: States) -> States:
        samples = samples_of(search.study, data.record.thinned(_MOST_ROWS), self.delays)
        system = self.system
        if [rows.start for rows in samples.stretches] != [rows.start for rows in self.samples.stretches]:
            system = with_first_states(system, samples)
        shrinkage = self.shrinkage
        if shrinkage:
            shrinkage = replace(shrinkage, towards=replace(shrinkage.towards, starts=system.starts))
        fit = trained(system, samples, _FINAL_ITERATIONS, shrinkage)
        search.work += fit.iterations * iteration_work(system, samples) + _FINAL_GAIN_WORK
        if fit.cost == math.inf:
            return judged
        record = data.record.thinned(search.scope.rows)
        return form_of(
            whitened(fit.system, samples), samples, self.delays, search.study, record, is_final=True
        )

    def free_parameters(self, form: States) -> int:
        """Those of its linear block in a canonical form. The tables are regularised."""
        inputs = len(form.inputs)
        outputs = len(form.outputs)
        return self.system.order * (inputs + outputs) + outputs * (inputs + 1)


class Lineage:
    """The models that grow from the best linear system of one order and one set of dead times."""

    def __init__(
        self, search: Search, order: int, delays: Delays, seed: Sequence[int], random_starts: int
    ) -> None:
        (data,) = search.training_sets
        self._search = search
        self.order = order
        self.delays = delays
        self._growth = Growth(
            samples_of(search.study, data.record, delays), order, np.random.default_rng(seed)
        )
        self._linear = self._growth.linear(random_starts)
        self.candidates: list[Candidate] = []
        self.linear_rank = self._judge(self._linear[0]).rank if self._linear else math.inf

    @property
    def rank(self) -> float:
        return min((candidate.rank for candidate in self.candidates), default=math.inf)

    def add_units(self) -> None:
        """Let go of the linear system step by step, until that has twice failed to help."""
        if not self._linear:
            return
        lowest = self.linear_rank
        setbacks = -1  # the first step hardly differs from the linear system
        for system, shrinkage in self._growth.with_units(self._linear[0], _UNITS):
            rank = self._judge(system, shrinkage).rank
            setbacks = 0 if rank < lowest else setbacks + 1
            lowest = min(lowest, rank)
            if setbacks == 2:
                return

    def add_tables(self, tables: int, starts: int) -> None:
        bases = self._linear
        for _ in range(tables):
            survivors = self._growth.with_table(bases, starts)[:_JUDGED_SURVIVORS] if bases else []
            if not survivors:
                return
            best = min(map(self._judge, survivors), key=lambda candidate: candidate.rank)
            self._refine_while_it_helps(best)
            bases = [best.proposal.system]
            starts = max(2 * starts // 3, 1)  # one base leaves fewer places to try

    def _judge(self, system: System, shrinkage: Shrinkage | None = None) -> Candidate:
        self._search.work += self._growth.work + _GAIN_WORK
        self._growth.work = 0
        candidate = self._search.judge(Grown(system, self._growth.samples, self.delays, shrinkage))
        self.candidates.append(candidate)
        return candidate

    def _refine_while_it_helps(self, coarser: Candidate) -> None:
        while coarser.proposal.system.tables.shape[1] <= _MOST_SEGMENTS:
            found = list(map(self._judge, self._growth.finer(coarser.proposal.system)))
            if not found or found[0].fault or found[0].score >= coarser.score:
                return
            coarser = found[0]
