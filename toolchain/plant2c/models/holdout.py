"""Holding training data out, to judge candidates by their simulation error on it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from plant2c.data.metrics import rmse
from plant2c.data.record import Floats, Integers, Record
from plant2c.data.symptoms import rare_moves
from plant2c.errors import InputError
from plant2c.fit.score import Validation
from plant2c.graph.ops import LIMITED
from plant2c.graph.simulate import Simulator
from plant2c.models.refine import Objective, noise_floor

_FOLDS = 4
_SHORT_RECORD = 8192  # output samples; below this one split misleads, and four are cheap
_SPELLS = 64
_FEWEST_SAMPLES = 16
_FEWEST_INDEPENDENT = 100

NEAR_TIE = 0.01


@dataclass(frozen=True)
class Goal:
    """What a fit minimises, and what it is judged by."""

    ahead: int | None = None
    """The horizon, or None for free run."""
    longest_run: int | None = None
    """Fit to runs of this length. One long run of an integrating plant is all drift, and hides the rest."""

    def judging(self, record: Record, init: int) -> Objective:
        # An n-step prediction costs n steps, so for a long horizon only some of them are made.
        return Objective.of(record, init, self.ahead, stride=-(-(self.ahead or 1) // 4))

    def fitting(self, record: Record, init: int) -> Objective:
        if self.longest_run and not self.ahead:
            firsts = range(0, len(record) - init, self.longest_run)
            record = record.part(*((first, first + init + self.longest_run) for first in firsts))
        return self.judging(record, init)


@dataclass(frozen=True)
class Fold:
    fitting: Objective
    training: Objective
    """The rows of `fitting`, judged as `validation` is."""
    validation: Objective
    free_run: Objective
    """The held-out block in free run, whatever the goal."""
    one_step: Objective
    """The training rows, one step ahead."""


def priming(record: Record, memory: int) -> int:
    """How many samples set the state, and go unscored. An early step, and the rest before it, must be scored.

    While the plant rests, the first sample stands for older ones.
    """
    moves = rare_moves(record) if len(record.starts) == 1 else []
    return min(memory, max(moves[0] // 4, 1)) if moves else memory


def split(record: Record, init: int, goal: Goal, short_record: int = _SHORT_RECORD) -> list[Fold]:
    """Hold out the last quarter; in a short record, each quarter in turn, the last one first.

    The `init` samples before a held-out block set the state.
    """
    lead = init + (goal.ahead or 1) - 1
    usable = np.flatnonzero(record.age >= lead)
    if len(usable) < _FEWEST_SAMPLES:
        raise InputError(
            f"too few samples: {len(usable)} are left once each unbroken stretch has given {lead} to the lags"
            f"{' and the horizon' if goal.ahead else ''}, and at least {_FEWEST_SAMPLES} are needed "
            f"(the longest stretch has {record.lengths.max()} rows)"
            + ". If a signal is logged less often than the others, resample with --sample-time"
            * (len(record.starts) > len(record) / 2)
        )
    count = _FOLDS if record.y.size < short_record else 1
    if rare_moves(record):
        return _interleaved(record, usable, init, goal, count)
    folds = []
    for block in np.array_split(usable, _FOLDS)[::-1][:count]:
        start, stop = int(block[0]), int(block[-1]) + 1
        # The rows after the block take their history from it, but none of its outputs is a target.
        training = record.part((0, start), (stop - lead, len(record)))
        validation = record.part((start - lead, stop))
        judged = goal.judging(training, init), goal.judging(validation, init)
        others = Objective.of(validation, init), Objective.of(training, init, 1)
        folds.append(Fold(goal.fitting(training, init), *judged, *others))
    return folds


def _interleaved(record: Record, usable: Integers, init: int, goal: Goal, count: int) -> list[Fold]:
    """Without a quarter of a step test, the rest may show nothing.

    So run all of it, and hold out short spells.
    """
    turn = np.zeros(len(record), dtype=int)
    turn[usable] = np.arange(len(usable)) // max(len(usable) // _SPELLS, 1) % _FOLDS
    turn[: rare_moves(record)[0] + 2] = -1  # the few samples of rest may be all that fixes the gain
    judged, free, one_step = (
        goal.judging(record, init),
        Objective.of(record, init),
        Objective.of(record, init, 1),
    )
    folds = []
    for held in (turn == fold for fold in range(_FOLDS - count, _FOLDS)):
        training = judged.only(~held)
        folds.append(Fold(training, training, judged.only(held), free.only(held), one_step.only(~held)))
    return folds


@dataclass(frozen=True)
class HeldOut:
    errors: Floats
    """Each output's RMSE."""
    diverged: bool
    independent_samples: float
    """How much evidence the errors are: slow residuals say the same thing many times over."""

    @classmethod
    def measure(
        cls, fitted_without: Callable[[int], Simulator], objectives: Sequence[Objective]
    ) -> "HeldOut":
        """Pool the errors on each fold's block, of the model that was fitted without it."""
        predictions = [
            fitted_without(fold).run(objective.record, objective.schedule)
            for fold, objective in enumerate(objectives)
        ]
        predicted = np.vstack([prediction.y for prediction in predictions])
        measured = np.vstack([objective.measured for objective in objectives])
        residuals = measured - predicted
        correlation = (residuals[1:] * residuals[:-1]).sum(axis=0) / (
            np.square(residuals).sum(axis=0) + 1e-300
        )
        persistence = float(np.clip(correlation.mean(), 0, 1))
        return cls(
            rmse(predicted, measured),
            diverged=any((prediction.status & LIMITED).any() for prediction in predictions),
            independent_samples=len(residuals) * (1 - persistence) / (1 + persistence),
        )


