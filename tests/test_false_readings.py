"""Sentinels, stuck sensors and wraps are found, and real spikes, steps and rests are left alone."""

import numpy as np
import pandas as pd
import plant2c
import pytest
import scipy.signal
from plant2c import InputError, inspect, read_logs
from plant2c.data.logs import read_arrays
from plants import noise, simulate, steps

K = np.arange(1500)
U = np.round(steps(1500, 40, 10, 100), 1)
CLEAN = 20 + simulate(lambda y, u, k: 0.95 * y[k - 1] + 0.035 * u[k - 1], U)
Y = np.round(CLEAN + noise(1500, 0.1), 3)


def read(u=U, y=Y, **options):
    return read_logs(pd.DataFrame({"time [s]": K, "u": u, "y": y}), "u", "y", **options)


def replaced(values, rows, value):
    result = values.copy()
    result[rows] = value
    return result


@pytest.mark.parametrize("code", [-999, -127, 65535, -9999.9, 32767, 9.9e37, np.float32(-999.9)])
@pytest.mark.parametrize("rows", [[400], [0, 1, 700, 701, 702], list(range(500, 900))], ids=len)
@pytest.mark.parametrize("side", ["u", "y"])
def test_a_sentinel_is_missing_with_a_note(code, rows, side):
    signals = {"u": U, "y": Y}
    record = read(**signals | {side: replaced(signals[side], rows, code)})
    assert np.c_[record.u, record.y].tolist() == np.delete(np.c_[U, Y], rows, axis=0).tolist()
    assert f"'{side}' has the error code" in record.notes[0]


def test_other_codes_are_found_if_they_recur_or_are_named():
    assert len(read(y=replaced(Y, [5, 600, 900], 8888))) == 1497
    assert len(read(y=replaced(Y, [600], 85))) == 1500
    assert len(read(y=replaced(Y, [600], 85), missing=85)) == 1499
    assert len(read(y=replaced(Y, [600], -127), missing="none")) == 1500


def test_a_sentinel_stays_out_of_the_range_that_inspect_shows():
    result = inspect(pd.DataFrame({"u": replaced(U, [400], -999), "y": Y}))
    assert (result.columns[0].min, result.columns[0].missing) == (U.min(), 1)
    assert ("sentinel", "u") in [(finding.kind, finding.column) for finding in result.findings]


def test_arrays_are_screened_too():
    model = plant2c.Arx(y_lags=1, u_lags=1, delay=1).fit(replaced(U, [400], -999), replaced(Y, [9, 10], -127))
    assert model.fitted_.inputs[0].training.low == U.min() and model.validation_rmse_[0] < 0.15


@pytest.mark.parametrize("rows", [slice(1300, 1500), slice(600, 700)])
@pytest.mark.parametrize("resolution", [0.001, 0.25])
def test_a_stuck_sensor_is_left_out(rows, resolution):
    y = np.round(Y / resolution) * resolution
    record = read(y=replaced(y, rows, y[rows.start]))
    assert 0 <= 1500 - len(K[rows]) - len(record) <= 5 and "'y' is stuck" in record.notes[0]


def test_a_stuck_input_is_left_out():
    ambient = 20 + 5 * np.sin(K / 20) + noise(1500, 0.05)
    y = simulate(lambda y, u, k: 0.8 * y[k - 1] + 0.2 * u[k - 1], ambient - 20) + noise(1500, 0.02, 2)
    record = read(replaced(ambient, slice(1000, 1400), ambient[1000]), y)
    assert record.lengths.tolist() == [1000, 100] and "'u' is stuck" in record.notes[0]


def sticking(y, u, k):
    pull = 0.6 * u[k - 1] - y[k - 1]
    return y[k - 1] + (0.1 * pull if abs(pull) > 15 else 0)


