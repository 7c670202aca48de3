"""Forward selection of polynomial terms, without ever forming the matrix of candidates.

Each step needs only every candidate's inner product with the newest orthonormal vector q. A
candidate is a left half times a right half, so all of those are entries of one small matrix
product, left (right * q)^T, which is summed over blocks of rows.
"""

import math
from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import scipy

from plant2c.data.record import Floats

Indices = tuple[int, ...]
"""A monomial, as the rows of the regressors that it multiplies."""

EXACT = 1e-10
"""A residual this far below the target is rounding error."""

_BLOCK_VALUES = 1 << 16

_LEADERS = 3
"""How many candidates are scored exactly at each step."""

_BANDS = 4
"""The matrix of products is nearly triangular, so a large one is made in bands that skip its empty side."""
_MOST_UNBANDED = 64

_STALE = 1e-8
"""Downdated products have lost their digits once the squared residual has fallen by this factor."""

_DEPENDENT = 1e-20
"""A candidate with less than this share of its squared norm outside the basis adds nothing."""

_EQUAL_GAINS = 1e-9
_TINY = np.finfo(float).tiny


def candidate_count(regressors: int, degree: int) -> int:
    return math.comb(regressors + degree, degree) - 1


def selection_work(candidates: int, rows: int, terms: int) -> float:
    """In units of about a nanosecond."""
    steps = _with_spares(terms)
    return steps * rows * (0.4 * candidates + 3 * steps + 30) + 50 * steps * candidates


def _with_spares(count: int) -> int:
    return count + count // 4 + 2


