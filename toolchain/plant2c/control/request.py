"""What a user asks of a controller, checked against the model."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from plant2c.control.program import MAX_HORIZON, MAX_SIGNALS
from plant2c.data.record import Floats
from plant2c.data.signals import Signal
from plant2c.data.table import plain, split_unit
from plant2c.errors import InputError
from plant2c.models.fitted import Fitted
from plant2c.models.lags import whole_number

Values = float | Sequence[float]

_MOST_INPUTS = 16


@dataclass(frozen=True, kw_only=True)
class ControlOptions:
    u_min: Values
    u_max: Values
    rate: Values | None = None
    """The largest change in one sample."""
    y_min: Values | None = None
    y_max: Values | None = None
    disturbance: str | int | Sequence[str | int] = ()
    """Inputs that are measured and not moved: names, or positions among the model's inputs from 1."""
    horizon: int | None = None
    y_weight: Values = 1.0
    move_weight: Values = 0.1
    """On each squared change. An input's limits and an output's training range count as -1 to 1."""
    iterations: int = 20
    float32: bool = False

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> dict[str, Any]:
        """Remove the controller's keywords from these, and return them."""
        return {field.name: options.pop(field.name) for field in fields(cls) if field.name in options}


@dataclass(frozen=True)
class Request:
    """Each array has an entry for each input that is moved, or for each output.

    A missing limit is infinite.
    """

    movable: list[int]
    low: Floats
    high: Floats
    rate: Floats
    move_weight: Floats
    y_low: Floats
    y_high: Floats
    y_weight: Floats
    options: ControlOptions

    @classmethod
    def of(cls, fitted: Fitted, options: ControlOptions) -> "Request":
        inputs, outputs = len(fitted.inputs), len(fitted.outputs)
        fixed = _disturbances(options.disturbance, fitted.inputs)
        movable = [channel for channel in range(inputs) if channel not in fixed]
        if not movable or max(len(movable), outputs) > MAX_SIGNALS or inputs > _MOST_INPUTS:
            raise InputError(
                f"a controller moves 1 to {MAX_SIGNALS} of up to {_MOST_INPUTS} inputs, "
                f"for up to {MAX_SIGNALS} outputs; this would move {len(movable)}, for {outputs}"
            )
        whole_number("the iterations", options.iterations, 1, 1000)
        whole_number("the horizon", 1 if options.horizon is None else options.horizon, 1, MAX_HORIZON // 2)

        def numbers(name: str, absent: float = np.inf) -> Floats:
            given, is_output = getattr(options, name), name.startswith("y")
            values = np.ravel(np.asarray(absent if given is None else given, dtype=float))
            values = values[movable] if not is_output and len(values) == inputs else values
            count, side = (outputs, "outputs") if is_output else (len(movable), "inputs that are moved")
            if len(values) not in (1, count) or np.isnan(values).any():
                raise InputError(
                    f"--{name.replace('_', '-')} takes one number, or one for each of the {count} {side}"
                )
            return np.resize(values, count)

        low, high, rate, move_weight, y_high, y_weight = map(
            numbers, ("u_min", "u_max", "rate", "move_weight", "y_max", "y_weight")
        )
        request = cls(
            movable, low, high, rate, move_weight, numbers("y_min", -np.inf), y_high, y_weight, options
        )
        if not (
            np.isfinite([request.low, request.high]).all()
            and (request.low < request.high).all()
            and (request.y_low < request.y_high).all()
        ):
            raise InputError(
                "each lower limit must be below its upper one, and those of the inputs must be finite"
            )
        weights = np.r_[request.move_weight, request.y_weight]
        if not (
            (request.rate > 0).all() and ((weights >= 0) & (weights <= 1e6)).all() and request.y_weight.any()
        ):
            raise InputError(
                "a rate must be above zero, weights from 0 to a million, and some output's weight above zero"
            )
        return request

    @property
    def centre(self) -> Floats:
        return (self.low + self.high) / 2

    @property
    def half(self) -> Floats:
        return (self.high - self.low) / 2


def _disturbances(given: Any, inputs: Sequence[Signal]) -> set[int]:
    names = [signal.name for signal in inputs]
    wanted = (
        [given]
        if given in names or isinstance(given, int)
        else given.split(",")
        if isinstance(given, str)
        else list(given)
    )
    found = set()
    for each in map(str, wanted):
        matches = [c for c, name in enumerate(names) if name == each] or [
            c for c, name in enumerate(names) if plain(name) == plain(split_unit(each)[0])
        ]
        matches = matches or [c for c in range(len(names)) if str(c + 1) == each.strip()]
        if len(matches) != 1:
            raise InputError(
                f"the disturbance {each!r} is not one of the model's inputs: {', '.join(map(repr, names))}"
            )
        found.add(matches[0])
    return found
