"""Predictive control of five simulated plants, beside IPOPT, linear MPC and tuned PI.

Each function yields a header and then rows.
"""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import casadi
import numpy as np
import plant2c
import scipy.optimize

NOISE = 0.01  # the deviation of a measurement, where an output spans -1 to 1
RATE = 0.2  # the largest change of an input in one sample

# As in plant2c's controller, so that IPOPT solves the same problem.
MOVE_WEIGHT = 0.1
BREACH_WEIGHT = 100
MOVES = 5


def _hammerstein(x, v):
    pushed = np.arctan(3 * v[0])
    return [0.01867 * pushed + 0.01746 * x[2] + 1.7826 * x[0] - 0.8187 * x[1], x[0], pushed]


def _inverse_response(x, v):
    pushed = v[0] - 0.2 * x[0] ** 2
    return [-0.07289 * pushed + 0.09394 * x[2] + 1.68364 * x[0] - 0.70469 * x[1], x[0], pushed]


def _bilinear(x, v):
    return [
        0.133 * x[2] - 0.0667 * x[3] + 1.5 * x[0] - 0.7 * x[1] + v[0] * (0.1 * x[0] - 0.2 * x[1]),
        x[0],
        v[0],
        x[2],
    ]


def _root(x):
    return np.sqrt(np.maximum(x, 0))


def _two_tanks(x, v):
    return [x[0] + 0.03 * (_root(x[1]) - _root(x[0])), x[1] + 0.03 * (0.6 + 0.4 * v[0] - _root(x[1]))]


def _four_tanks(x, v):
    p = 3.33 * (3 + 1.5 * v[0]), 3.35 * (3 + 1.5 * v[1])
    for _ in range(5):
        q = [area * _root(1962 * level) for area, level in zip((0.071, 0.057, 0.071, 0.057), x, strict=True)]
        rises = (
            (q[2] - q[0] + 0.7 * p[0]) / 28,
            (q[3] - q[1] + 0.6 * p[1]) / 32,
            (0.4 * p[1] - q[2]) / 28,
            (0.3 * p[0] - q[3]) / 32,
        )
        x = [level + rise for level, rise in zip(x, rises, strict=True)]
    return x


@dataclass(frozen=True)
class Plant:
    """The outputs are the first states. Every function takes arrays, to run many loops at once."""

    advance: Callable
    states: int
    hold: int
    signals: int = 1
    is_direct: bool = False
    """A move is logged in the same row as the output that follows it."""

    def settled(self, v):
        x = [0.0] * self.states
        for _ in range(30 * self.hold):
            x = self.advance(x, v)
        return x


PLANTS = {
    "A, Hammerstein": Plant(_hammerstein, 3, 80),
    "B, inverse response": Plant(_inverse_response, 3, 100),
    "C, bilinear": Plant(_bilinear, 4, 60, is_direct=True),
    "D, two tanks": Plant(_two_tanks, 2, 300),
    "E, four tanks": Plant(_four_tanks, 4, 120, signals=2),
}


