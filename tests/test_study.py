"""What every fit shares: folds, the baseline, the optimiser, the choice and the check of the final model."""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import plant2c
import pytest
import scipy.optimize
import scipy.signal
from hypothesis import given, settings
from hypothesis import strategies as st
from plant2c import Arx, Auto, Narx, StateSpace, Tsk, Wm
from plant2c.data.record import Record
from plant2c.fit.candidate import Proposal
from plant2c.fit.choice import choose
from plant2c.fit.gate import comes_to_rest
from plant2c.fit.lags import Factor
from plant2c.fit.optimise import Bounds, levenberg_marquardt
from plant2c.fit.search import Search
from plant2c.models import base, families
from plant2c.models.polynomial import Equations, Term
from plant2c.models.states.subspace import subspace_dynamics
from plant2c.models.states.system import Samples
from plant2c.report.families import family_pictures
from plants import first_order, noise, run, simulate, steps, write_csv
from toy_family import Soft


def bent(rows=500):
    u = steps(rows, 4, -2, 2)
    return u, simulate(lambda y, u, k: 0.7 * y[k - 1] + np.tanh(2 * u[k - 1]), u) + noise(rows, 0.01)


def test_a_registered_family_races_and_is_saved_and_drawn(monkeypatch, tmp_path):
    monkeypatch.setitem(families.FAMILIES, "soft", Soft)
    Auto(jobs=1, families=["arx", "wm", "soft"]).fit(*bent()).save(tmp_path / "model.json")
    model = plant2c.load(tmp_path / "model.json")
    form = model.fitted_.form
    assert isinstance(model, Soft)
    assert (form.delay, form.pole, form.gain, form.steepness) == pytest.approx((1, 0.7, 1, 2), rel=0.02)
    assert "soft, trial" in [standing.label for standing in model.fitted_.leaderboard.standings]
    assert "drive" in family_pictures(form, model.fitted_)[0].svg


def test_a_registered_family_has_its_options_and_keeps_to_its_bounds(tmp_path):
    u, y = bent()
    log = write_csv(tmp_path / "log.csv", u=u, y=y)
    command = [sys.executable, Path(__file__).with_name("toy_family.py"), "fit", log, "-u", "u", "-y", "y"]
    assert "+ 0.8*tanh(" in run(*command, "--model", "soft", "--most-gain", 0.8, "-o", tmp_path / "m.json")


def test_a_quiet_last_quarter_flatters_no_family():
    u = steps(2400, 5)
    size = np.where(np.arange(2400) < 1800, 0.1, 0.02)
    y = simulate(lambda y, u, k: 0.8 * y[k - 1] + 0.2 * u[k - 1], u) + size * noise(2400, 1)
    assert Auto(jobs=1, families=["arx", "wm"]).fit(u, y).fitted_.kind == "arx"
    tables = Wm(y_lags=1, u_lags=1, sets=3).fit(u, y).fitted_
    assert tables.validation.rmse == pytest.approx(tables.baseline.validation.rmse, rel=0.05)


def test_every_family_carries_the_same_baseline_and_a_race_searches_it_once(monkeypatch):
    u, y = bent(300)
    linear = Arx().fit(u, y).fitted_
    for model in (StateSpace(order=1, tables=0), Narx(equation="y[k] = a*u[k-1]"), Tsk(rules=2, width=1)):
        baseline = model.fit(u, y).fitted_.baseline
        assert (baseline.form, baseline.validation.rmse) == (linear.form, linear.validation.rmse)

    studies = []
    search_linear = base.search_linear
    monkeypatch.setattr(base, "search_linear", lambda study: studies.append(study) or search_linear(study))
    raced = Auto(jobs=1, effort="quick", families=["narx", "wm"]).fit(u, y).fitted_
    assert raced.settings["y_lags"] == 3
    assert raced.baseline.form == linear.form
    assert len(studies) == 1


def test_a_log_with_no_stable_linear_model_at_the_given_lags_still_has_a_baseline():
    u = steps(200, 3)
    y = 1.03 ** np.arange(200) + u
    model = Wm(y_lags=1, u_lags=1, delay=0, sets=3, training="wang-mendel", open_loop=True).fit(u, y)
    assert np.isfinite(model.fitted_.baseline.validation.rmse).all()


