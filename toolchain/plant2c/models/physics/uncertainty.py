"""Standard errors that allow for correlated residuals, and what they say of a fit.

The covariance is the sandwich H^-1 (J' S J) H^-1, where H = J'J. The residuals' covariance S is that of an
autoregression fitted to them, so J' S J is the normal matrix of J filtered through that autoregression.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy

from plant2c.data.record import Floats, Mask
from plant2c.fit.objective import noise_floor
from plant2c.models.physics.shooting import Shooting, Trial
from plant2c.models.physics.source import Source

_MOST_ORDER = 30
_SAMPLES_PER_ORDER = 20

_SINGULAR = 1e-12  # an eigenvalue of H with a unit diagonal: below this it is rounding
_IN_NULL_SPACE = 1e-6  # of the square of a unit vector

_MOST_ABSORBED = 0.5
"""The fit takes up a share of the noise, and the slow part most. The correction for that stops here."""

_VAGUE = 0.5  # a standard error over this share of its parameter leaves even the sign in doubt
_START_FACTOR = 5  # a start gives its parameter's size only to within this
_MOST_NAMED = 8


@dataclass(frozen=True)
class Uncertainty:
    errors: Floats
    """Of each parameter, and of each value of a table. Infinite if nothing in the log fixes it."""
    is_unseen: Mask
    """Of the same: no output depends on it."""


def uncertainty(source: Source, shooting: Shooting, trial: Trial, free: Mask) -> Uncertainty:
    count = shooting.count
    normal, filtered = _normal_matrices(shooting, trial, free)
    if not (np.isfinite(normal).all() and np.isfinite(filtered).all()):
        return Uncertainty(np.full(count, math.inf), np.zeros(count, dtype=bool))
    is_unseen = normal.diagonal() == 0
    sizes = np.sqrt(np.where(is_unseen, 1, normal.diagonal()))
    eigenvalues, vectors = np.linalg.eigh(normal / np.outer(sizes, sizes))
    is_null = eigenvalues < _SINGULAR
    inverse = (vectors[:, ~is_null] / eigenvalues[~is_null]) @ vectors[:, ~is_null].T / np.outer(sizes, sizes)
    absorbed = np.trace(inverse @ filtered) / (shooting.samples * len(shooting.outputs))
    covariance = inverse @ filtered @ inverse / (1 - min(absorbed, _MOST_ABSORBED)) ** 2

    tables = [table.to_values for table in source.tables if table.is_fitted]
    to_values = scipy.linalg.block_diag(np.eye(len(source.parameters)), *tables)
    variances = np.einsum("ij,jk,ik->i", to_values, covariance[:count, :count], to_values, optimize=True)
    directions = to_values / sizes[:count]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    is_free = np.square(directions @ vectors[:count, is_null]).sum(axis=1) > _IN_NULL_SPACE
    is_free |= to_values @ is_unseen[:count] > 0
    return Uncertainty(np.where(is_free, math.inf, np.sqrt(np.maximum(variances, 0))), is_unseen[:count])


def _normal_matrices(shooting: Shooting, trial: Trial, free: Mask) -> tuple[Floats, Floats]:
    """J'J and J' S J, with each output in units of its RMSE."""
    from scipy.signal import lfilter

    runs = zip(shooting.runs, shooting.predictions(trial), strict=True)
    residuals = np.vstack([run.objective.measured - prediction.y for run, prediction in runs])
    weights = 1 / (np.sqrt(np.square(residuals).mean(axis=0)) + noise_floor(shooting.outputs))
    residuals *= weights
    polynomials, variances = zip(*map(_autoregression, residuals.T), strict=True)
    innovations = np.array(
        [lfilter(a, 1, column) for a, column in zip(polynomials, residuals.T, strict=True)]
    )
    products = innovations @ innovations.T
    shrink = np.sqrt(np.array(variances) / np.maximum(products.diagonal(), np.finfo(float).tiny))
    mixing = products * np.outer(shrink, shrink)

    size = shooting.count + int(free.sum())
    normal = np.zeros((size, size))
    filtered = np.zeros((size, size))
    for objective, (columns, places) in zip(shooting.each_run(trial), shooting.places(free), strict=True):
        block_of = np.ix_(places, places)
        memories = [np.zeros((len(a) - 1, len(columns))) for a in polynomials]
        blocks = shooting.simulator.linearise(objective.record, objective.schedule)
        jacobians = (block.jacobian[:, :, columns] for block in blocks if block.jacobian is not None)
        for jacobian in _followed_by_zeros(jacobians):
            weighted = jacobian * weights[:, None]
            normal[block_of] += np.tensordot(weighted, weighted, axes=([0, 1], [0, 1]))
            for channel, a in enumerate(polynomials):
                weighted[:, channel], memories[channel] = lfilter(
                    [1], a, weighted[:, channel], axis=0, zi=memories[channel]
                )
            filtered[block_of] += np.tensordot(weighted, mixing @ weighted, axes=([0, 1], [0, 1]))
    return normal, filtered


def _followed_by_zeros(blocks: Iterator[Floats]) -> Iterator[Floats]:
    """As many rows again, in which a filter's response dies away."""
    shapes = []
    for block in blocks:
        if len(block):
            shapes.append(block.shape)
            yield block
    yield from map(np.zeros, shapes)


