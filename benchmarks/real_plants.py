"""`auto` with no options on eighteen real plants, from the generated C. They are in the data's `plants`."""

import resource
import tempfile

import numpy as np
import plant2c
from automatic import errors_of_c

# How many test samples set the state, where that is not 20.
INITS = {"armadillo_house": 10, "steering_mirror": 100, "unbalanced_disc": 50}


def names(data):
    return sorted(path.name.removesuffix("_test.csv") for path in (data / "plants").glob("*_test.csv"))


def logs_of(data, name):
    """The training logs, the test log, the inputs' names and the outputs'."""
    test = data / "plants" / f"{name}_test.csv"
    columns = test.read_text().splitlines()[0].split(",")
    u = [column for column in columns if column.startswith("u")]
    y = [column for column in columns if column.startswith("y")]
    return sorted(test.parent.glob(f"{name}_train*.csv")), test, u, y


def _cpu_seconds():
    """Compilers included."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def _mean(errors):
    """Over the outputs."""
    return f"{np.exp(np.log(errors).mean()):.3g}"


def measured(data, name):
    training, test, u, y = logs_of(data, name)
    record = plant2c.read_logs(training, u, y)
    started = _cpu_seconds()
    model = plant2c.Auto(jobs=1).fit_record(record)
    seconds = _cpu_seconds() - started
    with tempfile.TemporaryDirectory() as folder:
        result = plant2c.export(model, folder, accept_poor_fit=True, target="host")
        ours, linear = errors_of_c(result, [plant2c.read_logs(test, u, y)], INITS.get(name, 20))
    (chosen,) = (each for each in model.fitted_.leaderboard.standings if each.outcome == "chosen")
    errors = (ours, linear, model.validation_rmse_, model.cautious_rmse_)
    return (
        f"`{name}`",
        *map(_mean, errors),
        f"`{model.fitted_.kind}`",
        f"{chosen.cost[0]:,}",
        f"{seconds:.0f}",
    )


def eighteen(data):
    yield "Plant", "Test", "Linear baseline", "Held out", "Cautious", "Chosen", "M0 flash", "CPU s"
    for name in names(data):
        yield measured(data, name)