@settings(max_examples=30)
@given(
    lengths=st.lists(st.integers(60, 700), min_size=1, max_size=3),
    hold=st.sampled_from([3, 400]),
    ahead=st.sampled_from([None, 1, 3]),
)
def test_no_held_out_row_is_a_target_and_every_memory_is_scored_on_the_same_rows(lengths, hold, ahead):
    # Each output value is its own row's number, so that it can be traced.
    cuts = np.cumsum(lengths)[:-1]
    u = steps(sum(lengths), hold) + np.where(np.arange(sum(lengths)) < 30, 0, 1)
    record = Record.from_arrays(np.split(u, cuts), np.split(np.arange(sum(lengths), dtype=float), cuts))
    study = Arx(delay=0, ahead=ahead).study_of(record)
    held_out = []
    for fold in (study.common_fold, *study.cross_folds):
        rows = [set(study.held_out(fold, memory, ahead).measured[:, 0]) for memory in (1, 5, 60)]
        assert rows[0] and rows[0] == rows[1] == rows[2]
        for training in (fold.training, fold.unbroken_training):
            assert rows[0].isdisjoint(training.y[training.is_measured, 0])
        held_out.append(rows[0])
    assert sum(map(len, held_out[1:])) == len(set.union(*held_out[1:]))


def test_a_state_space_model_that_is_judged_has_not_seen_the_held_out_rows():
    model = StateSpace(order=1, tables=1, starts=3, delay=0)
    study = model.study_of(Record.from_arrays(*bent(400)))
    before = model.propose(Search(study, model.scope(study)), None)
    training = study.common_fold.unbroken_training
    held_out = training.y[~training.is_measured]
    training.y[~training.is_measured] = held_out + np.linspace(0, 0.5, len(held_out))[:, None]
    after = model.propose(Search(study, model.scope(study)), None)
    assert after[-1].held_out.rmse == pytest.approx(before[-1].held_out.rmse, rel=0.05)


def test_each_fold_starts_from_the_form_that_its_parent_has_on_that_fold():
    class Chained(Proposal):
        def fit(self, search, data, start):
            assert start is None or fitted_to[start] is data
            form = lag(0.8, 0.2 + 1e-6 * len(fitted_to))
            fitted_to[form] = data
            return form

    fitted_to = {}
    search = Search(Arx().study_of(Record.from_arrays(*first_order())))
    child = search.judge(Chained(), parent=search.judge(Chained()))
    search.on_common_fold(child)
    assert len(fitted_to) == 2 * 5


def lag(pole, gain):
    return Equations(((Term(pole, (Factor("y", 0, 1),)), Term(gain, (Factor("u", 0, 1),))),))


@dataclass(eq=False)
class Scripted(Proposal):
    on_folds: Equations
    on_all_rows: Equations
    is_flexible: bool = False

    def fit(self, search, data, start):
        return self.on_folds if data.fold else self.on_all_rows


@pytest.mark.parametrize(
    ("scripts", "returned"),
    [
        ([(lag(0.8, 0.2), lag(0.8, 0.199))], lag(0.8, 0.199)),
        ([(lag(0.8, 0.2), lag(0.8, 0.1))], lag(0.8, 0.2)),
        ([(lag(0.8, 0.2), lag(1.1, 0.2))], lag(0.8, 0.2)),
        ([(lag(0.8, 0.2), lag(1.1, 0.2)), (lag(0.8, 0.201), lag(0.8, 0.2005))], lag(0.8, 0.2005)),
    ],
    ids=["refit", "worse refit", "unstable refit", "next best"],
)
def test_what_is_returned_is_the_refit_unless_that_is_worse(scripts, returned):
    study = Arx(y_lags=1, u_lags=1, delay=1).study_of(Record.from_arrays(*first_order()))
    search = Search(study)
    candidates = [search.judge(Scripted(*script)) for script in scripts]
    assert choose(search, candidates, study.linear.baseline).form == returned


