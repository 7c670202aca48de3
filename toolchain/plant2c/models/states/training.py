"""Fitting a state-space model to its free-run error, and the probes that it must pass."""

import math

import numpy as np
import scipy.linalg

from plant2c.data.record import Floats
from plant2c.models.states.system import Samples, System

_FLOOR = 1e-7
_FIRST_DAMPING = 1.0
_SMALL_GAIN = 2e-4
_RUNAWAY = 10


def errors(system: System, samples: Samples) -> Floats:
    """Each output's RMSE on the scored samples."""
    if (run := system.run(samples.u, samples.stretches)) is None:
        return np.full(samples.y.shape[1], np.inf)
    return np.sqrt(samples.scored @ np.square(run.y - samples.y) / np.count_nonzero(samples.scored)) + _FLOOR


def _penalty(system: System, samples: Samples) -> Floats:
    """M, such that p'Mp is added to the sum of the logarithms of the squared errors."""
    matrix, segments = 0.1 * np.eye(system.size + system.starts.size), system.tables.shape[1] - 1
    bends = np.diff(np.eye(segments + 1), 2, axis=0)
    for first in range(system.rows.size, system.size, segments + 1):
        cells = slice(first, first + segments + 1)
        matrix[cells, cells] = (
            0.8 / segments * np.eye(segments + 1) + 20 * (segments / 8) ** 2 * bends.T @ bends
        )
    return matrix * (5 / np.count_nonzero(samples.scored))


def trained(system: System, samples: Samples, iterations: int) -> tuple[float, System]:
    """Levenberg-Marquardt. Returns the cost too."""
    penalty, scale = _penalty(system, samples), math.sqrt(np.count_nonzero(samples.scored))

    def judged(candidate: System, parameters: Floats) -> tuple[float, Floats]:
        found = errors(candidate, samples)
        return float(2 * np.log(found).sum() + parameters @ penalty @ parameters), found

    parameters, damping, small_gains = system.parameters, _FIRST_DAMPING, 0
    cost, found = judged(system, parameters)
    for _ in range(iterations if cost < math.inf else 0):
        with np.errstate(all="ignore"):
            curvature, gradient = system.normal_equations(samples, 1 / (scale * found))
            curvature, gradient = curvature + penalty, gradient - penalty @ parameters
        for _ in range(16):
            _, step, failed = scipy.linalg.lapack.dposv(curvature + damping * np.eye(len(gradient)), gradient)
            if not failed and np.isfinite(step).all():
                trial = system.with_parameters(parameters + step)
                if (result := judged(trial, parameters + step))[0] < cost:
                    break
            damping *= 4
        else:
            break
        small_gains = small_gains + 1 if cost - result[0] < _SMALL_GAIN else 0
        system, parameters, (cost, found), damping = trial, parameters + step, result, max(damping / 5, 1e-9)
        if small_gains == 3:
            break
    return cost, system


def passes_gate(system: System, samples: Samples) -> bool:
    """The graph's probes, but restarting from the true states, where a slowly unstable mode cannot hide."""
    if (usual := system.run(samples.u, samples.stretches)) is None:
        return False
    states = usual.v[:, : system.order]
    most_y, most_x = (
        _RUNAWAY * np.abs(samples.y).max(axis=0),
        _RUNAWAY * np.abs(states - states.mean(axis=0)).max(axis=0),
    )
    for u in (gain * manner for gain in (1.5, 1.2, 1) for manner in (samples.u, samples.u[::-1], -samples.u)):
        if (run := system.run(np.ascontiguousarray(u), samples.stretches)) is None or (
            np.abs(run.y) > most_y
        ).any():
            return False
    for x in states[np.linspace(0, len(states) - 1, 8).astype(int)]:
        run = system.run(samples.u, samples.stretches, np.tile(x, (len(samples.stretches), 1)))
        if (
            run is None
            or (np.abs(run.y) > most_y).any()
            or (np.abs(run.v[:, : system.order] - states.mean(axis=0)) > most_x).any()
        ):
            return False
    return True
