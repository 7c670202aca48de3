import datetime
import struct
import sys
import zipfile

import asammdf
import h5py
import matio
import nptdms
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
from matio.utils import MatlabOpaque
from plant2c import InputError, read_logs
from plants import first_order

U, Y = first_order(50)
T = np.arange(50) * 0.25
FRAME = pd.DataFrame({"time": T, "u": U, "note": "x", "y": Y})


def matlab_73(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in {"run/u": U, "run/y": Y, "Ts": 0.25}.items():
            file[name] = np.atleast_2d(values)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


def workbook(path):
    book = openpyxl.Workbook()
    book.active.append(["Gain", 2])
    sheet = book.create_sheet("Run")
    sheet.append(["Tank test"])
    sheet.append([None, "When", "u", "y"])
    for t, u, y in zip(T, U, Y, strict=True):
        sheet.append([None, datetime.datetime(2025, 1, 1) + datetime.timedelta(seconds=t), u, y])
    book.save(path)


def timeseries(name, values, is_even=True):
    """With the properties that MATLAB saves."""
    clock = {"Units": np.array(["seconds"]), "Length": np.array([[50.0]]), "Start_": np.array([[0.0]])}
    clock["Increment_"] = np.array([[0.25 if is_even else np.nan]])
    clock["Time_"] = np.empty((0, 0)) if is_even else T[:, None]
    properties = {"Name": np.array([name]), "TimeInfo": MatlabOpaque(clock, "tsdata.timemetadata")}
    return MatlabOpaque(properties | {"Data_": values[:, None]}, "timeseries")


def simulation_output(path):
    elements = np.empty((1, 2), dtype=object)
    for place, (name, values) in enumerate({"u": U, "y": Y}.items()):
        signal = {"Name": np.array([name]), "Values": timeseries("", values, is_even=name == "u")}
        elements[0, place] = MatlabOpaque(signal, "Simulink.SimulationData.Signal")
    storage = MatlabOpaque({"Elements": elements}, "Simulink.SimulationData.Storage.RamDatasetStorage")
    data = np.empty((1, 1), dtype=[("logsout", object), ("tout", object)])
    data[0, 0] = (MatlabOpaque({"Storage_": storage}, "Simulink.SimulationData.Dataset"), T[:, None])
    matio.save_to_mat(
        str(path), {"out": MatlabOpaque({"Data": data}, "Simulink.SimulationOutput")}, version="v7"
    )


def hdf5(path):
    with h5py.File(path, "w") as file:
        file["run/time"] = 1000 * T
        file["run/time"].attrs["units"] = "ms"
        file["run/u"] = U
        file["run/y"] = Y


def tdms(path):
    waveform = {
        "wf_increment": 0.25,
        "wf_start_offset": 0.0,
        "wf_start_time": np.datetime64("2025-01-01T00:00:00"),
    }
    with nptdms.TdmsWriter(path) as file:
        file.write_segment([nptdms.ChannelObject("rig", *pair, waveform) for pair in (("u", U), ("y", Y))])


def mdf(path):
    with asammdf.MDF() as file:
        file.append(asammdf.Signal(U, T, name="u", unit="V"))
        file.append(asammdf.Signal(Y, T + 0.01, name="y"))
        file.save(path)


def ulog(path):
    def message(kind, payload):
        return struct.pack("<HB", len(payload), ord(kind)) + payload

    topics = [(b"motor", b"u", U), (b"sensor", b"y", Y)]
    parts = [b"ULog\x01\x12\x35\x01" + bytes(8)]
    parts += [
        message("F", b"%s:uint64_t timestamp;double %s;" % (topic, field)) for topic, field, _ in topics
    ]
    for number, (topic, _, values) in enumerate(topics):
        parts.append(message("A", struct.pack("<BH", 0, number) + topic))
        for t, value in zip(T, values, strict=True):
            parts.append(message("D", struct.pack("<HQd", number, int(1e6 * t) + 900 * number, value)))
    path.write_bytes(b"".join(parts))


WRITERS = {
    "table.mat": lambda path: matio.save_to_mat(str(path), {"run": FRAME.drop(columns="note")}, version="v7"),
    "timeseries.mat": lambda path: matio.save_to_mat(
        str(path), {"u": timeseries("", U), "y": timeseries("", Y)}
    ),
    "simulink.mat": simulation_output,
    "scope.mat": lambda path: scipy.io.savemat(
        path, {"scope": {"time": T, "signals": [{"values": U, "label": "u"}, {"values": Y, "label": "y"}]}}
    ),
    "run.h5": hdf5,
    "run.tdms": tdms,
    "run.mf4": mdf,
    "run.ulg": ulog,
    "run.csv.gz": FRAME.to_csv,
    "run.csv.zip": FRAME.to_csv,
    "vectors.mat": lambda path: scipy.io.savemat(
        path, {"t": T, "u": U, "y": Y[:, None], "who": "me", "other": np.ones(9)}
    ),
    "old.MAT": lambda path: scipy.io.savemat(path, {"Ts": 0.25, "u": U, "y": Y}, format="4", appendmat=False),
    "struct.mat": lambda path: scipy.io.savemat(path, {"log": {"time": T, "signals": {"u": U, "y": Y}}}),
    "hdf5.mat": matlab_73,
    "arrays.npz": lambda path: np.savez(path, time_ms=1000 * T, u=U, y=Y),
    "fields.npy": lambda path: np.save(path, np.rec.fromarrays([T, U, Y], names="time,u,y")),
    "frame.parquet": FRAME.to_parquet,
    "indexed.parquet": FRAME.drop(columns="time")
    .set_index(pd.date_range("2025", periods=50, freq="250ms", tz="UTC"))
    .to_parquet,
    "frame.xlsx": FRAME.to_excel,
    "book.xlsx": workbook,
}


def assert_is_the_log(record):
    np.testing.assert_allclose(np.hstack([record.u, record.y]), np.c_[U, Y], rtol=1e-15)
    assert (record.starts.tolist(), record.origin.sample_time) == ([0], 0.25)


@pytest.mark.parametrize("name", WRITERS)
def test_formats(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert_is_the_log(read_logs(tmp_path / name, "U", "y"))


@pytest.mark.parametrize("name", WRITERS)
def test_a_damaged_file_is_refused(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    path.write_bytes(path.read_bytes()[: 300 if name != "run.ulg" else 10])
    with pytest.raises(InputError, match=r"cannot be read as|has no column of numbers"):
        read_logs(path, "u", "y")


@pytest.mark.parametrize("frame", [FRAME, FRAME.set_index("time"), FRAME.astype(str), FRAME.convert_dtypes()])
def test_data_frames(frame):
    assert_is_the_log(read_logs(frame, "u", "y"))


def test_a_matrix_is_its_columns_either_way_round(tmp_path):
    np.savez(tmp_path / "log.npz", tall=np.c_[U, Y], wide=np.array([U, Y]))
    assert_is_the_log(read_logs(tmp_path / "log.npz", "tall_1", "wide_2", sample_time=0.25))


def test_fields_of_one_name_and_of_unequal_length(tmp_path):
    scipy.io.savemat(
        tmp_path / "log.mat", {"a": {"t": T, "u": U, "y": Y}, "b": {"t": T[:9] * 2, "u": U[:9], "y": Y[:9]}}
    )
    assert_is_the_log(read_logs(tmp_path / "log.mat", "a.u", "a.y"))
    assert read_logs(tmp_path / "log.mat", "b.u", "b.y").origin.sample_time == 0.5
    with pytest.raises(InputError, match="differ in length"):
        read_logs(tmp_path / "log.mat", "a.u", "b.y")


def test_of_several_sheets_one_must_be_named(tmp_path):
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        FRAME.assign(y=0).to_excel(book, sheet_name="Monday")
        FRAME.to_excel(book, sheet_name="Tuesday")
    with pytest.raises(InputError, match=r"name one, as in .*log\.xlsx:Monday"):
        read_logs(tmp_path / "log.xlsx", "u", "y")
    assert_is_the_log(read_logs(f"{tmp_path}/log.xlsx:tuesday", "u", "y"))


def test_of_several_files_in_an_archive_one_must_be_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "runs.zip", "w") as archive:
        archive.writestr("monday.csv", FRAME.assign(y=0).to_csv())
        archive.writestr("later/tuesday.csv", FRAME.to_csv())
    with pytest.raises(InputError, match=r"name one, as in runs\.zip:monday\.csv"):
        read_logs(tmp_path / "runs.zip", "u", "y")
    assert_is_the_log(read_logs(f"{tmp_path}/runs.zip:tuesday.csv", "u", "y"))


def test_another_binary_file_gets_advice(tmp_path):
    (tmp_path / "scope.wfm").write_bytes(np.float32(Y).tobytes() + bytes(range(256)))
    with pytest.raises(InputError, match="Export it as CSV"):
        read_logs(tmp_path / "scope.wfm", "u", "y")


def test_each_structure_with_time_keeps_its_own_times(tmp_path):
    def structure(times, values):
        return {"time": times, "signals": {"values": values, "label": ""}}

    variables = {"slow": structure(2 * T, Y), "drive": structure(T, U), "level": structure(T, Y)}
    scipy.io.savemat(tmp_path / "log.mat", variables)
    record = read_logs(tmp_path / "log.mat", "drive.signals.values", "level.signals.values")
    assert record.origin.sample_time == 0.25


def test_a_simulink_bus_has_its_name_and_its_units(tmp_path):
    level = timeseries("", Y)
    unit = MatlabOpaque({"Name": np.array(["m"])}, "Simulink.SimulationData.Unit")
    level.properties["DataInfo"] = MatlabOpaque({"Units": unit}, "tsdata.datametadata")
    bus = np.empty((1, 1), dtype=[("u", object), ("y", object)])
    bus[0, 0] = (timeseries("", U), level)
    signal = MatlabOpaque({"Name": np.array(["tank"]), "Values": bus}, "Simulink.SimulationData.Signal")
    matio.save_to_mat(str(tmp_path / "log.mat"), {"logged": signal}, version="v7")
    record = read_logs(tmp_path / "log.mat", "tank.u", "tank.y")
    assert record.y[:, 0].tolist() == Y.tolist()
    assert record.origin.units == ("", "m")


@pytest.mark.parametrize("orient", ["split", "table"])
def test_rows_of_json_may_stand_inside_an_object(tmp_path, orient):
    FRAME.to_json(tmp_path / "log.json", orient=orient)
    record = read_logs(tmp_path / "log.json", "u", "y")
    assert record.y[:, 0] == pytest.approx(Y)
    assert record.origin.sample_time == 0.25


def test_a_pickle_is_never_loaded(tmp_path):
    np.savez(tmp_path / "log.npz", u=np.array([{}, 1], dtype=object))
    with pytest.raises(InputError, match="allow_pickle"):
        read_logs(tmp_path / "log.npz", None, "u")


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("frame.xlsx", "openpyxl", "excel"),
        ("frame.parquet", "pyarrow.parquet", "parquet"),
        ("hdf5.mat", "h5py", "hdf5"),
        ("table.mat", "matio", "matlab"),
        ("run.tdms", "nptdms", "tdms"),
        ("run.mf4", "asammdf", "mdf"),
        ("run.ulg", "pyulog", "ulog"),
    ],
)
def test_a_missing_reader_names_its_extra(tmp_path, monkeypatch, name, module, extra):
    WRITERS[name](tmp_path / name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"plant2c\[{extra}\]"):
        read_logs(tmp_path / name, "u", "y")


