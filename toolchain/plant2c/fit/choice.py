"""Choosing among candidates, fitting the winner to all the rows, and checking what is then returned."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from plant2c.data.metrics import rmse
from plant2c.data.record import Floats
from plant2c.errors import CheckError
from plant2c.fit.candidate import Candidate, Choice
from plant2c.fit.folds import TrainingSet
from plant2c.fit.form import Form
from plant2c.fit.gate import Gate
from plant2c.fit.objective import Objective
from plant2c.fit.score import Errors, Validation, in_order_of_preference, preferred
from plant2c.fit.search import Search

_MOST_REFITS = 12
_MOST_BATCHES = 3

_SECOND_THOUGHTS_WORK = 3e9
"""Once there is a model to return, further candidates are refitted only within this work."""

_CLEARLY_WORSE = math.log(1.1)

_MUCH_WORSE = math.log(1.5)
"""A model may give up some accuracy on one log for the sake of the others, but not this much."""

_REAL_PART = 0.1
"""A stretch with this share of the rows counts as a log of its own. Shorter ones are only pooled."""

_SPARE_SHARE = 0.1
"""The final fit leaves out the rows that primed the folds, unless they are over this share of the record."""


def choose(search: Search, candidates: Sequence[Candidate], baseline: Choice | None) -> Choice:
    """The preferred candidate that is as good on the training logs as it promised, or else the best tried.

    `baseline` is None only in the search for it.
    """
    for batch in islice(finalists(search, candidates), _MOST_BATCHES):
        if choices := _refitted(search, batch, baseline):
            unbeaten = [choice for choice in choices if not choice.loses_to_baseline]
            return preferred(unbeaten or choices, size=lambda choice: choice.form.size)
    raise no_stable_model(candidates)


def finalists(search: Search, candidates: Sequence[Candidate]) -> Iterator[list[Candidate]]:
    """Batches of stable candidates, each judged on all the folds. The later ones are in reserve."""
    stable = [candidate for candidate in candidates if not candidate.fault]
    if len(search.training_sets) == len(search.study.folds):
        yield stable
        return
    queue = in_order_of_preference(stable, size=lambda candidate: candidate.form.size)
    while batch := list(islice(queue, search.scope.finalists)):
        yield [finalist for finalist in map(search.on_all_folds, batch) if not finalist.fault]


def no_stable_model(candidates: Sequence[Candidate]) -> CheckError:
    fault = min(candidates, key=lambda candidate: candidate.score).fault or "a free run over all the data"
    return CheckError(
        f"no stable model was found: the best of {len(candidates)} diverges in {fault}. "
        "Leave more of the structure to the search, or ask for a smaller model"
    )


def _refitted(search: Search, candidates: Sequence[Candidate], baseline: Choice | None) -> list[Choice]:
    choices: list[Choice] = []
    deadline = search.work + _SECOND_THOUGHTS_WORK
    queue = in_order_of_preference(candidates, size=lambda candidate: candidate.form.size)
    for candidate in islice(queue, _MOST_REFITS):
        if choices and search.work > deadline:
            break
        if any(not choice.loses_to_baseline and choice.score <= candidate.score for choice in choices):
            continue
        choice = _final_model(search, candidate, baseline)
        if choice is None:
            continue
        choices.append(choice)
        promised_to_win = baseline is not None and candidate.score < baseline.score
        lost_after_all = promised_to_win and choice.loses_to_baseline
        if choice.score <= candidate.score + _CLEARLY_WORSE and not lost_after_all:
            break
    return choices


def _final_model(search: Search, candidate: Candidate, baseline: Choice | None) -> Choice | None:
    """The candidate fitted to all the rows or, if that is unstable or worse, as it was scored."""
    study = search.study
    proposal = candidate.proposal
    # A log's first samples are its least reliable.
    init = study.init
    if np.count_nonzero(study.record.age < init) >= _SPARE_SHARE * len(study.record):
        init = min(init, candidate.form.memory)
    refit = proposal.refit(search, TrainingSet(study.record, init, study.ahead, None), candidate.forms)

    choice = _checked(search, candidate, refit, baseline)
    excess = _excess(search, choice, candidate)
    if excess > _CLEARLY_WORSE and proposal.gate is not Gate.OPEN:
        as_scored = _checked(search, candidate, candidate.form, baseline)
        if _excess(search, as_scored, candidate) < excess - _CLEARLY_WORSE:
            choice = as_scored
    if choice is None:
        return None
    notes = tuple(proposal.notes(search, choice.form))
    return replace(choice, form=proposal.finish(search, choice.form), notes=notes)


def _log_ratio(errors: Floats, reference: Floats, floor: Floats) -> float:
    return float(np.log((errors + floor) / (reference + floor)).mean())


def _excess(search: Search, choice: Choice | None, candidate: Candidate) -> float:
    """The logarithm of its error on its worst training log over the held-out error."""
    if choice is None:
        return math.inf
    return max(
        _log_ratio(errors, candidate.held_out.rmse, search.study.floor)
        for errors in (choice.on_logs.rmse, *choice.on_each_log.values())
    )


@dataclass(frozen=True)
class _Replay:
    """A model's run over the whole record, as `evaluate` makes it."""

    pooled: Errors
    by_stretch: dict[int, Floats]
    deviation: Floats
    """The error of the training mean, where that is largest."""

    @classmethod
    def of(cls, search: Search, form: Form, ahead: int | None) -> "_Replay":
        record = search.study.record
        init = min(form.memory, int(record.lengths.max()) - (ahead or 1))
        objective = Objective.of(record, init, ahead)
        prediction = search.simulator(form).run(record, objective.schedule)
        stretch = np.searchsorted(record.starts, objective.rows, side="right") - 1
        counts = np.bincount(stretch)
        means = np.array([signal.mean for signal in search.study.outputs])
        deviation = rmse(means, objective.measured)
        by_stretch = {}
        for number in np.flatnonzero(counts >= _REAL_PART * len(stretch)).tolist():
            measured = objective.measured[stretch == number]
            by_stretch[number] = rmse(prediction.y[stretch == number], measured)
            deviation = np.maximum(deviation, rmse(means, measured))
        return cls(Errors.of([prediction], [objective.measured]), by_stretch, deviation)

    @property
    def worst(self) -> Floats:
        return np.max([self.pooled.rmse, *self.by_stretch.values()], axis=0)


