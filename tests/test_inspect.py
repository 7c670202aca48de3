import json

import numpy as np
import pandas as pd
import pytest
import scipy.signal
from plant2c import inspect
from plant2c.data.symptoms import welch
from plants import first_order, noise, simulate, steps


def kinds(**columns):
    return {(finding.kind, finding.column) for finding in inspect(pd.DataFrame(columns)).findings}


def response(u, delay=1, pole=0.8):
    return simulate(lambda y, u, k: pole * y[k - 1] + (1 - pole) * u[k - delay], u) + noise(len(u), 0.01)


def test_json_has_rows_and_ranges(cli, tmp_path):
    (tmp_path / "log.csv").write_text("Time [ms];Valve [%];Note\n0;1,5;a\n10;;b\n20;-3;c\n90;2;d\n")
    result = json.loads(cli("inspect", "log.csv", "--json").stdout)
    assert (result["rows"], result["sample_time"], result["gaps"]) == (4, 0.01, 1)
    assert [(c["name"], c["unit"], c["min"], c["max"], c["missing"]) for c in result["columns"]] == [
        ("Time", "ms", 0, 90, 0),
        ("Valve", "%", -3, 2, 1),
    ]
    assert all(finding["advice"] for finding in result["findings"])
    assert "before row 5" in cli("inspect", "log.csv").output


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("size", [0, 0.05])
def test_a_good_log_has_no_findings(seed, size):
    u, y = first_order(2000, seed, size)
    assert kinds(u=u, y=y) == set()


@pytest.mark.parametrize("hold", [1, 10])
@pytest.mark.parametrize("delay", [0, 1, 7, 60])
def test_dead_time(delay, hold):
    u = steps(3000, hold)
    assert inspect(pd.DataFrame({"u": u, "y": response(u, delay)})).dead_times == {"u": delay}


def test_a_clipped_sensor():
    u, y = first_order(2000)
    assert kinds(u=u, y=np.minimum(y, 0.4)) == {("clipped", "y")}


def test_glitches_are_named_and_do_not_move_the_dead_time():
    u = steps(2000, 10)
    result = inspect(
        pd.DataFrame(
            {"u": u, "y": np.where(np.arange(2000) % 900 == 500, -50 - np.arange(2000) / 100, response(u, 3))}
        )
    )
    assert result.dead_times == {"u": 3} and result.findings[0].kind == "glitch"


def test_oversampling():
    u = steps(30_000, 500)
    assert ("oversampling", "y") in kinds(u=u, y=response(u, pole=0.997))


@pytest.mark.parametrize(
    "u",
    [np.repeat([0.0, 1.0], 500), np.sign(steps(1000, 5)), np.sin(0.2 * np.arange(1000))],
    ids=["step", "binary", "sine"],
)
def test_weak_excitation(u):
    assert ("weak excitation", "u") in kinds(u=u, y=response(u))


def test_inputs_that_are_alike_idle_or_still():
    u, other = steps(1000, 5), steps(1000, 5, seed=5)
    assert kinds(u1=u, u2=other, u3=np.ones(1000), y=response(u)) == {
        ("weak excitation", "u2"),
        ("constant", "u3"),
    }
    assert ("weak excitation", "u2") in kinds(u1=u, u2=u + 0.05 * other, y=response(u))


def test_uneven_times_and_bad_cells_are_findings_not_errors():
    u, y = first_order(300)
    spoilt = [*map(str, u[:-1]), "1..5"]
    assert kinds(time=np.arange(300) ** 2, u=u, y=y, x=spoilt) == {
        ("uneven sampling", "time"),
        ("bad cell", "x"),
    }


@pytest.mark.parametrize(("rows", "length"), [(1, 1), (2, 2), (37, 37), (64, 64), (1000, 256), (1000, 99)])
def test_the_spectrum_is_that_of_scipy(rows, length):
    values = 5 + np.random.default_rng(rows).normal(size=rows).cumsum()
    frequencies, power = welch(values, length)
    expected_frequencies, expected_power = scipy.signal.welch(values, nperseg=length)
    assert np.array_equal(frequencies, expected_frequencies)
    assert np.allclose(power, expected_power, rtol=1e-9, atol=1e-20)
