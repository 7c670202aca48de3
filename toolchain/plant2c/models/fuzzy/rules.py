"""A fuzzy model's rules, as text."""

from collections.abc import Iterator

import numpy as np

from plant2c.data.signals import Signal
from plant2c.errors import InputError
from plant2c.models.families import ModelLike, fitted_of
from plant2c.models.fitted import Fitted
from plant2c.models.fuzzy.cascade import Cascades
from plant2c.models.rules.form import Rules


def rules(model: ModelLike, *, every: bool = False) -> Iterator[str]:
    """One line for each rule that the training data covered or, with `every`, for all of them.

    "About x" is a triangular set that peaks at x, and falls to zero at its neighbours' peaks.
    """
    fitted = fitted_of(model)
    if isinstance(fitted.form, Rules):
        return iter(fitted.text().splitlines())
    if not isinstance(fitted.form, Cascades):
        raise InputError(
            f"{fitted.kind} models have no rules: fit one with --model wm, dcfs, tsk or observer"
        )
    return _lines(fitted, fitted.form, every)


def _lines(fitted: Fitted, form: Cascades, every: bool) -> Iterator[str]:
    regressors: list[tuple[str, Signal]] = []
    for factor in form.regressors:
        signal = (fitted.inputs if factor.kind == "u" else fitted.outputs)[factor.channel]
        regressors.append((f"{signal.name}[k{f'-{factor.lag}' if factor.lag else ''}]", signal))
    for channel, (output, cascade) in enumerate(zip(fitted.outputs, form.outputs, strict=True)):
        operands = regressors + [
            (form.system_name(channel, index), output) for index in range(len(cascade.systems))
        ]
        last = form.last_systems(cascade)
        for index, system in enumerate(cascade.systems):
            conclusion = f"{operands[len(regressors) + index][0]} is"
            if index in last:
                conclusion = f"{output.name}[k] is" + (
                    " its linear part plus" if cascade.linear and len(last) == 1 else ""
                )
                conclusion = (
                    conclusion
                    if len(last) == 1
                    else f"{form.system_name(channel, index)} adds to {output.name}[k]"
                )
            conditions = [
                [
                    f"{operands[operand][0]} is about {_amount(knot, operands[operand][1], axis.width)}"
                    for knot in system.grid.knots(place)
                ]
                for place, (operand, axis) in enumerate(zip(system.operands, system.axes, strict=True))
            ]
            covered, spread = set(system.covered), float(np.ptp(system.cells))
            for cell in range(system.grid.size) if every else system.covered:
                knots = np.unravel_index(cell, system.sets)
                premise = " AND ".join(texts[knot] for texts, knot in zip(conditions, knots, strict=True))
                value = _amount(float(system.cells[knots]), output, spread)
                yield f"IF {premise} THEN {conclusion} {value}" + ("" if cell in covered else " (no data)")


def _amount(value: float, signal: Signal, spread: float) -> str:
    """To a ten-thousandth of the spread of such values."""
    digits = (
        4 + max(int(np.log10(abs(value) / spread)) + 1, 0) if value and spread and abs(value) > spread else 4
    )
    return f"{value:.{min(digits, 15)}g} {signal.unit}".rstrip()
