"""Training a cascade: by Algorithm 1, or with a linear path, smoothing and Gauss-Newton."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import msgspec
import numpy as np
import scipy

from plant2c.data.record import Floats, Integers, Record
from plant2c.data.signals import Signal
from plant2c.fit.lags import Factor
from plant2c.fit.objective import Regulariser
from plant2c.models.fuzzy.cascade import Cascade, Cascades, System
from plant2c.models.fuzzy.grid import Grid
from plant2c.models.fuzzy.layout import Layout
from plant2c.models.least_squares import Template
from plant2c.models.polynomial import Equations, monomial_values, signal_of

_LONGEST_TIME_CONSTANT = 1000
"""In samples, of the linear path; or else the length of the record, if that is more."""

_FIRST_SMOOTHING = 1e-5

_Rule = Callable[[Grid, Floats], tuple[Integers, Floats]]
"""From a grid and its samples: the covered cells, and the values that a system stores."""


def _level_by_level(layout: Layout, record: Record, rows: Integers, rule: _Rule) -> tuple[System, ...]:
    signals = [factor.values(record, rows) for factor in layout.regressors]
    read = {operand for operands in layout.systems for operand in operands}
    systems = []
    for operands in layout.systems:
        samples = np.array([signals[operand] for operand in operands])
        grid = Grid.spanning(samples, layout.shape(operands))
        covered, values = rule(grid, samples)
        system = System(
            operands, grid.axes, grid.shape, tuple(covered.tolist()), tuple(values.ravel().tolist())
        )
        systems.append(system)
        # Filling a table is costly, so one that nothing reads gets a stand-in.
        signals.append(grid.values(system.cells, samples) if len(signals) in read else samples[0])
    return tuple(systems)


def wang_mendel(layout: Layout, record: Record, rows: Integers) -> Cascades:
    """Algorithm 1: every system, at every level, is made in one pass to predict the output itself."""

    def cascade(target: Floats) -> Cascade:
        systems = _level_by_level(
            layout, record, rows, lambda grid, samples: grid.wang_mendel(samples, target)
        )
        return Cascade((), systems)

    return Cascades(layout.regressors, tuple(map(cascade, record.y[rows].T)))


def least_squares_start(
    layout: Layout,
    record: Record,
    rows: Integers,
    signals: tuple[Sequence[Signal], Sequence[Signal]],
    smoothing: float,
) -> Cascades:
    """A stable linear model, and smooth tables of what it leaves. Tables that are added up start at zero."""
    outputs = len(signals[1])
    centred = [
        msgspec.structs.replace(factor, origin=signal_of(factor, *signals).centre)
        for factor in layout.regressors
    ]
    terms = ((), *((factor,) for factor in centred))
    coefficients = Template.free((terms,) * outputs).fit(record, rows).reshape(outputs, -1)
    radius = spectral_radius(layout.regressors, coefficients[:, 1:])
    slowest = 1 - 1 / max(len(record), _LONGEST_TIME_CONSTANT)
    if radius > slowest:
        shrinkage = slowest / radius
        coefficients[:, 1:] *= [shrinkage**factor.lag if factor.kind == "y" else 1 for factor in centred]

    residuals = record.y[rows].T - coefficients @ monomial_values(terms, record, rows)
    is_sum = len(layout.systems) > 1 and max(map(max, layout.systems)) < len(layout.regressors)

    def systems(target: Floats) -> tuple[System, ...]:
        def rule(grid: Grid, samples: Floats) -> tuple[Integers, Floats]:
            covered = np.array([0])  # until `with_coverage`
            if is_sum:
                return covered, np.zeros(grid.size)
            return covered, grid.smooth_fit(samples, target, max(smoothing, _FIRST_SMOOTHING))

        return _level_by_level(layout, record, rows, rule)

    linear = Equations.of((terms,) * outputs, coefficients.ravel()).terms
    return Cascades(layout.regressors, tuple(map(Cascade, linear, map(systems, residuals))))


def spectral_radius(regressors: Sequence[Factor], weights: Floats) -> float:
    """Of the linear path alone. `weights` has a row for each output and a column for each regressor."""
    outputs = len(weights)
    order = max((factor.lag for factor in regressors if factor.kind == "y"), default=1)
    companion = np.eye(outputs * order, k=-outputs)
    for factor, column in zip(regressors, weights.T, strict=True):
        if factor.kind == "y":
            companion[:outputs, (factor.lag - 1) * outputs + factor.channel] = column
    return float(np.abs(np.linalg.eigvals(companion)).max())


def regulariser(
    form: Cascades, smoothing: float, inputs: Sequence[Signal], outputs: Sequence[Signal]
) -> Regulariser:
    """Smooth tables, and a stable linear path: beyond the tables' ends nothing else responds."""
    first = form.outputs[0]  # every output has the same layout
    unpenalised = np.zeros((len(first.linear),) * 2)
    roughness = scipy.sparse.block_diag([unpenalised, *(system.grid.roughness() for system in first.systems)])
    penalties = [
        scipy.sparse.kron(scipy.sparse.diags_array(selector), smoothing * roughness, "csr")
        for selector in np.eye(len(outputs))
    ]

    slopes = slice(1, 1 + len(form.regressors))
    radius = spectral_radius(form.regressors, form.skip.parameters.reshape(len(outputs), -1)[:, slopes])
    limit = max(1 - 1 / _LONGEST_TIME_CONSTANT, radius + 1e-12)

    def is_stable(parameters: Floats) -> bool:
        weights = parameters.reshape(len(outputs), -1)[:, slopes]
        return bool(np.isfinite(weights).all()) and spectral_radius(form.regressors, weights) < limit

    per_deviation = np.ones(roughness.shape[0])
    per_deviation[slopes] /= [signal_of(factor, inputs, outputs).deviation for factor in form.regressors]
    scales = np.outer([signal.deviation for signal in outputs], per_deviation).ravel()
    return Regulariser(penalties, is_stable, scales)


def resampled(form: Cascades, layout: Layout) -> Cascades:
    """The same surfaces on the layout's grids: exactly, where the new knots include the old ones."""

    def system(old: System) -> System:
        grid = replace(old.grid, shape=layout.shape(old.operands))
        knots = np.meshgrid(*map(grid.knots, range(len(grid.shape))), indexing="ij")
        cells = old.grid.values(old.cells, np.reshape(knots, (len(knots), -1)))
        return old.with_cells(cells.reshape(grid.shape))

    cascades = (Cascade(cascade.linear, tuple(map(system, cascade.systems))) for cascade in form.outputs)
    return Cascades(form.regressors, tuple(cascades))


def with_coverage(form: Cascades, record: Record) -> Cascades:
    """With each system's record of the cells that the data reach."""
    cascades = []
    for channel, cascade in enumerate(form.outputs):
        signals = form.signals(channel, record)
        systems = []
        for system in cascade.systems:
            nearest, _ = system.grid.nearest(signals[list(system.operands)])
            systems.append(msgspec.structs.replace(system, covered=tuple(np.unique(nearest).tolist())))
        cascades.append(Cascade(cascade.linear, tuple(systems)))
    return Cascades(form.regressors, tuple(cascades))
