"""Logs of simulated control loops, and of open-loop experiments that resemble them."""

import numpy as np
from plants import noise, steps
from scipy.signal import lfilter


def loop(
    rows=1500,
    *,
    gain=1.0,
    pole=0.95,
    dead_time=1,
    kp=2.0,
    ti=20.0,
    td=0.0,
    setpoints=50.0,
    dither=0.0,
    loads=0.3,
    sensor_noise=0.1,
    resolution=0.001,
    late=0,
    every=1,
    logged_every=1,
    start=50.0,
    limit=np.inf,
    rate=np.inf,
    hysteresis=None,
    logger_noise=0.0,
    seed=0,
):
    """A first-order plant under a PID, which acts once in `every` samples, `late` after it measures.

    With a `hysteresis`, a thermostat switches between the limits instead.
    """
    count = rows * logged_every
    setpoints = np.broadcast_to(setpoints, count)
    dither = np.broadcast_to(dither, count)
    load = lfilter([loads], [1, -0.98], noise(count, 1, seed))
    errors = noise(count, sensor_noise, seed + 1)
    u = np.zeros(count)
    y = np.zeros(count)
    level = start
    integral = 0.0
    slope = 0.0
    for k in range(count):
        acting = u[k - dead_time] if k >= dead_time else 0.0
        level = 50 + pole * (level - 50) + abs(1 - pole) * gain * (acting + load[k])
        y[k] = np.round((level + errors[k]) / resolution) * resolution
        if k % every:
            u[k] = u[k - 1]
            continue
        error = setpoints[k] - y[max(k - late, 0)]
        if hysteresis:
            is_on = error > hysteresis or (u[k - 1] > 0 and error > -hysteresis)
            u[k] = limit if is_on else -limit
            continue
        slope = 0.6 * slope + 0.4 * (y[k] - y[max(k - 1, 0)])
        wanted = np.sign(gain) * kp * (error + integral - td * slope) + dither[k]
        u[k] = np.clip(np.clip(wanted, u[k - 1] - rate, u[k - 1] + rate), -limit, limit)
        if abs(wanted) <= limit:
            integral += error / ti
    y += noise(count, logger_noise, seed + 2)
    return np.round(u + 50, 2)[::logged_every], y[::logged_every]


AT_ONE_SET_POINT = {
    "PI": {},
    "PID": {"td": 2},
    "P": {"ti": np.inf},
    "PD": {"ti": np.inf, "td": 2},
    "slow integral": {"ti": 300},
    "cooler": {"gain": -1},
    "cooler under P": {"gain": -1, "ti": np.inf},
    "no loads": {"loads": 0},
    "large loads": {"loads": 3},
    "quiet sensor": {"sensor_noise": 0.005},
    "coarse sensor": {"resolution": 0.25},
    "acts a sample late": {"late": 1},
    "slow controller": {"every": 4},
    "slow logger": {"logged_every": 4},
    "dead time": {"dead_time": 8, "kp": 1},
    "starts off its set point": {"start": 45},
    "brushes its limits": {"limit": 3},
    "often saturates": {"limit": 1.5},
    "often saturates under P": {"limit": 1, "ti": np.inf},
    "rate limit": {"rate": 0.3},
    "noisy logger": {"logger_noise": 0.1},
    "thermostat": {"hysteresis": 1, "limit": 10},
    "narrow thermostat": {"hysteresis": 0.1, "limit": 10},
    "short": {"rows": 200},
}

EXCITED = {
    "set points": {"setpoints": steps(1500, 100, 45, 55)},
    "set points under P": {"setpoints": steps(1500, 100, 45, 55), "ti": np.inf},
    "one step of the set point": {"setpoints": np.repeat([50.0, 55.0], 750)},
    "sine set point": {"setpoints": 50 + 5 * np.sin(0.03 * np.arange(1500)) * np.sin(0.11 * np.arange(1500))},
    "set points that saturate": {"setpoints": steps(1500, 100, 45, 55), "limit": 5},
    "set points under a rate limit": {"setpoints": steps(1500, 100, 45, 55), "rate": 0.3},
    "dither": {"dither": steps(1500, 7, -3, 3)},
    "white dither": {"dither": noise(1500, 2, 7)},
    "cooler": {"setpoints": steps(1500, 100, 45, 55), "gain": -1},
}

INPUTS = {
    "steps": steps(1500, 10),
    "binary": np.sign(steps(1500, 7)),
    "square": np.sign(np.sin(0.2 * np.arange(1500) + 0.1)),
    "uniform": steps(1500),
    "white": noise(1500, 1, 3),
    "coloured": lfilter([1], [1, -0.9], noise(1500, 1, 3)),
    "smooth": lfilter([1], [1, -1.8, 0.81], noise(1500, 0.1, 3)),
    "sines": np.sin(np.outer(np.arange(1500), np.linspace(0.02, 0.9, 23)) + np.arange(23) ** 2).sum(axis=1),
}

OPEN_PLANTS = {
    "lag": ([0, 0.2], [1, -0.8]),
    "feedthrough": ([0.2], [1, -0.8]),
    "cell": ([1.1, -0.99], [1, -0.99]),
    "static": ([2], [1]),
    "high pass": ([1, -1], [1, -0.9]),
    "resonance": ([0.1, 0.1], [1, -1.6, 0.9]),
    "integrator": ([0, 0.1], [1, -1]),
}


def open_loop(plant, signal, sign=1, size=0.01):
    """`size` is the sensor's noise, as a share of the output's deviation."""
    u = INPUTS[signal]
    y = sign * lfilter(*OPEN_PLANTS[plant], u)
    return u, y + noise(len(u), size * y.std())
