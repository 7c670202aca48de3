"""Processor time of every command and of its Python function, with the compilers that they start."""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np
import plant2c
import scipy.signal

SMALL_ROWS = 1000
SMALL_TERMS = 12
SMALL_STATES = 1  # a physics file may have 16
SMALL_RULES = 25
LARGER = 10
FAMILIES = ("arx", "narx", "state-space", "wm", "dcfs", "tsk", "cvcnn", "observer")
PARTS = ("float32", "onnx", "jacobians", "estimator", "fmu")


def _seconds(work):
    before = os.times()
    work()
    after = os.times()
    return f"{sum(after[:4]) - sum(before[:4]):.1f}"  # user and system time, its own and its children's


def _command(*arguments):
    command = [sys.executable, "-m", "plant2c", *map(str, arguments)]
    return _seconds(partial(subprocess.run, command, check=True, capture_output=True))


def _write_log(folder, rows):
    """A second-order plant behind a soft saturation."""
    rng = np.random.default_rng(rows)
    u = np.repeat(rng.uniform(-1, 1, rows // 10), 10)
    y = scipy.signal.lfilter([0, 0.08, 0.04], [1, -1.3, 0.45], np.tanh(1.2 * u)) + rng.normal(0, 0.01, rows)
    path = folder / f"log{rows}.csv"
    np.savetxt(path, np.column_stack([u, y]), fmt="%.6f", delimiter=",", header="u,y", comments="")
    return path


def _write_polynomial(folder, log, terms):
    """Its coefficients are given, so it needs no search."""
    factors = [f"u[k-{lag}]" for lag in range(1, 9)]
    products = [term for degree in (2, 3) for term in combinations_with_replacement(factors, degree)]
    weights = np.random.default_rng(0).normal(0, 1e-4, terms - 4)
    equation = "y[k] = 1.3*y[k-1] - 0.45*y[k-2] + 0.07*u[k-1] + 0.035*u[k-2]" + "".join(
        f" {weight:+.6g}*{'*'.join(term)}" for weight, term in zip(weights, products, strict=False)
    )
    path = folder / f"polynomial{terms}.json"
    plant2c.Narx(equation=equation).fit_record(plant2c.read_logs(log, "u", "y")).save(path)
    return path


def _export_and_verify(title, model, folder, command="export", **options):
    flags = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in options.items()
    ]
    as_command = _command(command, model, "-o", folder, *flags)
    shutil.rmtree(folder)
    yield (
        f"`{command}`",
        title,
        as_command,
        _seconds(partial(getattr(plant2c, command), model, folder, **options)),
    )
    yield "`verify`", title, _command("verify", folder), _seconds(partial(plant2c.verify, folder))
    shutil.rmtree(folder)


def _build(folder, log, title):
    """With the quickest family, since `families` times the fits."""
    out = folder / "out"
    as_command = _command("build", log, "-u", "u", "-y", "y", "--model", "arx", "-o", out)
    shutil.rmtree(out)
    as_function = _seconds(lambda: plant2c.build(plant2c.Arx(), plant2c.read_logs(log, "u", "y"), out))
    shutil.rmtree(out)
    return "`build --model arx`", title, as_command, as_function


def _import(folder, states):
    """A physics file of first-order lags in a row."""
    lines = []
    source = "u"
    for index in range(states):
        lines += [f"x{index} = state(start=0)", f"x{index}.rate = 0.5 * ({source} - x{index})"]
        source = f"x{index}"
    path = folder / "lags.txt"
    path.write_text("\n".join([*lines, f"y = {source}"]))
    as_command = _command(
        "import", path, "--u-range=-1:1", "--sample-time=1", "-o", folder / f"lags{states}.json"
    )
    as_function = _seconds(partial(plant2c.import_model, path, (-1, 1), 1))
    return "`import`", f"order {states}", as_command, as_function


def _rules(folder, log, about):
    sets = round(about**0.5)
    path = folder / f"rules{about}.json"
    model = plant2c.Wm(y_lags=1, u_lags=1, delay=1, sets=sets)
    model.fit_record(plant2c.read_logs(log, "u", "y")).save(path)
    as_function = _seconds(lambda: list(plant2c.rules(path, every=True)))
    return "`rules --all`", f"{sets**2} rules", _command("rules", path, "--all"), as_function


def _prepared(folder):
    """The small log. One export fills the compiler's caches, and loads the libraries in this process."""
    log = _write_log(folder, SMALL_ROWS)
    plant2c.export(_write_polynomial(folder, log, SMALL_TERMS), folder / "first")
    return log


def sizes(_data):
    """Each command on a small input, and on one that is ten times larger."""
    yield "Command", "Input", "Command, CPU s", "Function, CPU s"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small = _prepared(folder)
        yield "`--version`", "", _command("--version"), ""
        for scale in (1, LARGER):
            rows = scale * SMALL_ROWS
            title = f"{rows:,} rows"
            log = _write_log(folder, rows)
            limits = "--u-min=-1", "--u-max=1"
            as_command = _command("excite", *limits, "--samples", rows, "--force", "-o", folder / "run.csv")
            yield (
                "`excite`",
                title,
                as_command,
                _seconds(partial(plant2c.excite, u_min=-1, u_max=1, samples=rows)),
            )
            yield "`inspect`", title, _command("inspect", log), _seconds(partial(plant2c.inspect, log))
            model = _write_polynomial(folder, small, scale * SMALL_TERMS)
            terms = f"{scale * SMALL_TERMS} terms"
            as_command = _command("eval", model, log)
            yield "`eval`", f"{terms}, {title}", as_command, _seconds(partial(plant2c.evaluate, model, log))
            yield from _export_and_verify(terms, model, folder / "out")
            yield _build(folder, log, title)
            yield _import(folder, scale * SMALL_STATES)
            yield _rules(folder, small, scale * SMALL_RULES)


def parts(_data):
    yield "Command", "Part", "Command, CPU s", "Function, CPU s"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = _write_polynomial(folder, _prepared(folder), SMALL_TERMS)
        yield from _export_and_verify("controller", model, folder / "out", "mpc", u_min=-0.9, u_max=0.9)
        for part in PARTS:
            yield from _export_and_verify(f"`--{part}`", model, folder / "out", **{part: True})


def larger_families(data):
    return families(data, LARGER * SMALL_ROWS)


def families(_data, rows=SMALL_ROWS):
    """Each fit is run once, as a function, since the command only adds its start."""
    yield "Command", "Family", "Command, CPU s", "Function, CPU s"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _prepared(folder)
        record = plant2c.read_logs(_write_log(folder, rows), "u", "y")
        for family in FAMILIES:
            model = plant2c.make_model(family)
            yield "`fit`", f"`{family}`", "", _seconds(partial(model.fit_record, record))
            model.save(folder / f"{family}.json")
            options = {"learn": True} if family == "observer" else {}
            yield from _export_and_verify(f"`{family}`", folder / f"{family}.json", folder / "out", **options)
