"""A rejected model gets no C, and the warnings of any model travel with it."""

import json
from pathlib import Path

import numpy as np
import plant2c
import pytest
from msgspec.structs import replace
from plant2c import CheckError
from plants import first_order, write_csv

pytestmark = pytest.mark.usefixtures("_quick_exports")

REJECTED = "no better than the mean"


def files(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


@pytest.fixture
def poor(n_model):
    validation = n_model.fitted_.validation
    return replace(n_model.fitted_, validation=replace(validation, rmse=validation.deviation))


def test_a_model_that_fails_its_test_log_gets_a_report_and_no_c_until_it_is_accepted(cli):
    u, y = first_order(600, size=0.02)
    write_csv(Path("train.csv"), u=u, y=y)
    write_csv(Path("test.csv"), u=u, y=np.random.default_rng(0).normal(0, 0.3, len(y)))
    fit = ["train.csv", "-u", "u", "-y", "y", "--model", "arx", "--y-lags", 1, "--u-lags", 1, "--delay", 1]
    output = cli("build", *fit, "--test", "test.csv", "--target", "host", "-o", "out", status=1).output
    assert "y[k] =" in output and "RMSE on" in output and REJECTED in output and "--accept-poor-fit" in output
    assert sorted(files(Path("out"))) == ["model.json", "rejected.json", "report.html"]
    page = Path("out/report.html").read_text()
    assert REJECTED in page and "<svg" in page and "generated C" not in page and "Proved" not in page

    assert REJECTED in cli("export", "out/model.json", "-o", "out", "--accept-poor-fit").output
    assert not Path("out/rejected.json").exists()
    for file in ("src/model.h", "README.md"):
        assert REJECTED in Path("out", file).read_text()
    assert REJECTED in cli("verify", "out").output
    assert REJECTED in json.loads(cli("eval", "out/model.json", "train.csv", "--json").stdout)["warnings"][0]
    cli("export", "out/model.json", "-o", "out", "--check")


def test_a_rejected_model_leaves_the_export_whole_and_goes_with_the_next_one(n_model, n_folder, poor):
    before = files(n_folder)
    with pytest.raises(CheckError, match=REJECTED):
        plant2c.mpc(poor, n_folder, u_min=-1, u_max=1, new_interface=True, data=False)
    after = files(n_folder)
    assert before.items() <= after.items()
    assert sorted(after.keys() - before.keys()) == [
        "rejected.json",
        "rejected/model.json",
        "rejected/report.html",
    ]
    assert plant2c.load(n_folder / "rejected/model.json").fitted_.excerpt.synthetic
    plant2c.export(n_model, n_folder, target="host")
    assert not list(n_folder.glob("rejected*"))


def test_a_warning_stays_text_in_the_header_and_the_readme(n_model, tmp_path):
    note = "a */ #error b\n# <script>[c](d) ??/"
    plant2c.export(replace(n_model.fitted_, notes=(note,)), tmp_path, target="host")
    assert " * - a * / #error b # <script>" in (tmp_path / "src/model.h").read_text()
    assert r"- a \*/ \#error b \# \<script\>\[c\](d) ??/" in (tmp_path / "README.md").read_text()
