"""Simulated plants in plain Python, which share no code with the product."""

import subprocess

import numpy as np

WORKLOAD_N = (
    "y[k] = 0.001 + 1.7826*y[k-1] - 0.8187*y[k-2] + 0.01867*u[k-1] + 0.01746*u[k-2] + 0.005601*u[k-1]**2"
    " + 0.005238*u[k-2]**2 - 0.002*y[k-1]*u[k-3] + 0.0015*y[k-3]*y[k-4] - 0.003734*u[k-1]**3"
    " - 0.003492*u[k-2]**3 + 0.001*y[k-1]*y[k-2]*u[k-4] - 0.0025*y[k-4]*u[k-3]**2"
)

STRICT = ["-Wall", "-Wextra", "-Wconversion", "-Wsign-conversion", "-Wshadow", "-Wpedantic", "-Werror"]


def simulate(rule, u, start=0.0, outputs=None):
    """rule(y, u, k) gives y[k]. Before the first sample the inputs were zero, and the outputs `start`."""
    before = 256
    u = np.concatenate([np.zeros((before, *np.shape(u)[1:])), u])
    y = np.full(len(u) if outputs is None else (len(u), outputs), start, dtype=float)
    for k in range(before, len(u)):
        y[k] = rule(y, u, k)
    return y[before:]


def steps(rows, hold=1, low=-1.0, high=1.0, seed=0, channels=None):
    shape = (rows // hold + 1,) if channels is None else (rows // hold + 1, channels)
    return np.repeat(np.random.default_rng(seed).uniform(low, high, shape), hold, axis=0)[:rows]


def noise(shape, size, seed=1):
    return np.random.default_rng(seed).normal(0, size, shape)


def n_rule(y, u, k):
    y4, y3, y2, y1 = y[k - 4 : k]
    u4, u3, u2, u1 = u[k - 4 : k]
    linear = 0.001 + 1.7826 * y1 - 0.8187 * y2 + 0.01867 * u1 + 0.01746 * u2
    squares = 0.005601 * u1**2 + 0.005238 * u2**2 - 0.002 * y1 * u3 + 0.0015 * y3 * y4
    return linear + squares - 0.003734 * u1**3 - 0.003492 * u2**3 + 0.001 * y1 * y2 * u4 - 0.0025 * y4 * u3**2


def workload_n(rows, seed=0):
    u = steps(rows, 50, -0.95, 0.95, seed)
    return u, simulate(n_rule, u)


def first_order(rows=600, seed=0, size=0.01, pole=0.8):
    u = steps(rows, 5, seed=seed)
    return u, simulate(lambda y, u, k: pole * y[k - 1] + (1 - pole) * u[k - 1], u) + noise(
        rows, size, seed + 1
    )


def write_csv(path, **columns):
    lines = [
        ",".join(columns),
        *(",".join(repr(float(value)) for value in row) for row in zip(*columns.values(), strict=True)),
    ]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def run(*command, **options):
    """A program's output. It must succeed."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
