"""The stability gate. Validation misses instability that inputs a little unlike the training data bring out.

The gate proves nothing: it is a set of probes, run with the clamps off on training data alone.
"""

from dataclasses import replace

import numpy as np

from plant2c.data.record import Record
from plant2c.data.schedule import Action, Schedule
from plant2c.graph.ops import LIMITED
from plant2c.graph.simulate import Simulator

_GAINS = (1.5, 1.2, 1.0)
_RESTARTS = 8
_RUNAWAY = 10


def is_stable(simulator: Simulator, record: Record) -> bool:
    return not leaves_its_limits(simulator, record) and not failed_probe(simulator, record)


def leaves_its_limits(simulator: Simulator, record: Record) -> bool:
    """Whether a free run over the record needs a clamp."""
    schedule = Schedule.of(record, simulator.graph.memory)
    return bool((simulator.run(record, schedule).status & LIMITED).any())


def failed_probe(simulator: Simulator, record: Record) -> str | None:
    """The first probe that drives an output beyond ten times its training peak, in words."""
    graph = simulator.graph
    u_mean, y_mean = graph.means
    bound = _RUNAWAY * np.abs(record.y - y_mean).max(axis=0)
    schedule = Schedule.of(record, graph.memory)

    def runs_away(probe: Record, schedule: Schedule) -> bool:
        return not (np.abs(simulator.run(probe, schedule, clamps=False).y - y_mean) <= bound).all()

    centred = record.u - u_mean
    for gain in _GAINS:
        for manner, u in (("", centred), (" reversed", centred[::-1]), (" negated", -centred)):
            if runs_away(replace(record, u=u_mean + gain * u), schedule):
                return f"the training input{manner}, at {gain:g} times its size"

    # Take the state from somewhere along the record, and play the input from its beginning.
    restartable = np.flatnonzero(record.age >= graph.memory)
    for row in restartable[np.linspace(0, len(restartable) - 1, _RESTARTS).astype(int)]:
        probe = record.part((row - graph.memory, row), (0, len(record)))
        actions = np.concatenate([np.full(graph.memory, Action.OBSERVE, dtype=np.uint8), schedule.actions])
        actions[graph.memory : graph.memory + record.lengths[0]] = Action.STEP
        if runs_away(probe, Schedule(actions, actions == Action.STEP)):
            return f"a restart from the state at sample {row + 1}"
    return None
