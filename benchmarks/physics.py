"""Models of the user's own physics: errors on real records, the intervals' coverage, and the time to fit."""

import math
import tempfile
import time
from pathlib import Path

import numpy as np
import plant2c
from scipy.integrate import odeint
from scipy.optimize import least_squares
from scipy.signal import lfilter

FILES = Path(__file__).with_name("physics_files")

RECORDS = {
    # The training logs, the test logs, the columns, the sample time if the logs lack it, and init.
    "cell": ("physics/cell_train?.csv", "physics/cell_test?.csv", ("I", "V"), None, None),
    "arm": ("physics/arm_train?.csv", "physics/arm_test.csv", ("u", "th"), None, 3),
    "tanks": ("cascaded_tanks_train.csv", "cascaded_tanks_test.csv", ("u", "y"), 4, 50),
}

DRAWS = 100
ROWS = 600
NOISE_POLE = 0.9
START_FACTOR = 5

TIMED_CALLS = 10


def _read(data, pattern, name):
    _, _, columns, sample_time, _ = RECORDS[name]
    return plant2c.read_logs(sorted(data.glob(pattern)), *columns, sample_time=sample_time)


def records(data):
    yield "Plant", "Test RMSE of the C", "Linear baseline", "Flash", "Instructions"
    for name, (training, tests, _, _, init) in RECORDS.items():
        model = plant2c.Physics(FILES / f"{name}.txt")
        with tempfile.TemporaryDirectory() as folder:
            test = _read(data, tests, name)
            result = plant2c.build(
                model, _read(data, training, name), folder, test=test, init=init, target="cortex-m0"
            )
        score = result.scores[-1]
        cost = result.manifest.cost
        baseline = score.evaluation.baseline_rmse[0]
        yield name, f"{score.integer_rmse[0]:.4f}", f"{baseline:.4f}", cost.flash, cost.instructions


def _thermal(x, _time, u, core, inner, outer):
    flow = (x[1] - x[0]) / inner
    return [(flow - x[0] / outer) / 120, (10 * u - flow) / core]


def _pendulum(x, _time, u, gravity, damping, drive):
    return [x[1], drive * u - gravity * math.sin(x[0]) - damping * x[1]]


def _servo(x, _time, u, inertia, viscous, coulomb):
    return [x[1], (u - viscous * x[1] - coulomb * math.tanh(5 * x[1])) / inertia]


PLANTS = {
    # The rates for SciPy, the true values, the sample time, the noise, and the same plant as a physics file.
    "thermal network": (
        _thermal,
        {"core": 40, "inner": 1.5, "outer": 2},
        5,
        0.1,
        "y.rate = ((x - y) / inner - y / outer) / 120\nx.rate = (10 * u - (x - y) / inner) / core",
    ),
    "pendulum": (
        _pendulum,
        {"gravity": 9, "damping": 0.4, "drive": 3},
        0.05,
        0.02,
        "y.rate = x\nx.rate = drive * u - gravity * sin(y) - damping * x",
    ),
    "servo, which integrates": (
        _servo,
        {"inertia": 0.5, "viscous": 0.4, "coulomb": 0.15},
        0.05,
        0.02,
        "y.rate = x\nx.rate = (u - viscous * x - coulomb * tanh(5 * x)) / inertia",
    ),
}


def coverage(_data):
    """Each draw has its own correlated noise, and each parameter starts five times too high or too low."""
    yield "Plant", "Parameter", f"Intervals of {DRAWS} that hold the truth"
    for name, (rates, truth, sample_time, noise, equations) in PLANTS.items():
        rng = np.random.default_rng(0)
        u = np.repeat(rng.uniform(-1, 1, ROWS), rng.integers(5, 40, ROWS))[:ROWS]
        states = [np.array([0.3, 0.1])]
        for value in u[:-1]:
            arguments = (value, *truth.values())
            states.append(odeint(rates, states[-1], [0, sample_time], arguments, rtol=1e-10, atol=1e-12)[-1])
        clean = np.array(states)[:, 0]
        covered = dict.fromkeys(truth, 0)
        for _ in range(DRAWS):
            starts = {key: value * float(START_FACTOR) ** rng.choice([-1, 1]) for key, value in truth.items()}
            text = "".join(f"{key} = parameter({start}, min=0)\n" for key, start in starts.items())
            text += f"y = state()\nx = state()\n{equations}"
            coloured = lfilter([math.sqrt(1 - NOISE_POLE**2)], [1, -NOISE_POLE], rng.normal(size=2 * ROWS))
            model = plant2c.Physics(text, sample_time=sample_time, open_loop=True)
            for key, estimate in model.fit(u, clean + noise * coloured[ROWS:]).parameters_.items():
                if abs(estimate.value - truth[key]) <= 1.96 * estimate.error < math.inf:
                    covered[key] += 1
        for key, count in covered.items():
            yield name, key, count


def _cell_rows(numbers, record):
    """The states of cell.txt, stepped exactly: soc, and what each table is multiplied by."""
    first_pole, second_pole = (math.exp(-1 / tau) for tau in numbers[:2])
    for current, age in zip(record.u[:, 0].tolist(), record.age.tolist(), strict=True):
        if age == 0:
            soc = 1.0
            x1 = 0.0
            x2 = 0.0
        yield soc, 1.0, current, x1, x2
        soc += current / (3600 * 2.9)
        x1 = first_pole * x1 + (1 - first_pole) * current
        x2 = second_pole * x2 + (1 - second_pole) * current


def _cell_residuals(numbers, record, tables, is_vectorised):
    knots = [np.array(table.knots) for table in tables]
    values = np.split(numbers[2:], np.cumsum(list(map(len, knots)))[:-1])

    def voltage(soc, *factors):
        return sum(np.interp(soc, x, y) * factor for x, y, factor in zip(knots, values, factors, strict=True))

    rows = list(_cell_rows(numbers, record))
    predicted = voltage(*np.array(rows).T) if is_vectorised else [voltage(*row) for row in rows]
    return predicted - record.y[:, 0]


def fit_time(data):
    yield "Fit of the cell", "CPU seconds", "Training RMSE"
    record = _read(data, RECORDS["cell"][0], "cell")
    began = time.process_time()
    model = plant2c.Physics(FILES / "cell.txt").fit_record(record)
    seconds = time.process_time() - began
    yield "plant2c", f"{seconds:.1f}", f"{plant2c.evaluate(model, record).rmse[0]:.5f}"

    source = model.fitted_.form.source
    lower = [unknown.low for unknown in source.unknowns]
    calls = []

    def residuals(numbers):
        calls.append(numbers)
        return _cell_residuals(numbers, record, source.tables, is_vectorised=True)

    began = time.process_time()
    error = (
        f"{np.sqrt(np.mean(least_squares(residuals, source.starts, bounds=(lower, np.inf)).fun ** 2)):.5f}"
    )
    yield (
        "`least_squares`, with only the states in a Python loop",
        f"{time.process_time() - began:.1f}",
        error,
    )

    # The same calls would take minutes, so a few are timed.
    began = time.process_time()
    for numbers in calls[:TIMED_CALLS]:
        _cell_residuals(numbers, record, source.tables, is_vectorised=False)
    seconds = (time.process_time() - began) / TIMED_CALLS * len(calls)
    yield f"The same {len(calls)} calls, with the whole model in the loop", f"{seconds:.0f}", error