class Rig:
    """A plant whose outputs are scaled so that its identification log spans -1 to 1."""

    def __init__(self, plant):
        self.plant = plant
        rng = np.random.default_rng(0)
        n = plant.signals
        hold = plant.hold
        self.u = np.transpose(
            [
                np.repeat(rng.uniform(-1, 1, 1000), rng.integers(hold // 20, hold // 2, 1000))[: 50 * hold]
                for _ in range(n)
            ]
        )
        x = plant.settled(np.zeros(n))
        y = []
        self.rest = x
        for v in self.u:
            before = x
            x = plant.advance(x, v)
            y.append((x if plant.is_direct else before)[:n])
        self.middle = (np.max(y, axis=0) + np.min(y, axis=0)) / 2
        self.half = np.ptp(y, axis=0) / 2
        self.y = (y - self.middle) / self.half + rng.normal(0, NOISE, self.u.shape)
        self.y_max = self.steady(np.full(n, 0.5))

    def steady(self, v):
        return (self.plant.settled(v)[: self.plant.signals] - self.middle) / self.half

    def scenario(self, seed):
        """Set points, loads on the inputs, loads on the outputs, and noise: each by sample and signal."""
        rng = np.random.default_rng(seed)
        n = self.plant.signals
        hold = self.plant.hold
        points = [np.minimum(self.steady(rng.uniform(-0.7, 0.5, n)), self.y_max) for _ in range(7)]
        points += [self.steady(np.full(n, -0.2))] * 3
        points[2] = self.y_max
        points[5] = self.y_max + 0.1
        on_input, on_output = np.zeros((2, 10 * hold, n))
        on_input[8 * hold :, 0] = 0.15
        on_output[9 * hold :, -1] = -0.1
        return np.repeat(points, hold, axis=0), on_input, on_output, rng.normal(0, NOISE, on_input.shape)

    def run(self, control, scenario, copies=()):
        """The cost, the moves and the errors.

        `control(y, setpoint)` gives a move; with `copies`, signals are the last axis.
        """
        x = [np.full(copies, value) for value in self.rest]
        n = self.plant.signals
        rows = []
        for setpoint, on_input, on_output, noise in zip(*scenario, strict=True):
            y = (np.stack(x[:n], axis=-1) - self.middle) / self.half + on_output
            u = control(y + noise, setpoint)
            rows.append((u, y, y - setpoint))
            x = self.plant.advance(x, np.moveaxis(u + on_input, -1, 0))
        u, y, errors = map(np.array, zip(*rows, strict=True))
        costs = (
            errors**2
            + BREACH_WEIGHT * np.maximum(y - self.y_max, 0) ** 2
            + MOVE_WEIGHT * np.diff(u, axis=0, prepend=0) ** 2
        )
        return costs.sum(axis=(0, -1)), u, errors

    def generated(self, model, folder, **options):
        """The export, and a function that starts a control function."""
        limits = {"u_min": -1, "u_max": 1, "rate": RATE, "u_safe": 0, "y_max": self.y_max, "target": "host"}
        result = plant2c.mpc(model, folder, **limits | options)
        c = plant2c.HostBuild(folder)

        def started():
            c.mpc_init(np.zeros(self.plant.signals), self.steady(np.zeros(self.plant.signals)))
            return lambda y, setpoint: c.mpc_step(y, setpoint)[0]

        return result, started


def _ipopt(rig, model, config):
    """The same model, horizon and estimator, with every problem solved to the end."""
    step = plant2c.to_casadi(model)
    n = rig.plant.signals
    start = casadi.SX.sym("x", step.size1_in(0))
    moves = casadi.SX.sym("u", n, MOVES)
    last, bias, setpoint = (casadi.SX.sym(name, n) for name in ("last", "bias", "setpoint"))
    changes = casadi.diff(casadi.horzcat(last, moves), 1, 1)
    state = start
    cost = MOVE_WEIGHT / config.stride * casadi.sumsqr(changes)
    for t in range(config.horizon):
        y, state = step(state, moves[:, min(t, MOVES - 1)])
        if t in config.times:
            cost += BREACH_WEIGHT * casadi.sumsqr(casadi.fmax(y + bias - rig.y_max, 0))
            if t not in config.guards:
                cost += casadi.sumsqr(y + bias - setpoint)
    problem = {
        "x": casadi.vec(moves),
        "f": cost,
        "g": casadi.vec(changes),
        "p": casadi.vertcat(start, last, bias, setpoint),
    }
    solver = casadi.nlpsol(
        "mpc",
        "ipopt",
        problem,
        {"print_time": False, "ipopt": {"print_level": 0, "sb": "yes", "max_iter": 30, "tol": 1e-6}},
    )
    u = np.zeros(n)
    plan = np.zeros(n * MOVES)
    offset = np.zeros(n)
    x = plant2c.initial_state(model, u, rig.steady(u))
    for _ in range(config.settling):
        predicted, x = step(x, u)
    offset = rig.steady(u) - predicted.full().ravel()

    def control(y, wanted):
        nonlocal u, plan, offset, x, predicted
        expected = step(x, u)[0] if config.lead else predicted
        offset += config.bias_gain * (y - expected.full().ravel() - offset)
        found = solver(
            x0=np.r_[plan[n:], plan[-n:]],
            p=casadi.vertcat(x, u, offset, wanted),
            lbx=-1,
            ubx=1,
            lbg=-RATE,
            ubg=RATE,
        )
        plan = found["x"].full().ravel()
        u = plan[:n]
        predicted, x = step(x, u)
        return u

    return control


def _pi(rig, settings):
    """In velocity form.

    `settings` are, for each signal: two gains, the set point's weight, a filter, a margin and decoupling.
    """
    gain, reset, weight, pole, margin, across = np.moveaxis(
        np.moveaxis(settings, 0, -1).reshape(*settings.shape[1:], 6, -1), -2, 0
    )
    u = np.zeros(gain.shape)
    filtered = rig.steady(np.zeros(rig.plant.signals))
    before = (weight - 1) * filtered

    def control(y, setpoint):
        nonlocal u, filtered, before
        wanted = np.minimum(setpoint, rig.y_max - margin)
        filtered = pole * filtered + (1 - pole) * y
        change = 10**gain * (weight * wanted - filtered - before + 10**reset * (wanted - filtered))
        before = weight * wanted - filtered
        if rig.plant.signals > 1:
            change = change + across * change[..., ::-1]
        u = np.clip(u + np.clip(change, -RATE, RATE), -1, 1)
        return u

    return control


def _tuned_pi(rig):
    """By differential evolution on the true plant, over three other scenarios."""
    scenarios = [
        np.stack(parts, axis=1)[:, :, None] for parts in zip(*map(rig.scenario, (11, 12, 13)), strict=True)
    ]
    bounds = np.repeat(
        [(-2, 1.5), (-3, 0), (0, 1.2), (0, 0.9), (0, 0.05), (-1, 1)], rig.plant.signals, axis=0
    )

    def costs(settings):
        control = _pi(rig, np.repeat(settings[:, None], 3, axis=1))
        by_scenario, _, _ = rig.run(control, scenarios, (3, settings.shape[1]))
        return by_scenario.sum(axis=0)

    found = scipy.optimize.differential_evolution(
        costs, bounds, maxiter=30, seed=0, vectorized=True, updating="deferred", polish=False
    )
    return _pi(rig, found.x)


@cache
def _fitted(title):
    rig = Rig(PLANTS[title])
    return rig, plant2c.Auto().fit(rig.u, rig.y)


def closed_loops(_data):
    yield (
        "Plant",
        "Model",
        "Horizon",
        "IPOPT's cost",
        "Integer",
        "Float32",
        "Linear MPC",
        "Tuned PI",
        "Violations",
        "Offset",
    )
    for title in PLANTS:
        rig, model = _fitted(title)
        scenario = rig.scenario(1)
        costs = []
        with tempfile.TemporaryDirectory() as folder:
            for each, is_float in ((plant2c.Arx().fit(rig.u, rig.y), False), (model, True), (model, False)):
                result, started = rig.generated(each, folder, float32=is_float, new_interface=True)
                cost, u, _ = rig.run(started(), scenario)
                costs.insert(0, cost)
        changes = np.diff(u, axis=0, prepend=0)
        violations = np.count_nonzero(np.abs(u) > 1) + np.count_nonzero(np.abs(changes) > RATE)
        setpoint, on_input, on_output = (np.tile(part[-1], (4000, 1)) for part in scenario[:3])
        on_input[:500] = on_output[:500] = 0
        errors = rig.run(
            started(),
            (setpoint, on_input, on_output, np.random.default_rng(2).normal(0, NOISE, setpoint.shape)),
        )[2]
        costs.append(rig.run(_tuned_pi(rig), scenario)[0])
        best = rig.run(_ipopt(rig, model, result.controller), scenario)[0]
        excesses = (f"{cost / best - 1:+.1%}" for cost in costs)
        offset = np.abs(errors[2000:].mean(axis=0)).max()
        yield (
            title,
            model.fitted_.kind,
            result.controller.horizon,
            f"{best:.4g}",
            *excesses,
            violations,
            f"{offset:.4f}",
        )


def cost(_data):
    """Plant A, with two past outputs, two past inputs and eight more terms of degree 5 or less."""
    yield "Core", "Solver", "Most instructions", "Flash", "RAM with stack"
    rig = Rig(PLANTS["A, Hammerstein"])
    model = plant2c.Narx(y_lags=2, u_lags=2, delay=1, terms=12).fit(rig.u, rig.y)
    for target in ("cortex-m0", "cortex-m4f"):
        for is_float in (False, True):
            with tempfile.TemporaryDirectory() as folder:
                result, _ = rig.generated(
                    model, folder, target=target, float32=is_float, cc="arm-none-eabi-gcc"
                )
            used = result.manifest.controller_cost
            yield (
                target,
                "float32" if is_float else "integer",
                used.most_instructions,
                used.flash,
                used.ram + used.stack,
            )
