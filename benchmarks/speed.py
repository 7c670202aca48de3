"""Time and memory. Each function yields a header and then rows."""

import resource
import subprocess
import sys
import tempfile
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import plant2c
import scipy.signal
from plant2c.data.schedule import Schedule
from plant2c.data.signals import describe
from plant2c.fit.lags import Lags
from plant2c.fit.objective import Objective, refine
from plant2c.graph.simulate import Simulator
from plant2c.models.least_squares import Template
from plant2c.models.narx.structure import Basis, Library, Ranking, Shape, lagged_factors
from plant2c.models.polynomial import Equations

LAGS = 10
DEGREE = 3
TERMS = 30


def timed(work):
    started = time.process_time()
    result = work()
    return time.process_time() - started, result


def _peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def _in_new_process(function, *arguments):
    """So that its peak memory is its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _silverbox(data):
    return (plant2c.read_logs(data / f"silverbox_{part}.csv", "u", "y") for part in ("train", "test"))


def _millivolts(predicted, test):
    return 1000 * np.sqrt(np.mean(np.square(predicted[50 - LAGS :] - test.y[50:, 0])))


def _our_stages(data):
    train, test = _silverbox(data)
    signals = describe(train)
    lags = Lags((tuple(range(1, LAGS + 1)),), (tuple(range(LAGS + 1)),))
    library = Library(lagged_factors(lags, Basis.CENTRED, *signals), DEGREE, Shape.PRODUCTS)
    selection, terms = timed(lambda: Ranking(library, train, 0, LAGS, TERMS, None).best(TERMS))
    memory = _peak_megabytes()
    coefficients = Template((terms,), np.zeros(len(terms)), np.eye(len(terms))).fit(
        train, train.rows_after(LAGS)
    )
    simulator = Simulator(Equations.of((terms,), coefficients).graph(*signals))
    simulator.run(test, Schedule.of(test, LAGS))  # loads the simulator
    refinement, _ = timed(lambda: refine(simulator, Objective.of(train, LAGS), 30))
    simulation, runs = timed(lambda: [simulator.run(test, Schedule.of(test, LAGS)).y for _ in range(20)])
    return selection, memory, refinement, simulation / 20 / len(test) * 1e6, _millivolts(runs[0][:, 0], test)


def _fastcan_stages(data):
    from fastcan.narx import make_narx

    train, test = _silverbox(data)
    u = train.u
    y = train.y[:, 0]
    selection, model = timed(
        lambda: make_narx(u, y, n_terms_to_select=TERMS, max_delay=LAGS, poly_degree=DEGREE, verbose=0)
    )
    memory = _peak_megabytes()
    refinement, _ = timed(lambda: model.fit(u, y, coef_init="one_step_ahead"))
    simulation, predicted = timed(lambda: model.predict(test.u, y_init=test.y[:LAGS, 0]))
    return selection, memory, refinement, simulation / len(test) * 1e6, _millivolts(predicted[LAGS:], test)


def against_fastcan(data):
    yield "Silverbox, 10 lags, degree 3, 30 terms", "plant2c", "fastcan", "Ratio"
    labels = (
        "Term selection, CPU s",
        "Peak memory of the process by then, MB",
        "Free-run refinement, CPU s",
        "Simulation, µs a sample",
        "Test RMSE of the result, mV",
    )
    for label, ours, theirs in zip(
        labels, _in_new_process(_our_stages, data), _in_new_process(_fastcan_stages, data), strict=True
    ):
        yield label, f"{ours:.3g}", f"{theirs:.4g}", f"{theirs / ours:.3g}"


def _simulated(rows):
    rng = np.random.default_rng(0)
    u = np.repeat(rng.uniform(-1, 1, rows // 5), 5)
    y = scipy.signal.lfilter([0, 0.1, 0.05], [1, -1.4, 0.55], u + 0.3 * u**2 - 0.2 * u**3)
    return u, y + rng.normal(0, 0.01, rows)


def scaling(_data):
    yield "Fit of a simulated plant", "Rows", "Data, MB", "CPU s", "Peak of arrays, MB"
    plant2c.Arx().fit(*_simulated(100))  # loads the simulator
    for title, settings in (
        ("No options", {}),
        ("3 lags, degree 3, 12 terms", {"y_lags": 3, "u_lags": 3, "degree": 3, "terms": 12}),
    ):
        for rows in (10_000, 100_000, 1_000_000):
            u, y = _simulated(rows)
            model = plant2c.Narx(**settings)
            seconds, _ = timed(lambda: model.fit(u, y))  # noqa: B023, it is called at once
            tracemalloc.start()
            model.fit(u, y)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            yield title, f"{rows:,}", f"{16 * rows / 1e6:.3g}", f"{seconds:.1f}", f"{peak / 1e6:.0f}"


def _wall_seconds(*arguments):
    started = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - started


def commands(data):
    import pandas

    yield "Whole process", "Wall-clock s"
    with tempfile.TemporaryDirectory() as folder:
        tanks = [
            data / "cascaded_tanks_train.csv",
            "-u",
            "u",
            "-y",
            "y",
            "--test",
            data / "cascaded_tanks_test.csv",
        ]
        seconds = [
            _wall_seconds("-m", "plant2c", "build", *tanks, "--model", "narx", "-o", Path(folder, str(run)))
            for run in range(2)
        ]
        yield "`build --model narx` on the tanks, warm compiler cache", f"{seconds[1]:.1f}"

        log = Path(folder, "log.csv")
        rows = 1_000_000
        frame = pandas.DataFrame(np.random.default_rng(0).normal(size=(rows, 9)), columns=list("uyabcdefg"))
        stamps = pandas.date_range("2025-01-01", periods=rows, freq="10ms")
        for title, times, options in (
            ("commas", np.arange(rows) / 100, {}),
            ("semicolons and decimal commas", np.arange(rows) / 100, {"sep": ";", "decimal": ","}),
            ("spaces", np.arange(rows) / 100, {"sep": " "}),
            ("every cell quoted", np.arange(rows) / 100, {"quoting": 1}),
            ("ISO timestamps", stamps, {}),
            ("day-first timestamps", stamps, {"date_format": "%d/%m/%Y %H:%M:%S.%f"}),
        ):
            frame.set_index(pandas.Index(times, name="time")).to_csv(log, float_format="%.8g", **options)
            script = f"import sys, plant2c; assert len(plant2c.read_logs(sys.argv[1], 'u', 'y')) == {rows}"
            yield f"Loading 1,000,000 rows by 10 columns: {title}", f"{_wall_seconds('-c', script, log):.1f}"
