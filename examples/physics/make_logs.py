"""Writes the logs in this folder. All three plants are simulated, here by SciPy and not by plant2c."""

from pathlib import Path

import numpy as np
from scipy.integrate import odeint

FOLDER = Path(__file__).parent


def steps(rng, rows, low, high, holds):
    """Random levels, each held for a random number of samples."""
    levels = rng.uniform(low, high, rows).round(2)
    return np.repeat(levels, rng.integers(*holds, rows))[:rows]


def simulate(rates, first, inputs, sample_time):
    """The states before each input acts. The input is held over its sample."""
    states = [np.array(first, float)]
    for u in inputs[:-1]:
        states.append(odeint(rates, states[-1], [0, sample_time], args=(u,), rtol=1e-10, atol=1e-12)[-1])
    return np.array(states).T


def cell(rng):
    """R0 = 0.03 ohm, R1 = 0.02 ohm and tau = 40 s."""

    def rates(x, _time, current):
        return [current / (3600 * 2.9), (0.02 * current - x[1]) / 40]

    current = steps(rng, 800, -5, 1, (2, 20))
    current = (current - current.mean() - 2).round(2)  # so that it ends a quarter full
    soc, v1 = simulate(rates, [1, 0], current, 5)
    ocv = np.interp(soc, [0.2, 0.4, 0.6, 0.8, 1], [3.45, 3.6, 3.75, 3.95, 4.18])
    voltage = ocv + 0.03 * current + v1 + rng.normal(0, 0.002, len(soc))
    return 5, {"I [A]": current, "V [V]": voltage}


def thermal(rng):
    """C_core = 40 J/K, R_inner = 1.5 K/W and R_outer = 2 K/W. The room is at 22 C throughout."""

    def rates(x, _time, power):
        flow = (x[0] - x[1]) / 1.5
        return [(power - flow) / 40, (flow - (x[1] - 22) / 2) / 120]

    power = steps(rng, 600, 0, 20, (10, 60))
    _, case = simulate(rates, [rng.uniform(40, 60), 35], power, 5)
    case += rng.normal(0, 0.05, len(case))
    return 5, {"Power [W]": power, "Room [C]": np.full(len(power), 22), "Case [C]": case}


def motor(rng):
    """R = 2 ohm, K = 0.05 Nm/A, J = 2e-4 kg m2, viscous = 5e-5 Nm s and coulomb = 0.008 Nm."""

    def rates(x, _time, voltage):
        current, speed = x
        friction = 5e-5 * speed + 0.008 * np.tanh(speed / 2)
        return [(voltage - 2 * current - 0.05 * speed) / 0.002, (0.05 * current - friction) / 2e-4]

    voltage = steps(rng, 600, -12, 12, (10, 50))
    current, speed = simulate(rates, [0, 0], voltage, 0.01)
    current += rng.normal(0, 0.02, len(current))
    speed += rng.normal(0, 0.5, len(speed))
    return 0.01, {"Voltage [V]": voltage, "Current [A]": current, "Speed [rad/s]": speed}


def main():
    for plant in (cell, thermal, motor):
        for seed, purpose in enumerate(("train", "test")):
            sample_time, columns = plant(np.random.default_rng(seed))
            table = np.column_stack(list(columns.values()))
            table = np.column_stack([sample_time * np.arange(len(table)), table])
            header = ",".join(["time [s]", *columns])
            with (FOLDER / f"{plant.__name__}_{purpose}.csv").open("w", newline="\n") as file:
                np.savetxt(file, table.round(4), fmt="%.7g", delimiter=",", header=header, comments="")


if __name__ == "__main__":
    main()
