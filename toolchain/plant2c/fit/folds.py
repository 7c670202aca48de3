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


@dataclass(frozen=True)
class Fold:
    """In each of the two records, the other's rows are left out, or else marked as not measured."""

    training: Record
    validation: Record


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """What a proposal is fitted to: one fold's training rows or, for the final model, all the rows."""

    record: Record
    """Only its measured rows may be targets. The others are missing or held out."""
    init: int
    """How many samples of each stretch set the state."""
    ahead: int | None
    fold: int | None
    """None for all the rows."""

    @cached_property
    def objective(self) -> Objective:
        """What models are judged by: free run, or prediction at the user's horizon."""
        return Objective.of(self.record, self.init, self.ahead)

    @cached_property
    def one_step(self) -> Objective:
        return Objective.of(self.record, self.init, 1)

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


def by_quarters(record: Record, init: int, lead: int, ahead: int | None) -> list[Fold]:
    """Each quarter held out in turn, the last one first. `lead` samples come before a held-out quarter."""
    horizon = (ahead or 1) - 1
    folds = []
    for block in np.array_split(usable_rows(record, init, ahead), QUARTERS)[::-1]:
        start = int(block[0])
        stop = int(block[-1]) + 1
        is_held_out = np.zeros(len(record), dtype=bool)
        is_held_out[start:stop] = True
        # The rows after the block take their history from it, but none of its outputs is a target.
        spans = [(0, start)]
        if stop < len(record):
            spans.append((stop - init - horizon, len(record)))
        training = _scoring_only(record, ~is_held_out).part(*spans)
        folds.append(Fold(training, record.part((start - lead - horizon, stop))))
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
    return [
        Fold(_scoring_only(record, turn != fold), _scoring_only(record, turn == fold))
        for fold in range(QUARTERS)
    ]


def _scoring_only(record: Record, wanted: Mask) -> Record:
    return replace(record, held=~(record.is_measured & wanted))
