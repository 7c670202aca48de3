import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from plant2c import InputError, excite, inspect, read_logs
from plants import simulate

KINDS = ["aprbs", "multisine", "chirp"]


@settings(max_examples=100)
@given(
    st.sampled_from(KINDS), st.floats(-1e3, 1e3), st.floats(1e-3, 1e3), st.floats(1e-3, 3), st.integers(0, 99)
)
def test_the_limits_hold_for_the_numbers_in_the_file(tmp_path_factory, kind, low, width, share, seed):
    path, high, rate = tmp_path_factory.mktemp("signal") / "u.csv", low + width, width * share
    excite(kind, u_min=low, u_max=high, rate=rate, start=low, samples=300, seed=seed).save(path)
    u = np.loadtxt(path, skiprows=1)
    assert len(u) == 300 and low <= u.min() and u.max() <= high
    assert np.abs(np.diff(u, prepend=low)).max() <= rate


@pytest.mark.parametrize("kind", KINDS)
def test_the_signals_use_their_range_and_suit_a_fit(cli, tmp_path, kind):
    cli(
        "excite",
        "--kind",
        kind,
        "--u-min",
        "0,-5",
        "--u-max",
        "100,5",
        "-u",
        "valve,fan",
        "--sample-time",
        "20ms",
        "-o",
        "u.csv",
    )
    record = read_logs(tmp_path / "u.csv", "valve", "fan")
    assert record.origin.sample_time == 0.02
    assert np.ptp(record.u) > 85 and np.ptp(record.y) > 8.5
    assert abs(np.corrcoef(record.u[:, 0], record.y[:, 0])[0, 1]) < 0.4

    u = record.u[:, 0]
    y = simulate(lambda y, u, k: 0.8 * y[k - 1] + u[k - 1], u)
    assert "weak excitation" not in [
        finding.kind for finding in inspect(pd.DataFrame({"u": u, "y": y})).findings
    ]


def test_holds_are_as_asked():
    u = excite(u_min=0, u_max=1, hold=(5, 9)).u[:, 0]
    assert set(np.diff(np.flatnonzero(np.diff(u))).tolist()) == {5, 6, 7, 8, 9}


@pytest.mark.parametrize("kind", ["multisine", "chirp"])
def test_the_power_lies_in_the_band(kind):
    u = excite(kind, u_min=-1, u_max=1, band=(2, 10), sample_time=0.01, rate=0.2, samples=4000).u[:, 0]
    power, hertz = np.abs(np.fft.rfft(u)) ** 2, np.fft.rfftfreq(4000, 0.01)
    assert power[(hertz > 1.8) & (hertz < 10.5)].sum() > 0.99 * power.sum()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"u_max": -1}, "not a range"),
        ({"rate": 0}, "above zero"),
        ({"start": 5}, "not within"),
        ({"samples": 10**12}, "samples must be"),
        ({"names": ["=cmd()"]}, "cannot name a column"),
        ({"u_min": [0, 0], "u_max": [1, 1, 1]}, "one for each"),
        ({"kind": "chirp", "band": (0.1, 0.7)}, "half the sampling rate"),
    ],
)
def test_bad_settings(options, cause):
    with pytest.raises(InputError, match=cause):
        excite(**{"u_min": 0, "u_max": 1} | options)


def test_a_log_is_not_replaced_unasked(cli, tmp_path):
    (tmp_path / "u.csv").write_text("u,y\n1,2\n")
    command = ("excite", "--u-min", "0", "--u-max", "1", "-o", "u.csv")
    assert "--force" in cli(*command, status=2).output
    assert (tmp_path / "u.csv").read_text() == "u,y\n1,2\n"
    cli(*command, "--force")
    cli(*command)
