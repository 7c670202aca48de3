"""The README's figures. They take about four minutes, so only `pytest --figures` runs them.

Each record is fitted with the family that `auto` chooses for it, and the small ones with `auto` itself.
"""

import plant2c
import pytest

pytestmark = [pytest.mark.figures, pytest.mark.records, pytest.mark.usefixtures("_quick_exports")]

ROUNDING = 1.02
"""The published figures have three digits, and a machine's rounding can move a search a little."""

FLASH_SPREAD = 1.6
"""The published size is a median over seeds, which choose models of different sizes."""


@pytest.mark.parametrize(
    ("name", "kind", "chosen", "init", "worst_seed", "baseline", "flash"),
    [
        ("cascaded_tanks", "auto", "state-space", 50, 0.321, 0.634, 1556),
        ("emps", "narx", "narx", 20, 4.02e-3, 9.52e-3, 1384),
        ("silverbox", "narx", "narx", 50, 0.214e-3, 7.01e-3, 1936),
        ("wiener_hammerstein", "state-space", "state-space", 50, 0.306e-3, 44.4e-3, 2232),
    ],
)
def test_the_c_is_as_good_as_published(
    records, tmp_path, name, kind, chosen, init, worst_seed, baseline, flash
):
    record = plant2c.read_logs(records / f"{name}_train.csv", "u", "y")
    model = plant2c.make_model(kind, jobs=1)
    result = plant2c.build(model, record, tmp_path, test=records / f"{name}_test.csv", init=init)
    (score,) = result.scores
    assert result.fitted.kind == chosen
    assert score.integer_rmse[0] <= ROUNDING * worst_seed
    assert score.evaluation.baseline_rmse[0] == pytest.approx(baseline, rel=0.05)
    assert result.manifest.cost.flash <= FLASH_SPREAD * flash


def test_two_logs_of_the_coupled_drives_are_fitted_together(records):
    levels = {"low": 0.0389, "high": 0.0443}
    record = plant2c.read_logs([records / f"ced_{level}_train.csv" for level in levels], "u", "y")
    model = plant2c.Auto(jobs=1).fit_record(record)
    for level, worst_seed in levels.items():
        (error,) = plant2c.evaluate(model, records / f"ced_{level}_test.csv", init=10).rmse
        assert error <= ROUNDING * worst_seed
