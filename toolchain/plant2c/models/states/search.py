"""Searching the state-space models of one order. All of it is done on the common fold's training rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from plant2c.fit.candidate import Candidate, Proposal
from plant2c.fit.folds import TrainingSet
from plant2c.fit.lags import Delays
from plant2c.fit.search import Search
from plant2c.models.states.estimator import form_of
from plant2c.models.states.form import States
from plant2c.models.states.growth import Growth, whitened
from plant2c.models.states.system import Samples, System
from plant2c.models.states.training import samples_of, trained, with_first_states

_MOST_SEGMENTS = 32
_MOST_ROWS = 1 << 17
_FINAL_ITERATIONS = 25
_JUDGED_SURVIVORS = 2

_WORTH_A_DELAY = 0.3
"""The gain in score for which a dead time is taken. States can stand for a short one, and more freely."""


@dataclass(eq=False)
class Grown(Proposal[States]):
    """A system that has been trained on `samples`, which are the rows that it is then asked to fit."""

    system: System
    samples: Samples
    delays: Delays

    def __post_init__(self) -> None:
        self.is_flexible = len(self.system.tables) > 0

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
        fit = trained(system, samples, _FINAL_ITERATIONS)
        search.work += _FINAL_ITERATIONS * data.objective.iteration_work(system.size)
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


class OrderSearch:
    def __init__(self, search: Search, order: int, seed: Sequence[int]) -> None:
        self._search = search
        self._order = order
        self._seed = seed

    def candidates(self, delays: Sequence[Delays], tables: int, starts: int) -> list[Candidate]:
        """The linear model at the best of these dead times, and then its best with each further table."""
        growths = {each: self._growth(each) for each in delays}
        linear = {each: growth.linear() for each, growth in growths.items()}
        judged = [self._judge(growths[each], each, systems[0]) for each, systems in linear.items() if systems]
        if not judged:
            return []
        candidates = [min(judged, key=_rank_with_delay)]
        delay = candidates[0].proposal.delays
        growth = growths[delay]
        bases = linear[delay]
        for _ in range(tables):
            survivors = growth.with_table(bases, starts)[:_JUDGED_SURVIVORS]
            if not survivors:
                break
            found = [self._judge(growth, delay, system) for system in survivors]
            best = min(found, key=lambda candidate: candidate.rank)
            candidates += [*found, *self._finer_while_it_helps(growth, best)]
            bases = [best.proposal.system]
            starts = max(2 * starts // 3, 1)  # one base leaves fewer places to try
        return candidates

    def _growth(self, delays: Delays) -> Growth:
        (data,) = self._search.training_sets
        samples = samples_of(self._search.study, data.record, delays)
        return Growth(samples, self._order, np.random.default_rng(self._seed))

    def _judge(self, growth: Growth, delays: Delays, system: System) -> Candidate:
        return self._search.judge(Grown(system, growth.samples, delays))

    def _finer_while_it_helps(self, growth: Growth, coarser: Candidate) -> Iterator[Candidate]:
        while coarser.proposal.system.tables.shape[1] <= _MOST_SEGMENTS:
            found = [
                self._judge(growth, coarser.proposal.delays, system)
                for system in growth.finer(coarser.proposal.system)
            ]
            if not found or found[0].fault or found[0].score >= coarser.score:
                return
            coarser = found[0]
            yield coarser


def _rank_with_delay(candidate: Candidate) -> float:
    return candidate.rank + _WORTH_A_DELAY if any(candidate.proposal.delays) else candidate.rank
