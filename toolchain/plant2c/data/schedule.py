"""Which call a model gets at each sample. The float simulator, the interpreter and the C all follow one."""

from dataclasses import dataclass
from enum import IntFlag

import numpy as np
from numpy.typing import NDArray

from plant2c.data.record import Mask, Record

Actions = NDArray[np.uint8]

_SETTLING_SHARE = 3  # at most one of so many parts of a stretch is left for settling


class Action(IntFlag):
    STEP = 0
    OBSERVE = 1
    """Advance on the measured output instead of the model's own."""
    REST = 2
    """First put the state at rest at this sample's input and measured output."""
    RESET = 4
    """First put the state at rest at the training means."""
    PAUSE = 8
    """Take no step after that."""
    LEARN = 16
    """While observing, update the model too. Only a learner can."""


@dataclass(frozen=True)
class Schedule:
    actions: Actions
    scored: Mask
    ahead: int = 0
    """If not zero, a scored sample is predicted from the state as it was this many samples before."""

    @classmethod
    def of(cls, record: Record, init: int, ahead: int | None = None, stride: int = 1) -> "Schedule":
        """In each stretch `init` measured outputs set the state. The rest is free run, or `ahead`-step."""
        observed = record.age < init if ahead is None else np.ones(len(record), dtype=bool)
        actions = observed.astype(np.uint8)
        actions[record.starts] |= np.uint8(Action.REST if init else Action.RESET)
        position = record.age - (init + (ahead or 1) - 1)
        scored = (position >= 0) & (position % stride == 0) & record.is_measured
        if record.settling:
            unsettled = np.minimum(
                np.repeat(record.lengths, record.lengths) // _SETTLING_SHARE, record.settling
            )
            scored &= record.age >= unsettled
        return cls(actions, scored, ahead or 0)