def _autoregression(residuals: Floats) -> tuple[Floats, float]:
    """Its polynomial and the variance that drives it, by Yule-Walker, of the order that Akaike prefers."""
    samples = len(residuals)
    most = max(min(_MOST_ORDER, samples // _SAMPLES_PER_ORDER), 1)
    covariances = (
        np.array([residuals[lag:] @ residuals[: samples - lag] for lag in range(most + 1)]) / samples
    )
    best = np.array([1.0, 0.0]), float(covariances[0])
    if not covariances[0]:
        return best
    least = math.log(covariances[0])
    for order in range(1, most + 1):
        weights = scipy.linalg.solve_toeplitz(covariances[:order], covariances[1 : order + 1])
        variance = float(covariances[0] - weights @ covariances[1 : order + 1])
        if variance <= 0:
            break
        criterion = math.log(variance) + 2 * order / samples
        if criterion < least:
            least = criterion
            best = np.r_[1, -weights], variance
    return best


def with_tables_filled(source: Source, numbers: Floats, is_unseen: Mask) -> Floats:
    """Where the log never took a table, its values follow their neighbours instead of their start."""
    filled = numbers.copy()
    for table in source.tables:
        if table.is_fitted and not table.direction:
            place = source.places[table.name]
            seen = ~is_unseen[place]
            if seen.any():
                filled[place] = np.interp(table.knots, np.array(table.knots)[seen], numbers[place][seen])
    return filled


def cautions(source: Source, numbers: Floats, errors: Floats) -> Iterator[str]:
    """The parameters that end on a bound, and whatever the log cannot determine."""
    on_bounds = []
    vague = []
    for parameter, value, error in zip(source.parameters, numbers, errors, strict=False):
        if value in (parameter.low, parameter.high):
            on_bounds.append(f"{parameter.name} = {value:g}")
        # A parameter that starts at 0 has no size to judge its error by.
        size = max(abs(value), abs(parameter.start) / _START_FACTOR) if parameter.start else math.inf
        if math.isinf(error) or error > _VAGUE * size:
            vague.append(parameter.name)
    for table in source.tables:
        if table.is_fitted:
            size = np.abs(source.values_of(table, numbers)).max()
            knots = np.array(table.knots)[errors[source.places[table.name]] > _VAGUE * size]
            vague += [f"{table.name}({knot:g})" for knot in knots]
    if vague:
        yield (
            f"The log cannot determine {_listed(vague)}: other values fit it as well. "
            "Give known values as constants, or log a run that shows more."
        )
    if on_bounds:
        yield f"The fit ends on a bound, with {_listed(on_bounds)}: check the bounds and the equations."


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
