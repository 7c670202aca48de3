"""`auto` with no options, over five seeds. Each function yields a header and then rows."""

import tempfile
import time

import numpy as np
import plant2c
from plant2c.data.metrics import rmse
from plant2c.data.schedule import Schedule
from plant2c.emit.vectors import Vectors
from plant2c.fixed.program import decode
from plant2c.verification.compiled import on_host

# The training logs, the test logs, the samples that set the state, and the factor to the unit shown.
CASES = {
    "Cascaded tanks, V": (["cascaded_tanks"], ["cascaded_tanks_test"], 50, 1),
    "CED low; high": (["ced_low", "ced_high"], ["ced_low_test", "ced_high_test"], 10, 1),
    "Wiener-Hammerstein, mV": (["wiener_hammerstein"], ["wiener_hammerstein_test"], 50, 1000),
    "Silverbox multisine; arrow, mV": (["silverbox"], ["silverbox_test", "silverbox_test_arrow"], 50, 1000),
    "EMPS, mm": (["emps"], ["emps_test"], 20, 1000),
}


def errors_of_c(export, tests, init):
    """The errors of an export's C on each test record, and those of its baseline."""
    sources = {
        file: (export.folder / file).read_text() for file in export.manifest.files if file.startswith("src/")
    }
    ours = []
    linear = []
    with on_host(export.model, sources) as c:
        for test in tests:
            schedule = Schedule.of(test, init)
            predicted = decode(export.program.outputs, c.run(Vectors.of(export.program, test, schedule)).y)
            ours += rmse(predicted, test.y[schedule.scored]).tolist()
            linear += plant2c.evaluate(export.fitted, test, init=init).baseline_rmse
    return np.array([ours, linear])


def _scored(record, tests, init, seed):
    """The errors, and the export."""
    model = plant2c.Auto(seed=seed).fit_record(record)
    with tempfile.TemporaryDirectory() as folder:
        result = plant2c.export(model, folder, accept_poor_fit=True)
        return errors_of_c(result, tests, init), result


def _listed(values):
    return "; ".join(f"{value:.3g}" for value in values)


def five_seeds(data):
    yield "Record", "Median", "Worst seed", "Linear baseline", "Chosen", "M0 flash, median"
    for title, (training, testing, init, factor) in CASES.items():
        record = plant2c.read_logs([data / f"{stem}_train.csv" for stem in training], "u", "y")
        tests = [plant2c.read_logs(data / f"{stem}.csv", "u", "y") for stem in testing]
        errors, results = zip(*(_scored(record, tests, init, seed) for seed in range(5)), strict=True)
        ours, linear = factor * np.transpose(errors, (1, 0, 2))
        kinds = ", ".join(sorted({result.fitted.kind for result in results}))
        flash = f"{np.median([result.manifest.cost.flash for result in results]):.0f}"
        yield (
            title,
            _listed(np.median(ours, axis=0)),
            _listed(ours.max(axis=0)),
            _listed(linear[0]),
            kinds,
            flash,
        )


def several_outputs(data):
    yield "Record", "Each output", "Linear baseline", "Chosen"
    for stem, count in (("tclab", 2), ("steam_generator", 4)):
        u, y = ([f"{letter}{channel + 1}" for channel in range(count)] for letter in "uy")
        record, test = (plant2c.read_logs(data / f"{stem}_{part}.csv", u, y) for part in ("train", "test"))
        (ours, linear), result = _scored(record, [test], 20, 0)
        yield stem, _listed(ours), _listed(linear), result.fitted.kind


def times(data):
    yield "Record", "Rows", "Effort", "CPU s"
    for stem in ("cascaded_tanks", "wiener_hammerstein"):
        record = plant2c.read_logs(data / f"{stem}_train.csv", "u", "y")
        for effort in ("quick", "normal"):
            started = time.process_time()
            plant2c.Auto(effort=effort, jobs=1).fit_record(record)
            yield stem, len(record), effort, f"{time.process_time() - started:.0f}"
