"""TSK and observer models in Python, and frozen as integer C."""

import numpy as np
import plant2c
import pytest
import scipy.signal
from plant2c import InputError, Observer, Status, Tsk
from plant2c.data.schedule import Schedule
from plant2c.emit.vectors import Vectors
from plant2c.fixed.program import decode
from plant2c.models.rules.tsk import LEARNERS
from plant2c.report.families import family_pictures
from plants import first_order, noise, simulate, steps, write_csv

pytestmark = pytest.mark.usefixtures("_quick_exports")

LAGS = {"y_lags": 1, "u_lags": 1, "delay": 1}


def bent(rows, seed=0, size=0.005):
    u = steps(rows, 3, -2, 2, seed)
    y = simulate(lambda y, u, k: 0.6 * y[k - 1] + np.tanh(1.5 * u[k - 1]), u)
    return u, y + noise(rows, size, seed + 1)


def error(model, u, y, **options):
    return np.sqrt(np.nanmean((model.predict(u, y, **options)[:, 0] - y) ** 2))


@pytest.fixture(scope="module", params=[Tsk, Observer])
def model(request):
    return request.param(**LAGS).fit(*bent(2400))


def test_the_graph_is_the_plain_formula(model):
    form, (u, y) = model.fitted_.form, bent(200, seed=5)
    past = {"u": u[:-1], "y": y[:-1]}
    premises = np.column_stack([past[factor.kind] for factor in form.premises])
    terms = np.column_stack([past[t[0].kind] - t[0].origin if t else np.ones(199) for t in form.terms])
    local = np.array([terms @ rule.coefficients[0] for rule in form.rules])
    blends = []
    for spread in (0.8, 1.2) if isinstance(model, Observer) else (1,):
        strengths = np.array(
            [
                np.exp(-0.5 * (((premises - r.centre) / (spread * np.array(r.width))) ** 2).sum(1))
                for r in form.rules
            ]
        )
        blends.append((strengths * local).sum(0) / strengths.sum(0))
    np.testing.assert_allclose(model.predict(u, y, ahead=1)[1:, 0], np.mean(blends, axis=0), atol=1e-9)


def test_in_free_run_it_is_far_better_than_a_line(model):
    u, y = bent(1000, seed=7)
    assert error(model, u, y) < 0.3 * error(plant2c.Arx(**LAGS).fit(*bent(2400)), u, y)


def test_frozen_it_is_integer_c_with_a_result_far_from_every_rule(model, tmp_path):
    result = plant2c.export(model, tmp_path, u_range=(-40, 40), y_range=(-200, 200))
    assert (
        result.manifest.signal_type.startswith("int")
        and family_pictures(model.fitted_.form, model.fitted_)[0].svg
    )
    assert plant2c.verify(tmp_path, targets=["cortex-m4f", "rv32imc"])

    far = model.fitted_.record().part((0, 2))
    far.u[:], far.y[:] = 39, 0
    answers = result.model.answers(Vectors.of(result.program, far, Schedule.of(far, 1, 1)))
    form = model.fitted_.form
    point = [39 * (factor.kind == "u") for factor in form.premises]
    nearest = min(form.rules, key=lambda r: np.sum(((np.array(point) - r.centre) / r.width) ** 2))
    terms = [39 * (t[0].kind == "u") - t[0].origin if t else 1 for t in form.terms]
    assert decode(result.program.outputs, answers.y)[1, 0] == pytest.approx(
        np.dot(terms, nearest.coefficients[0]), abs=0.05
    )
    assert answers.status[1] & Status.INPUT_OUTSIDE_TRAINING


@pytest.mark.parametrize(
    "settings",
    [{"clustering": name} for name in LEARNERS[1:]] + [{"covariance": name} for name in ("full", "reduced")],
    ids=str,
)
def test_each_way_to_find_rules_learns_a_curve(settings):
    u = steps(2100, 1, -10, 10)
    model = Tsk(rules=8, y_lags=0, u_lags=1, delay=0, ahead=1, **settings).fit(u, np.sinc(u / np.pi))
    fresh = np.linspace(-9.9, 9.9, 199)
    assert 2 < len(model.fitted_.form.rules) <= 8
    assert error(model, fresh, np.sinc(fresh / np.pi), ahead=1) < 0.03


def test_robust_consequents_ignore_outliers():
    rng, u = np.random.default_rng(0), steps(2100, 1, -3, 3)
    y = np.sin(u) + noise(2100, 0.02) + rng.uniform(0, 4, 2100) * (rng.random(2100) < 0.1)
    plain, robust = (
        Tsk(rules=6, clustering="c-means", y_lags=0, u_lags=1, delay=0, robust=flag).fit(u, y)
        for flag in (False, True)
    )
    assert error(robust, u, np.sin(u)) < 0.02 < 0.1 < error(plain, u, np.sin(u))


def test_delay_feedback_stands_in_for_a_missing_lag():
    u = steps(2100, 1)
    y = simulate(lambda y, u, k: 1.2 * y[k - 1] - 0.6 * y[k - 2] + u[k - 1], u)
    plain, fed = (Tsk(rules=2, clustering="c-means", feedback=count, **LAGS).fit(u, y) for count in (0, 2))
    assert error(fed, u, y, init=3) < 0.2 * error(plain, u, y, init=3)


