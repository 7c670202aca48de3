"""Growing state-space systems of one order: linear first, then a table at a time, from many starts."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import scipy

from plant2c.data.record import Floats
from plant2c.fit.least_squares import solve
from plant2c.models.states.subspace import subspace_dynamics
from plant2c.models.states.system import Samples, System
from plant2c.models.states.training import Shrinkage, Trained, iteration_work, trained

FIRST_SEGMENTS = 8

_LINEAR_KEPT = 3
_LINEAR_ITERATIONS = (20, 15)
"""For every start, and then for those that are kept."""

_HEATS = ((10, 4), (20, 12))
"""The race of a new table's starts: after so many iterations, one start in so many is left."""
_FINAL_ITERATIONS = 50
_FINER_ITERATIONS = 20

_UNIT_KNOTS = np.linspace(-1, 1, 5)
_UNIT_SHAPES = (np.tanh(2.5 * _UNIT_KNOTS), 2 * _UNIT_KNOTS**2 - 0.5, 2 * np.maximum(_UNIT_KNOTS, 0) - 0.5)
"""A saturation, a square and a ramp. Training may bend them further."""
_SHRINKAGE_WEIGHTS = (1.0, 0.15, 0.025, 0.004, 0.0006, 0.0)
_SHRINKAGE_ITERATIONS = 10

_SLOWEST_POLE = 0.9999
_FASTEST_POLE = 2.5
"""In radians per sample."""
_SHARE_OF_RESONANCES = 0.7
_RESONANCE_ANGLES = (0.3, 1.4)
"""From the negative real axis, in continuous time: dampings from 0.96 to 0.17."""

_RIDGE = 1e-6
_LIKELY_STATES = 3
_TRAINED_PERCENTILES = (0.2, 99.8)


