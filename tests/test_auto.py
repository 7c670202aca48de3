"""The race of the families."""

import json
import re

import joblib
import numpy as np
import plant2c
import pytest
from distributed import Client
from msgspec.structs import replace
from plant2c import Auto, InputError
from plant2c.report.race import race_pictures
from plant2c.workflow import race
from plants import first_order, noise, simulate, steps, write_csv
from sklearn.base import clone

SMALL = {"effort": "quick", "given": {"y_lags": 1, "u_lags": 1, "delay": 1}}


def bent(rows=700):
    u = steps(rows, 4, -2, 2)
    return u, simulate(lambda y, u, k: 0.7 * y[k - 1] + np.tanh(2 * u[k - 1]), u) + noise(rows, 0.01)


@pytest.fixture(scope="module")
def raced():
    return Auto(jobs=1, families=["arx", "narx"], **SMALL).fit(*bent())


def test_the_linear_model_wins_on_a_linear_plant():
    fitted = Auto(effort="quick", jobs=1).fit(*first_order(500, size=0.05)).fitted_
    assert fitted.kind == "arx" and {each.label.split(",")[0] for each in fitted.leaderboard.standings} == {
        "arx",
        "narx",
        "state-space",
    }


def test_a_family_that_does_well_in_its_trial_gets_a_search():
    fitted = Auto(jobs=1, families=["arx", "narx", "dcfs"], given=SMALL["given"]).fit(*bent()).fitted_
    standings = fitted.leaderboard.standings
    assert fitted.kind == "dcfs" and standings[0].outcome == "chosen"
    assert "dcfs, trial" in [each.label for each in standings] and race_pictures(fitted)[0].svg


def test_the_race_plot_counts_cycles_on_an_avr_and_instructions_elsewhere(raced):
    fitted = raced.fitted_
    on_avr = replace(fitted, leaderboard=replace(fitted.leaderboard, target="atmega328p"))
    usual_plot = race_pictures(fitted)[0].svg
    avr_plot = race_pictures(on_avr)[0].svg
    assert "instructions" in usual_plot and "cycles" not in usual_plot
    assert "cycles" in avr_plot and "instructions" not in avr_plot


def test_the_same_model_on_two_workers_and_on_a_dask_cluster(raced):
    assert clone(raced).set_params(jobs=2).fit(*bent()).fitted_ == raced.fitted_
    cluster = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with Client(**cluster) as client, joblib.parallel_config("dask"):
        assert clone(raced).set_params(jobs=None).fit(*bent()).fitted_ == raced.fitted_
        assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > 0


def test_a_budget_holds_for_the_compiled_code(cli, tmp_path, raced):
    u, y = bent()
    best = raced.fitted_.leaderboard.standings[0].cost[0]
    settings = "-u u -y y --model narx --effort quick --jobs 1 --delay 1 --y-lags 1 --u-lags 1"
    options = write_csv(tmp_path / "log.csv", u=u, y=y), *settings.split()
    assert "is over" in cli("build", *options, "--max-flash", best - 1, "-o", "out").output
    assert json.loads((tmp_path / "out/manifest.json").read_text())["cost"]["flash"] < best
    said = cli("fit", *options, "--max-instructions", 10, "-o", "m.json", status=1).output
    assert (
        re.search(r"The smallest \(narx.*\) takes [\d,]+ bytes of flash", said)
        and not (tmp_path / "m.json").exists()
    )


def test_ctrl_c_keeps_the_best_so_far(monkeypatch):
    run = race.run

    def interrupted(entry, *others, **named):
        if entry.kind != "arx":
            raise KeyboardInterrupt
        return run(entry, *others, **named)

    monkeypatch.setattr(race, "run", interrupted)
    fitted = Auto(jobs=1, **SMALL).fit(*bent()).fitted_
    assert fitted.kind == "arx" and "interrupted" in fitted.notes[-1]


def test_a_setting_of_one_family_needs_no_race(raced, tmp_path):
    fitted = plant2c.make_model(equation="y[k] = a*u[k-1]").fit(*bent()).fitted_
    assert (fitted.kind, fitted.leaderboard) == ("narx", None)
    raced.save(tmp_path / "model.json")
    assert isinstance(plant2c.load(tmp_path / "model.json"), plant2c.Narx)


def test_the_effort_holds_for_a_named_family():
    u, y = first_order(200)
    quick = plant2c.make_model("narx", effort="quick", degree=2).fit(u, y).fitted_
    assert (quick.settings["y_lags"], quick.settings["degree"]) == (3, 2)
    given = plant2c.make_model("state-space", effort="quick", order=1, tables=0).fit(u, y).fitted_
    assert given.settings["starts"] == 9


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"degree": 2, "sets": 3}, "no kind of model"),
        ({"effort": "most"}, "effort"),
        ({"max_ram": 9, "target": "host"}, "emulated core"),
        ({"jobs": 0}, "jobs"),
    ],
)
def test_bad_settings_are_named(settings, said):
    with pytest.raises(InputError, match=said):
        plant2c.make_model(**settings).fit(*bent())
