"""Running an estimator's graph over a record, in float64."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from plant2c.data.record import Floats, Mask, Record
from plant2c.data.schedule import Action, Schedule
from plant2c.graph.expressions import Value
from plant2c.graph.simulate import Arrays, Simulator
from plant2c.transforms.estimator import FLAGS, GROUPS, Design, Probes, estimator_step

_COLD_STARTS = 6
_LONGEST_RUN = 3000
_SETTLING_SHARE = 8  # a run is scored after this part of it
_MOST_SETTLING = 300


@dataclass(frozen=True)
class Estimates:
    """One row for each sample."""

    y: Floats
    low: Floats
    high: Floats
    predicted: Floats
    alarm: Mask
    stuck: Mask

    @classmethod
    def of(cls, outputs: Floats) -> Self:
        """From the outputs of an estimator's graph."""
        y, low, high, predicted = np.hsplit(outputs[:, : -len(FLAGS)], len(GROUPS))
        return cls(y, low, high, predicted, alarm=outputs[:, -2] > 0, stuck=outputs[:, -1] > 0)


class Trial:
    def __init__(self, design: Design, probed: Sequence[str] = (), tunes_warm_up: bool = False) -> None:
        """`probed` names fields of `Probes`."""
        self._sensors = list(design.sensors)
        step, probes = estimator_step(design, tunes_warm_up)
        self._probed = {name: _values(probes, name) for name in probed}
        extras = [value.node for values in self._probed.values() for value in values]
        self.simulator = Simulator(step.finish(memory=0, extras=extras))
        self.probes: dict[str, Floats] = {}
        """From the last run."""

    def run(self, record: Record, is_read: Mask | None = None) -> Estimates:
        """Each stretch is a cold start. `is_read` has a column for each output."""
        if is_read is None:
            is_read = np.broadcast_to(record.is_measured[:, None], record.y.shape)
        is_new = is_read[:, self._sensors]
        last_read = np.maximum.accumulate(np.where(is_new, np.arange(len(record))[:, None], 0), axis=0)
        readings = np.take_along_axis(record.y[:, self._sensors], last_read, axis=0)
        actions = np.where(record.age == 0, Action.REST, Action.STEP).astype(np.uint8)
        unused = np.zeros((len(record), len(self.simulator.graph.outputs)))
        given = Arrays(np.ascontiguousarray(np.hstack([record.u, readings, is_new])), unused)
        prediction = self.simulator.run(given, Schedule(actions, np.ones(len(record), dtype=bool)))
        edges = np.cumsum([len(values) for values in self._probed.values()], dtype=int)
        self.probes = dict(zip(self._probed, np.hsplit(prediction.extras, edges), strict=False))
        return Estimates.of(prediction.y)


def _values(probes: Probes, name: str) -> Sequence[Value]:
    return getattr(probes, name)


def cold_starts(record: Record, count: int = _COLD_STARTS, longest: int = _LONGEST_RUN) -> Record:
    """Runs that begin at several places in the record. They may overlap."""
    length = min(longest, max(int(record.lengths.max()) // 2, 1))
    left = np.repeat(record.lengths, record.lengths) - record.age
    possible = np.flatnonzero(left >= length)
    firsts = possible[np.linspace(0, len(possible) - 1, count).astype(int)]
    return record.part(*((first, first + length) for first in np.unique(firsts).tolist()))


def settled(record: Record) -> Mask:
    """The rows on which an estimator that began each stretch cold is scored."""
    settling = np.minimum(np.repeat(record.lengths, record.lengths) // _SETTLING_SHARE, _MOST_SETTLING)
    return (record.age >= settling) & record.is_measured


def rms(values: Floats) -> Floats:
    return np.sqrt(np.mean(np.square(values), axis=0))
