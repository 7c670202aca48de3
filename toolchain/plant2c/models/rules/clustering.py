"""Other ways to find a TSK model's premises. Samples are rows, scaled to -1..1."""

import math
from collections.abc import Callable
from itertools import product

import numpy as np

from plant2c.data.record import Floats
from plant2c.models.rules.sonfin import Premises

_LEAST_WIDTH = 0.05

# The usual constants, in deviations: each is 95% efficient for Gaussian noise.
_HUBER = 1.345
_TUKEY = 4.685

_DEVIATIONS_PER_MEDIAN = 1.4826
"""For the sizes of Gaussian residuals."""

_ENDLESS_WIDTH = 10
"""A set this wide is nearly flat over the samples."""

_KOHONEN_DRAWS_PER_SAMPLE = 10
_MOST_KOHONEN_DRAWS = 20_000
_C_MEANS_ITERATIONS = 60
_REGRESSION_ITERATIONS = 40

# The competition between clusters peaks early, and then fades.
_COMPETITION_PEAK = 5
_COMPETITION_DECAY = 10

Rng = np.random.Generator


def robust_scale(residuals: Floats) -> float:
    return float(_DEVIATIONS_PER_MEDIAN * np.median(np.abs(residuals))) + 1e-12


def huber_weights(residuals: Floats, scale: float) -> Floats:
    return 1 / np.maximum(np.abs(residuals) / (_HUBER * scale), 1)


def tukey_weights(residuals: Floats, scale: float) -> Floats:
    return np.square(1 - np.minimum(np.square(residuals / (_TUKEY * scale)), 1))


def _grid(x: Floats, _y: Floats, rules: int, _rng: Rng) -> Premises:
    """Even sets that cross at one half. The first axes get any sets that are over."""
    counts = np.ones(x.shape[1], dtype=int)
    while counts.prod() // counts.min() * (counts.min() + 1) <= rules:
        counts[counts.argmin()] += 1
    centres = np.array(list(product(*(np.linspace(-1, 1, count) if count > 1 else [0] for count in counts))))
    widths = [1 / (count - 1) / math.sqrt(math.log(2)) if count > 1 else _ENDLESS_WIDTH for count in counts]
    return Premises(centres, np.tile(widths, (len(centres), 1)))


def _kohonen(x: Floats, _y: Floats, rules: int, rng: Rng) -> Premises:
    centres = x[rng.choice(len(x), rules, replace=False)]
    draws = min(_KOHONEN_DRAWS_PER_SAMPLE * len(x), _MOST_KOHONEN_DRAWS)
    for sample, rate in zip(x[rng.integers(len(x), size=draws)], np.linspace(0.5, 0, draws), strict=True):
        winner = np.square(centres - sample).sum(axis=1).argmin()
        centres[winner] += rate * (sample - centres[winner])
    gaps = np.sqrt(_squared_distances(centres, centres)) + _ENDLESS_WIDTH * np.eye(rules)
    return Premises(centres, np.outer(np.maximum(gaps.min(axis=1), _LEAST_WIDTH), np.ones(x.shape[1])))


def _squared_distances(points: Floats, centres: Floats) -> Floats:
    return np.array([np.square(points - centre).sum(axis=1) for centre in centres])


def _inversely(distances: Floats) -> Floats:
    closeness = 1 / (distances + 1e-12)
    return closeness / closeness.sum(axis=0)


def _means(points: Floats, memberships: Floats) -> Floats:
    return np.square(memberships) @ points / (np.square(memberships).sum(axis=1, keepdims=True) + 1e-300)


def c_means(points: Floats, clusters: int, rng: Rng) -> Floats:
    """Memberships, by cluster and sample."""
    centres = points[rng.choice(len(points), clusters, replace=False)]
    centres += rng.normal(0, 1e-3, centres.shape)  # equal samples must not give equal centres
    for _ in range(_C_MEANS_ITERATIONS):
        memberships = _inversely(_squared_distances(points, centres))
        centres = _means(points, memberships)
    return memberships


def _from_memberships(x: Floats, memberships: Floats) -> Premises:
    centres = _means(x, memberships)
    spreads = np.sqrt(np.maximum(_means(np.square(x), memberships) - np.square(centres), 0))
    return Premises(centres, np.maximum(2 * math.sqrt(2) * spreads, _LEAST_WIDTH))


def _local_misfits(x: Floats, y: Floats, weights: Floats) -> Floats:
    """By cluster and sample: the size of the residual of that cluster's weighted linear fit."""
    terms = np.column_stack([x, np.ones(len(x))])
    ridge = 1e-6 * np.eye(terms.shape[1])
    fits = (np.linalg.solve((terms.T * w) @ terms + ridge, (terms.T * w) @ y) for w in weights)
    return np.array([np.linalg.norm(y - terms @ fit, axis=1) for fit in fits])


def _c_regression(x: Floats, y: Floats, rules: int, rng: Rng) -> Premises:
    memberships = c_means(x, rules, rng)
    for _ in range(_REGRESSION_ITERATIONS):
        memberships = _inversely(np.square(_local_misfits(x, y, np.square(memberships))))
    return _from_memberships(x, memberships)


def _agglomeration(x: Floats, y: Floats, rules: int, rng: Rng) -> Premises:
    """From twice as many clusters, which compete for samples. Outliers have no say in their fits."""
    memberships = c_means(x, min(2 * rules, len(x)), rng)
    weights = np.ones_like(memberships)
    samples, inputs = x.shape
    fewest_samples = max(2 * (inputs + 1), samples / (8 * rules))
    for turn in range(_REGRESSION_ITERATIONS):
        misfits = _local_misfits(x, y, np.square(memberships) * weights)
        own_misfits = misfits[memberships.argmax(axis=0), np.arange(samples)]
        weights = tukey_weights(misfits, robust_scale(own_misfits))
        spread = (2 * rules) ** (2 / inputs) * _squared_distances(x, _means(x, memberships)) / inputs
        distances = (1 - weights**1.5) / 3 + spread + 1e-9  # the first part is Tukey's loss
        sizes = (memberships * weights).sum(axis=1)
        plain = _inversely(distances)
        competition = math.exp(-abs(turn - _COMPETITION_PEAK) / _COMPETITION_DECAY)
        competition *= (np.square(memberships) * distances).sum() / np.square(sizes).sum()
        memberships = np.clip(plain + competition * (sizes[:, None] - sizes @ plain) / distances, 1e-12, 1)

        count = len(sizes)
        if count > 1 and sizes.min() <= fewest_samples:
            count -= 1  # one goes at a time, since its neighbours may live on its samples
        if turn >= _REGRESSION_ITERATIONS // 2:
            count = min(count, rules)
        kept = np.argsort(-sizes)[:count]
        memberships = memberships[kept] / memberships[kept].sum(axis=0)
        weights = weights[kept]
    return _from_memberships(x, memberships)


CLUSTERINGS: dict[str, Callable[[Floats, Floats, int, Rng], Premises]] = {
    "grid": _grid,
    "kohonen": _kohonen,
    "c-means": lambda x, _y, rules, rng: _from_memberships(x, c_means(x, rules, rng)),
    "c-means-product": lambda x, y, rules, rng: _from_memberships(x, c_means(np.hstack([x, y]), rules, rng)),
    "c-regression": _c_regression,
    "agglomeration": _agglomeration,
}
