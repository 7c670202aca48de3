"""Logs in which one row is not one sample of every signal, and pauses."""

import numpy as np
import pandas as pd
import plant2c
import pytest
from plant2c import InputError, inspect, read_logs
from plants import noise, simulate, steps, write_csv

K = np.arange(400)
U = np.round(steps(400, 20, 0, 10), 1)
CHANGES = np.flatnonzero(np.diff(U, prepend=-1))


def response(u, pole=0.9, delay=1):
    return 20 + simulate(lambda y, u, k: pole * y[k - 1] + 2 * (1 - pole) * u[k - delay], u)


Y = response(U) + noise(400, 0.02)


def assert_is_the_log(record, period):
    assert (record.u[:, 0].tolist(), record.y[:, 0].tolist()) == (U.tolist(), Y.tolist())
    assert (record.starts.tolist(), record.origin.sample_time) == ([0], period)


def stacked(names=("time", "tag", "value"), u_rows=K, u_lag=0.0):
    parts = [(10 * u_rows + u_lag, "valve", U[u_rows]), (10 * K, "level", Y)]
    return pd.concat(pd.DataFrame(dict(zip(names, part, strict=True))) for part in parts).reset_index(
        drop=True
    )


@pytest.mark.parametrize("names", [("time", "tag", "value"), ("time", "what", "x")])
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("lag", [0, 0.4, -0.4])
def test_long_format(names, interleaved, lag):
    frame = stacked(names, u_lag=lag)
    frame = frame.sort_values("time", kind="stable") if interleaved else frame
    assert_is_the_log(read_logs(frame, "valve", "level"), 10)
    with pytest.raises(InputError, match="Its columns are"):
        read_logs(frame, None, names[2])


@pytest.mark.parametrize("interleaved", [False, True])
def test_long_format_with_an_input_that_is_stored_on_change(interleaved):
    frame = stacked(u_rows=CHANGES).assign(
        quality=192, unit=lambda frame: frame.tag.map({"valve": "%"}).fillna("m")
    )
    record = read_logs(frame.sort_values("time") if interleaved else frame, "valve", "level")
    assert_is_the_log(record, 10)
    assert record.origin.units == ("%", "m")


