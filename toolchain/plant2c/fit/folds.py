"""Holding training data out, so that every candidate is judged on rows that it was not fitted to."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from plant2c.data.record import Integers, Mask, Record
from plant2c.errors import InputError
from plant2c.fit.objective import Objective

QUARTERS = 4

FEWEST_SAMPLES = 16
"""With fewer, a quarter is too little to judge by."""

_STEP_TEST_BLOCKS = 64

_REGRESSION_NOISE = 0.02  # of an output's deviation


@dataclass(frozen=True, eq=False)
class Fold:
    """In each record, the rows that are not its own are left out, or else marked as not measured."""

    training: Record
    unbroken_training: Record
    """The same rows, for a run that goes on through the held-out blocks instead of starting again."""
    validation: Record


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """What a proposal is fitted to: one fold's training rows or, for the final model, all the rows."""

    record: Record
    """Only its measured rows may be targets. The others are missing or held out."""
    init: int
    """How many samples of each stretch set the state."""
    ahead: int | None
    fold: Fold | None
    """None for all the rows."""

    @cached_property
    def objective(self) -> Objective:
        """What models are judged by: free run, or prediction at the user's horizon."""
        return Objective.of(self.record, self.init, self.ahead)

    @cached_property
    def one_step(self) -> Objective:
        return Objective.of(self.record, self.init, 1)

    @cached_property
    def for_regression(self) -> Record:
        """With noise on the unmeasured outputs, for a one-step fit that is to start a search.

        Given their true past values it would lean on nothing else, and never forget a wrong start.
        """
        channels = list(self.record.unmeasured)
        if not channels:
            return self.record
        y = self.record.y.copy()
        noise = np.random.default_rng(0).normal(size=(len(y), len(channels)))
        y[:, channels] += _REGRESSION_NOISE * y[:, channels].std(axis=0) * noise
        return replace(self.record, y=y)

    def in_runs_of(self, length: int) -> Objective:
        """Free runs, each of which starts from measurements."""
        firsts = range(0, len(self.record) - self.init, length)
        runs = self.record.part(*((first, first + self.init + length) for first in firsts))
        return Objective.of(runs, self.init)


def usable_rows(record: Record, init: int, ahead: int | None) -> Integers:
    """Those that can be predicted."""
    lead = init + (ahead or 1) - 1
    usable = np.flatnonzero(record.age >= lead)
    if len(usable) >= FEWEST_SAMPLES:
        return usable
    takers = "the lags and the horizon" if ahead else "the lags"
    message = (
        f"too few samples: {len(usable)} are left once each unbroken stretch has given {lead} to {takers}, "
        f"and at least {FEWEST_SAMPLES} are needed (the longest stretch has {record.lengths.max()} rows)"
    )
    if len(record.starts) > len(record) / 2:
        message += ". If a signal is logged less often than the others, resample with --sample-time"
    raise InputError(message)


def by_blocks(record: Record, init: int, lead: int, ahead: int | None, blocks_per_fold: int) -> list[Fold]:
    """Each fold holds out every fourth block, and the first fold has the last one.

    A held-out block is run by itself, from the `lead` samples before it.
    """
    horizon = (ahead or 1) - 1
    blocks = np.array_split(usable_rows(record, init, ahead), QUARTERS * blocks_per_fold)
    folds = []
    for first in reversed(range(QUARTERS)):
        spans = [(int(block[0]), int(block[-1]) + 1) for block in blocks[first::QUARTERS]]
        is_held_out = np.zeros(len(record), dtype=bool)
        for start, stop in spans:
            is_held_out[start:stop] = True
        masked = _scoring_only(record, ~is_held_out)
        # The rows after a block take their history from it, but none of its outputs is a target.
        resumptions = [0, *(stop - init - horizon for _, stop in spans if stop < len(record))]
        interruptions = [*(start for start, _ in spans), len(record)]
        last_target = int(np.flatnonzero(~is_held_out)[-1])
        folds.append(
            Fold(
                training=masked.part(*zip(resumptions, interruptions, strict=False)),
                unbroken_training=masked.part((0, last_target + 1)),
                validation=record.part(*((start - lead - horizon, stop) for start, stop in spans)),
            )
        )
    return folds


def interleaved(record: Record, init: int, ahead: int | None, first_move: int) -> list[Fold]:
    """For a step test, which may show nothing without one of its quarters.

    All of the record is run, and every fourth of many short blocks is held out.
    """
    usable = usable_rows(record, init, ahead)
    block_rows = max(len(usable) // _STEP_TEST_BLOCKS, 1)
    turn = np.full(len(record), -1)
    turn[usable] = np.arange(len(usable)) // block_rows % QUARTERS
    turn[: first_move + 2] = -1  # the few samples of rest may be all that fixes the gain
    folds = []
    for fold in range(QUARTERS):
        training = _scoring_only(record, turn != fold)
        folds.append(Fold(training, training, _scoring_only(record, turn == fold)))
    return folds


def _scoring_only(record: Record, wanted: Mask) -> Record:
    return replace(record, held=~(record.is_measured & wanted))
