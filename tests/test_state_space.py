"""State space with lookup tables."""

from dataclasses import replace

import numpy as np
import plant2c
import pytest
import scipy.signal
from plant2c import InputError, StateSpace
from plant2c.data.record import Record
from plant2c.fit.search import Search
from plant2c.models.states.estimator import form_of
from plant2c.models.states.system import Samples, System
from plants import first_order, noise, simulate, steps

pytestmark = pytest.mark.usefixtures("_quick_exports")


def sandwich(rows, seed=0):
    """A filter, a saturation and another filter, away from zero."""
    u = steps(rows, 4, -2, 2, seed)
    y = scipy.signal.lfilter(
        [0, 0.2], [1, -0.8], np.clip(scipy.signal.lfilter([0, 0.5], [1, -0.5], u), -0.5, 1)
    )
    return 10 + 3 * u, 300 + 20 * y + noise(rows, 0.02, seed + 1)


def error(model, u, y, **options):
    return np.sqrt(np.nanmean((model.predict(u, y, **options) - y.reshape(len(y), -1)) ** 2, axis=0))


@pytest.fixture(scope="module")
def model():
    logs = [sandwich(1200, seed) for seed in (0, 2)]
    return StateSpace(order=2, tables=1, starts=12).fit(*zip(*logs, strict=True))


def test_it_finds_a_nonlinearity_between_two_filters(model):
    assert error(model, *sandwich(1000, 7)) < 0.1 * np.array(model.fitted_.baseline.validation.rmse)


def test_the_graph_is_the_plain_formula(model):
    form, (u, y) = model.fitted_.form, sandwich(100, 9)
    centred, expected = u - form.inputs[0].origin, []
    x = np.array(form.rest) @ [centred[0], 1, y[0]]
    for k, measured in enumerate(y):
        v = np.r_[x, centred[k], 1, 0]
        v[-1] = np.interp(form.arguments[0] @ v, np.linspace(-2, 2, len(form.tables[0])), form.tables[0])
        expected.append(form.outputs[0] @ v)
        x = x + form.increments @ v + np.ravel(form.gain) * (measured - expected[-1]) * (k < 40)
    np.testing.assert_allclose(model.predict(u, y, init=40)[40:, 0], expected[40:], atol=1e-8)


def test_measurements_set_its_state(model):
    u, y = (signal[500:] for signal in sandwich(600, 5))
    assert error(model, u, y, init=12) < 0.4 and np.ravel(model.fitted_.form.gain).any()


def valve(sigma):
    """A dead zone and a lag, which a model predicts so well that it has no use for measurements."""
    u = steps(1200, 20, -100, 100)
    opening = np.sign(u) * np.maximum(np.abs(u) - 20, 0)
    return u, scipy.signal.lfilter([0, 0.12], [1, -0.88], opening) + noise(1200, sigma)


@pytest.mark.parametrize(("order", "sigma"), [(1, 0), (2, 0), (2, 0.2)])
def test_measurements_set_its_state_after_a_clean_log_too(order, sigma):
    model = StateSpace(order=order, tables=1, starts=6).fit(*valve(sigma))
    memory = model.fitted_.form.memory
    for told in (-50, 50):
        predicted = model.predict(np.zeros(memory + 1), np.r_[0, np.full(memory, told)], init=memory)
        assert 0.55 < predicted[-1, 0] / told < 1.1


def test_it_exports_as_c_and_onnx(model, tmp_path):
    result = plant2c.export(model, tmp_path, onnx=True, bits=32)
    assert result.manifest.cost.flash < 2200 and len(result.manifest.verified) == 4


