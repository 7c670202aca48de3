"""Observer gains by which measurements really set a state-space model's state.

On a clean log a model predicts best with no gain at all, since its own run is as good as the measurements.
On a device it then ignores them. So a gain is first judged by what it does with measurements that disagree.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import msgspec
import numpy as np
import scipy

from plant2c.data.record import Floats, Record
from plant2c.data.schedule import Schedule
from plant2c.data.signals import Signal
from plant2c.graph.simulate import Simulator
from plant2c.models.states.form import States

Signals = tuple[Sequence[Signal], Sequence[Signal]]

_PROCESS_NOISES = 10.0 ** np.arange(-3, 8)
"""Beside a measurement noise of 1: from next to no gain, to all that a filter can have."""
_FEW_PROCESS_NOISES = (1.0, 1e2, 1e4, 1e6)
_SLOWEST_DAMPED_POLE = 0.98
_OUTPUT_WEIGHT = 1e4
_RIDGES = (1e-4, 1e-2, 1e-1, 1.0)
_FURTHEST_REST = 4.0
"""How many deviations a state at rest may move, for one deviation of an output."""
_WINDOWS = 12
_FREE_ROWS = 20
_LINEARISED_ROWS = 2000

_HARMLESS_ERROR = 0.02
"""In an output's deviations."""

_LEAST_RESPONSE = 2 / 3
"""Of the strongest gain's response. That is itself small for a fast plant, which has little state to set."""
_FORGOTTEN = 0.1
"""The share of a wrong start that may remain after `memory` measurements."""
_DEAF = 0.1
"""An observer that follows less than this share of a disagreement has next to no gain."""


def kalman_gains(a: Floats, c: Floats, speeds: Floats, few: bool = False) -> Iterator[Floats]:
    """Steady-state gains for outputs of unit noise. `speeds` are the sizes of the states' increments."""
    shapes = [np.diag(speeds**2)]
    if not few:
        shapes.append(np.mean(speeds**2) * np.eye(len(a)))
    dampings = [1.0]
    # A spare mode can be slow and all but hidden, and a filter would need a huge gain to correct it.
    radius = np.abs(np.linalg.eigvals(a)).max()
    if radius > _SLOWEST_DAMPED_POLE:
        dampings.append(_SLOWEST_DAMPED_POLE / radius)
    for damping, shape, size in product(dampings, shapes, _FEW_PROCESS_NOISES if few else _PROCESS_NOISES):
        try:
            covariance = scipy.linalg.solve_discrete_are(damping * a.T, c.T, size * shape, np.eye(len(c)))
        except (np.linalg.LinAlgError, ValueError):
            continue
        yield a @ covariance @ c.T @ np.linalg.inv(c @ covariance @ c.T + np.eye(len(c)))


def resting_map(rises: Floats, reads: Floats) -> Floats:
    """The state at rest, from the inputs, 1 and the outputs, of a linear model with whitened states.

    `rises` and `reads` give the increments and the outputs from the states, the inputs and 1. The outputs are
    as measured, and the increments as small as that allows while the state stays near those of training.
    """
    order = len(rises)
    outputs = len(reads)
    targets = np.block(
        [
            [-rises[:, order:], np.zeros((order, outputs))],
            [-_OUTPUT_WEIGHT * reads[:, order:], _OUTPUT_WEIGHT * np.eye(outputs)],
        ]
    )
    for ridge in _RIDGES:
        matrix = np.vstack([rises[:, :order], _OUTPUT_WEIGHT * reads[:, :order], ridge * np.eye(order)])
        rest = np.linalg.pinv(matrix)[:, : len(targets)] @ targets
        if np.abs(rest[:, -outputs:]).max() <= _FURTHEST_REST:
            break
    return rest


