"""How well an output is known on a device that starts with no true value of it."""

from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np

from plant2c.data.record import Floats, Record
from plant2c.data.schedule import Schedule
from plant2c.estimation.trial import Trial, cold_starts, rms
from plant2c.graph.ops import Graph
from plant2c.graph.simulate import Simulator
from plant2c.transforms.estimator import Design

_STARTS = 12
_LONGEST_RUN = 6000
_SETTLING_SHARE = 3  # the first of so many parts of a run is not scored
_CONVERGED = 2  # times the settled error
_SMOOTHING_SHARE = 100  # of a run: an error that is low for less time than this has only crossed zero


class ColdStart(msgspec.Struct, frozen=True):
    """One output's error, in runs that begin at several places in a log."""

    channel: Annotated[int, msgspec.Meta(ge=0)]
    rmse: Annotated[float, msgspec.Meta(ge=0)]
    """Over the last two thirds of each run."""
    samples_to_converge: int
    """Until the error, over all the runs, is within twice that."""
    starts: int
    needs_estimator: bool
    """Whether the measured outputs corrected it. If not, the model ran free."""


def from_cold_starts(
    graph: Graph, estimator: Design | None, record: Record, channels: Sequence[int], count: int = _STARTS
) -> tuple[ColdStart, ...]:
    """With no estimator the model runs free, from `init`."""
    runs = cold_starts(record, count, _LONGEST_RUN)
    if estimator:
        y = Trial(estimator).run(runs).y
    else:
        schedule = Schedule(Schedule.of(runs, init=0).actions, np.ones(len(runs), dtype=bool))
        y = Simulator(graph).run(runs, schedule).y
    starts = len(runs.starts)
    by_age = rms((y - runs.y).reshape(starts, -1, len(graph.outputs)))
    figures = []
    for channel in channels:
        errors = by_age[:, channel]
        settled = float(rms(errors[len(errors) // _SETTLING_SHARE :]))
        figures.append(
            ColdStart(channel, settled, _convergence(errors, settled), starts, estimator is not None)
        )
    return tuple(figures)


def _convergence(errors: Floats, settled: float) -> int:
    window = len(errors) // _SMOOTHING_SHARE + 1
    peaks = np.lib.stride_tricks.sliding_window_view(errors, window).max(axis=1)
    return int(np.argmax(peaks <= max(_CONVERGED * settled, peaks.min())))