@dataclass(frozen=True)
class Assessment:
    held_out: HeldOut
    """At the goal's horizon."""
    validation: Validation
    score: float
    """The mean logarithm of the held-out errors, plus a charge for each parameter. Lower is better."""
    fault: str | None
    """Why the model must not be returned."""

    @property
    def tie(self) -> float:
        """Scores within this of its own are as good, as far as the evidence goes."""
        return max(NEAR_TIE, 0.2 / math.sqrt(max(self.held_out.independent_samples, 1)))


Judged = TypeVar("Judged", bound=Assessment)


def near_ties_first(candidates: Iterable[Judged], size: Callable[[Judged], int]) -> list[Judged]:
    """Those without a fault: the smallest that nearly ties with the best, then the rest by score."""
    sound = sorted(
        (candidate for candidate in candidates if not candidate.fault), key=lambda candidate: candidate.score
    )
    return sorted(sound, key=lambda c: size(c) if c.score <= sound[0].score + sound[0].tie else math.inf)


def assess(fitted_without: Callable[[int], Simulator], folds: Sequence[Fold], parameters: int) -> Assessment:
    """`parameters` counts those that no penalty restrains."""
    held_out = free_run = HeldOut.measure(fitted_without, [fold.validation for fold in folds])
    if ahead := folds[0].validation.schedule.ahead:
        free_run = HeldOut.measure(fitted_without, [fold.free_run for fold in folds])
    trained = HeldOut.measure(fitted_without, [fold.training for fold in folds]).errors
    # Doing better on held-out data than on training data is largely luck: it counts half.
    errors = np.sqrt(held_out.errors * np.maximum(held_out.errors, trained))
    # The best of hundreds of candidates is partly the luckiest, and more so the more it can bend.
    charge = parameters / len(errors) / max(held_out.independent_samples, _FEWEST_INDEPENDENT)
    simulator = fitted_without(0)
    means = np.array([signal.mean for signal in simulator.graph.outputs])
    deviation = rmse(means, np.vstack([fold.free_run.measured for fold in folds]))
    validation = Validation(
        tuple(free_run.errors.tolist()),
        tuple(deviation.tolist()),
        tuple(held_out.errors.tolist()) if ahead else None,
    )
    fault = "a free run over held-out data" if held_out.diverged or free_run.diverged else None
    return Assessment(
        held_out, validation, float(np.log(errors + noise_floor(simulator)).mean()) + charge, fault
    )