@pytest.mark.records
@pytest.mark.parametrize(
    ("file", "u", "y", "rows", "first", "sample_time"),
    [
        ("tanks_dataBenchmark.csv", "uEst", "yEst", 1024, [3.2567, 5.205], 4),
        ("ced_DATAUNIF.MAT", "u11", "z11", 500, None, None),
        ("tclab_data.txt", "heater 1", "Temperature 1 (degC)", 599, [0, 20.83], 1.0015),
        ("gas-furnace_cr_line_endings.csv", "input gas rate", "co2", 296, [-0.109, 53.8], None),
        ("scope_0.csv", "1", "2", 2000, [-402.01005e-6, -201.00502e-6], 1e-9),
        ("tektronix_F0000CH1.CSV", None, "5", 2500, [1.84], 0.004),
        ("digatron_3740_EIS00001.csv", "Zimg1", "Voltage", 54, [7.17903, 4.14538], "uneven"),
        ("battery_struct_dis5_10p.mat", "Current", "meas.Voltage", 443, None, "uneven"),
    ],
)
def test_files_as_their_makers_saved_them(records, file, u, y, rows, first, sample_time):
    path = records / "as-saved" / file
    if sample_time == "uneven":
        with pytest.raises(InputError, match="not evenly sampled"):
            read_logs(path, u, y)
    record = read_logs(path, u, y, time="none" if sample_time == "uneven" else None)
    assert (len(record), record.starts.tolist()) == (rows, [0])
    assert record.origin.sample_time == (
        None if sample_time in (None, "uneven") else pytest.approx(sample_time, rel=1e-4)
    )
    if first:
        assert [*record.u[0], *record.y[0]] == pytest.approx(first)
    else:
        variables = scipy.io.loadmat(path, simplify_cells=True)
        assert (
            record.y[:, 0].tolist()
            == (variables.get("z11") if u == "u11" else variables["meas"]["Voltage"]).tolist()
        )
