"""Every ordinary way of saving one small log gives the same numbers."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from plant2c import InputError, inspect, read_logs

U = [1.5, 2.5, -0.5, 1.25, 0.0, 3.0, 4.5]
Y = [1000.25, 1001.5, 1002.75, 1234.5, 999.125, 1000.0, 7.0]


def rows(form="{t},{u},{y}"):
    return "".join(
        form.format(t=k / 10, k=k, u=u, y=y) + "\n" for k, (u, y) in enumerate(zip(U, Y, strict=True))
    )


PLAIN = "time,u,y\n" + rows()
GERMAN = PLAIN.replace(",", ";").replace(".", ",")

FORMS = {
    "plain": PLAIN,
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "line ends converted twice": ("u,y\n" + rows("{u},{y}")).replace("\n", "\r\r\n"),
    "no last line end": PLAIN.rstrip(),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", " | "),
    "spaces": "time   u   y\n" + rows("{t:6} {u:8} {y:10}"),
    "spaces and units": "time (s) u [V] y [m]\n" + rows("{t} {u} {y}"),
    "tabs after commas": PLAIN.replace(",", ",\t"),
    "savetxt": "# time u y\n" + rows("{t:.18e} {u:.18e} {y:.18e}"),
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "decimal commas and spaces": GERMAN.replace(";", " "),
    "quoted decimal commas": "time,u,y\n" + rows('"{t}"|"{u}"|"{y}"').replace(".", ",").replace("|", ","),
    "thousands points": GERMAN.replace(";100", ";1.00"),
    "thousands commas": "time,u,y\n" + rows('{t},{u},"{y:,}"'),
    "typographic minus": PLAIN.replace("-", "\u2212"),
    "title": "Rig 4, run 2\n\n" + PLAIN,
    "settings": "Rate,10,\nGain,2.5,\n3,4,5\n,,\n" + PLAIN,
    "sep line": "sep=;\n" + GERMAN,
    "units row": "time,u,y\ns,V,m\n" + rows(),
    "data logger": '"TOA5","rig"\n"time","u","y"\n"s","V","m"\n"","Smp","Avg"\n' + rows(),
    "group row": "clock,plant,plant\n" + PLAIN,
    "ruled header": "time  u  y\n----  -  -\n" + rows("{t} {u} {y}"),
    "line break in a name": 'time,"u\n(V)",y\n' + rows(),
    "trailing separators": PLAIN.replace("\n", ",\n"),
    "trailing separators in the data alone": "time,u,y\n" + rows("{t},{u},{y},"),
    "bare separators at the end": PLAIN + ",,\n,,\n",
    "blank row, with times": PLAIN.replace("\n0.3", "\n\n0.3"),
    "repeated header": PLAIN.replace("\n0.3", "\ntime,u,y\n0.3"),
    "comment": PLAIN.replace("\n0.3", "\n# valve opened\n0.3"),
    "footer": PLAIN + "\nEnd of log\n",
    "totals": "run,u,y\n" + rows("a,{u},{y}") + "Total,12.25,6245\n",
    "cut short": PLAIN + "0.7,3",
    "index column": ",u,y\n" + rows("{k},{u},{y}"),
    "text and dates": "when,u,note,y\n" + rows('2025-03-01 12:00:0{k},{u},"a, b",{y}'),
    "dates among spaces": "time u y\n" + rows("2025-03-01 12:00:0{k} {u} {y}"),
    "stray quote": "u,y,pipe\n" + rows("{u},{y},x").replace("x", '"2 inch', 1),
    "names of two words among spaces": "Sample No   u    y\n" + rows("{k} {u} {y}"),
    "date and time among spaces": "Date Time u y z\n" + rows("2025-03-01 12:00:0{k} {u} {y} 3"),
    "units in words": "Time,u,y\nmin,percent,Celsius\n" + rows(),
    "percent signs": "time,u,y\n" + rows("{t},{u}%,{y}"),
    "a remark beside the block": PLAIN.replace("1234.5", "1234.5,,valve opened"),
    "a footer with a number": PLAIN + "End of log,7,rows\n",
    "statistics": "run,u,y\n" + rows("a,{u},{y}") + "Avg,1.75,892\nStdev,1.7,401\n",
    "messages": PLAIN.replace("y\n", "y\nStarting...\n").replace("\n0.3", "\nSensor timeout\n0.3"),
    "serial monitor": "".join(f"10:00:00.1{k}0 -> {line}\n" for k, line in enumerate(PLAIN.splitlines())),
    "serial plotter": rows("u:{u},y:{y}"),
    "labelled numbers": rows("t={t} u={u} y = {y}"),
    "a label on each line": rows("u: {u}\ny: {y}"),
    "padded signs": "time,u,y\n" + rows("{t},{u:=+7},{y:=+11}"),
    "labels and units": rows("Time: {t} s  u: {u} W  y: {y} C"),
    "labels and a tail": rows(" sec: {t}  u: {u}  y: {y} \u2197"),
    "spaces and a blank last line": "time u y\n" + rows("{t} {u} {y}") + "\n",
    "JSON lines": rows('{{"time": {t}, "u": {u}, "sensor": {{"y": {y}}}}}'),
    "a JSON array": "[" + rows('{{"u": {u}, "y": {y}}},').rstrip(",\n") + "]",
    "unpadded clock": "time,u,y\n" + rows("10:0:{k},{u},{y}"),
    "newest first": "time,u,y\n" + "".join(reversed(rows().splitlines(keepends=True))),
    "names in other forms": " Time , U [V], Y(m)\n" + rows(),
}


@pytest.fixture
def log(tmp_path):
    def write(content, name="log.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def assert_is_the_log(record):
    assert (record.u[:, 0].tolist(), record.y[:, 0].tolist(), record.starts.tolist()) == (U, Y, [0])


@pytest.mark.parametrize("form", FORMS)
def test_forms(log, form):
    assert_is_the_log(read_logs(log(FORMS[form]), "u", "y"))


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-32", "utf-16-le", "utf-16-be"]
)
def test_encodings(log, encoding):
    record = read_logs(log(("time,Höhe [µm],Wärme (°C)\n" + rows()).encode(encoding)), "höhe", "WÄRME")
    assert_is_the_log(record)
    assert (record.output_names, record.origin.units) == (("Wärme",), ("µm", "°C"))


@pytest.mark.parametrize("encoding", ["shift_jis", "gbk"])
def test_other_encodings_are_given(log, encoding):
    path = log(("時間(s),電流(A),温度(℃)\n" + rows()).encode(encoding))
    record = read_logs(path, "電流", "温度", encoding=encoding)
    assert_is_the_log(record)
    assert (record.origin.units, record.origin.sample_time) == (("A", "℃"), 0.1)
    with pytest.raises(InputError, match="--encoding"):
        read_logs(path, "電流", "温度", encoding="utf-8")


@pytest.mark.parametrize("preamble", ["", "My log\n", "0,1,2\n"])
def test_no_header(log, preamble):
    record = read_logs(log(preamble + rows()), 2, 3)
    assert_is_the_log(record)
    assert record.origin.sample_time == 0.1


def test_one_column(log):
    assert read_logs(log("Tank level\n1,5\n2\n3,25\n"), None, "tank_level").y[:, 0].tolist() == [1.5, 2, 3.25]
    assert read_logs(log("1,5\n2,7\n3,25\n"), 1, 2).y[:, 0].tolist() == [5, 7, 25]


def test_a_decimal_comma_that_comes_late(log):
    record = read_logs(log("u;y\n" + "0;1\n" * 200_000 + "1,5;2\n"), "u", "y")
    assert record.u[-1, 0] == 1.5


@pytest.mark.parametrize("ending", ["3780,2", "224950,204950\n"], ids=["cut in a number", "sums"])
def test_a_last_row_that_is_no_sample_is_left_out(log, ending):
    record = read_logs(
        log("u,y\n" + "".join(f"{2200 + k},{2000 + k}\n" for k in range(100)) + ending), "u", "y"
    )
    assert len(record) == 100 and "row 102, is left out" in record.notes[0]


def test_matching_by_position_is_said(log):
    record = read_logs([log(PLAIN, "first.csv"), log(PLAIN.replace("u,y", "pwm,temp"))], 2, 3)
    assert "matched by position: 'pwm' for 'u', 'temp' for 'y'" in " ".join(record.notes)


def test_switches_are_numbers(log):
    assert read_logs(log("u,y\nTRUE,1.5\nfalse,2\nON,3\n"), "u", "y").u[:, 0].tolist() == [1, 0, 1]


@pytest.mark.parametrize("cell", ["", "NaN", "N/A", "#N/A", "null", "-"])
def test_a_missing_value_splits_the_record(log, cell):
    record = read_logs(log(PLAIN.replace("1234.5", cell)), "u", "y")
    assert (record.y[:, 0].tolist(), record.starts.tolist()) == (Y[:3] + Y[4:], [0, 3])


@pytest.mark.parametrize("cell", ["12..5", "1_000", "0x10", "5 V"])
@pytest.mark.parametrize("place", [0, 3, 6])
def test_a_bad_cell_is_named_by_row_and_column(log, cell, place):
    lines = ("Title\n\ny,u\n" + rows("{y},{u}")).splitlines()
    lines[3 + place] = f"{cell},{U[place]}"
    with pytest.raises(InputError, match=f"row {4 + place}, column 'y': '{cell}' is not"):
        read_logs(log("\n".join(lines)), "u", "y")
    assert read_logs(log("\n".join(lines)), None, "u").y[:, 0].tolist() == U
    assert len(read_logs(log("\n".join(lines)), "u", "y", missing=cell)) == len(U) - 1


@pytest.mark.parametrize("word", ["#DIV/0!", "inf", "OVER", "I/O Timeout", "-1.#IND", "Err 5"])
@pytest.mark.parametrize("place", [0, 3, 6])
def test_a_word_is_a_missing_value_with_a_note(log, word, place):
    lines = ("Title\n\ny,u\n" + rows("{y},{u}")).splitlines()
    lines[3 + place] = f"{word},{U[place]}"
    record = read_logs(log("\n".join(lines)), "u", "y")
    assert record.y[:, 0].tolist() == Y[:place] + Y[place + 1 :]
    assert "'y' has a word" in record.notes[0] and f"row {4 + place}." in record.notes[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("u,y\n", "no rows of numbers"),
        ("a,b\n1,2\n", "no column 'u'. Its columns are: 1 'a', 2 'b'"),
        ("1.5,2\n3,4\n", "no header, so give positions from 1 to 2"),
        ("u,y,y\n1,2,3\n", "2 columns named 'y': give a position, 2 or 3"),
        ("u,y\n1,5,2,5\n3,5,4,5\n", "If commas are decimal marks"),
        ('u,y\n1,"1,234"\n2,999\n', "could be 1.234 or 1234"),
        ("u;y\n1;1.234\n2;999\n", "could be 1.234 or 1234"),
        (PLAIN.replace("1234.5", "1,234.5"), "row 5: it has 4 cells"),
        (PLAIN.replace("1.25,", ""), "row 5: it has 2 cells"),
        ("Sample No u y\n1 2.5 3\n2 3.5 4\n", "header has 4 words for 3 columns"),
        ("u,y\n1,a\n2,b\n", "holds text, such as 'a'"),
        (bytes(range(256)) * 4, "is not text"),
        (",".join(["1"] * 5000), "on its side"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_what_cannot_be_read_gets_its_cause(log, content, cause):
    with pytest.raises(InputError, match=cause):
        read_logs(log(content), "u", "y")


def test_names_that_differ_only_in_case_or_brackets(log):
    path = log("t,T,Speed (left),Speed (right),x[0]\n0,20,1,2,3\n1,25,4,5,6\n2,21,7,8,9\n")
    record = read_logs(path, "speed (right),x[0]", "T")
    assert (record.u[0].tolist(), record.y[0, 0], record.origin.sample_time) == ([2, 3], 20, 1)


def test_a_unit_in_the_request_must_be_the_columns(log):
    assert read_logs(log(PLAIN), "u [V]", "y").origin.units == ("V", "")
    with pytest.raises(InputError, match="no column"):
        read_logs(log(FORMS["units row"]), "u [mV]", "y")


def test_a_serial_number_is_no_unit(log):
    header = 'time,"u, V (LGR S/N: {0}, SEN S/N: {0})","y, °C (LGR S/N: {0})"\n'
    logs = [log(header.format(serial) + rows(), f"{serial}.csv") for serial in (1111, 2222)]
    record = read_logs(logs, 2, 3)
    assert (record.input_names, record.output_names, record.origin.units) == (("u",), ("y",), ("V", "°C"))


def test_numbers_as_names(log):
    path = log("x-axis,1,2,3\nsecond,Volt,Volt,Volt\n" + rows("{t},{u},{y},{k}"))
    for u, y in (("1", "2"), ("position:2", "name:2"), (2, 3)):
        assert_is_the_log(read_logs(path, u, y))
    with pytest.raises(InputError, match="write name:2 or position:2"):
        read_logs(path, "2", "3")


def test_later_logs_are_matched_by_name_and_unit(log):
    first = log(FORMS["units row"], "first.csv")
    record = read_logs([first, log("Y,time,U\n" + rows("{y},{t},{u}"))], 2, 3)
    assert (record.y[:, 0].tolist(), record.starts.tolist()) == (Y + Y, [0, 7])
    with pytest.raises(InputError, match="'u' is in 'mV'"):
        read_logs([first, log(FORMS["units row"].replace("V", "mV"))], "u", "y")


@settings(max_examples=150)
@given(
    st.lists(st.tuples(*[st.floats(-1e12, 1e12)] * 2), min_size=2, max_size=12),
    st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", "."), ("\t", ","), (" ", "."), (" ", ",")]),
    st.sampled_from(["!r", ":.6e", ":.2f", ":+.4f"]),
)
def test_any_numbers_read_back(tmp_path_factory, values, dialect, form):
    cells = [[("{" + form + "}").format(value) for value in row] for row in values]
    path = tmp_path_factory.mktemp("log") / "log.txt"
    path.write_text(
        "\n".join(
            dialect[0].join(cell.replace(".", dialect[1]) for cell in row) for row in [["u", "y"], *cells]
        )
    )
    record = read_logs(path, "u", "y")
    assert np.hstack([record.u, record.y]).tolist() == [list(map(float, row)) for row in cells]


@settings(max_examples=400)
@given(
    st.lists(
        st.sampled_from([*'0125,,;.\n\n\t "#-:[]()', "u", "y", "time", "12:00:01", "nan", "1.5"]), max_size=50
    )
)
def test_any_text_is_read_or_refused(tmp_path_factory, pieces):
    path = tmp_path_factory.mktemp("log") / "log.csv"
    path.write_text("".join(pieces))
    try:
        assert inspect(path).rows <= pieces.count("\n") + 1
    except InputError as error:
        assert "log.csv" in str(error)


def test_memory_is_a_small_multiple_of_the_file(tmp_path):
    path = tmp_path / "long.csv"
    np.savetxt(path, np.random.default_rng(0).normal(size=(150_000, 10)), "%.8g", ",")
    tracemalloc.start()
    assert len(read_logs(path, 1, 2)) == 150_000
    assert tracemalloc.get_traced_memory()[1] < 3 * path.stat().st_size + 50e6
    tracemalloc.stop()


@pytest.mark.parametrize(
    "prefix", ["2025-03-01 10:{:02}:{:02},125 INFO ", "[2025-03-01T10:{:02}:{:02}.125] "]
)
def test_labelled_numbers_may_follow_the_time_at_which_they_were_logged(tmp_path, prefix):
    lines = [prefix.format(*divmod(2 * k, 60)) + f"u={k // 9} y={k**2}\n" for k in range(100)]
    (tmp_path / "run.log").write_text("".join(lines))
    record = read_logs(tmp_path / "run.log", "u", "y")
    assert record.y[:, 0].tolist() == [k**2 for k in range(100)]
    assert record.origin.sample_time == 2


def test_a_binary_file_is_refused_in_one_message(tmp_path, caplog):
    np.linspace(0, 9, 5000, dtype=np.float32).tofile(tmp_path / "scope.bin")
    with pytest.raises(InputError, match="Export it as CSV"):
        read_logs(tmp_path / "scope.bin", 1, 2)
    assert not caplog.records


def test_the_nodes_of_a_circuit_are_not_units(tmp_path):
    (tmp_path / "spice.txt").write_text("V(in)\tV(out)\n" + "".join(f"{k % 5}\t{k % 7}\n" for k in range(50)))
    assert read_logs(tmp_path / "spice.txt", "V(in)", "V(out)").origin.units == ("", "")
