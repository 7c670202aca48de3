import json
import re

import numpy as np
import plant2c
import pytest
from plants import WORKLOAD_N, first_order, n_rule, noise, simulate, workload_n, write_csv

COLUMNS = ("-u", "u", "-y", "y")


def test_build_prints_all_that_it_found(cli, n_log, tmp_path):
    u, y = workload_n(500, seed=2)
    write_csv(tmp_path / "test.csv", y=y + noise(500, 0.01), u=u)
    output = cli(
        "build", n_log, *COLUMNS, "--equation", WORKLOAD_N, "--test", "test.csv", "--init", 50, "-o", "out"
    ).stdout
    assert "+ 1.7826*y[k-1]" in output and "on 450 samples of the test log" in output
    errors = [
        float(re.findall(rf"\n  {label} +(\S+)", output)[-1])
        for label in ("float model", "integer C", "linear baseline")
    ]
    assert errors[0] == pytest.approx(errors[1], rel=0.01) and 0.009 < errors[0] < errors[2]
    for part in (
        r"flash +[\d,]+ bytes",
        r"RAM +32 bytes",
        r"stack +\d+ bytes",
        r"instructions +\d+ per step",
    ):
        assert re.search(part, output)
    assert re.findall(r"samples matched bit for bit on (\S+)", output) == ["host", "cortex-m0"]


def test_the_test_log_decides_nothing(cli, tmp_path):
    for seed in range(3):
        write_csv(tmp_path / f"{seed}.csv", **dict(zip("uy", first_order(300, seed), strict=True)))
    for seed in (1, 2):
        cli("build", "0.csv", *COLUMNS, "--model", "arx", "--test", f"{seed}.csv", "-o", seed)
    for file in ("model.json", "program.json", "src/model.c"):
        assert (tmp_path / "1" / file).read_text() == (tmp_path / "2" / file).read_text()


def test_eval_is_the_error_of_the_formula(cli, n_model, tmp_path):
    n_model.save(tmp_path / "model.json")
    u, y = workload_n(300, seed=2)
    measured = y + np.r_[np.zeros(4), noise(296, 0.01)]
    write_csv(tmp_path / "test.csv", y=measured, u=u)

    def rmse(*options):
        return json.loads(cli("eval", "model.json", "test.csv", "--json", *options).stdout)["rmse"]

    one_step = [n_rule(measured, u, k) - measured[k] for k in range(10, 300)]
    assert rmse() == pytest.approx([np.sqrt(np.mean((simulate(n_rule, u) - measured)[4:] ** 2))])
    assert rmse("--ahead", 1, "--init", 10) == pytest.approx([np.sqrt(np.mean(np.square(one_step)))])


def test_the_c_is_scored_at_the_models_horizon(tmp_path):
    u, y = first_order(600, size=0.05)
    record = plant2c.read_logs(
        write_csv(tmp_path / "log.csv", u=u, y=np.where(np.arange(600) == 300, np.nan, y)), "u", "y"
    )
    free, ahead = plant2c.build(plant2c.Arx(ahead=3), record, tmp_path / "out", bits=32).scores
    assert (free.evaluation.ahead, ahead.evaluation.ahead) == (None, 3)
    assert ahead.integer_rmse == pytest.approx(ahead.evaluation.rmse, rel=1e-5)


def test_a_log_without_a_header_goes_by_position(cli, tmp_path):
    u, y = first_order(300)
    np.savetxt(tmp_path / "log.txt", np.c_[y, noise(300, 1), u])
    cli("fit", "log.txt", "-u", 3, "-y", 1, "--model", "arx", "-o", "model.json")
    assert json.loads(cli("eval", "model.json", "log.txt", "--json").stdout)["rmse"][0] < 0.02


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("fit nowhere.csv -u u -y y -o m.json", "cannot read nowhere.csv"),
        ("fit . -u u -y y -o m.json", "cannot read ."),
        ("fit log.csv -u u -y u -o m.json", "chosen twice"),
        ("fit log.csv -u u -y y -o log.csv", "will not be replaced"),
        ("fit log.csv -u u -y y --model arx --degree 2 -o m.json", "no setting 'degree'"),
        ("fit log.csv -u u -y y --y-lags 1,2 -o m.json", "2 values for 1 outputs"),
        ("fit log.csv -u u -y y --y-lags many -o m.json", "whole numbers"),
        ("fit log.csv -u u -y y --delay -1 -o m.json", "delay must be"),
        ("fit log.csv -u u -y y --delay 500 -o m.json", "too few samples"),
        ("fit log.csv -u u -y y --sample-time soon -o m.json", "not a time"),
        ("build log.csv -u u -y y -o log.csv", "not a folder"),
        ("build log.csv -u u -y y --test log.csv --init 999 -o out", "nothing is left to predict"),
        ("eval log.csv log.csv", "not a valid plant2c model file"),
        ("export nowhere.json -o out", "cannot read"),
        ("verify .", "not an export folder"),
    ],
)
def test_bad_input_gets_a_short_error_and_changes_nothing(cli, tmp_path, arguments, cause):
    before = write_csv(tmp_path / "log.csv", **dict(zip("uy", first_order(100), strict=True))).read_text()
    result = cli(*arguments.split(), status=2)
    assert cause in result.stderr and len(result.stderr.splitlines()) <= 4
    assert [path.read_text() for path in tmp_path.iterdir()] == [before]
