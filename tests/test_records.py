"""Real measurements. benchmarks/ has the figures; these only guard against a large loss."""

import plant2c
import pytest

pytestmark = [pytest.mark.records, pytest.mark.usefixtures("_quick_exports")]


@pytest.mark.parametrize(("name", "init", "share"), [("cascaded_tanks", 50, 0.8), ("emps", 20, 0.8)])
def test_with_no_options_the_c_beats_the_linear_baseline(records, tmp_path, name, init, share):
    record = plant2c.read_logs(records / f"{name}_train.csv", "u", "y")
    (score,) = plant2c.build(
        plant2c.Narx(), record, tmp_path, test=records / f"{name}_test.csv", init=init
    ).scores
    assert score.integer_rmse[0] < share * score.evaluation.baseline_rmse[0]


def test_two_heaters_with_three_steps_each_get_short_dead_times(records):
    model = plant2c.Arx().fit_record(plant2c.read_logs(records / "tclab_train.csv", "u1,u2", "y1,y2"))
    assert model.fitted_.form.memory < 30 and max(model.validation_rmse_) < 0.5


def test_the_gas_furnace_has_its_known_dead_time(records):
    assert plant2c.inspect(records / "gas_furnace.csv", "u", "y").dead_times == {"u": 3}