class Growth:
    """Each method gives systems in the order of their cost on the samples."""

    def __init__(self, samples: Samples, order: int, rng: np.random.Generator) -> None:
        self.samples = samples
        self._order = order
        self._rng = rng
        self.work = 0.0
        """Spent so far, in the units of `Search.work`."""

    def _trained(self, system: System, iterations: int, shrinkage: Shrinkage | None = None) -> Trained:
        fit = trained(system, self.samples, iterations, shrinkage)
        self.work += (1 + fit.iterations) * iteration_work(system, self.samples)
        return fit

    def linear(self, random_starts: int) -> list[System]:
        """From the subspace method, from an ARX model's poles, and from random ones."""
        samples = self.samples
        speed = float(np.mean(np.diff(samples.y, axis=0).std(axis=0)))
        pole_sets = [self._arx_poles(), *(self._random_poles(speed) for _ in range(random_starts))]
        starts = [self._with_poles(poles) for poles in pole_sets]
        if dynamics := subspace_dynamics(samples, self._order):
            starts.append(self._with_dynamics(*dynamics))
        first, final = _LINEAR_ITERATIONS
        fits = (self._trained(start, first) for start in starts)
        return self._finished(_best(fits)[: min(_LINEAR_KEPT, random_starts)], final)

    def with_units(self, linear: System, count: int) -> Iterator[tuple[System, Shrinkage]]:
        """The linear system with small bent units of its states and inputs, ever less shrunk towards it.

        A unit is a coarse table. Half read only the inputs, as the static curves of drives and fans do.
        """
        start = replace(linear, tables=np.zeros((0, len(_UNIT_KNOTS))))
        for number in range(count):
            run = start.run(self.samples.u, self.samples.stretches)
            assert run
            argument = np.zeros(run.v.shape[1])
            first = start.order if number % 2 else 0
            argument[first : start.one] = self._rng.normal(size=start.one - first)
            no_entry = np.zeros(len(start.rows) - len(start.tables))
            start = _with_table(start, argument, no_entry, run.v @ argument)
            start.tables[-1] = _UNIT_SHAPES[number % len(_UNIT_SHAPES)]
        system = start
        for weight in _SHRINKAGE_WEIGHTS:
            shrinkage = Shrinkage(start, weight)
            fit = self._trained(system, _SHRINKAGE_ITERATIONS, shrinkage)
            if fit.cost == math.inf:
                return
            system = fit.system
            yield system, shrinkage

    def with_table(self, bases: Sequence[System], starts: int) -> list[System]:
        systems = list(self._new_tables(bases, starts))
        for iterations, one_in in _HEATS:
            systems = _best(self._trained(system, iterations) for system in systems)
            systems = systems[: max(starts // one_in, 2)]
        return self._finished(systems, _FINAL_ITERATIONS)

    def finer(self, system: System) -> list[System]:
        """With twice the segments."""
        return self._finished([system.refined_tables()], _FINER_ITERATIONS)

    def _finished(self, systems: Sequence[System], iterations: int) -> list[System]:
        return _best(self._trained(whitened(system, self.samples), iterations) for system in systems)

    def _arx_poles(self) -> np.ndarray:
        """Of one denominator for all outputs."""
        samples = self.samples
        lags = range(self._order + 1)
        rows = np.concatenate([np.arange(rows.start + self._order, rows.stop) for rows in samples.stretches])
        rows = rows[samples.scored[rows]]
        driving = np.hstack([np.ones((len(rows), 1)), *(samples.u[rows - lag] for lag in lags)])
        lagged = np.stack([samples.y[rows - lag] for lag in lags], axis=2).reshape(len(rows), -1)
        undriven = (lagged - driving @ np.linalg.lstsq(driving, lagged)[0]).reshape(-1, len(lags))
        poles = np.roots([1, *-solve(undriven[:, 1:], undriven[:, 0])])
        return poles / np.maximum(np.abs(poles) / _SLOWEST_POLE, 1) ** 2  # an unstable one is mirrored

    def _random_poles(self, speed: float) -> np.ndarray:
        rng = self._rng
        poles: list[complex] = []
        while len(poles) < self._order:
            frequency = min(speed * rng.lognormal(), _FASTEST_POLE)
            if len(poles) + 2 <= self._order and rng.random() < _SHARE_OF_RESONANCES:
                pole = np.exp(-frequency * np.exp(1j * rng.uniform(*_RESONANCE_ANGLES)))
                poles += [pole, pole.conjugate()]
            else:
                poles.append(np.exp(-frequency))
        return np.array(poles)

    def _with_poles(self, poles: np.ndarray) -> System:
        """In modal form."""
        modes = [
            [[pole.real, pole.imag], [-pole.imag, pole.real]] if pole.imag else [[pole.real]]
            for pole in poles
            if pole.imag >= 0
        ]
        readout = self._rng.normal(size=(self.samples.y.shape[1], self._order))
        return self._with_dynamics(scipy.linalg.block_diag(*modes), readout)

    def _with_dynamics(self, transition: Floats, readout: Floats) -> System:
        """The output is linear in what is left to find, so one step finds it."""
        samples = self.samples
        n = self._order
        outputs = len(readout)
        rows = np.zeros((n + outputs, n + samples.u.shape[1] + 1))
        rows[:n, :n] = transition - np.eye(n)
        rows[n:, :n] = readout
        no_tables = np.zeros((0, FIRST_SEGMENTS + 1))
        system = System(rows, np.ones(n), no_tables, np.zeros((len(samples.stretches), n)))

        reads_no_state = np.broadcast_to(np.arange(rows.shape[1]) >= n, rows.shape)
        is_free = np.r_[reads_no_state.ravel(), np.ones(system.starts.size, bool)]
        matrix, descent = system.normal_equations(samples, np.ones(outputs))
        matrix = matrix[np.ix_(is_free, is_free)]
        parameters = system.parameters
        # The ridge keeps modes from cancelling one another with huge gains.
        parameters[is_free] = np.linalg.solve(
            matrix + _RIDGE * np.diag(np.diag(matrix) + 1), descent[is_free]
        )
        return whitened(system.with_parameters(parameters), samples)

    def _new_tables(self, bases: Sequence[System], count: int) -> Iterator[System]:
        """Each with one more table, of zeros. The last third is placed at random, on any of the bases."""
        best = bases[0]
        likely = _likely_places(best)[: 2 * count // 3]
        for number in range(count):
            base = bases[number % len(bases)] if 3 * number >= 2 * count else best
            argument, entry = likely[number] if number < len(likely) else self._random_place(best)
            run = base.run(self.samples.u, self.samples.stretches)
            assert run
            yield _with_table(base, argument, entry, run.v @ argument)

    def _random_place(self, system: System) -> tuple[Floats, Floats]:
        argument = self._rng.normal(size=len(system.rows[0]))
        argument[system.one :] = 0
        entry = self._rng.normal(size=len(system.rows) - len(system.tables))
        return argument, entry / np.linalg.norm(entry)


def whitened(system: System, samples: Samples) -> System:
    """Unless rounding would then make it run away, as it can with a state that hardly moves."""
    white = system.whitened(samples)
    return white if white.run(samples.u, samples.stretches) else system


def _likely_places(system: System) -> list[tuple[Floats, Floats]]:
    """What a table reads, and where it enters: at each input, at each output, and in feedback."""
    n = system.order
    _, increments, outputs = system.blocks
    columns = np.eye(system.rows.shape[1])
    like_an_input = [system.rows[len(system.tables) :, column] for column in range(n, system.one)]
    into_an_output = np.eye(n + len(outputs))[n:]
    output_speeds = outputs[:, :n] * system.step_sizes @ increments
    fed_back = [*outputs, *output_speeds, *columns[: min(n, _LIKELY_STATES)]]
    return [
        *zip(columns[n : system.one], like_an_input, strict=True),
        *zip(outputs, into_an_output, strict=True),
        *((argument, entry) for entry in like_an_input for argument in fed_back),
    ]


def _with_table(base: System, argument: Floats, entry: Floats, values: Floats) -> System:
    """The argument is scaled so that its `values` span -1 to 1."""
    low, high = np.percentile(values, _TRAINED_PERCENTILES)
    centred = argument.copy()
    centred[base.one] -= (low + high) / 2
    rows = np.insert(base.rows, len(base.tables), centred * 2 / (high - low + 1e-6), axis=0)
    rows = np.column_stack([rows, np.r_[np.zeros(len(base.tables) + 1), entry]])
    return replace(base, rows=rows, tables=np.vstack([base.tables, np.zeros(base.tables.shape[1])]))


def _best(fits: Iterable[Trained]) -> list[System]:
    return [fit.system for fit in sorted(fits, key=lambda fit: fit.cost) if fit.cost < math.inf]
