"""Fitting a state-space system to its free-run error."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from plant2c.data.record import Floats, Record
from plant2c.fit.optimise import Damping, levenberg_marquardt
from plant2c.fit.study import Study
from plant2c.models.states.system import Samples, System

MOST_STRETCHES = 32
"""Each costs a first state."""

_FLOOR = 1e-7
"""In deviations. Errors below it are rounding."""

_DAMPING = Damping(first=1, rise=4, fall=5, least=1e-9, most=1e8, patience=3, is_absolute=True)
"""Cautious, since the starts are far from any minimum. Whitening has put all parameters on one scale."""

# The weights of the penalty, which counts as much as this many samples.
_PRIOR_SAMPLES = 5
_SIZE_WEIGHT = 0.1
_TABLE_SIZE_WEIGHT = 0.8
_BEND_WEIGHT = 20 / 8**2

_ITERATION_OVERHEAD = 0.4e6

_FIRST_STATE_ROWS = 200
_FIRST_STATE_ITERATIONS = 4
_FIRST_STATE_RIDGE = 1e-6
_LARGEST_FIRST_STATE = 5


@dataclass(frozen=True)
class Trained:
    system: System
    cost: float
    """Infinite if it runs away."""
    iterations: int


@dataclass(frozen=True)
class Shrinkage:
    """A pull towards a simpler system of the same shape, beside the usual penalty."""

    towards: System
    weight: float
    """On the squared distance, beside the logarithms of the squared errors."""


def samples_of(study: Study, record: Record, delays: Sequence[int]) -> Samples:
    """The longest stretches. Each begins once its delayed inputs are known, and has a row to score."""
    lead = study.priming(max(delays))
    scored = np.add.reduceat(record.is_measured & (record.age >= lead), record.starts, dtype=int)
    kept = np.sort(np.argsort(-scored, kind="stable")[: min(MOST_STRETCHES, np.count_nonzero(scored))])
    ends = record.starts + record.lengths
    record = record.part(*zip(record.starts[kept].tolist(), ends[kept].tolist(), strict=True))

    rows = np.flatnonzero(record.age >= lead)
    u = np.column_stack(
        [
            (record.lagged(column, rows, delay) - signal.mean) / signal.deviation
            for column, delay, signal in zip(record.u.T, delays, study.inputs, strict=True)
        ]
    )
    means = [signal.mean for signal in study.outputs]
    y = (record.y[rows] - means) / [signal.deviation for signal in study.outputs]
    edges = [*np.flatnonzero(record.age[rows] == lead).tolist(), len(rows)]
    return Samples(u, y, tuple(map(slice, edges, edges[1:])), record.is_measured[rows])


def _penalty(system: System, scored: int) -> Floats:
    """M, such that p'Mp is added to the sum of the logarithms of the squared errors."""
    matrix = _SIZE_WEIGHT * np.eye(system.size + system.starts.size)
    knots = system.tables.shape[1]
    segments = knots - 1
    bends = np.diff(np.eye(knots), 2, axis=0)
    of_table = _TABLE_SIZE_WEIGHT / segments * np.eye(knots) + _BEND_WEIGHT * segments**2 * bends.T @ bends
    for first in range(system.rows.size, system.size, knots):
        matrix[first : first + knots, first : first + knots] = of_table
    return matrix * (_PRIOR_SAMPLES / scored)


def _has_unstable_pole(system: System) -> bool:
    n = system.order
    transition = np.eye(n) + system.step_sizes[:, None] * system.blocks[1][:, :n]
    return not np.isfinite(transition).all() or np.abs(np.linalg.eigvals(transition)).max() >= 1


class _FreeRunError:
    least_cost = -math.inf

    def __init__(self, system: System, samples: Samples, shrinkage: Shrinkage | None) -> None:
        self._system = system
        self._samples = samples
        self._scored = int(np.count_nonzero(samples.scored))
        self._penalty = _penalty(system, self._scored)
        self._errors = np.ones(samples.y.shape[1])
        self._target = (shrinkage.towards if shrinkage else system).parameters
        self._pull = np.zeros(len(self._target))
        self._pull[: system.size] = shrinkage.weight if shrinkage else 0
        # Left free, a linear fit explains drift by a pole just outside the unit circle.
        self._keeps_poles_stable = not len(system.tables) and not _has_unstable_pole(system)

    def cost(self, parameters: Floats) -> float:
        samples = self._samples
        self._system = self._system.with_parameters(parameters)
        if self._keeps_poles_stable and _has_unstable_pole(self._system):
            return math.inf
        run = self._system.run(samples.u, samples.stretches)
        if run is None:
            return math.inf
        self._errors = np.sqrt(samples.scored @ np.square(run.y - samples.y) / self._scored) + _FLOOR
        penalty = parameters @ self._penalty @ parameters + self._pull @ np.square(parameters - self._target)
        return float(2 * np.log(self._errors).sum() + penalty)

    def normal_equations(self, parameters: Floats) -> tuple[Floats, Floats]:
        weights = 1 / (math.sqrt(self._scored) * self._errors)
        with np.errstate(all="ignore"):  # the optimiser stops at derivatives that overflow
            matrix, descent = self._system.normal_equations(self._samples, weights)
            matrix += self._penalty + np.diag(self._pull)
            descent -= self._penalty @ parameters + self._pull * (parameters - self._target)
        return matrix, descent


def trained(system: System, samples: Samples, iterations: int, shrinkage: Shrinkage | None = None) -> Trained:
    problem = _FreeRunError(system, samples, shrinkage)
    solution = levenberg_marquardt(problem, system.parameters, iterations, damping=_DAMPING)
    return Trained(system.with_parameters(solution.parameters), solution.cost, solution.iterations)


def iteration_work(system: System, samples: Samples) -> float:
    """In the units of `Search.work`."""
    rows, outputs = samples.y.shape
    size = system.size
    per_row = 100 + size * (system.order + len(system.tables) + outputs) / 2 + outputs * size**2 / 30
    return _ITERATION_OVERHEAD + rows * per_row + size**3 / 10


def with_first_states(system: System, samples: Samples) -> System:
    """For other samples than it was trained on: a first state for each stretch, from its beginning."""
    starts = [_first_state(system, samples, rows) for rows in samples.stretches]
    return replace(system, starts=np.array(starts))


def _first_state(system: System, samples: Samples, stretch: slice) -> Floats:
    rows = slice(stretch.start, min(stretch.stop, stretch.start + _FIRST_STATE_ROWS))
    head = Samples(
        samples.u[rows], samples.y[rows], (slice(0, rows.stop - rows.start),), samples.scored[rows]
    )
    own = slice(system.size, None)
    state = np.zeros(system.order)
    for _ in range(_FIRST_STATE_ITERATIONS):
        with np.errstate(all="ignore"):
            matrix, descent = replace(system, starts=state[None]).normal_equations(
                head, np.ones(head.y.shape[1])
            )
        if not np.isfinite(matrix[own, own]).all():
            break
        ridged = matrix[own, own] + _FIRST_STATE_RIDGE * np.eye(system.order)
        step = np.linalg.lstsq(ridged, descent[own] - _FIRST_STATE_RIDGE * state)[0]
        state = np.clip(state + step, -_LARGEST_FIRST_STATE, _LARGEST_FIRST_STATE)
    return state