def test_no_more_is_claimed_than_the_model_does_on_each_training_log():
    logs = [first_order(rows, seed, size) for rows, seed, size in ((150, 0, 0.1), (900, 2, 0.01))]
    model = Arx(y_lags=1, u_lags=1, delay=1).fit(*zip(*logs, strict=True))
    errors = [plant2c.evaluate(model, Record.from_arrays(*log)).rmse[0] for log in logs]
    assert model.validation_rmse_[0] >= max(errors) * (1 - 1e-9) > 5 * min(errors)


def test_a_short_log_that_the_model_misses_is_named():
    logs = [first_order(2000), first_order(60, seed=2, pole=0.2)]
    notes = Arx(y_lags=1, u_lags=1, delay=1).fit(*zip(*logs, strict=True)).fitted_.notes
    assert any("training samples 2,001 to 2,060" in note for note in notes)


def test_a_log_that_starts_in_motion_is_followed_as_well_as_is_claimed():
    """An early step makes the folds take the first sample for a rest, which the device does not."""
    u = np.column_stack([np.repeat([0, 1.0, 0, 1], [6, 40, 60, 54]), np.sin(np.arange(160) / 7)])
    y = simulate(lambda y, u, k: 0.995 * y[k - 1] + 0.1 * u[k - 1, 0] + 0.03 * u[k - 8, 1], u, start=10)
    record = Record.from_arrays(u, y + noise(160, 0.02))
    model = Arx().fit_record(record)
    assert plant2c.evaluate(model, record).rmse[0] <= model.validation_rmse_[0] * (1 + 1e-9) < 0.1


class Decay:
    """y = size exp(-rate t), whose parameters differ a millionfold."""

    least_cost = -np.inf
    t = np.linspace(0, 4000, 50)
    y = 2000 * np.exp(-1e-3 * t) + noise(50, 5)

    def residuals(self, parameters):
        return self.y - parameters[0] * np.exp(-parameters[1] * self.t)

    def cost(self, parameters):
        return np.log(np.linalg.norm(self.residuals(parameters)))

    def normal_equations(self, parameters):
        shape = np.exp(-parameters[1] * self.t)
        jacobian = np.column_stack([shape, -parameters[0] * self.t * shape])
        return jacobian.T @ jacobian, self.residuals(parameters) @ jacobian


@pytest.mark.parametrize("upper", [(np.inf, 1.0), (1500, 1.0), (np.inf, 5e-4), (1000, 2e-4)])
@pytest.mark.parametrize("scales", [None, np.array([1000, 1e-3])], ids=["unscaled", "scaled"])
def test_the_optimiser_finds_what_scipy_does_within_bounds(upper, scales):
    start = np.array([400, 1e-4])
    bounds = Bounds(np.zeros(2), np.array(upper))
    found = levenberg_marquardt(Decay(), start, 100, scales=scales, bounds=bounds)
    expected = scipy.optimize.least_squares(Decay().residuals, start, bounds=(0, upper), x_scale=[1000, 1e-3])
    np.testing.assert_allclose(found.parameters, expected.x, rtol=1e-3)


@pytest.mark.parametrize(("pole", "rests"), [(0.8, True), (0.999, True), (-1.0, False)])
def test_the_probe_for_rest_passes_a_slow_model_and_fails_one_that_cycles(pole, rests):
    study = Arx().study_of(Record.from_arrays(*first_order()))
    simulator = Search(study).simulator(lag(pole, 1 - abs(pole)))
    assert comes_to_rest(simulator, study.record) is rests


def test_the_subspace_method_finds_the_poles_of_a_plant_with_two_outputs():
    u = noise((1500, 1), 1, seed=2)
    poles = [0.5, 0.9 + 0.3j, 0.9 - 0.3j]
    y = np.hstack(
        [scipy.signal.lfilter(zeros, np.poly(poles).real, u, axis=0) for zeros in ([0, 1], [0, 1, -1])]
    )
    samples = Samples(u, y + noise(y.shape, 0.05), (slice(0, 1500),), np.arange(1500) // 100 % 4 != 3)
    transition, _ = subspace_dynamics(samples, 3)
    np.testing.assert_allclose(
        np.sort_complex(np.linalg.eigvals(transition)), np.sort_complex(poles), atol=0.01
    )
