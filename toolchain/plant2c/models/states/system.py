"""A state-space model as its search holds it: in standard units, with a first state for each stretch."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from plant2c.data.record import Floats, Mask
from plant2c.targets.compilers import bundled_compiler
from plant2c.targets.library import Library

_LANES = 16
_BLOCK_VALUES = 1 << 15


@cache
def _library() -> Library:
    declaration = f"int64_t p2c_run({'void *, ' * 6}int64_t{', void *' * 7});"
    flags = ["-O3", "-mcpu=native", "-ffp-contract=fast", "-lm"]
    return Library(bundled_compiler(), [Path(__file__).with_name("run.c")], declaration, flags)


@dataclass(frozen=True)
class Samples:
    """Standardised, with any dead time taken out of the inputs."""

    u: Floats
    y: Floats
    stretches: tuple[slice, ...]
    scored: Mask


@dataclass(frozen=True)
class Run:
    v: Floats
    y: Floats


@dataclass(frozen=True)
class System:
    """With v = (x, u, 1, w): w = table(argument · v), x += pace * (increment · v), y = output · v."""

    rows: Floats
    """The arguments, the increments and the outputs."""
    pace: Floats
    tables: Floats
    starts: Floats

    @property
    def order(self) -> int:
        return len(self.pace)

    @property
    def one(self) -> int:
        """The column of the constant."""
        return self.rows.shape[1] - len(self.tables) - 1

    @property
    def blocks(self) -> tuple[Floats, Floats, Floats]:
        """Views of the arguments, the increments and the outputs."""
        end = len(self.tables) + self.order
        return self.rows[: len(self.tables)], self.rows[len(self.tables) : end], self.rows[end:]

    @property
    def size(self) -> int:
        return self.rows.size + self.tables.size

    @property
    def parameters(self) -> Floats:
        return np.concatenate([self.rows.ravel(), self.tables.ravel(), self.starts.ravel()])

    def with_parameters(self, values: Floats) -> "System":
        rows, tables, starts = (
            values[: self.rows.size],
            values[self.rows.size : self.size],
            values[self.size :],
        )
        return System(
            rows.reshape(self.rows.shape),
            self.pace,
            tables.reshape(self.tables.shape),
            starts.reshape(-1, self.order),
        )

    @cached_property
    def _arguments(self) -> tuple[np.ndarray, ...]:
        width = -(-(self.size + self.order + 1) // _LANES) * _LANES
        sizes = (
            self.order,
            self.one - self.order,
            len(self.blocks[2]),
            len(self.tables),
            self.tables.shape[1] - 1,
            width,
        )
        return np.array(sizes, np.int64), *map(np.ascontiguousarray, (self.rows, self.pace, self.tables))

    def run(self, u: Floats, stretches: tuple[slice, ...], starts: Floats | None = None) -> Run | None:
        """None if it runs away."""
        v, y = np.empty((len(u), self.rows.shape[1])), np.empty((len(u), len(self.blocks[2])))
        for rows, x in zip(stretches, (self.starts if starts is None else starts).copy(), strict=True):
            if (
                _library().call(
                    "p2c_run", *self._arguments, x, u[rows], len(v[rows]), v[rows], y[rows], *[None] * 5
                )
                < 0
            ):
                return None
        return Run(v, y)

    def normal_equations(self, samples: Samples, weights: Floats) -> tuple[Floats, Floats]:
        """J^T J and J^T r, with each output's rows multiplied by its weight."""
        n, width, outputs = self.order, int(self._arguments[0][-1]), len(weights)
        block = max(_BLOCK_VALUES // (width * outputs), 256)
        v, y, jacobian = (
            np.empty((block, self.rows.shape[1])),
            np.empty((block, outputs)),
            np.empty((block * outputs, width)),
        )
        total, shared = np.zeros((self.size + self.starts.size + 1,) * 2), self.size
        for number, (stretch, x) in enumerate(zip(samples.stretches, self.starts.copy(), strict=True)):
            slopes, products = np.zeros((2 * (n + len(self.tables)), width)), np.zeros((width, width))
            slopes[:n, shared : shared + n] = np.eye(n)
            for first in range(stretch.start, stretch.stop, block):
                rows = slice(first, min(first + block, stretch.stop))
                data = samples.u[rows], rows.stop - first, v, y, samples.y[rows], samples.scored[rows]
                written = jacobian[
                    : outputs
                    * max(
                        _library().call("p2c_run", *self._arguments, x, *data, weights, slopes, jacobian), 0
                    )
                ]
                products += written.T @ written
            own, places = (
                np.r_[: shared + n, width - 1],
                np.r_[:shared, shared + number * n + np.arange(n), -1],
            )
            total[np.ix_(places, places)] += products[np.ix_(own, own)]
        return total[:-1, :-1], total[:-1, -1]

    def whitened(self, samples: Samples) -> "System":
        """The same model with white states, whose increments are uncorrelated, slowest first."""
        n, run = self.order, self.run(samples.u, samples.stretches)
        if run is None:
            return self
        x, rises = run.v[:, :n], run.v @ self.blocks[1].T * self.pace
        mean = x.mean(axis=0)
        sizes, axes = np.linalg.eigh((x - mean).T @ (x - mean) / len(x))
        forward = (axes / np.sqrt(np.maximum(sizes, 1e-11 * sizes[-1] + 1e-20))).T
        squares, turn = np.linalg.eigh(forward @ (rises.T @ rises / len(x)) @ forward.T)
        forward, pace = turn.T @ forward, np.sqrt(np.maximum(squares, 1e-12))
        rows = self.rows.copy()
        rows[:, self.one] += rows[:, :n] @ mean
        rows[:, :n] = np.linalg.solve(forward.T, rows[:, :n].T).T
        white = System(rows, pace, self.tables, (self.starts - mean) @ forward.T)
        white.blocks[1][:] = forward @ (white.blocks[1] * self.pace[:, None]) / pace[:, None]
        return white

    def refined_tables(self) -> "System":
        """With twice the segments."""
        knots = np.arange(self.tables.shape[1])
        return replace(
            self,
            tables=np.array(
                [np.interp(np.arange(2 * len(knots) - 1) / 2, knots, cells) for cells in self.tables]
            ),
        )
