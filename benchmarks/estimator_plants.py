"""Simulated plants for the estimator's benchmark. Each gives its outputs with no noise."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


def valve(u, load):
    """A lag of 8 samples behind a dead zone of 20."""
    flow = np.sign(u - load) * np.maximum(np.abs(u - load) - 20, 0)
    return lag(flow, 8, 0)


def oven(u, load):
    return lag(lag(20 + 2 * (u - load), 300, 120), 10, 120)


def heater(u, load):
    """That of examples/make_heater_logs.py."""
    element = 22.0
    block = 22.0
    temperatures = [block] * 3
    for percent in (u - load).tolist():
        temperatures.append(block)
        for _ in range(20):
            flow = 1.5 * (element - block)
            loss = 0.3 * (block - 22) + 6e-10 * ((block + 273) ** 4 - 295**4)
            element += (40 * (percent / 100) ** 2 - flow) / 80
            block += (flow - loss) / 140
    return np.array(temperatures[: len(u)])


def neutralisation(u, load):
    """The pH in a stirred tank. The input is the flow of base, and the load is more acid."""
    a = -4.32e-4
    b = 5.28e-4
    invariants = []
    for base, acid in zip(u.tolist(), (16.6 + load).tolist(), strict=True):
        invariants.append((a, b))
        total = acid + 0.55 + base
        share = 1 - np.exp(-15 * total / 2900)
        a += share * ((acid * 0.003 - 0.55 * 0.03 - base * 0.00305) / total - a)
        b += share * ((0.55 * 0.03 + base * 0.00005) / total - b)
    a, b = np.transpose(invariants)
    ph = np.full(len(u), 7.0)
    for halving in range(40):
        buffered = b * (1 + 2 * 10 ** (ph - 10.25)) / (1 + 10 ** (6.35 - ph) + 10 ** (ph - 10.25))
        ph -= np.sign(a + 10 ** (ph - 14) - 10**-ph + buffered) * 3.5 / 2**halving
    return ph


def lag(targets, samples, first):
    share = 1 - np.exp(-1 / samples)
    values = [first]
    for target in targets[:-1].tolist():
        values.append(values[-1] + share * (target - values[-1]))
    return np.array(values, float)


@dataclass(frozen=True)
class Plant:
    respond: Callable
    inputs: tuple[float, float]
    noise: float
    holds: tuple[int, int]
    loads: tuple[float, ...]
    rows: int = 3000

    def run(self, rows, seed, load=0.0):
        """Inputs at random levels, the true outputs, and the readings."""
        rng = np.random.default_rng(seed)
        levels = rng.uniform(*self.inputs, rows // self.holds[0] + 1)
        u = np.repeat(levels, rng.integers(*self.holds, len(levels), endpoint=True))[:rows]
        truth = self.respond(u, np.broadcast_to(load, rows))
        return u, truth, truth + rng.normal(0, self.noise, rows)


PLANTS = {
    "pH": Plant(neutralisation, (12, 19), 0.02, (5, 40), loads=(1.5, -1.5)),
    "valve": Plant(valve, (-100, 100), 0.2, (5, 40), loads=(-15, -30, 15)),
    "oven": Plant(oven, (0, 100), 0.1, (30, 500), loads=(20, -10), rows=6000),
    "heater": Plant(heater, (10, 100), 0.15, (8, 70), loads=(5, -5)),
}
