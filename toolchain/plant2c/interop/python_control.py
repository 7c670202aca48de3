"""Models as systems of python-control."""

from typing import Any

import numpy as np

from plant2c.data.signals import symbols
from plant2c.errors import InputError
from plant2c.graph.linear import Linearisation, equilibrium
from plant2c.graph.simulate import Simulator
from plant2c.interop.optional import library
from plant2c.models.families import ModelLike, fitted_of
from plant2c.models.fitted import Fitted


def _labels(fitted: Fitted) -> dict[str, Any]:
    inputs, outputs = symbols(fitted.inputs, fitted.outputs)
    return {"inputs": list(inputs), "outputs": list(outputs), "dt": fitted.origin.sample_time or True}


def initial_state(model: ModelLike, u: Any = None, y: Any = None) -> np.ndarray:
    """The state after `NAME_init_at`, for python-control and CasADi.

    `u` and `y` are by default the training means.
    """
    graph = fitted_of(model).graph()
    return Simulator(graph).rest(*_point(graph.means, u, y))


def to_control(model: ModelLike) -> Any:
    """A discrete `control.nlsys`, in free run and with the model's clamps."""
    fitted = fitted_of(model)
    simulator = Simulator(fitted.graph())
    return library("control").nlsys(
        lambda _time, x, u, _parameters: simulator.step(x, u)[1],
        lambda _time, x, u, _parameters: simulator.step(x, u)[0],
        states=len(initial_state(fitted)),
        **_labels(fitted),
    )


def linearise(model: ModelLike, u: Any = None, y: Any = None) -> Any:
    """A discrete `control.ss` of deviations from rest at `u`.

    `y` is where the search for that rest begins.
    """
    fitted = fitted_of(model)
    simulator = Simulator(fitted.graph())
    inputs, outputs = _point(simulator.graph.means, u, y)
    linear = Linearisation.at(simulator, equilibrium(simulator, inputs, outputs), inputs)
    return library("control").ss(linear.a, linear.b, linear.c, linear.d, **_labels(fitted))


def _point(means: tuple[np.ndarray, np.ndarray], *given: Any) -> list[np.ndarray]:
    point = [
        mean if value is None else np.ravel(value).astype(float)
        for mean, value in zip(means, given, strict=True)
    ]
    if list(map(len, point)) != list(map(len, means)) or not np.isfinite(np.concatenate(point)).all():
        raise InputError(
            f"an operating point has {len(means[0])} inputs and {len(means[1])} outputs, all finite"
        )
    return point
