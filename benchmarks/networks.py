"""Convolutional networks beside their peers. Each function yields a header and then rows."""

import time
import warnings

import numpy as np
import plant2c
from plant2c import Arx, Cvcnn
from plant2c.data import metrics
from plant2c.data.record import Record
from plant2c.data.signals import Signal
from plant2c.emit.source import source_files
from plant2c.fixed.arithmetic import cheapest_first
from plant2c.fixed.encoding import Encoding
from plant2c.fixed.lower import lower
from plant2c.graph import ops
from plant2c.graph.builder import GraphBuilder
from plant2c.graph.layers import Layer
from plant2c.parts.integer import IntegerModel
from plant2c.targets.cores import CORES
from plant2c.verification.check import Expected, check_sources
from plant2c.verification.compiled import drafted
from sklearn.neural_network import MLPRegressor

MODES = ("series-parallel", "parallel", "input-only", "noisy", "missing")
# The paper's RMSE for its complex network, in each mode. Its tables scale the output to -1..1 and halve the
# MSE, so these are its figures times 10.54 and 10.8; for Wiener-Hammerstein they come from its R².
PAPER = {
    "Gas furnace": (0.87, 1.93, 1.93, 0.91, 0.68),
    "First-order": (0.068, 0.76, 0.76, 0.79, 0.41),
    "Wiener-Hammerstein, mV": (6.8, 51, 51, 37, 80),
}


def systems(data):
    """u, y, training rows, filters, kernel, MLP nodes, y lags, u lags and input-only lags."""
    gas = plant2c.read_logs(data / "gas_furnace.csv", "u", "y")
    k = np.arange(5100)
    u = np.where(k < 5000, 1, 0.9) * np.sin(np.pi * k / 50) + np.where(k < 5000, 1, 1.1) * np.sin(
        np.pi * k / 20
    )
    y = np.zeros(5100)
    for row in k[:-1]:
        y[row + 1] = y[row] / (1 + y[row] ** 2) + u[row] ** 3
    circuit = plant2c.read_logs(data / "wiener_hammerstein_train.csv", "u", "y")
    rows = (
        (gas.u[:, 0], gas.y[:, 0], 200, 3, 3, 50, 4, 6, 12),
        (u, y, 5000, 8, 3, 35, 4, 6, 12),
        (circuit.u[:14_000, 0], 1000 * circuit.y[:14_000, 0], 13_000, 15, 6, 80, 6, 10, 40),
    )
    return dict(zip(PAPER, rows, strict=True))


def _mlp(nodes, seed, u, y, is_known, cut, y_lags, u_lags, runs_free):
    u, scaled = ((x - x[:cut].mean()) / x[:cut].std() for x in (u, y))

    def regressors(k):
        return np.r_[scaled[k - y_lags : k], u[k - u_lags + 1 : k + 1]]

    rows = [k for k in range(max(y_lags, u_lags), cut) if is_known[k]]
    with warnings.catch_warnings(action="ignore"):
        mlp = MLPRegressor(
            hidden_layer_sizes=(nodes,),
            activation="tanh",
            learning_rate_init=0.01,
            tol=1e-7,
            batch_size=32,
            max_iter=96_000 // cut,
            random_state=seed,
        )
        mlp.fit(list(map(regressors, rows)), scaled[rows])
    predicted = []
    for k in range(cut, len(y)):
        predicted.append(mlp.predict([regressors(k)])[0])
        scaled[k] = predicted[-1] if runs_free else scaled[k]
    return y[:cut].mean() + y[:cut].std() * np.array(predicted)


