"""Models to python-control and CasADi, and from fastcan and SysIdentPy."""

import control
import numpy as np
import plant2c
import pytest
from fastcan.narx import make_narx
from hypothesis import given, settings
from hypothesis import strategies as st
from plant2c import InputError
from plant2c.graph.simulate import Simulator
from plant2c.interop.casadi_function import graph_function
from plants import noise, simulate, steps, workload_n
from random_graphs import random_graph, random_record
from sysidentpy.basis_function import Polynomial
from sysidentpy.model_structure_selection import FROLS
from sysidentpy.parameter_estimation import LeastSquares


def test_python_control_simulates_the_model(n_model):
    u, y = workload_n(200, seed=2)
    response = control.input_output_response(
        plant2c.to_control(n_model), np.arange(200), u, plant2c.initial_state(n_model, 0, 0)
    )
    np.testing.assert_allclose(response.outputs, y, atol=1e-12)


def test_a_linearisation_worked_by_hand():
    u = steps(400, 5, 0, 2)
    model = plant2c.Narx(equation="y[k] = 0.5*y[k-1] + u[k-1]**2").fit(
        u, simulate(lambda y, u, k: 0.5 * y[k - 1] + u[k - 1] ** 2, u)
    )
    system = plant2c.linearise(model, u=1.5)
    assert (system.dcgain(), max(system.poles().real)) == pytest.approx((6, 0.5))


@pytest.mark.parametrize("volts", [1e-4, 1, 1e5])
def test_a_linearisation_has_the_models_order(volts):
    def plant(y, u, k):
        return 1.5 * y[k - 1] - 0.74 * y[k - 2] + 0.12 * y[k - 3] + u[k - 1, 0] + u[k - 3, 0] - u[k - 2, 1]

    u = np.random.default_rng(0).normal(size=(400, 2))
    model = plant2c.Arx(y_lags=3, u_lags=3, delay=1).fit(u * [volts, 1], simulate(plant, u))
    system = plant2c.linearise(model)
    assert np.sort(system.poles().real) == pytest.approx([0.4, 0.5, 0.6], abs=1e-5)
    assert system.dcgain()[0] == pytest.approx([2 / 0.12 / volts, -1 / 0.12], rel=1e-5)


def test_a_model_without_inputs_is_linearised():
    y = 0.98 ** np.arange(200)
    model = plant2c.Narx(equation="y[k] = a*y[k-1]").fit(np.empty((200, 0)), y)
    assert plant2c.linearise(model, y=0.5).poles() == pytest.approx([0.98])


@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_the_casadi_function_is_the_graph(seed):
    rng = np.random.default_rng(seed)
    graph = random_graph(rng)
    simulator, record, step = (
        Simulator(graph),
        random_record(graph, 4, rng),
        graph_function(graph, clamps=True),
    )
    state = simulator.rest(record.u[0], record.y[0])
    for u, y in zip(record.u, record.y, strict=True):
        for ours, theirs in zip(simulator.step(state, u), step(state, u), strict=True):
            np.testing.assert_allclose(theirs.full().ravel(), ours, rtol=1e-6)
        state = simulator.step(state, u, y)[1]


def two_inputs():
    u = steps(600, 2, channels=2)
    y = simulate(
        lambda y, u, k: [0.5 * y[k - 1, 0] + u[k - 1, 0] * u[k - 2, 1] + 0.3, 0.4 * y[k - 2, 0] - u[k, 1]],
        u,
        outputs=2,
    )
    return u, y + noise(y.shape, 0.01)


def test_a_fastcan_model_predicts_the_same():
    u, y = two_inputs()
    theirs = make_narx(u, y, n_terms_to_select=4, max_delay=2, poly_degree=2, verbose=0).fit(u, y)
    ours = plant2c.from_fastcan(theirs, u, y)
    np.testing.assert_allclose(ours.predict(u, y[:2])[2:], theirs.predict(u, y_init=y[:2])[2:], atol=1e-9)
    with pytest.raises(InputError, match="as many columns"):
        plant2c.from_fastcan(theirs, u[:, 0], y)


def test_a_sysidentpy_model_predicts_the_same():
    u, y = two_inputs()
    y = y[:, :1]
    theirs = FROLS(
        ylag=2,
        xlag=[[1, 2], [1, 2]],
        n_terms=5,
        order_selection=False,
        basis_function=Polynomial(2),
        estimator=LeastSquares(),
    )
    with pytest.raises(InputError, match="not a fitted"):
        plant2c.from_sysidentpy(theirs, u, y)
    theirs.fit(X=u, y=y)
    np.testing.assert_allclose(
        plant2c.from_sysidentpy(theirs, u, y).predict(u, y[:2], init=2)[2:],
        theirs.predict(X=u, y=y[:2])[2:],
        atol=1e-9,
    )
