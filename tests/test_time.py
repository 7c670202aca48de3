"""Sample times, gaps and resampling."""

import datetime

import numpy as np
import pandas as pd
import plant2c
import pytest
from plant2c import InputError, read_logs
from plants import first_order, noise, steps, write_csv

K = np.arange(400)


def timed(times, name="time", **options):
    return read_logs(
        pd.DataFrame({name: times, "u": steps(len(times)), "y": np.arange(len(times)) ** 2}),
        "u",
        "y",
        **options,
    )


def stamps(form, start=datetime.datetime(2025, 3, 1, 23, 58), step=2.0):
    return [(start + datetime.timedelta(seconds=step * k)).strftime(form) for k in range(400)]


@pytest.mark.parametrize(
    ("name", "times", "period"),
    [
        ("t", K * 0.01, 0.01),
        ("Time (ms)", K * 10, 0.01),
        ("time_ms", K * 10, 0.01),
        ("t_us", K * 250, 250e-6),
        ("millis", K * 20, 0.02),
        ("Elapsed [min]", K * 0.5, 30),
        ("timestamp", 1.7e9 + K * 0.5, 0.5),
        ("timestamp", 1.7e12 + K * 20, 0.02),
        ("timestamp", 45700 + K * 5 / 86400, 5),
        ("time", 45700 + K * 0.001, 0.001),
        ("when", stamps("%Y-%m-%dT%H:%M:%S+01:00"), 2),
        ("when", stamps("%Y-%m-%d %H:%M:%S,%f", step=0.25), 0.25),
        ("when", stamps("%d/%m/%Y %H:%M:%S"), 2),
        ("when", stamps("%m/%d/%Y %I:%M:%S %p"), 2),
        ("when", stamps("%d.%m.%y %H:%M:%S"), 2),
        ("when", stamps("%d-%b-%Y %H:%M:%S"), 2),
        ("when", stamps("%H:%M:%S.%f", step=0.5), 0.5),
        ("when", stamps("%I:%M:%S %p"), 2),
        ("when", stamps("%H:%M", step=60), 60),
        ("when", stamps("%Y-%m-%d", step=86400), 86400),
        ("when", stamps("%d/%m/%Y %H:%M:%S:250"), 2),
        ("when", stamps("%Y-%m-%d %H:%M:%S CET"), 2),
        ("Time (mm:ss)", [f"{5 + k // 60:02}:{k % 60:02}" for k in K], 1),
        ("time", np.round(45000 + K / 1440, 5), 60),
        ("time", 739000 + K * 0.25 / 86400, 0.25),
        ("Time (sec.)", K * 0.5, 0.5),
        ("Time-ms", K * 5, 0.005),
        ("Time (UTC)", 1.7e9 + K, 1),
        ("Time - Plot 0", K * 0.1, 0.1),
        ("X_Value", K * 0.1, 0.1),
        ("tms", K * 2, 0.002),
        ("loopTimeMs", K * 2, 0.002),
        ("time", K * 10, 10),
        ("timestamp", list(map(int, stamps("%Y%m%d%H%M%S"))), 2),
        ("timestamp", list(map(int, stamps("%Y%m%d%H%M", step=60))), 60),
        ("time", list(map(int, stamps("%H%M%S"))), 2),
        ("when", stamps("%Y%m%dT%H%M%S"), 2),
        ("when", stamps("%Y-%m-%d_%H:%M:%S"), 2),
        ("TestTime", [f"0d 00:{k // 60:02}:{k % 60:02}.00" for k in K], 1),
        ("tout", K * 1.0, 1),
        ("coarse [s]", np.floor(K * 0.1 + 0.35), 0.1),
        ("time [ms]", np.round(K * 1.5), 0.0015),
        ("time", K + noise(400, 0.08), 1),
        ("ms_today", 32_400_000 + K * 50, 0.05),
        ("time", K * 3600, 3600),
        ("when", stamps("%d-%b-%y %H:%M:%S"), 2),
        ("time", np.floor(K * 1.05), 1.05),
        ("time", np.floor(K * 0.93), 0.93),
        ("when", [cell.removesuffix(" 00:00:00") for cell in stamps("%m/%d/%Y %H:%M:%S")], 2),
        ("when", [cell.removesuffix(" 12:00:00 AM") for cell in stamps("%m/%d/%y %I:%M:%S %p")], 2),
        ("when", [cell.removesuffix(".000000") for cell in stamps("%d.%m.%Y %H:%M:%S.%f", step=0.25)], 0.25),
        ("time", K + 0.7 * (K % 50 == 7), 1),
    ],
)
def test_the_sample_time_is_found_and_nothing_is_split(name, times, period):
    record = timed(times, name)
    assert record.origin.sample_time == pytest.approx(period, rel=2e-3)
    assert record.starts.tolist() == [0]


def test_an_assumed_unit_is_said():
    assert timed(K * 10).notes == ("the data frame, column 'time', has no unit: it is taken as seconds.",)
    assert timed(K * 10, "time [ms]").notes == ()


