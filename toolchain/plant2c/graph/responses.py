"""What a model does at constant inputs."""

import numpy as np

from plant2c.data.record import Floats, Integers, Record, numbered
from plant2c.data.schedule import Action, Schedule
from plant2c.graph.ops import LIMITED
from plant2c.graph.simulate import Simulator

_DURATIONS = (
    1 << 10,
    1 << 12,
    1 << 14,
    1 << 16,
)  # in samples; most models settle in the first, which is cheap


def held(u: Floats, y: Floats, lengths: Integers) -> tuple[Record, Schedule]:
    """For each row: rest at that u and y, then run free at that u for that many samples."""
    names = numbered("u", u.shape[1]), numbered("y", y.shape[1])
    record = Record(
        np.repeat(u, lengths, axis=0), np.repeat(y, lengths, axis=0), np.cumsum(lengths) - lengths, *names
    )
    actions = np.where(record.age == 0, Action.REST, Action.STEP).astype(np.uint8)
    return record, Schedule(actions, np.ones(len(record), dtype=bool))


def settle(simulator: Simulator, u: Floats, y: Floats, stillness: Floats) -> Floats | None:
    """The outputs from rest at (u, y) until they move by less than `stillness`.

    None if they do not, or saturate.
    """
    for duration in _DURATIONS:
        length = duration + 2 * simulator.graph.memory
        prediction = simulator.run(*held(u[None], y[None], np.array([length])))
        if (prediction.status & LIMITED).any():
            break
        if (np.ptp(prediction.y[len(prediction.y) // 2 :], axis=0) < stillness).all():
            return prediction.y
    return None


def settled_outputs(simulator: Simulator, u: Floats, stillness: Floats) -> Floats:
    """Where the outputs come to rest at `u`, from their training means. NaN if they do not."""
    y = simulator.graph.means[1]
    response = settle(simulator, u, y, stillness)
    return np.full(len(y), np.nan) if response is None else response[-1]


def step_response(simulator: Simulator, before: Floats, y: Floats, after: Floats, length: int) -> Floats:
    """From rest at (before, y). The inputs change at the second sample."""
    record, schedule = held(before[None], y[None], np.array([length]))
    record.u[1:] = after
    return simulator.run(record, schedule).y
