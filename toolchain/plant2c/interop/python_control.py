"""Models as systems of python-control."""

from collections import deque
from typing import Any

import numpy as np

from plant2c.data.record import Floats, Mask
from plant2c.data.signals import symbols
from plant2c.errors import InputError
from plant2c.graph.linear import Linearisation, equilibrium, state_sizes
from plant2c.graph.simulate import Simulator
from plant2c.interop.optional import library
from plant2c.models.families import ModelLike, fitted_of
from plant2c.models.fitted import Fitted

_NEGLIGIBLE = 1e-10  # of a unit vector: well above float64's rounding, and below what any log can show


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

    `y` is where the search for that rest begins. States that cannot show in the outputs are left out, so the
    states are not those of `initial_state`. A model without inputs gets one that does nothing, named
    "unused", since python-control cannot hold every system with none.
    """
    fitted = fitted_of(model)
    simulator = Simulator(fitted.graph())
    inputs, outputs = _point(simulator.graph.means, u, y)
    linear = Linearisation.at(simulator, equilibrium(simulator, inputs, outputs), inputs)
    a, b, c = _reduced(linear, state_sizes(simulator.graph))
    d = linear.d
    labels = _labels(fitted)
    if not fitted.inputs:
        b = np.zeros((len(a), 1))
        d = np.zeros((len(c), 1))
        labels["inputs"] = ["unused"]
    return library("control").ss(a, b, c, d, **labels)


def _reduced(linear: Linearisation, sizes: Floats) -> tuple[Floats, Floats, Floats]:
    """A, B and C without the states that stay zero or that no output sees.

    A delay line for each signal makes far more states than the model's order. A mode that the inputs cannot
    move is kept, since it may be unstable.
    """
    is_driven: Mask = np.ones(len(sizes), bool)
    for _ in sizes:
        is_driven = np.asarray(linear.a[:, is_driven].any(axis=1) | linear.b.any(axis=1))
    a = linear.a[np.ix_(is_driven, is_driven)]
    b = linear.b[is_driven]
    c = linear.c[:, is_driven]

    # In units of each state's range, so that one tolerance serves signals of any size.
    scales = np.where(sizes > 0, sizes, 1.0)[is_driven]
    basis = _observable_basis(a * scales / scales[:, None], c * scales)
    if len(basis) == len(a):
        return a, b, c
    to_reduced = basis / scales
    from_reduced = (basis * scales).T
    return to_reduced @ a @ from_reduced, to_reduced @ b, c @ from_reduced


def _observable_basis(a: Floats, c: Floats) -> Floats:
    """Orthonormal rows that span those of C, CA, CA² and so on, by Arnoldi's method."""
    basis = np.empty((0, len(a)))
    candidates = deque(row / np.linalg.norm(row) for row in c if row.any())
    while candidates and len(basis) < len(a):
        row = candidates.popleft()
        for _ in range(2):  # the second pass removes what rounding left of the first
            row = row - (basis @ row) @ basis
        if np.linalg.norm(row) > _NEGLIGIBLE:
            basis = np.vstack([basis, row / np.linalg.norm(row)])
            candidates.append(basis[-1] @ a)
    return basis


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