REAL = {
    "a spike": (U, replaced(Y, [700], 900.5)),
    "pulses of one height": (replaced(noise(1500, 0.01), K[::100], 50), Y),
    "an input between the ends of its word": (np.where(U > 50, 65535, 0), Y),
    "an input with three levels": (np.array([0, 500, 999])[K // 100 % 3], Y),
    "a value like a sentinel in a wide range": (U, np.round(30 * Y) - 1999),
    "a converter's rail": (U, np.minimum(np.round(1000 * Y), 65535)),
    "a rest at the start": (U, replaced(Y, slice(0, 300), 50)),
    "a stop": (U, np.minimum(Y, 55)),
    "a dead zone": (U, replaced(Y - 55, np.abs(Y - 55) < 12, 0)),
    "friction": (U, simulate(sticking, U)),
    "settling, with a coarse sensor": (
        replaced(U, slice(600, 1200), 50),
        np.round(replaced(CLEAN, slice(620, 1200), 55)),
    ),
    "a random input that is then held": (replaced(noise(1500, 1), slice(700, 1000), 0.3), Y),
    "a sawtooth input": (K % 256, Y),
    "steps across the whole range": (U, np.where(U > 50, 255, 0)),
}


@pytest.mark.parametrize("case", REAL)
def test_what_is_real_is_not_touched(case):
    u, y = REAL[case]
    record = read(u, y)
    assert record.notes == () and np.c_[record.u, record.y].tolist() == np.c_[u, y].tolist()


@pytest.mark.records
def test_no_public_record_is_touched(records):
    paths = [path for path in records.rglob("*.csv") if path.parent.name != "as-saved"]
    assert len(paths) > 20
    for path in paths:
        frame = pd.read_csv(path)
        outputs = [name for name in frame if name.startswith(("y", "V", "Tcell", "th"))]
        inputs = [name for name in frame if name not in outputs]
        for record in (
            read_logs(path, inputs, outputs, time="none"),
            read_arrays(frame[inputs], frame[outputs]),
        ):
            assert record.notes == (), path.name
            assert np.array_equal(np.c_[record.u, record.y], frame[inputs + outputs]), path.name


@pytest.mark.parametrize(("period", "lowest"), [(360, 0), (360, -180), (2 * np.pi, -np.pi), (65536, 0)])
@pytest.mark.parametrize("direction", [1, -1])
def test_a_wrap_splits_the_log_until_it_is_unwrapped(period, lowest, direction):
    angle = np.cumsum(direction * U) * period / 5000
    wrapped = (angle - lowest) % period + lowest
    wraps = np.count_nonzero(np.abs(np.diff(wrapped)) > period / 2)
    record = read(y=wrapped)
    assert len(record.starts) == wraps + 1 and f"{wraps} wraps at {period:.10g}" in record.notes[0]
    np.testing.assert_allclose(record.y[:, 0], wrapped, atol=1e-9 * period)
    whole = read(y=wrapped, unwrap="y")
    np.testing.assert_allclose(whole.y[:, 0] - wrapped[0], angle - angle[0], atol=1e-9 * period)
    assert whole.starts.tolist() == [0] and whole.origin.reading.unwrap == (f"y:{float(period)!r}",)


def test_an_unusual_period_is_given():
    with pytest.raises(InputError, match="give the period"):
        read(y=K * 7.0 % 600, unwrap="y")
    assert read(y=K * 7.0 % 600, unwrap="y:600").y[:, 0].tolist() == (K * 7.0).tolist()


def test_predict_takes_a_frame_with_the_logs_own_headings():
    frame = pd.DataFrame({"When": "noon", "Temp (°C)": Y, "Heater Power [%]": U})
    model = plant2c.Arx(y_lags=1, u_lags=1, delay=1).fit_record(read_logs(frame, "heater_power", "temp"))
    np.testing.assert_array_equal(model.predict(frame, frame), model.predict(U, Y))
    np.testing.assert_array_equal(model.predict(frame["Heater Power [%]"]), model.predict(U))
    with pytest.raises(InputError, match="is in 'W'"):
        model.predict(frame.rename(columns={"Heater Power [%]": "Heater Power [W]"}))


@pytest.mark.parametrize("level", [65535, 999, -99])
def test_a_level_of_the_input_is_real_only_if_the_output_follows_it(level):
    usual = np.repeat([3.0, 20, 9, 0, 14, 7, 18, 5], 50)
    u = np.where(np.arange(400) // 50 % 3 == 1, level, usual)
    for cause, rows in ((u, 400), (usual, 250)):
        y = scipy.signal.lfilter([0, 0.1], [1, -0.9], cause)
        assert len(read_logs(pd.DataFrame({"u": u, "y": y}), "u", "y")) == rows


def test_an_error_code_is_no_step_of_an_input_that_stands_still():
    u = np.full(100, 50.0)
    u[40:45] = -999
    record = read_logs(pd.DataFrame({"u": u, "y": np.arange(100) ** 2}), "u", "y")
    assert record.u[:, 0].tolist() == [50] * 95
