"""How far a controller can drive its model. A model that stopped at a clamp would leave it blind."""

import numpy as np
from msgspec.structs import replace

from plant2c.control.request import Request
from plant2c.data.record import Floats
from plant2c.data.signals import Span, training_ends
from plant2c.graph.responses import settled_outputs
from plant2c.graph.simulate import Simulator
from plant2c.models.fitted import Fitted

_FURTHEST = 32  # times the training range
_STILLNESS = 1e-4  # of the training range: an output that moves less has settled


def reach_of(fitted: Fitted, request: Request) -> tuple[Span, ...]:
    """For each output: over the inputs' limits and the disturbances' training ranges, where it rests."""
    roomy = [replace(signal, limits=signal.training.widened(_FURTHEST)) for signal in fitted.outputs]
    simulator = Simulator(fitted.form.graph(fitted.inputs, roomy))
    low, high = training_ends(fitted.inputs)
    low[request.movable] = request.low
    high[request.movable] = request.high
    trained = training_ends(fitted.outputs)

    def rests(points: Floats) -> Floats:
        return np.array([settled_outputs(simulator, u, _STILLNESS * np.ptp(trained, axis=0)) for u in points])

    # Each input alone shows which of its ends raises an output, and so the corners that go furthest.
    middle = (low + high) / 2
    lowered = rests(np.where(np.eye(len(low)), low, middle))
    raised = rests(np.where(np.eye(len(low)), high, middle))
    rises = (raised > lowered).T
    corners = rests(np.vstack([np.where(rises, high, low), np.where(rises, low, high)]))
    met = np.vstack([trained, lowered, raised, corners])
    return tuple(map(Span, np.nanmin(met, axis=0).tolist(), np.nanmax(met, axis=0).tolist()))