@pytest.mark.parametrize("step", [250, 1000, 4000, 20_000_000])
def test_an_implausible_step_needs_its_unit(step):
    times = 21_500_000 + K * step
    with pytest.raises(InputError, match=r'--time "timestamp \[ms\]"'):
        timed(times, "timestamp")
    for options in ({"time": "timestamp [us]"}, {"time": "1 [µs]"}, {"sample_time": step / 1e6}):
        assert timed(times, "timestamp", **options).origin.sample_time == step / 1e6


def test_what_looks_like_millis_needs_its_unit():
    with pytest.raises(InputError, match="Give the unit"):
        timed(1312 + 50 * K + K % 3)


@pytest.mark.parametrize("step", [20, 25, 50, 100])
def test_steady_steps_that_are_usual_in_milliseconds_need_their_unit(step):
    with pytest.raises(InputError, match="Give the unit"):
        timed(step * K)
    assert timed(step * K, time="time [s]").origin.sample_time == step
    assert timed(step * K, sample_time=step / 1000).origin.sample_time == step / 1000


def test_a_count_of_rows_does_not_overrule_the_header(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("Sample interval,0.004\nTime,u,y\n" + "".join(f"{k},{k % 7},{k % 9}\n" for k in K))
    with pytest.raises(InputError, match="not the 4 ms that the header states"):
        read_logs(path, "u", "y")
    assert read_logs(path, "u", "y", time="none").origin.sample_time == 0.004


def calendar(**forms):
    return {name: list(map(int, stamps(form))) for name, form in forms.items()}


@pytest.mark.parametrize(
    "columns",
    [
        {"Time": [f"00:00:{2 * (k % 20):02}" for k in K], "Date": stamps("%Y-%m-%d %H:%M:%S")},
        {"TimeString": stamps("%d.%m.%Y %H:%M:%S"), "Time_ms": (45717 + 2 * K / 86400) * 1e6},
        calendar(Hour="%H", Minute="%M", Second="%S"),
        calendar(year="%Y", month="%m", day="%d", hour="%H", min="%M", sec="%S"),
        calendar(year="%Y", month="%m", day="%d") | {"elapsed_s": 2 * K},
    ],
)
def test_several_columns_of_time_give_one_true_clock(columns):
    record = read_logs(pd.DataFrame(columns | {"u": steps(400), "y": K**2}), "u", "y")
    assert record.lengths.tolist() == [400]
    assert record.origin.sample_time == pytest.approx(2)


def test_rostopic_counts_nanoseconds():
    frame = pd.DataFrame({"time": 85 * 10**9 + K * 20_000_000, "field.u": steps(400), "field.y": K**2})
    assert read_logs(frame, "field.u", "y").origin.sample_time == 0.02


@pytest.mark.parametrize("name", ["tout", "X_Value", "run time", "x"])
def test_an_uneven_time_column_is_never_passed_over(name):
    times = np.cumsum(np.tile(np.minimum(0.004 * 1.6 ** np.arange(20), 0.25), 20))
    with pytest.raises(InputError, match="not evenly sampled"):
        timed(times, name)
    assert timed(times, name, sample_time=0.1).lengths.tolist() == [int(np.ptp(times) / 0.1) + 1]


@pytest.mark.parametrize(
    ("above", "period"),
    [
        ("Delta_X,0.002000,0.002000\nu,y", 0.002),
        ("# Sample rate: 2 kHz\nu,y", 0.0005),
        ("Sampling interval (ms),20\n\nu,y", 0.02),
        ("dt = 0.25\nu,y", 0.25),
        ("u,y,Start,Increment\nVolt,Volt,-1e-2,5e-5", 5e-5),
        ("Sample time,12:00:01\nRate,10\nu,y", None),
    ],
)
def test_a_sample_time_above_the_header_counts(tmp_path, above, period):
    (tmp_path / "log.csv").write_text(above + "".join(f"\n{k % 3},{k % 7}.5" for k in range(50)))
    record = read_logs(tmp_path / "log.csv", "u", "y")
    assert (len(record), record.origin.sample_time) == (50, period)


def test_the_headers_of_later_segments_are_not_samples(tmp_path):
    header = "Channels\t2\t\nX0\t0.0\t0.0\nDelta_X\t0.002\t0.002\nX_Value\tu\ty\tComment\n"
    rows = [f"{k * 0.002:.3f}\t{k % 3}\t{k % 7}.5\n" for k in range(200)]
    later = header.replace("0.0\t0.0", "0.2\t0.2")
    (tmp_path / "log.lvm").write_text("".join([header, *rows[:100], later, *rows[100:]]))
    record = read_logs(tmp_path / "log.lvm", "u", "y")
    assert (record.lengths.tolist(), record.origin.sample_time) == ([200], 0.002)


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y", "parts"])
def test_a_date_in_other_columns_shows_gaps(form):
    when = pd.Timestamp("2025-03-01 22:00") + pd.to_timedelta(K + 3 * 1440 * (K >= 300), unit="min")
    if form == "parts":
        columns = {name: getattr(when, name) for name in ("year", "month", "day", "hour", "minute")}
    else:
        columns = {"date": when.strftime(form), "time": when.strftime("%H:%M:%S")}
    record = read_logs(pd.DataFrame(columns | {"y": K % 7}), None, "y")
    assert (record.lengths.tolist(), record.origin.sample_time) == ([300, 100], 60)


def test_what_is_no_clock_is_not_taken_for_one():
    warming = 20 + 30 * (1 - np.exp(-K / 100))
    assert [
        timed(values, name).origin.sample_time
        for name, values in (("T", warming), ("volume [l]", K * 0.5), ("sample", K))
    ] == [None] * 3
    assert timed(K, "sample", time="sample").origin.sample_time == 1
    assert timed(K * 0.5, time="none").origin.sample_time is None


@pytest.mark.parametrize("leap", [1, 50, -1, -100])
def test_a_lost_sample_a_gap_or_a_step_back_splits_the_record(leap):
    record = timed((K + leap * (K >= 150)) * 0.1)
    assert (record.starts.tolist(), record.origin.sample_time) == ([0, 150], 0.1)


@pytest.mark.parametrize(
    "times",
    [
        np.cumsum(np.random.default_rng(0).exponential(1, 400).clip(0, 5)),
        np.cumsum(np.random.default_rng(0).uniform(0.4, 1.6, 400)),
        np.cumsum(np.where(K < 200, 1, 1.3)),
        np.cumsum(np.where(K < 200, 1, 2)),
        np.cumsum(np.random.default_rng(0).choice([1, 1, 2], 400)),
    ],
)
def test_uneven_sampling_is_refused_unless_it_is_resampled(times):
    frame = pd.DataFrame({"time": times, "y": np.sin(0.03 * times)})
    with pytest.raises(InputError, match=r"not evenly sampled.*--sample-time"):
        read_logs(frame, None, "y")
    record = read_logs(frame, None, "y", sample_time=2)
    expected = np.sin(0.03 * (times[0] + 2 * np.arange(len(record))))
    np.testing.assert_allclose(record.y[:, 0], expected, atol=0.01)
    assert len(record) >= np.ptp(times) // 2


def test_downsampling_filters_first_and_delays_nothing():
    t = np.arange(5000) * 0.001
    slow, aliased = 300 + np.sin(2 * np.pi * 2 * t), np.sin(2 * np.pi * 97 * t)
    record = read_logs(pd.DataFrame({"t": t, "u": slow, "y": slow + aliased}), "u", "y", sample_time=0.01)
    np.testing.assert_allclose(record.y[10:-10, 0], slow[::10][10:-10], atol=0.005)
    assert record.origin.sample_time == 0.01 and "resampled from 1 ms to 10 ms" in record.notes[-1]


def test_resampling_bridges_no_gap():
    record = timed(K + 1000 * (K >= 200), sample_time=4)
    assert record.lengths.tolist() == [50, 50]
    assert record.y[50:].min() > 0.95 * 200**2


@pytest.mark.parametrize(
    ("period", "cause"), [(0, "above zero"), (1e-6, "is that in seconds"), (1e6, "no unbroken stretch")]
)
def test_absurd_sample_times_are_refused(period, cause):
    with pytest.raises(InputError, match=cause):
        timed(K * 1.0, sample_time=period)


def test_different_sample_times_are_never_mixed(cli, tmp_path):
    u, y = first_order(400)
    for name, period in (("slow", 0.2), ("fast", 0.1)):
        write_csv(tmp_path / f"{name}.csv", time=K * period, u=u, y=y)
    write_csv(tmp_path / "untimed.csv", u=u, y=y)
    fit = ("-u", "u", "-y", "y", "--model", "arx", "-o", "model.json")
    assert "100 ms, and the first log has 200 ms" in cli("fit", "slow.csv", "fast.csv", *fit, status=2).output
    assert "from 100 ms to 200 ms" in cli("fit", "untimed.csv", "slow.csv", "fast.csv", *fit, status=2).output
    assert "sample time" in cli("build", "slow.csv", "--test", "fast.csv", *fit[:-1], "out", status=2).output
    cli("fit", "slow.csv", *fit)
    assert "--sample-time 0.2" in cli("eval", "model.json", "fast.csv", status=2).output
    assert "resampled" in cli("eval", "model.json", "fast.csv", "--sample-time", "200ms").output
    assert "taken to be the 200 ms" in cli("eval", "model.json", "untimed.csv").output

    cli("export", "model.json", "-o", "out")
    assert "#define MODEL_SAMPLE_TIME 0.2 " in (tmp_path / "out/src/model.h").read_text()
    with pytest.raises(plant2c.CheckError, match="sample time from 200 ms to 100 ms"):
        plant2c.build(plant2c.Arx(), read_logs("fast.csv", "u", "y"), "out")
