"""The estimator: its graph against textbook filters, and its C on plants with loads and failing sensors."""

import shutil
from dataclasses import replace

import numpy as np
import plant2c
import pytest
from plant2c.data.record import Record
from plant2c.data.signals import Signal, Span
from plant2c.estimation.design import tuned
from plant2c.estimation.gains import scheduled
from plant2c.estimation.survey import sizes_of
from plant2c.estimation.trial import Trial, rms
from plant2c.graph.expressions import Step
from plant2c.graph.ops import Status
from plant2c.targets.compilers import bundled_compiler
from plant2c.targets.cores import HOST
from plant2c.transforms.estimator import Design
from plant2c.transforms.kalman import LEAST_OUTPUT_GAIN, ExtendedKalman, Noise
from plant2c.transforms.plant import Load, Plant
from plant2c.verification.compiled import compiled
from plants import steps
from scipy.linalg import solve_discrete_are
from scipy.signal import lfilter

pytestmark = pytest.mark.usefixtures("_quick_exports")

NOISE = 0.01


def run_plant(rows, seed, load=0.0, u=None):
    """A resonant plant with a gain of 1: the record, and the output without noise."""
    u = np.ravel(steps(rows, hold=25, seed=seed)) if u is None else u
    truth = lfilter([0, 0.06, 0.04], [1, -1.6, 0.7], u + load)[:, None]
    y = truth + np.random.default_rng(seed).normal(0, NOISE, truth.shape)
    return Record.from_arrays(u, y), truth


@pytest.fixture(scope="module")
def model():
    return plant2c.Arx(y_lags=2, u_lags=2, delay=1).fit_record(run_plant(2000, seed=1)[0])


@pytest.fixture(scope="module", params=["integer", "float32"])
def exported(request, model, tmp_path_factory, _quick_exports):
    folder = tmp_path_factory.mktemp("estimator")
    return plant2c.export(model, folder, estimator=True, float32=request.param == "float32")


@pytest.fixture(scope="module")
def estimate(exported):
    """Plays a record to the export's C."""
    part = exported.parts[1]
    sources = sorted((exported.folder / "src").glob("*.c"))
    with compiled(part, sources, HOST, bundled_compiler()) as build:
        yield lambda record: part.estimates(build.run(part.following(record)))


def test_the_extended_filter_is_the_textbook_one():
    """On x' = 0.8 x + sin(u + load), y = x + x**3, with readings missing at random."""
    step = Step([Signal.describe("u", np.array([-2.0, 2]))], [Signal.describe("y", np.array([-30.0, 30]))])
    x = step.state("x", Span(-10, 10))
    step.output(0, x.value + x.value**3)
    x.advance(0.8 * x.value + step.input(0).apply("sin"))
    plant = Plant(step.finish(memory=0), (Load("input", 0),))
    process = np.diag([1e-3, 1e-4])
    added = np.pad(process, (1, 0))
    corrector = ExtendedKalman(Noise(np.diag([0.5, 0.1]), added, added, np.array([0.04])), sizes_of(plant))
    trial = Trial(Design(plant, (0,), np.array([0.2]), 1.0, corrector, np.ones(1)))

    rng = np.random.default_rng(0)
    u = rng.uniform(-1, 1, 200)
    truth = lfilter([0, 1], [1, -0.8], np.sin(u + 0.1))
    y = truth + truth**3 + rng.normal(0, 0.2, 200)
    is_read = rng.random(200) < 0.7
    found = trial.run(Record.from_arrays(u, y), is_read[:, None])

    # The one-step predictor: linearised where the prediction was made.
    state = np.array([0.2, 0.0])
    covariance = np.diag([0.5, 0.1])
    for k in range(200):
        predicted = state[0] + state[0] ** 3
        c = np.array([1 + 3 * state[0] ** 2, 0])
        a = np.array([[0.8, np.cos(u[k] + state[1])], [0, 1]])
        variance = c @ covariance @ c + 0.04
        gain = a @ covariance @ c / variance if is_read[k] else np.zeros(2)
        share = max(1 - 0.04 / variance, LEAST_OUTPUT_GAIN) if is_read[k] else 0
        assert found.predicted[k, 0] == pytest.approx(predicted, abs=1e-3)
        assert found.y[k, 0] == pytest.approx(predicted + share * (y[k] - predicted), abs=1e-3)
        state = np.array([0.8 * state[0] + np.sin(u[k] + state[1]), state[1]]) + gain * (y[k] - predicted)
        covariance = a @ covariance @ a.T + process - variance * np.outer(gain, gain)