def test_a_mode_or_the_name_of_a_run_is_no_tag():
    frame = pd.DataFrame({"time": K, "mode": np.where(K // 50 % 2, "heat", "cool"), "u": U, "y": Y})
    assert_is_the_log(read_logs(frame, "u", "y"), 1)
    runs = frame.assign(time=K % 200, mode=np.where(K < 200, "first", "second"))
    assert read_logs(runs, "u", "y").lengths.tolist() == [200, 200]


@pytest.mark.parametrize(("names", "first"), [(("A", "B"), "A"), ((1, 2), "dev1")])
def test_two_devices_are_never_mixed(names, first):
    parts = (pd.DataFrame({"time": K, "dev": name, "u": U, "y": Y + 30 * n}) for n, name in enumerate(names))
    frame = pd.concat(parts).sort_values("time", kind="stable")
    with pytest.raises(InputError, match=rf"could be '{first}\.u' or"):
        read_logs(frame, "u", "y")
    assert_is_the_log(read_logs(frame, f"{first}.u", f"{first}.y"), 1)
    with pytest.raises(InputError, match="mix 2 sources"):
        read_logs(frame.drop(columns="dev"), "u", "y")


def test_a_fraction_of_a_second_is_no_tag():
    frame = pd.DataFrame({"secs": 100 + K // 10, "nsecs": K % 10 * 10**8, "u": U, "y": Y})
    assert_is_the_log(read_logs(frame, "u", "y"), 0.1)
    dated = pd.DataFrame({"when": pd.to_datetime(K // 10, unit="s"), "ms": K % 10 * 100, "u": U, "y": Y})
    assert_is_the_log(read_logs(dated, "u", "y"), 0.1)


def test_each_signal_may_have_its_own_time_column():
    changes = pd.DataFrame({"time u": CHANGES, "u": U[CHANGES]})
    frame = pd.concat([pd.DataFrame({"time y": K, "y": Y}), changes], axis=1)
    assert_is_the_log(read_logs(frame, "u", "y"), 1)


def test_repeated_rows_count_once():
    frame = pd.DataFrame({"time": K / 10, "u": U, "y": Y}).loc[np.repeat(K, 2)]
    assert_is_the_log(read_logs(frame, "u", "y"), 0.1)
    assert inspect(frame).rows == 400


@pytest.mark.parametrize("lag", [0.013, -0.013])
def test_one_file_for_each_signal(tmp_path, lag):
    files = [
        write_csv(tmp_path / "valve.csv", time=K / 10, value=U),
        write_csv(tmp_path / "level.csv", time=K / 10 + lag, value=Y),
    ]
    record = read_logs(files, "valve", "level")
    assert_is_the_log(record, 0.1)
    assert read_logs(files + files, "valve", "level").lengths.tolist() == [400, 400]
    model = plant2c.Arx(y_lags=1, u_lags=1, delay=1).fit_record(record)
    assert plant2c.evaluate(model, files[::-1]).rmse[0] < 0.03


def test_files_of_different_times_are_refused(tmp_path):
    files = [write_csv(tmp_path / "a.csv", time=K, u=U), write_csv(tmp_path / "b.csv", time=K + 900, y=Y)]
    with pytest.raises(InputError, match="not logged at the same time"):
        read_logs(files, "u", "y")


def test_a_regular_input_is_not_held_through_its_outage(tmp_path):
    kept = (K < 100) | (K >= 150)
    files = [
        write_csv(tmp_path / "a.csv", time=K[kept], u=U[kept]),
        write_csv(tmp_path / "b.csv", time=K, y=Y),
    ]
    assert read_logs(files, "u", "y").lengths.tolist() == [100, 250]


@pytest.mark.parametrize("options", [{}, {"sample_time": 1}, {"time": "none", "sample_time": 1}])
def test_a_sparse_input_is_held(options):
    frame = pd.DataFrame({"time": K, "u": np.where(np.isin(K, CHANGES), U, np.nan), "y": Y})
    assert_is_the_log(read_logs(frame, "u", "y", **options), 1)


@pytest.mark.parametrize("options", [{}, {"sample_time": 1}])
def test_a_slow_sensor_sets_the_sample_time(options):
    fine = np.arange(4000)
    frame = pd.DataFrame(
        {"time": fine / 10, "u": U[fine // 10], "y": np.where(fine % 10, np.nan, Y[fine // 10])}
    )
    assert_is_the_log(read_logs(frame, "u", "y", **options), 1)


def test_a_fast_input_is_averaged_over_the_sample(tmp_path):
    fine = np.arange(4000)
    pwm = (fine % 10 < np.round(U)[fine // 10]).astype(float)
    files = [write_csv(tmp_path / "a.csv", time=fine / 10, u=pwm), write_csv(tmp_path / "b.csv", time=K, y=Y)]
    np.testing.assert_allclose(read_logs(files, "u", "y").u[:, 0], np.round(U) / 10, atol=1e-9)


@pytest.mark.parametrize(("pole", "delay"), [(0.9, 1), (0.9, 6), (0.3, 4)])
def test_values_stored_on_change(pole, delay):
    u = np.round(steps(3000, 75, 0, 10))
    y = response(u, pole, delay)
    stored = [0]
    for k in range(1, len(u)):
        if u[k] != u[k - 1] or abs(y[k] - y[stored[-1]]) > 0.2:
            stored.append(k)
    record = read_logs(
        pd.DataFrame({"time": stored, "u": u[stored], "y": y[stored]}), "u", "y", sample_time=1
    )
    assert record.starts.tolist() == [0]
    assert record.u[:, 0].tolist() == u[: stored[-1] + 1].tolist()
    assert np.abs(record.y[:, 0] - y[: stored[-1] + 1]).max() < 0.25


def test_bursts_are_not_taken_for_values_stored_on_change():
    frame = pd.DataFrame({"time": K + 500 * (K // 8), "u": U, "y": 20 + noise(400, 0.1)})
    assert read_logs(frame, "u", "y", sample_time=1).lengths.tolist() == [8] * 50


def paused(pole):
    """A plant with an integrating part, logged with a pause of 2 s in every 100."""
    u = steps(3000, 30) + 0.3
    y = response(u, pole) + np.cumsum(u) * (1 - pole) / 5
    kept = np.arange(3000) % 100 < 98
    return pd.DataFrame({"time": np.arange(3000), "u": u, "y": y})[kept], y


def test_pauses_that_are_short_beside_the_response_are_bridged():
    frame, y = paused(0.99)
    record = read_logs(frame, "u", "y")
    assert record.starts.tolist() == [0] and "29 short pauses are bridged" in " ".join(record.notes)
    assert np.flatnonzero(~record.is_measured).tolist() == [k for k in range(2998) if k % 100 >= 98]
    np.testing.assert_allclose(record.y[:, 0], y[:2998], atol=0.05)


def test_restarts_that_flatter_a_figure_are_said():
    frame, _ = paused(0.99)
    model = plant2c.Narx(equation="y[k] = 0.2 + 0.99*y[k-1] + 0.02*u[k-1]").fit_record(
        read_logs(frame, "u", "y")
    )
    honest = plant2c.evaluate(model, frame)
    flattered = plant2c.evaluate(model, frame, bridge=0)
    assert flattered.rmse[0] < 0.7 * honest.rmse[0]
    assert "flatters" in flattered.notes[-1] and "flatters" not in " ".join(honest.notes)


def test_a_quick_plant_is_bridged_only_on_request():
    frame = pd.DataFrame({"time": K, "u": U, "y": np.where(K == 50, np.nan, noise(400, 1))})[K % 100 < 98]
    assert len(read_logs(frame, "u", "y").starts) == 5
    assert len(read_logs(frame, "u", "y", bridge=1).starts) == 4
    assert read_logs(frame, "u", "y", bridge=2).lengths.tolist() == [398]


def test_a_model_reads_its_other_logs_alike(cli, tmp_path):
    y = np.where(K == 100, 85, Y)
    lines = (
        f"{4000 * k}\t{u:.1f}\t{value:.3f}".replace(".", ",") for k, u, value in zip(K, U, y, strict=True)
    )
    (tmp_path / "log.txt").write_bytes("\n".join(["stamp\t電流\t温度", *lines, ""]).encode("shift_jis"))
    reading = ("--time", "stamp [us]", "--encoding", "shift_jis", "--missing", "85", "--bridge", "8ms")
    model = ("--model", "arx", "--y-lags", "1", "--u-lags", "1", "--delay", "1")
    cli("fit", "log.txt", "-u", "電流", "-y", "温度", *reading, "--decimal", ",", *model, "-o", "model.json")
    result = plant2c.evaluate(tmp_path / "model.json", tmp_path / "log.txt")
    assert result.rmse[0] < 0.03 and "1 short pause is bridged" in " ".join(result.notes)
    assert plant2c.load(tmp_path / "model.json").fitted_.origin.sample_time == 0.004


def test_rare_rows_of_another_source_are_not_mixed_in():
    rows = [("DATA", k, k // 20 % 3, 20 + k / 100) for k in range(400)]
    rows += [("GPS", k, 51.2, 4.4) for k in range(0, 400, 10)]
    frame = pd.DataFrame(rows, columns=["type", "time", "u", "y"]).sort_values("time", kind="stable")
    record = read_logs(frame, "DATA.u", "DATA.y")
    assert record.y[:, 0].tolist() == [20 + k / 100 for k in range(400)]
    assert record.origin.sample_time == 1


def test_the_number_of_a_test_point_beside_a_state_is_not_long_format():
    k = np.arange(400)
    frame = pd.DataFrame({"time": k, "point": k // 100, "u": k // 20 % 3, "y": k**2, "state": k // 7 % 2})
    assert read_logs(frame, "u", "y").lengths.tolist() == [400]


@pytest.mark.parametrize("names", [("ts", "topic", "value"), ("t_stamp", "VarName", "floatvalue")])
def test_long_format_is_known_by_the_names_that_historians_use(names):
    rows = [(1.7e9 + k, tag, value) for k in range(100) for tag, value in (("u", k // 9), ("y", k**2))]
    record = read_logs(pd.DataFrame(rows, columns=names), "u", "y")
    assert record.y[:, 0].tolist() == [k**2 for k in range(100)]
