"""Growing state-space models of one order: linear first, then a table at a time, from many starts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from plant2c.data.record import Floats
from plant2c.fit.least_squares import solve
from plant2c.models.states.system import Samples, System
from plant2c.models.states.training import errors, passes_gate, trained

FIRST_SEGMENTS, MOST_SEGMENTS = 8, 32


@dataclass(frozen=True)
class Candidate:
    system: System
    score: float
    """The mean logarithm of its held-out errors."""
    is_stable: bool

    @property
    def rank(self) -> tuple[bool, float]:
        return not self.is_stable, self.score


class Growth:
    def __init__(self, training: Samples, held_out: Samples, order: int, rng: np.random.Generator) -> None:
        self._training, self._held_out, self._order, self._rng = training, held_out, order, rng

    def linear(self) -> list[Candidate]:
        """The best three, from an ARX model's poles and from random ones."""
        y = self._training.y
        pace = float(np.mean(np.diff(y, axis=0).std(axis=0)))
        fits = [
            trained(self._with_poles(poles), self._training, 20)
            for poles in (self._arx_poles(), *(self._random_poles(pace) for _ in range(4)))
        ]
        return self._finished(_best(fits, 3), 15)

    def with_table(self, bases: Sequence[System], starts: int) -> list[Candidate]:
        """A race: most starts are dropped after a few iterations."""
        systems = list(self._new_tables(bases, starts))
        for iterations, kept in ((10, max(starts // 4, 2)), (20, max(starts // 12, 2))):
            systems = _best([trained(system, self._training, iterations) for system in systems], kept)
        return self._finished(systems, 50)

    def finer(self, candidate: Candidate) -> Iterator[Candidate]:
        """Double the segments while that helps."""
        while candidate.system.tables.shape[1] <= MOST_SEGMENTS:
            (better,) = self._finished([candidate.system.refined_tables()], 20)
            if not (better.is_stable and better.score < candidate.score):
                return
            yield (candidate := better)

    def _finished(self, systems: Sequence[System], iterations: int) -> list[Candidate]:
        """The stable ones first, and then by their cost."""
        fits = [trained(system.whitened(self._training), self._training, iterations) for system in systems]
        found = [
            Candidate(s, float(np.log(errors(s, self._held_out)).mean()), passes_gate(s, self._training))
            for s in _best(fits, len(fits))
        ]
        return sorted(found, key=lambda candidate: not candidate.is_stable)

    def _arx_poles(self) -> np.ndarray:
        """Of one denominator for all outputs."""
        u, y, n = self._training.u, self._training.y, self._order
        rows = np.concatenate(
            [np.arange(stretch.start + n, stretch.stop) for stretch in self._training.stretches]
        )
        driving = np.hstack([np.ones((len(rows), 1)), *(u[rows - lag] for lag in range(n + 1))])
        lagged = np.stack([y[rows - lag] for lag in range(n + 1)], axis=2).reshape(len(rows), -1)
        left = (lagged - driving @ np.linalg.lstsq(driving, lagged)[0]).reshape(-1, n + 1)
        poles = np.roots([1, *-solve(left[:, 1:], left[:, 0])])
        return poles / np.maximum(np.abs(poles) / 0.9999, 1) ** 2

    def _random_poles(self, pace: float) -> np.ndarray:
        rng, poles = self._rng, list[complex]()
        while len(poles) < self._order:
            frequency = min(pace * rng.lognormal(), 2.5)
            angle = rng.uniform(0.3, 1.4) if len(poles) + 2 <= self._order and rng.random() < 0.7 else 0
            pole = np.exp(-frequency * np.exp(1j * angle))
            poles += [pole, pole.conjugate()] if angle else [pole.real]
        return np.array(poles)

    def _with_poles(self, poles: np.ndarray) -> System:
        """In modal form. The output is linear in what is left to find, so one step finds it."""
        samples, n = self._training, self._order
        inputs, outputs = samples.u.shape[1], samples.y.shape[1]
        modes = [
            [[p.real, p.imag], [-p.imag, p.real]] if p.imag else [[p.real]] for p in poles if p.imag >= 0
        ]
        rows = np.zeros((n + outputs, n + inputs + 1))
        rows[:n, :n], rows[n:, :n] = (
            scipy.linalg.block_diag(*modes) - np.eye(n),
            self._rng.normal(size=(outputs, n)),
        )
        system = System(
            rows, np.ones(n), np.zeros((0, FIRST_SEGMENTS + 1)), np.zeros((len(samples.stretches), n))
        )
        is_free = np.r_[
            np.broadcast_to(np.arange(rows.shape[1]) >= n, rows.shape).ravel(),
            np.ones(system.starts.size, bool),
        ]
        curvature, gradient = system.normal_equations(samples, np.ones(outputs))
        curvature, parameters = curvature[np.ix_(is_free, is_free)], system.parameters
        # The ridge keeps modes from cancelling one another with huge gains.
        parameters[is_free] = np.linalg.solve(
            curvature + np.diag(1e-6 * np.diag(curvature) + 1e-6), gradient[is_free]
        )
        return system.with_parameters(parameters).whitened(samples)

    def _new_tables(self, bases: Sequence[System], count: int) -> Iterator[System]:
        """Each with one more table, of zeros.

        The likely places come first: at an input, in feedback, at an output.
        """
        first, rng = bases[0], self._rng
        (_, increments, outputs), columns = first.blocks, np.eye(first.rows.shape[1])
        entries = [first.rows[len(first.tables) :, column] for column in range(first.order, first.one)]
        arguments = [
            *outputs,
            *(outputs[:, : first.order] * first.pace @ increments),
            *columns[: min(first.order, 3)],
        ]
        likely = [(columns[first.order + channel], entry) for channel, entry in enumerate(entries)]
        likely += [
            (row, np.eye(first.order + len(outputs))[first.order + channel])
            for channel, row in enumerate(outputs)
        ]
        likely += [(argument, entry) for entry in entries for argument in arguments]
        for number in range(count):
            base = bases[number % len(bases)] if 3 * number >= 2 * count else first
            if number < min(len(likely), 2 * count // 3):
                argument, entry = likely[number]
            else:
                argument, entry = rng.normal(size=len(columns)), rng.normal(size=first.order + len(outputs))
                argument[first.one :], entry = 0, entry / np.linalg.norm(entry)
            if (run := base.run(self._training.u, self._training.stretches)) is not None:
                yield _with_table(base, argument, entry, run.v @ argument)


def _with_table(base: System, argument: Floats, entry: Floats, values: Floats) -> System:
    low, high = np.percentile(values, [0.2, 99.8])
    scaled = argument - (np.arange(len(argument)) == base.one) * (low + high) / 2
    rows = np.insert(base.rows, len(base.tables), scaled * 2 / (high - low + 1e-6), axis=0)
    rows = np.column_stack([rows, np.r_[np.zeros(len(base.tables) + 1), entry]])
    return replace(base, rows=rows, tables=np.vstack([base.tables, np.zeros(base.tables.shape[1])]))


def _best(fits: Sequence[tuple[float, System]], count: int) -> list[System]:
    return [system for _, system in sorted(fits, key=lambda fit: fit[0])[:count]]
