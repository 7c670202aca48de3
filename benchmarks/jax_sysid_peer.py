"""jax-sysid on the eighteen plants. It pins its own JAX, so it runs in an environment of its own:

    python -m venv peer
    peer/bin/pip install jax-sysid
    peer/bin/python benchmarks/jax_sysid_peer.py DATA [PLANT ...]

Like plant2c it gets several starts and sizes, is judged on held-out rows, and is refitted to all the rows.
"""

import sys
import time
from itertools import product
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax_sysid.models import LinearModel, Model

INITS = {"armadillo_house": 10, "steering_mirror": 100, "unbalanced_disc": 50}

ORDERS = (1, 2, 4, 8, 16)
HIDDEN_UNITS = (6, 16)
REGULARISERS = (1e-3, 1e-5)
SEEDS = (0, 1, 2)
BEST_ORDERS = 2

jax.config.update("jax_enable_x64", True)


def _state(x, u, params):
    a, b, _, _, hidden, bias, to_state, _ = params
    return a @ x + b @ u + to_state @ jnp.tanh(hidden @ jnp.concatenate([x, u]) + bias)


def _output(x, u, params):
    _, _, c, d, hidden, bias, _, to_output = params
    return c @ x + d @ u + to_output @ jnp.tanh(hidden @ jnp.concatenate([x, u]) + bias)


def _trained(model, logs, regulariser):
    model.loss(rho_x0=1e-3, rho_th=regulariser)
    model.optimization(adam_epochs=500, lbfgs_epochs=1000, iprint=-1)
    u, y = zip(*logs, strict=True)
    model.fit(*((list(y), list(u)) if len(logs) > 1 else (y[0], u[0])))
    return model


def _linear(order, logs, seed):
    np.random.seed(seed)
    u, y = logs[0]
    return _trained(LinearModel(order, y.shape[1], u.shape[1], feedthrough=True), logs, REGULARISERS[-1])


def _residual(linear, units, regulariser, logs, seed):
    """A network beside the linear model, which it starts from."""
    a, b, c, d = linear.ssdata()
    rng = np.random.default_rng(seed)
    order, inputs = b.shape
    hidden = rng.normal(0, (order + inputs) ** -0.5, (units, order + inputs))
    silent = [np.zeros((order, units)), np.zeros((len(c), units))]
    model = Model(order, len(c), inputs, state_fcn=_state, output_fcn=_output)
    model.init(params=[a, b, c, d, hidden, rng.normal(0, 0.5, units), *silent])
    return _trained(model, logs, regulariser)


def _errors(model, logs, init):
    """Each output's RMSE in free run, after `init` samples have set the state."""
    residuals = []
    for u, y in logs:
        state = model.learn_x0(u[:init], y[:init], verbosity=False)
        residuals.append(np.asarray(model.predict(state, u)[0])[init:] - y[init:])
    return np.nan_to_num(np.sqrt(np.mean(np.square(np.vstack(residuals)), axis=0)), nan=np.inf)


def best_model(logs, init):
    cuts = [3 * len(u) // 4 for u, _ in logs]
    training = [(u[:cut], y[:cut]) for (u, y), cut in zip(logs, cuts, strict=True)]
    held_out = [(u[cut - init :], y[cut - init :]) for (u, y), cut in zip(logs, cuts, strict=True)]

    def scored(model, regulariser):
        return np.log(_errors(model, held_out, init)).mean(), regulariser, model

    def score(candidate):
        return candidate[0]

    candidates = [
        min((scored(_linear(order, training, seed), REGULARISERS[-1]) for seed in SEEDS), key=score)
        for order in ORDERS
    ]
    bases = [model for _, _, model in sorted(candidates, key=score)[:BEST_ORDERS]]
    for base, units, regulariser, seed in product(bases, HIDDEN_UNITS, REGULARISERS, SEEDS):
        candidates.append(scored(_residual(base, units, regulariser, training, seed), regulariser))
    _, regulariser, model = min(candidates, key=score)
    return _trained(model, logs, regulariser)


def measured(folder, name):
    test = folder / f"{name}_test.csv"
    columns = test.read_text().splitlines()[0].split(",")
    is_input = np.array([column.startswith("u") for column in columns])
    paths = [*sorted(folder.glob(f"{name}_train*.csv")), test]
    tables = [np.loadtxt(path, delimiter=",", skiprows=1) for path in paths]
    mean = np.vstack(tables[:-1]).mean(axis=0)
    deviation = np.vstack(tables[:-1]).std(axis=0)
    standard = [(table - mean) / deviation for table in tables]
    logs = [(table[:, is_input], table[:, ~is_input]) for table in standard]
    init = INITS.get(name, 20)
    started = time.process_time()
    model = best_model(logs[:-1], init)
    seconds = time.process_time() - started
    errors = _errors(model, logs[-1:], init) * deviation[~is_input]
    return f"| `{name}` | {np.exp(np.log(errors).mean()):.3g} | {seconds:.0f} |"


if __name__ == "__main__":
    plants = Path(sys.argv[1]) / "plants"
    every = sorted(path.name.removesuffix("_test.csv") for path in plants.glob("*_test.csv"))
    for plant in sys.argv[2:] or every:
        print(measured(plants, plant), flush=True)
