"""Training a cascade: by Algorithm 1, or with a linear path, smoothing and Gauss-Newton."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import msgspec
import numpy as np
import scipy.sparse

from plant2c.data.record import Floats, Integers, Record
from plant2c.data.signals import Signal
from plant2c.models.fuzzy.cascade import Cascade, Cascades, System
from plant2c.models.fuzzy.grid import Grid
from plant2c.models.fuzzy.layout import Layout
from plant2c.models.least_squares import Template
from plant2c.models.polynomial import Equations, Factor, monomial_values
from plant2c.models.refine import Restraint

_SLOWEST_POLE = 0.999
_FIRST_SMOOTHING = 1e-5

_Rule = Callable[[Grid, Floats], tuple[Integers, Floats]]
"""From a grid and its samples: the covered cells, and the values that a system stores."""


def _level_by_level(layout: Layout, record: Record, rows: Integers, rule: _Rule) -> tuple[System, ...]:
    signals, systems = [factor.values(record, rows) for factor in layout.regressors], []
    read = {operand for operands in layout.systems for operand in operands}
    for operands in layout.systems:
        samples = np.array([signals[operand] for operand in operands])
        grid = Grid.spanning(samples, layout.shape(operands))
        covered, values = rule(grid, samples)
        systems.append(
            System(operands, grid.axes, grid.shape, tuple(covered.tolist()), tuple(values.ravel().tolist()))
        )
        signals.append(grid.values(systems[-1].cells, samples) if len(signals) in read else samples[0])
    return tuple(systems)


def wang_mendel(layout: Layout, record: Record, rows: Integers) -> Cascades:
    """Algorithm 1: every system, at every level, is made in one pass to predict the output itself."""

    def cascade(target: Floats) -> Cascade:
        return Cascade(
            (), _level_by_level(layout, record, rows, lambda grid, samples: grid.wang_mendel(samples, target))
        )

    return Cascades(layout.regressors, tuple(map(cascade, record.y[rows].T)))


def least_squares_start(
    layout: Layout,
    record: Record,
    rows: Integers,
    signals: tuple[Sequence[Signal], Sequence[Signal]],
    smoothing: float,
) -> Cascades:
    """A stable linear model, and smooth tables of what it leaves. Tables that are added up start at zero."""
    inputs, outputs = signals
    centred = (
        Factor(f.kind, f.channel, f.lag, (inputs if f.kind == "u" else outputs)[f.channel].centre)
        for f in layout.regressors
    )
    monomials = (((), *((factor,) for factor in centred)),) * len(outputs)
    size = len(monomials[0]) * len(outputs)
    coefficients = (
        Template(monomials, np.zeros(size), np.eye(size)).fit(record, rows).reshape(len(outputs), -1)
    )
    if (radius := spectral_radius(layout.regressors, coefficients[:, 1:])) > (
        slowest := 1 - 1 / max(len(record), 1000)
    ):
        coefficients[:, 1:] *= [
            (slowest / radius) ** f.lag if f.kind == "y" else 1 for f in layout.regressors
        ]

    residuals = record.y[rows].T - coefficients @ monomial_values(monomials[0], record, rows)
    is_sum = len(layout.systems) > 1 and max(map(max, layout.systems)) < len(layout.regressors)

    def systems(target: Floats) -> tuple[System, ...]:
        def rule(grid: Grid, samples: Floats) -> tuple[Integers, Floats]:
            return np.array([0]), np.zeros(grid.size) if is_sum else grid.smooth_fit(
                samples, target, max(smoothing, _FIRST_SMOOTHING)
            )

        return _level_by_level(layout, record, rows, rule)

    linear = Equations.of(monomials, coefficients.ravel()).terms
    return Cascades(layout.regressors, tuple(map(Cascade, linear, map(systems, residuals))))


def spectral_radius(regressors: Sequence[Factor], weights: Floats) -> float:
    """Of the linear path alone. `weights` has a row for each output and a column for each regressor."""
    outputs, order = len(weights), max((factor.lag for factor in regressors if factor.kind == "y"), default=1)
    companion = np.eye(outputs * order, k=-outputs)
    for factor, column in zip(regressors, weights.T, strict=True):
        if factor.kind == "y":
            companion[:outputs, (factor.lag - 1) * outputs + factor.channel] = column
    return float(np.abs(np.linalg.eigvals(companion)).max())


def restraint(
    form: Cascades, smoothing: float, inputs: Sequence[Signal], outputs: Sequence[Signal]
) -> Restraint:
    """Smooth tables, and a stable linear path: beyond the tables' ends nothing else responds."""
    blocks = [
        scipy.sparse.block_diag(
            [np.zeros((len(cascade.linear),) * 2), *(system.grid.roughness() for system in cascade.systems)],
            "csr",
        )
        for cascade in form.outputs
    ]
    penalties = [
        scipy.sparse.block_diag(
            [block * smoothing * (other == channel) for other, block in enumerate(blocks)], "csr"
        )
        for channel in range(len(blocks))
    ]
    count = len(form.regressors)
    limit = max(
        _SLOWEST_POLE,
        1e-12 + spectral_radius(form.regressors, form.skip.parameters.reshape(len(outputs), -1)[:, 1:]),
    )

    def allows(parameters: Floats) -> bool:
        weights = parameters.reshape(len(outputs), -1)[:, 1 : 1 + count]
        return bool(np.isfinite(weights).all()) and spectral_radius(form.regressors, weights) < limit

    per_output = np.ones(blocks[0].shape[0])
    per_output[1 : 1 + count] /= [
        (inputs if f.kind == "u" else outputs)[f.channel].deviation for f in form.regressors
    ]
    return Restraint(
        penalties, allows, np.outer([signal.deviation for signal in outputs], per_output).ravel()
    )


def resampled(form: Cascades, layout: Layout) -> Cascades:
    """The same surfaces on the layout's grids: exactly, where the new knots include the old ones."""

    def system(old: System) -> System:
        grid = replace(old.grid, shape=layout.shape(old.operands))
        knots = np.meshgrid(*map(grid.knots, range(len(grid.shape))), indexing="ij")
        return old.with_cells(
            old.grid.values(old.cells, np.reshape(knots, (len(knots), -1))).reshape(grid.shape)
        )

    return Cascades(
        form.regressors, tuple(Cascade(c.linear, tuple(map(system, c.systems))) for c in form.outputs)
    )


def with_coverage(form: Cascades, record: Record) -> Cascades:
    outputs = []
    for channel, cascade in enumerate(form.outputs):
        signals = form.signals(channel, record)
        covered = (
            np.unique(system.grid.nearest(signals[list(system.operands)])[0]) for system in cascade.systems
        )
        systems = (
            msgspec.structs.replace(s, covered=tuple(c.tolist()))
            for s, c in zip(cascade.systems, covered, strict=True)
        )
        outputs.append(Cascade(cascade.linear, tuple(systems)))
    return Cascades(form.regressors, tuple(outputs))