@dataclass(frozen=True)
class _Trial:
    """What an observer does in short windows of a record."""

    form: States
    error: float
    """Of a free run after `memory` measurements, in deviations."""
    responses: Floats
    """For each output, the share of a disagreement with the measurements that its prediction follows."""
    remainder: float
    """The share of a wrong start that is left."""

    @classmethod
    def of(cls, form: States, windows: Record, signals: Signals) -> "_Trial":
        simulator = Simulator(form.graph(*signals))
        deviations = np.array([signal.deviation for signal in signals[1]])
        schedule = replace(Schedule.of(windows, form.memory), scored=np.ones(len(windows), dtype=bool))

        def predicted(y: Floats) -> Floats:
            return simulator.run(replace(windows, y=y), schedule).y

        usual = predicted(windows.y)
        is_free = windows.age >= form.memory
        error = _rms((usual - windows.y)[is_free] / deviations).max()

        # Another window's outputs are something that the plant can do, and that these inputs do not explain.
        other = np.roll(windows.y, _WINDOWS // 2 * int(windows.lengths[0]), axis=0)
        is_start = (windows.age == 0)[:, None]
        is_late = (windows.age > form.memory // 2) & (windows.age <= form.memory)
        disagreement = np.maximum(_rms((usual - other)[is_late]), _HARMLESS_ERROR * deviations)
        unexplained = _rms((predicted(np.where(is_start, windows.y, other)) - other)[is_late])

        wrongly_started = predicted(np.where(is_start, windows.y + deviations, windows.y))
        remainder = _rms((wrongly_started - usual)[windows.age == form.memory] / deviations).max()
        return cls(form, float(error), 1 - unexplained / disagreement, float(remainder))


def responsive(forms: Sequence[States], record: Record, signals: Signals) -> list[States]:
    """Of forms that differ only in their gain, those whose state the measurements set: one at least."""
    windows = _windows(record, forms[0].memory)
    trials = [_Trial.of(form, windows, signals) for form in forms if np.any(form.gain)]
    if not trials:  # its outputs show nothing of its states
        return list(forms)
    # The gains come from a linear model, and a strong one can throw the real one off.
    most_error = max(2 * min(trial.error for trial in trials), _HARMLESS_ERROR)
    trials = [trial for trial in trials if trial.error <= most_error]
    most_remainder = max(2 * min(trial.remainder for trial in trials), _FORGOTTEN)
    trials = [trial for trial in trials if trial.remainder <= most_remainder]
    wanted = _LEAST_RESPONSE * np.max([trial.responses for trial in trials], axis=0)
    shortfalls = [float(np.max(wanted - trial.responses)) for trial in trials]
    allowed = max(min(shortfalls), 0)
    return [trial.form for trial, shortfall in zip(trials, shortfalls, strict=True) if shortfall <= allowed]


def with_working_gain(form: States, record: Record, signals: Signals) -> States:
    """The form itself, unless it has next to no gain and could have one, as version 0.1.0 could fit it."""
    windows = _windows(record, form.memory)
    own = _Trial.of(form, windows, signals).responses.min()
    if own >= _DEAF:
        return form
    deviations = np.array([signal.deviation for signal in signals[1]])
    a, c, speeds = _linearised(form, record, signals)
    forms = [
        msgspec.structs.replace(form, gain=tuple(map(tuple, (gain / deviations).tolist())))
        for gain in kalman_gains(a, c / deviations[:, None], speeds)
    ]
    trials = [_Trial.of(each, windows, signals) for each in responsive([form, *forms], record, signals)]
    best = min(trials, key=lambda trial: trial.error)
    return best.form if best.responses.min() > own + _DEAF else form


def _linearised(form: States, record: Record, signals: Signals) -> tuple[Floats, Floats, Floats]:
    """The mean slopes of the next state and of the outputs by the state, and the states' speeds."""
    simulator = Simulator(form.graph(*signals))
    order = len(form.limits)  # the states come first in the graph, before the inputs' delay lines
    outputs = len(signals[1])
    state = simulator.rest(record.u[0], record.y[0])
    jacobians = []
    states = []
    for u in record.u[:_LINEARISED_ROWS]:
        jacobians.append(simulator.step_jacobian(state, u)[: outputs + order, :order])
        states.append(state[:order])
        state = simulator.step(state, u)[1]
    c, a = np.vsplit(np.mean(jacobians, axis=0), [outputs])
    return a, c, np.std(np.diff(states, axis=0), axis=0)


def _windows(record: Record, memory: int) -> Record:
    """Spread over the longest stretch, which is longer than `memory`."""
    longest = int(np.argmax(record.lengths))
    length = min(memory + _FREE_ROWS, int(record.lengths[longest]))
    firsts = record.starts[longest] + np.linspace(0, record.lengths[longest] - length, _WINDOWS).astype(int)
    return record.part(*((first, first + length) for first in firsts))


def _rms(values: Floats) -> Floats:
    """Of each column."""
    return np.sqrt(np.mean(np.square(values), axis=0))
