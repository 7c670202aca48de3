"""One table on an even grid: where samples fall, Wang and Mendel's rule, and smoothness."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from typing import Any

import numpy as np
import scipy

from plant2c.data.record import Floats, Integers
from plant2c.data.signals import Span

_SLOPE_WEIGHT = 1e-3
"""Beside the curvature's. It decides the tilt of a table that the data leave open."""

_ROUNDING = 1e-12
_BLOCK_WEIGHTS = 1 << 20

_FAR = 60_000
"""More steps than any table is across, with room to count on in 16 bits."""


@dataclass(frozen=True)
class Grid:
    """Samples are matrices with one row per axis."""

    axes: tuple[Span, ...]
    shape: tuple[int, ...]

    @classmethod
    def spanning(cls, samples: Floats, shape: Sequence[int]) -> "Grid":
        axes = []
        for low, high in zip(samples.min(axis=1).tolist(), samples.max(axis=1).tolist(), strict=True):
            if high - low > _ROUNDING * abs(high):
                axes.append(Span(low, high))
            else:  # the signal is constant here, and any axis around it will do
                margin = abs(low) or 1
                axes.append(Span(low - margin, low + margin))
        return cls(tuple(axes), tuple(shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def knots(self, axis: int) -> Floats:
        return np.linspace(self.axes[axis].low, self.axes[axis].high, self.shape[axis])

    def _located(self, samples: Floats) -> tuple[Integers, Floats]:
        """The knot below each sample, and the way from it to the next."""
        last = np.array(self.shape)[:, None] - 1
        low, width = np.array([(axis.low, axis.width) for axis in self.axes]).T[:, :, None]
        positions = np.clip(last * (samples - low) / width, 0, last)
        knots = np.minimum(positions.astype(np.int64), last - 1)
        return knots, positions - knots

    def nearest(self, samples: Floats) -> tuple[Integers, Floats]:
        """The cell whose rule fires most for each sample, the lower one on a tie; and how strongly."""
        knots, fractions = self._located(samples)
        cells = np.ravel_multi_index(tuple(np.where(fractions > 0.5, knots + 1, knots)), self.shape)
        return np.asarray(cells), np.maximum(fractions, 1 - fractions).prod(axis=0)

    def weights(self, samples: Floats) -> Any:
        """A sparse matrix that takes the cells to the table's value at each sample."""
        count = samples.shape[1]
        cells = np.zeros((count, 1), dtype=np.int64)
        weights = np.ones((count, 1))
        for knots, fractions, size in zip(*self._located(samples), self.shape, strict=True):
            lower_cells = cells * size + knots[:, None]
            upper_weights = weights * fractions[:, None]
            cells = np.hstack([lower_cells, lower_cells + 1])
            weights = np.hstack([weights - upper_weights, upper_weights])
        rows = np.arange(count + 1) * cells.shape[1]
        return scipy.sparse.csr_array((weights.ravel(), cells.ravel(), rows), shape=(count, self.size))

    def values(self, cells: Floats, samples: Floats) -> Floats:
        corners = 2 ** len(self.shape)
        blocks = np.array_split(samples, samples.shape[1] * corners // _BLOCK_WEIGHTS + 1, axis=1)
        return np.concatenate([self.weights(block) @ cells.ravel() for block in blocks])

    def wang_mendel(self, samples: Floats, target: Floats) -> tuple[Integers, Floats]:
        """The cells that the data cover, and the weighted mean of the target in each."""
        cells, strengths = self.nearest(samples)
        covered, owner = np.unique(cells, return_inverse=True)
        return covered, np.bincount(owner, strengths * target) / np.bincount(owner, strengths)

    def filled(self, covered: Integers, values: Floats) -> Floats:
        """Every cell. In waves, an empty one gets the mean of its neighbours that earlier waves filled."""
        # With an empty border, every cell has all its neighbours.
        padded = tuple(size + 1 for size in self.shape)
        strides = [math.prod(padded[axis + 1 :]) for axis in range(len(padded))]
        inside = tuple(slice(size) for size in self.shape)
        seeds = np.ravel_multi_index(np.unravel_index(covered, self.shape), padded)
        cells = np.zeros(math.prod(padded))
        cells[seeds] = values
        known = np.zeros(math.prod(padded), dtype=np.uint8)
        known[seeds] = 1

        waves = np.zeros(padded, dtype=np.uint16)
        waves[inside] = _steps_from(known.reshape(padded)[inside])
        order = np.argsort(waves.ravel(), kind="stable")
        for wave in np.split(order, np.cumsum(np.bincount(waves.ravel()))[:-1])[1:]:
            total = np.zeros(len(wave))
            count = np.zeros(len(wave), dtype=np.uint8)
            for neighbours in (wave + sign * stride for stride in strides for sign in (-1, 1)):
                total += cells[neighbours]
                count += known[neighbours]
            cells[wave] = total / count
            known[wave] = 1
        return np.ascontiguousarray(cells.reshape(padded)[inside])

    def roughness(self) -> Any:
        """Sparse R, such that t'Rt is the mean squared curvature of the cells t, plus a little slope."""

        def mean_square(*orders: int) -> Any:
            """Of a derivative, with these orders along the axes."""
            factors = [
                scipy.sparse.csr_array(np.diff(np.eye(size), order, axis=0) * (size - 1) ** order)
                for size, order in zip(self.shape, orders, strict=True)
            ]
            derivative = reduce(lambda left, right: scipy.sparse.kron(left, right, "csr"), factors)
            return derivative.T @ derivative / max(derivative.shape[0], 1)

        along = np.eye(len(self.shape), dtype=int)
        total = sum(mean_square(*2 * axis) + _SLOPE_WEIGHT * mean_square(*axis) for axis in along)
        return sum((2 * mean_square(*first + second) for first, second in combinations(along, 2)), total)

    def smooth_fit(self, samples: Floats, target: Floats, smoothing: float) -> Floats:
        weights = self.weights(samples)
        normal = weights.T @ weights / len(target) + smoothing * self.roughness()
        return scipy.sparse.linalg.spsolve(normal.tocsc(), weights.T @ target / len(target)).reshape(
            self.shape
        )


def _steps_from(seeds: np.ndarray) -> np.ndarray:
    """Each cell's distance from the nearest seed, in steps along the axes."""
    distance = np.where(seeds, np.uint16(0), np.uint16(_FAR))
    for axis in range(distance.ndim):
        along = np.moveaxis(distance, axis, 0)
        for direction in (along, along[::-1]):
            for knot in range(1, len(direction)):
                direction[knot] = np.minimum(direction[knot], direction[knot - 1] + 1)
    return distance