def test_the_last_tabulated_gain_solves_the_riccati_equation(model):
    fitted = model.fitted_
    tuning = tuned(fitted.graph(), fitted.record(), model.validation_rmse_)
    assert np.sqrt(tuning.noise.white[0]) == pytest.approx(NOISE, rel=0.1)

    _, b1, b2, a1, a2 = fitted.form.parameters
    c = np.array([[a1, a2, b1 + b2]])
    a = np.vstack([c, [1, 0, 0], [0, 0, 1]])
    noise = tuning.noise.quiet
    variance = tuning.noise.white[0] + noise[0, 0]
    covariance = solve_discrete_are(a.T, c.T, noise[1:, 1:], variance, s=noise[1:, :1])
    gain = (a @ covariance @ c.T + noise[1:, :1]) / (c @ covariance @ c.T + variance)
    gains = scheduled(tuning, fitted.record()).corrector.gains
    assert gains[0, 1:, 0, -1, 0] == pytest.approx(gain[:, 0], rel=0.02)


def test_a_healthy_plant_raises_no_flag_and_stays_in_the_band(estimate):
    record, truth = run_plant(100_000, seed=2)
    found = estimate(record)
    assert not found.alarm.any() and not found.stuck.any()
    assert np.mean((found.low <= truth) & (truth <= found.high)) == pytest.approx(0.95, abs=0.03)
    assert rms((record.y - found.predicted)[100:]) < 1.03 * NOISE


def test_a_load_is_followed_and_the_alarm_stays_up_until_it_goes(estimate):
    record, truth = run_plant(9000, seed=3, load=np.repeat([0, 0.3, 0], 3000))
    found = estimate(record)
    assert rms((truth - found.y)[3020:6000]) < NOISE
    assert found.alarm[3050:6000].all()
    assert not found.alarm[:3000].any() and not found.alarm[6150:].any()


@pytest.mark.parametrize("sign", [-1, 1])
def test_an_offset_of_five_errors_is_caught_and_not_absorbed(estimate, model, sign):
    record, _ = run_plant(20_000, seed=4)
    record.y[500:] += sign * 5 * model.validation_rmse_
    assert estimate(record).alarm[550:].all()


@pytest.mark.parametrize("period", [3, 20, 150])
def test_a_slow_sensor_still_finds_the_load(estimate, period):
    record, truth = run_plant(100 * period, seed=5, load=0.2)
    record.y[np.arange(len(record)) % period > 0] = np.nan
    found = estimate(record)
    assert rms((truth - found.y)[30 * period :]) < 2 * NOISE
    widths = (found.high - found.low)[:, 0]
    assert widths[-1] > widths[-period]


def test_a_frozen_sensor_is_flagged_and_passed_over_until_it_moves(estimate):
    record, truth = run_plant(1000, seed=6)
    record.y[500:800] = record.y[500]
    found = estimate(record)
    assert found.stuck[540:800].all()
    assert not found.stuck[:500].any() and not found.stuck[800:].any()
    assert rms((truth - found.y)[600:800]) < NOISE  # no load is left over from the frozen readings
    assert rms((truth - found.y)[850:]) < NOISE


@pytest.mark.parametrize("load", [0, 0.3])
def test_a_coarse_sensor_at_rest_is_not_stuck(estimate, load):
    u = np.repeat([0.2, -0.4, 0.6], 3000)
    record, _ = run_plant(len(u), seed=7, load=load, u=u)
    assert not estimate(replace(record, y=np.round(record.y * 10) / 10)).stuck.any()


@pytest.mark.parametrize(
    ("fault", "rows"), [("no readings", 1_000_000), ("no inputs or readings", 20_000), ("nonsense", 20_000)]
)
def test_it_recovers_after_a_long_time_with(estimate, fault, rows):
    record, truth = run_plant(rows + 400, seed=8, u=np.r_[np.zeros(rows), np.ravel(steps(400, hold=25))])
    record.y[100:rows] = np.nan
    if fault == "no inputs or readings":
        record.u[100:rows] = np.nan
    if fault == "nonsense":
        rng = np.random.default_rng(0)
        record.u[100:rows] = rng.uniform(-5, 5, (rows - 100, 1))
        record.y[100:rows] = rng.uniform(-3, 3, (rows - 100, 1))
    found = estimate(record)
    assert np.isfinite(found.y).all()
    assert rms((truth - found.y)[-300:]) < NOISE
    assert not found.alarm[-100:].any()


def test_the_link_serves_it(exported):
    record, truth = run_plant(60, seed=9)
    with plant2c.HostBuild(exported.folder) as build:
        build.estimator_init()
        for u, y in zip(record.u, record.y, strict=True):
            found, status = build.estimate(u, y)
        low, high = build.estimator_band()
        assert not status and low < found < high
        assert found == pytest.approx(truth[-1], abs=3 * NOISE)
        assert build.estimate(u, np.nan)[1] == build.estimate(u)[1] == Status.SIGNAL_MISSING


def test_verify_fails_once_the_alarm_is_edited_out(exported, cli, tmp_path):
    folder = shutil.copytree(exported.folder, tmp_path / "copy")
    source = folder / "src/model_estimator.c"
    source.write_text(source.read_text().replace("status |= MODEL_ALARM;", ""))
    assert "estimator" in cli("verify", folder, "--target", "host", status=1).output


def test_a_learner_has_none(model, tmp_path):
    with pytest.raises(plant2c.InputError, match="frozen"):
        plant2c.export(model, tmp_path, estimator=True, learn=True)
