"""Running a controller's compiled C in closed loop with its float model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from plant2c.control.design import Design
from plant2c.data.record import Floats
from plant2c.graph.linear import equilibrium
from plant2c.parts.base import AnyPart
from plant2c.report.control import Trial
from plant2c.verification.board import HostPort
from plant2c.verification.compiled import drafted
from plant2c.verification.device import Calls

_GAINS = {"the model": 1.0, "30% more gain": 1.3, "30% less gain": 0.7}
_LONGEST_SEGMENT = 1500
_LOAD = 0.15  # of half of the first input's span
_INTEGRATING_STEPS = (0.2, -0.2, 0.5)  # of half of each output's range
_STEADY_MOVES = (0.3, -0.3, 1)  # of half of each input's span; the set points are where these lead
_OUT_OF_REACH = 0.1  # of the last step, added to it
_INSIDE_LIMITS = 0.1  # of half of each output's range, for the set point under the load


@dataclass(frozen=True)
class _Scenario:
    setpoints: Floats
    loads: Floats
    """Added to the inputs that are moved, unseen."""


def closed_loops(
    design: Design, parts: Sequence[AnyPart], sources: Mapping[str, str], fingerprint: str
) -> list[Trial]:
    survey = design.survey
    simulator = survey.simulator
    u_rest = survey.inputs_at(0)
    resting = equilibrium(simulator, u_rest, simulator.graph.means[1])
    y_rest = simulator.step(resting, u_rest)[0]
    scenario = _scenario(design, y_rest)
    disturbed_from = int(np.argmax(scenario.loads.any(axis=1)))
    with drafted(sources) as files:
        c = Calls(parts, HostPort(parts[0].name, files), fingerprint)

    def trial(title: str, gain: float) -> Trial:
        state = resting
        acting = u_rest
        y = y_rest
        moves = []
        outputs = []
        c.mpc_init(u_rest, y_rest)
        for setpoint, load in zip(scenario.setpoints, scenario.loads, strict=True):
            if survey.lead:
                y = simulator.step(state, acting)[0]
            outputs.append(y_rest + gain * (y - y_rest))
            u, _ = c.mpc_step(outputs[-1], setpoint, u_rest)
            moves.append(u[survey.request.movable])
            acting = u + load
            y, state = simulator.step(state, acting)
        return Trial(title, np.array(moves), np.array(outputs), scenario.setpoints, disturbed_from)

    return [trial(title, gain) for title, gain in _GAINS.items()]


def _scenario(design: Design, y_rest: Floats) -> _Scenario:
    """A step up, a step down, a set point out of reach, and a disturbance."""
    survey = design.survey
    request = survey.request
    ramp = float(np.max(request.half / request.rate))
    settling = max(3 * design.horizon.length, 2 * ramp, design.tracking.settling // 3)
    segment = int(min(settling, _LONGEST_SEGMENT))
    if survey.integrators:
        targets = [y_rest + share * survey.y_half for share in _INTEGRATING_STEPS]
    else:
        targets = [
            survey.steady(np.full(len(request.movable), share)) * survey.y_half for share in _STEADY_MOVES
        ]
        targets[-1] += _OUT_OF_REACH * (targets[-1] - y_rest)
    margin = _INSIDE_LIMITS * survey.y_half
    usual = np.clip(y_rest, request.y_low + margin, request.y_high - margin)
    setpoints = np.repeat([*targets, usual, usual, usual], segment, axis=0)
    loads = np.zeros((len(setpoints), len(survey.fitted.inputs)))
    loads[4 * segment :, request.movable[0]] = _LOAD * request.half[0]
    return _Scenario(setpoints, loads)