def random_system(rng):
    rows = rng.normal(0, 0.3, (2 + 3 + 2, 3 + 2 + 1 + 2))
    rows[2:5, :3] -= 2 * np.eye(3)
    rows[:2, -2:] *= np.tri(2, k=-1)
    samples = Samples(
        rng.normal(0, 2, (600, 2)),
        rng.normal(size=(600, 2)),
        (slice(0, 500), slice(500, 600)),
        rng.random(600) < 0.8,
    )
    return System(rows, np.full(3, 0.3), rng.normal(0, 0.3, (2, 9)), rng.normal(size=(2, 3))), samples


def test_the_sensitivities_match_finite_differences():
    (system, samples), weights = random_system(np.random.default_rng(0)), np.array([1.0, 3.0])

    def residuals(parameters):
        return (
            (samples.y - system.with_parameters(parameters).run(samples.u, samples.stretches).y) * weights
        )[samples.scored].ravel()

    start = system.parameters
    jacobian = (
        np.transpose(
            [residuals(start - step) - residuals(start + step) for step in 1e-7 * np.eye(len(start))]
        )
        / 2e-7
    )
    curvature, gradient = system.normal_equations(samples, weights)
    np.testing.assert_allclose(curvature, jacobian.T @ jacobian, rtol=1e-4, atol=1e-3)
    np.testing.assert_allclose(gradient, jacobian.T @ residuals(start), rtol=1e-4, atol=1e-3)


def test_whitening_and_finer_tables_leave_the_outputs_alone():
    system, samples = random_system(np.random.default_rng(1))
    before, after = (
        each.run(samples.u, samples.stretches) for each in (system, system.whitened(samples).refined_tables())
    )
    np.testing.assert_allclose(after.y, before.y, atol=1e-9)
    np.testing.assert_allclose(np.cov(after.v[:, :3].T, bias=True), np.eye(3), atol=1e-9)


def test_the_gate_finds_an_unstable_mode_that_the_first_state_hides():
    u = np.ones((900, 1)) * np.sin(np.arange(900) / 5)[:, None]
    hidden = -0.01 * np.sum(u[:, 0] * 1.008 ** -np.arange(1.0, 901))
    system = System(
        np.array([[0.008, 0.01, 0], [1e-3, 1, 0]]), np.ones(1), np.zeros((0, 9)), np.array([[hidden]])
    )
    samples = Samples(u, u, (slice(0, 900),), np.ones(900, bool))
    run = system.run(u, samples.stretches)
    assert np.abs(run.v[:, 0]).max() < 0.2
    study = StateSpace().study_of(Record.from_arrays(u / u.std(), run.y))

    def diverges(system):
        return Search(study).diverges(form_of(system, samples, (0,), study, study.record, is_final=True))

    assert diverges(system)
    assert not diverges(replace(system, rows=system.rows - [[0.1, 0, 0], [0, 0, 0]]))


def test_several_signals_and_a_long_dead_time():
    u = steps(1500, 6, channels=2)
    y = simulate(
        lambda y, u, k: [
            0.8 * y[k - 1, 0] + np.tanh(2 * u[k - 1, 0]),
            0.5 * y[k - 1, 1] + 0.2 * y[k - 1, 0] + u[k - 20, 1],
        ],
        u,
        outputs=2,
    )
    model = StateSpace(order=3, tables=1, starts=6).fit(u, y + noise(y.shape, 0.01))
    assert (error(model, u, y) < 0.03 * y.std(axis=0)).all()


@pytest.mark.parametrize(
    ("settings", "rows", "said"),
    [({"order": 17}, 600, "order"), ({"tables": 3}, 600, "tables"), ({}, 30, "too few")],
)
def test_bad_settings_are_named(settings, rows, said):
    with pytest.raises(InputError, match=said):
        StateSpace(**settings).fit(*first_order(rows))


def test_short_stretches_leave_out_only_the_orders_that_need_longer_ones():
    u, y = first_order(450)
    y[::45] = np.nan
    assert len(StateSpace(tables=0).fit(u, y).fitted_.form.limits) <= 3
    with pytest.raises(InputError, match="--hold-missing"):
        StateSpace(order=6).fit(u, y)