def _checked(search: Search, candidate: Candidate, form: Form, baseline: Choice | None) -> Choice | None:
    """None if it fails the gate."""
    study = search.study
    gate = candidate.proposal.gate
    free_run = _Replay.of(search, form, None)
    if gate is not Gate.OPEN and free_run.pooled.is_clamped:
        return None
    was_probed = form is candidate.form and candidate.is_probed
    if gate is Gate.PROBES and not was_probed and search.failed_probe(form):
        return None

    judged = _Replay.of(search, form, study.ahead) if study.ahead else free_run
    return Choice(
        form=form,
        validation=_claim(candidate.validation, free_run, judged),
        held_out=candidate.held_out,
        on_logs=judged.pooled,
        on_each_log=judged.by_stretch,
        score=search.score(candidate.proposal, form, candidate.held_out, judged.pooled),
        loses_to_baseline=baseline is not None and _loses(judged, baseline, study.floor),
    )


def _claim(held_out: Validation, free_run: _Replay, judged: _Replay) -> Validation:
    """No more is claimed than the returned model does on any of its training logs."""
    # An error from the training logs is set against their deviation, and not a quieter held-out part's.
    is_raised = judged.worst > (held_out.ahead_rmse or held_out.rmse)
    deviation = np.where(is_raised, np.maximum(judged.deviation, held_out.deviation), held_out.deviation)
    return Validation(
        rmse=tuple(np.maximum(held_out.rmse, free_run.worst).tolist()),
        deviation=tuple(deviation.tolist()),
        ahead_rmse=held_out.ahead_rmse and tuple(np.maximum(held_out.ahead_rmse, judged.worst).tolist()),
    )


def _loses(replay: _Replay, baseline: Choice, floor: Floats) -> bool:
    if _log_ratio(replay.pooled.rmse, baseline.on_logs.rmse, floor) > _CLEARLY_WORSE:
        return True
    return any(
        _log_ratio(errors, baseline.on_each_log[number], floor) > _MUCH_WORSE
        for number, errors in replay.by_stretch.items()
        if number in baseline.on_each_log
    )