class _Products:
    """Every monomial up to a degree. Row 0 of `signals` is ones, which stands in for lower degrees."""

    def __init__(self, count: int, degree: int) -> None:
        self._left_degree = (degree + 1) // 2
        self._right_degree = degree // 2
        left = sorted(
            combinations_with_replacement(range(count), self._left_degree), key=lambda half: half[::-1]
        )
        right = list(combinations_with_replacement(range(count), self._right_degree))
        self._left = np.array(left)
        self._right = np.array(right, dtype=int).reshape(len(right), self._right_degree)
        first_of_right = self._right[:, 0] if self._right_degree else np.array([count])
        # A monomial's factors are sorted, so a left half meets only the right halves from some point on.
        self._first_partner = np.searchsorted(first_of_right, self._left[:, -1])
        self._pairs = np.nonzero(np.arange(len(right)) >= self._first_partner[:, None])
        edges = np.linspace(0, len(left), (_BANDS if len(left) > _MOST_UNBANDED else 1) + 1).astype(int)
        self._bands = list(map(slice, edges[:-1], edges[1:]))

    def monomial(self, candidate: Any) -> Indices:
        rows = (*self._left[self._pairs[0][candidate]], *self._right[self._pairs[1][candidate]])
        return tuple(int(row) for row in rows if row)

    def inner_products(self, signals: Floats, vector: Floats) -> Floats:
        total = np.zeros((len(self._left), len(self._right)))
        rows = max(_BLOCK_VALUES // len(self._left), 512)
        for start in range(0, len(vector), rows):
            block = np.ascontiguousarray(signals[:, start : start + rows])
            left = self._left_halves(block, self._left_degree)
            right = vector[None, start : start + rows]
            for factor in self._right.T:
                right = right * block[factor]
            for band in self._bands:
                first = self._first_partner[band.start]
                total[band, first:] += left[band] @ right[first:].T
        return total[self._pairs]

    def _left_halves(self, block: Floats, degree: int) -> Floats:
        """Ordered by last factor, so that each group is a prefix of the degree below times one signal."""
        if degree == 1:
            return block
        lower = self._left_halves(block, degree - 1)
        halves = np.empty((math.comb(len(block) + degree - 1, degree), block.shape[1]))
        start = 0
        for last, signal in enumerate(block):
            count = math.comb(last + degree - 1, degree - 1)
            np.multiply(lower[:count], signal, out=halves[start : start + count])
            start += count
        return halves


class ForwardSelection:
    """Orthogonal least squares, one term at a time. The constant is always in, and is not counted."""

    def __init__(self, regressors: Floats, target: Floats, degree: int, most: int) -> None:
        scale = np.sqrt(np.mean(np.square(regressors), axis=1, keepdims=True))
        self._signals = np.vstack([np.ones(len(target)), regressors / np.where(scale > 0, scale, 1)])
        self._library = _Products(len(self._signals), degree)
        self._residual = target - target.mean()
        self._negligible = EXACT**2 * float(self._residual @ self._residual)
        self._most = min(_with_spares(most), len(target) - 1)
        self._basis = np.empty((self._most + 1, len(target)))
        self._basis[0] = 1 / math.sqrt(len(target))
        self._triangle = np.zeros((self._most, self._most + 1))  # R, with the target as its last column
        self._chosen: list[Indices] = []
        self._steps = self._select()

    def best(self, count: int) -> list[Indices]:
        """At most `count` terms. It selects a few too many, and drops those that later ones made idle."""
        wanted = _with_spares(count)
        while len(self._chosen) < wanted and next(self._steps, None):
            pass
        kept = list(range(min(wanted, len(self._chosen))))
        table = self._triangle[: len(kept)][:, [*kept, -1]]
        while kept:
            inverse = scipy.linalg.solve_triangular(table[: len(kept), :-1], np.eye(len(kept)))
            losses = np.square(inverse @ table[: len(kept), -1]) / np.square(inverse).sum(axis=1)
            weakest = int(np.argmin(losses))
            if len(kept) <= count and losses[weakest] > self._negligible:
                break
            del kept[weakest]
            table = np.asarray(np.linalg.qr(np.delete(table, weakest, axis=1), mode="r"))
        return [tuple(row - 1 for row in self._chosen[index]) for index in kept]

    def _select(self) -> Iterator[Indices]:
        library = self._library
        signals = self._signals
        full_norms = library.inner_products(np.square(signals), np.ones(len(self._residual)))
        norms = full_norms - np.square(library.inner_products(signals, self._basis[0]))
        products = library.inner_products(signals, self._residual)
        available = full_norms > 0
        available[0] = False
        refreshed_at = float(self._residual @ self._residual)

        while len(self._chosen) < self._most and available.any():
            left = float(self._residual @ self._residual)
            if left <= self._negligible:
                return
            if left < _STALE * refreshed_at:
                products = library.inner_products(signals, self._residual)
                refreshed_at = left

            # Downdated norms lose their digits where lags are nearly collinear: rescore the leaders exactly.
            gains = np.where(
                available, np.square(products) / np.maximum(norms, 1e-14 * full_norms + _TINY), -1
            )
            leaders = np.argsort(-gains, kind="stable")[: min(_LEADERS, int(available.sum()))]
            columns = np.array([signals[list(library.monomial(leader))].prod(axis=0) for leader in leaders])
            size = len(self._chosen)
            basis = self._basis[: size + 1]
            weights = np.array([basis @ column for column in columns])
            columns -= weights @ basis
            norms[leaders] = np.square(columns).sum(axis=1)
            products[leaders] = columns @ self._residual
            available[leaders] = norms[leaders] > _DEPENDENT * full_norms[leaders]
            exact = np.where(available[leaders], np.square(products[leaders]) / (norms[leaders] + _TINY), -1)
            # Of equal candidates (u and u**3, for a two-level input) the plainest.
            ties = np.flatnonzero(exact >= exact.max() * (1 - _EQUAL_GAINS))
            best = min(ties, key=lambda tie: len(library.monomial(leaders[tie])), default=None)
            if best is None or not available[leaders[best]]:
                continue

            correction = basis @ columns[best]  # a second pass keeps the basis orthogonal
            column = columns[best] - correction @ basis
            length = float(np.linalg.norm(column))
            q = self._basis[size + 1] = column / length
            along = float(q @ self._residual)
            self._residual -= along * q
            self._triangle[:size, size] = (weights[best] + correction)[1:]
            self._triangle[size, [size, -1]] = length, along
            self._chosen.append(library.monomial(leaders[best]))
            available[leaders[best]] = False
            yield self._chosen[-1]

            overlaps = library.inner_products(signals, q)
            norms -= np.square(overlaps)
            products -= along * overlaps
