"""Growing state-space systems of one order: linear first, then a table at a time, from many starts."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import scipy.linalg

from plant2c.data.record import Floats
from plant2c.fit.least_squares import solve
from plant2c.models.states.system import Samples, System
from plant2c.models.states.training import Trained, trained

FIRST_SEGMENTS = 8

_RANDOM_POLE_SETS = 4
_LINEAR_KEPT = 3
_LINEAR_ITERATIONS = (20, 15)
"""For every start, and then for those that are kept."""

_HEATS = ((10, 4), (20, 12))
"""The race of a new table's starts: after so many iterations, one start in so many is left."""
_FINAL_ITERATIONS = 50
_FINER_ITERATIONS = 20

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

    def linear(self) -> list[System]:
        """From an ARX model's poles, and from random ones."""
        samples = self.samples
        speed = float(np.mean(np.diff(samples.y, axis=0).std(axis=0)))
        pole_sets = [self._arx_poles(), *(self._random_poles(speed) for _ in range(_RANDOM_POLE_SETS))]
        first, final = _LINEAR_ITERATIONS
        fits = (trained(self._with_poles(poles), samples, first) for poles in pole_sets)
        return self._finished(_best(fits)[:_LINEAR_KEPT], final)

    def with_table(self, bases: Sequence[System], starts: int) -> list[System]:
        systems = list(self._new_tables(bases, starts))
        for iterations, one_in in _HEATS:
            systems = _best(trained(system, self.samples, iterations) for system in systems)
            systems = systems[: max(starts // one_in, 2)]
        return self._finished(systems, _FINAL_ITERATIONS)

    def finer(self, system: System) -> list[System]:
        """With twice the segments."""
        return self._finished([system.refined_tables()], _FINER_ITERATIONS)

    def _finished(self, systems: Sequence[System], iterations: int) -> list[System]:
        return _best(trained(whitened(system, self.samples), self.samples, iterations) for system in systems)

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
        """In modal form. The output is linear in what is left to find, so one step finds it."""
        samples = self.samples
        n = self._order
        inputs = samples.u.shape[1]
        outputs = samples.y.shape[1]
        modes = [
            [[pole.real, pole.imag], [-pole.imag, pole.real]] if pole.imag else [[pole.real]]
            for pole in poles
            if pole.imag >= 0
        ]
        rows = np.zeros((n + outputs, n + inputs + 1))
        rows[:n, :n] = scipy.linalg.block_diag(*modes) - np.eye(n)
        rows[n:, :n] = self._rng.normal(size=(outputs, n))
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
    output_speeds = outputs[:, :n] * system.pace @ increments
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
