"""Instructions per step for workload N, on emulated cores. It yields a header and then rows."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import casadi
import numpy as np
import plant2c
from plant2c.targets.compilers import compilers_for
from plant2c.targets.cores import CORES
from plant2c.targets.emulator import Emulator

# Each term is its coefficient, the lags of u and the lags of y.
TERMS = (
    (0.001, (), ()),
    (1.7826, (), (1,)),
    (-0.8187, (), (2,)),
    (0.01867, (1,), ()),
    (0.01746, (2,), ()),
    (0.005601, (1, 1), ()),
    (0.005238, (2, 2), ()),
    (-0.002, (3,), (1,)),
    (0.0015, (), (3, 4)),
    (-0.003734, (1, 1, 1), ()),
    (-0.003492, (2, 2, 2), ()),
    (0.001, (4,), (1, 2)),
    (-0.0025, (3, 3), (4,)),
)
GCC = "arm-none-eabi-gcc"
SHORT_LOG_ROWS = 3000
SHORT_LOGS = 6
OPTIONS = {
    "`--bits auto`": {},
    "`--tolerance 1e-5`": {"tolerance": 1e-5},
    "`--bits 32`": {"bits": 32},
    "`--float32`": {"float32": True},
}

CASADI_STEP = """
int plant(const float **arguments, float **results, long long *integers, float *reals, int memory);

__attribute__((noinline)) float casadi_step(float *past, float u)
{
    float y;
    const float *arguments[1] = {past};
    float *results[1] = {&y};
    plant(arguments, results, 0, 0, 0);
    past[3] = past[2], past[2] = past[1], past[1] = past[0], past[0] = u;
    past[7] = past[6], past[6] = past[5], past[5] = past[4], past[4] = y;
    return y;
}

__attribute__((section(".harness"))) void p2c_run(const float *u, float *memory)
{
    for (int k = 0; k < 200; k++) {
        memory[8 + k] = casadi_step(memory, u[k]);
    }
}
"""


def next_output(u, y):
    """u[i] and y[i] are i + 1 samples old."""
    total = 0
    for term, u_lags, y_lags in TERMS:
        for factor in [*(u[lag - 1] for lag in u_lags), *(y[lag - 1] for lag in y_lags)]:
            term = term * factor
        total = total + term
    return total


def in_horners_form(u, y):
    """`next_output` in the fewest operations: 15 multiplications in place of 24."""
    c = [coefficient for coefficient, _, _ in TERMS]
    return (
        c[0]
        + u[0] * (c[3] + u[0] * (c[5] + c[9] * u[0]))
        + u[1] * (c[4] + u[1] * (c[6] + c[10] * u[1]))
        + y[0] * (c[1] + c[7] * u[2] + c[11] * u[3] * y[1])
        + c[2] * y[1]
        + y[3] * (c[8] * y[2] + c[12] * u[2] * u[2])
    )


def simulated_log(rows=20_000, seed=0):
    u = np.repeat(np.random.default_rng(seed).uniform(-0.95, 0.95, rows // 50), 50)
    y = np.zeros(rows)
    u[:4] = 0
    for k in range(4, rows):
        y[k] = next_output(u[k - 4 : k][::-1], y[k - 4 : k][::-1])
    return u, y


def workload_n_model(rows=20_000, seed=0):
    products = (
        "".join([f"{c}", *(f"*u[k-{i}]" for i in us), *(f"*y[k-{i}]" for i in ys)]) for c, us, ys in TERMS
    )
    return plant2c.Narx(equation="y[k] = " + " + ".join(products)).fit(*simulated_log(rows, seed))


def casadi_cost(core, cc, u, y):
    past = casadi.SX.sym("past", 8)
    function = casadi.Function("plant", [past], [in_horners_form(past[:4], past[4:])])
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        function.generate("plant.c", {"casadi_real": "float", "include_math": False})
        Path("step.c").write_text(CASADI_STEP)
        # Its constants are doubles unless the compiler is told otherwise; it may fuse multiplies and adds.
        flags = ["-fsingle-precision-constant", "-ffp-contract=fast"]
        emulator = Emulator(
            core, compilers_for([core], cc)[0], [Path("plant.c"), Path("step.c")], flags, Path(folder)
        )
    request = u[4:204].astype(np.float32).tobytes(), 4 * 208, 60
    np.testing.assert_allclose(
        np.frombuffer(emulator.call("p2c_run", *request), np.float32)[8:], y[4:204], atol=1e-4
    )
    instructions = [call.instructions for call in emulator.profile("p2c_run", *request)]
    return round(np.mean(instructions)), emulator.flash


def workload_n(_data):
    if not shutil.which(GCC):
        raise SystemExit(f"this section needs {GCC}")
    yield "Core", "Code", "Compiler", "Instructions", "Flash", "Stack", "RMS from float"
    u, y = simulated_log()
    model = workload_n_model()
    for target, choices, cc in (
        ("cortex-m0", ("`--bits auto`", "`--tolerance 1e-5`", "`--bits 32`"), GCC),
        ("cortex-m4f", ("`--bits auto`", "`--float32`"), GCC),
        ("rv32imc", ("`--bits auto`",), ()),
    ):
        for choice in choices:
            with tempfile.TemporaryDirectory() as folder:
                manifest = plant2c.export(model, folder, target=target, cc=cc, **OPTIONS[choice]).manifest
            cost = manifest.cost
            difference = f"{manifest.differences[0].measured[0]:.1e}"
            code = f"{choice}: {manifest.arithmetic}"
            yield target, code, cost.compiler, cost.instructions, cost.flash, cost.stack, difference
        if cc:
            yield (
                target,
                "CasADi, float, Horner's form",
                cost.compiler,
                *casadi_cost(CORES[target], cc, u, y),
                "",
                "",
            )


def short_logs(_data):
    """Each log gives the same model other ranges, and so another tolerance and other roundings."""
    yield "Seed of the log", "Code", "Instructions on Cortex-M0", "Flash"
    for seed in range(SHORT_LOGS):
        with tempfile.TemporaryDirectory() as folder:
            model = workload_n_model(SHORT_LOG_ROWS, seed)
            manifest = plant2c.export(model, folder, target="cortex-m0", cc=GCC).manifest
        yield seed, manifest.arithmetic, manifest.cost.instructions, manifest.cost.flash