@pytest.mark.parametrize("family", [Tsk, Observer])
def test_several_inputs_and_outputs_with_unequal_lags(family, tmp_path):
    u = steps(1100, 4, channels=4)
    y = simulate(
        lambda y, u, k: [
            0.5 * y[k - 1, 0] + u[k - 1, 0] ** 2 + u[k - 2, 3],
            0.3 * y[k - 1, 0] - u[k - 1, 1] + u[k - 1, 2],
        ],
        u,
        outputs=2,
    )
    model = family(rules=4, y_lags=1, u_lags=[1, 1, 1, 2], delay=1, width=0.7).fit(
        u, y + noise(y.shape, 0.01)
    )
    assert (model.validation_rmse_ < 0.6 * y.std(axis=0)).all()
    assert plant2c.export(model, tmp_path, target="host").manifest.verified[0].matched > 1000


def test_instruments_remove_the_bias_of_coloured_noise():
    u = noise(5000, 1, seed=3)
    clean, coloured = (
        scipy.signal.lfilter([0, 1, 0.5], [1, -1.5, 0.7], u),
        scipy.signal.lfilter([1, 0.2], [1, 0.6, 0.2], noise(5000, 1)),
    )
    y = clean + coloured * clean.std() / coloured.std() / np.sqrt(10)

    def bias(instruments):
        model = Observer(
            rules=1, y_lags=2, u_lags=2, delay=1, forgetting=1, recursive=True, instruments=instruments
        ).fit(u, y)
        return np.linalg.norm(model.fitted_.form.coefficients[0, 0, 1:] - [1, 0.5, 1.5, -0.7])

    assert bias(True) < 0.15 and bias(False) > 1


def test_a_stream_in_pieces_is_the_stream_at_once():
    u, y = bent(900)
    whole, pieces = (Observer(threshold=0.05, **LAGS).partial_fit(u[:300], y[:300]) for _ in range(2))
    whole.partial_fit(u[300:], y[300:])
    pieces.partial_fit(u[300:301], y[300:301]).partial_fit(u[301:], y[301:])
    assert pieces.fitted_.form == whole.fitted_.form and len(whole.fitted_.form.rules) > 1
    np.testing.assert_array_equal(pieces.trace_.y, whole.trace_.y[1:])


def test_a_stream_follows_a_change_with_the_coverage_asked_for(tmp_path):
    u, y = first_order(4000, size=0.02)
    Observer(coverage=0.8, **LAGS).fit(u[:600], y[:600]).save(tmp_path / "model.json")
    model = plant2c.load(tmp_path / "model.json")
    y = y[:, None] * 1.5
    y[2000] = np.nan
    trace = model.partial_fit(u[600:], y[600:]).trace_
    assert np.mean(((trace.low <= y[600:]) & (y[600:] <= trace.high))[500:]) == pytest.approx(0.8, abs=0.02)
    assert np.flatnonzero(trace.status & Status.SAMPLE_REJECTED).tolist() == [1400]
    assert error(model, u[2500:], y[2500:, 0]) < 0.1


def test_each_rule_in_state_space_is_its_predictor():
    u = steps(700, 2, channels=2)
    y = simulate(
        lambda y, u, k: 0.5 * y[k - 1] - 0.2 * y[k - 2, ::-1] + u[k] + 0.3 * u[k - 1, ::-1] + 1, u, outputs=2
    )
    model = Observer(rules=1, y_lags=3, u_lags=4, delay=0, ahead=1).fit(u, y + noise(y.shape, 1e-3))
    for order, allowed in ((None, 1e-9), (4, 0.02)):
        (system,), predicted = model.state_space(order), []
        x = np.zeros(order or 6)
        for inputs, measured in zip(u, y, strict=True):
            predicted.append(system.C @ x + system.D @ inputs)
            x = system.A @ x + system.B @ inputs + system.K @ (measured - predicted[-1]) + system.f
        np.testing.assert_allclose(predicted[50:], model.predict(u, y, ahead=1)[50:], atol=allowed)


def test_both_indices_and_the_variance_accounted_for(model, tmp_path):
    u, y = bent(300, seed=9)
    result, residual = (
        plant2c.evaluate(model, write_csv(tmp_path / "log.csv", u=u, y=y)),
        (y - model.predict(u, y)[:, 0])[1:],
    )
    rmse = np.sqrt(np.mean(residual**2))
    expected = rmse / y[1:].std(), rmse / np.abs(np.diff(y)).mean(), 100 * (1 - residual.var() / y[1:].var())
    assert (*result.ndei, *result.step_ndei, *result.vaf) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Tsk(rules=65), "rules must be"),
        (Tsk(clustering="other"), "unknown clustering"),
        (Tsk(feedback=1, robust=True), "rules out"),
        (Tsk(y_lags=90, u_lags=90), "limits are"),
        (Observer(forgetting=2), "forgetting must be"),
        (Observer(pi=(1, 2)), "four numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_settings_are_named(model, message):
    with pytest.raises(InputError, match=message):
        model.fit(*first_order())