def _predictions(system, mode, seed):
    """Of the test rows, by each model; and the seconds that the complex network took."""
    u, clean, cut, filters, kernel, nodes, y_lags, u_lags, input_lags = system
    rng = np.random.default_rng(seed)
    noise = rng.normal(0, 0.1 * clean.std(), len(u))
    seen = clean + noise if mode == "noisy" else clean
    missing_share = 0.3 if mode == "missing" else 0
    is_known = rng.random(len(u)) > missing_share
    is_known[0] = True
    held = seen[np.maximum.accumulate(np.where(is_known, np.arange(len(u)), 0))]
    y_lags, u_lags = (0, input_lags) if mode == "input-only" else (y_lags, u_lags)
    common = {
        "y_lags": y_lags,
        "u_lags": u_lags,
        "delay": 0,
        "ahead": None if mode == "parallel" else 1,
        "seed": seed,
    }
    network = common | {"layers": 2, "kernel": kernel}
    first = max(y_lags, u_lags)
    found = []
    seconds = []
    for model in (
        Cvcnn(filters=filters, **network),
        Cvcnn(filters=round(1.5 * filters), real=True, **network),
        Arx(**common),
    ):
        started = time.perf_counter()
        model.fit(u[:cut], np.where(is_known, seen, np.nan)[:cut], hold_missing=True)
        seconds.append(time.perf_counter() - started)
        found.append(
            model.predict(u[cut - first :], held[cut - first :], ahead=common["ahead"], init=first)[first:, 0]
        )
    found.insert(2, _mlp(nodes, seed, u, held, is_known, cut, y_lags, u_lags, mode == "parallel"))
    return found, seconds[0]


def accuracy(data):
    yield "System", "Mode", "Paper", "Complex", "Real", "MLP", "ARX", "R²", "Willmott", "MSE", "MAE", "Fit, s"
    for title, system in systems(data).items():
        measured = system[1][system[2] :]
        for mode, published in zip(MODES, PAPER[title], strict=True):
            runs, seconds = zip(*(_predictions(system, mode, seed) for seed in range(5)), strict=True)
            errors = np.median([[metrics.rmse(each, measured) for each in run] for run in runs], axis=0)
            others = [
                (
                    metrics.r_squared(y, measured),
                    metrics.willmott(y, measured),
                    np.mean((y - measured) ** 2),
                    np.mean(abs(y - measured)),
                )
                for y, *_ in runs
            ]
            figures = *(f"{e:.3g}" for e in errors), *(f"{value:.4g}" for value in np.median(others, axis=0))
            yield title, mode, published, *figures, f"{max(seconds):.0f}"


def workload_c(_data):
    """16 complex samples, two layers of 8 filters of length 3, split pooling, and one complex output."""
    yield "Core", "Arithmetic", "Instructions", "Flash", "Stack"
    rng = np.random.default_rng(0)

    def layer(kernel, width, sums, is_complex, pooled):
        filters = sums // 2 if is_complex else sums
        weights = rng.normal(0, (kernel * width) ** -0.5, kernel * width * filters)
        return Layer(
            kernel,
            (0, 0),
            is_complex,
            pooled,
            tuple(weights.tolist()),
            tuple(rng.normal(0, 0.1, sums).tolist()),
        )

    record = Record.from_arrays(rng.uniform(-1, 1, (200, 2)), rng.uniform(-4, 4, (200, 2)))
    inputs, outputs = (
        [Signal.describe(f"{letter}{c}", side[:, c]) for c in (0, 1)]
        for letter, side in (("u", record.u), ("y", record.y))
    )
    build = GraphBuilder(inputs, outputs)
    for channel in (0, 1):
        build.feed(channel, build.add(ops.Input(channel)))
    samples = tuple(
        build.past(channel, lag) if lag else build.source(channel) for lag in range(16) for channel in (0, 1)
    )
    network = build.add(
        ops.Network(samples, (layer(3, 2, 16, True, 0), layer(3, 16, 16, True, 1), layer(6, 16, 2, False, 0)))
    )
    for channel in (0, 1):
        build.add(ops.Feedback(build.add(ops.Output(channel, build.add(ops.Element(network, channel))))))
    graph = build.finish(memory=15)
    for core in (CORES["cortex-m4f"], CORES["cortex-m0"]):
        kind, bits = cheapest_first(core, 16)[0]
        program = lower(
            graph, kind, *([Encoding.of(signal, bits) for signal in side] for side in (inputs, outputs))
        )
        with drafted(source_files(program, "model", core)) as sources:
            part = IntegerModel("model", program)
            expected = Expected(part, part.standard_vectors(record))
            (result,) = check_sources(expected, sources, [core], "arm-none-eabi-gcc")
        assert result.fault is None, result.fault
        yield core.name, kind, result.cost.instructions, result.cost.flash, result.cost.stack
