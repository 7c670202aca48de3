"""Every line of a log is a sample or is reported, and losing more than a few is a refusal."""

import re

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from plant2c import InputError, inspect, read_logs


def sample(k):
    """Its time tells which sample it is, and its columns cannot be taken for each other."""
    return [str(k), f"{1000 + k % 7}.25", f"{5000 + k % 11}.5", str(k % 2)]


def written(folder, lines, end="\n"):
    (folder / "log.csv").write_text("\n".join(lines) + end)
    return folder / "log.csv"


def rows(count, first=0, separator=",", width=4):
    return [separator.join(sample(k)[:width]) for k in range(first, first + count)]


def reported(notes):
    counts = (re.search(r"([\d,]+) rows are left out|(, is left out)", note) for note in notes)
    return sum(1 if match[2] else int(match[1].replace(",", "")) for match in counts if match)


FAULTS = {
    "sound": lambda cells, mark: mark.join(cells),
    "the last column stops": lambda cells, mark: mark.join(cells[:3]),
    "a middle column stops": lambda cells, mark: mark.join([cells[0], *cells[2:]]),
    "cut short": lambda cells, mark: mark.join(cells[:2]),
    "a cell too many": lambda cells, mark: mark.join([cells[0], "77", *cells[1:]]),
    "another separator": lambda cells, mark: "|".join(cells),
    "labelled": lambda cells, mark: f"t={cells[0]} u={cells[1]} y={cells[2]}",
    "comment": lambda cells, mark: "# " + mark.join(cells),
    "message": lambda cells, mark: "Sensor timeout",
    "header": lambda cells, mark: mark.join(["time", "u", "y", "z"]),
}
HARMLESS = ("comment", "message", "header")


@settings(max_examples=70)
@given(
    st.sampled_from(",;\t"),
    st.lists(st.tuples(st.sampled_from(list(FAULTS)), st.sampled_from([1, 2, 30, 400])), max_size=3),
    st.sampled_from([10, 300, 1300]),
    st.sampled_from([0, 300]),
)
def test_every_line_is_a_sample_or_is_reported(tmp_path_factory, mark, faults, before, after):
    kinds = [kind for kind, count in [("sound", before), *faults, ("sound", after)] for _ in range(count)]
    # Rows with as many cells as each other, but other columns, cannot be told apart by anything.
    assume(not {"the last column stops", "a middle column stops"} <= set(kinds))
    lines = [FAULTS[kind](sample(k), mark) for k, kind in enumerate(kinds)]
    path = written(tmp_path_factory.mktemp("log"), [mark.join(["time", "u", "y", "z"]), *lines])
    try:
        record = read_logs(path, "time,u", "y", time="none")
    except InputError:
        assert set(kinds) - {"sound", "the last column stops"} or kinds.count("the last column stops") < 5
        return
    places = record.u[:, 0].astype(int).tolist()
    assert np.c_[record.u, record.y].tolist() == [list(map(float, sample(k)[:3])) for k in places]
    lacking = sum(
        int(n.replace(",", "")) for n in re.findall(r"lacks a value in ([\d,]+)", str(record.notes))
    )
    assert len(record) + reported(record.notes) + lacking == len(lines)
    whole = {k for k, kind in enumerate(kinds) if kind == "sound"}
    assert len(whole - set(places)) <= 10
    unread = [k for k, kind in enumerate(kinds) if kind not in HARMLESS and k not in set(places)]
    assert len(unread) <= 30 + lacking


def test_a_column_that_stops_or_starts_loses_no_row(tmp_path):
    for lines in (rows(2000) + rows(1000, 2000, width=3), rows(300, width=3) + rows(2700, 300)):
        assert len(read_logs(written(tmp_path, ["time,u,y,z", *lines]), "u", "y")) == 3000


@pytest.mark.parametrize("first", [100, 2000])
def test_a_change_of_separator_is_refused(tmp_path, first):
    path = written(tmp_path, ["time,u,y,z", *rows(first), *rows(1800, first, ";")])
    with pytest.raises(InputError, match=r"rows would be lost"):
        read_logs(path, 2, 3)


def test_a_garbled_line_in_a_long_log_is_left_out_with_its_number(tmp_path):
    record = read_logs(written(tmp_path, ["time,u,y,z", *rows(300), "300,10", *rows(300, 301)]), "u", "y")
    assert record.lengths.tolist() == [300, 300] and "row 302, is left out" in record.notes[0]


@pytest.mark.parametrize("header", ["time,y,u,z", "# time,y,u,z", "time,u [mV],y,z", "time,u,flow,z"])
def test_a_header_that_changes_the_columns_is_refused(tmp_path, header):
    with pytest.raises(InputError, match="row 52: a new header changes the columns"):
        read_logs(written(tmp_path, ["time,u,y,z", *rows(50), header, *rows(50, 50)]), "u", "y")


def test_a_last_number_that_lost_digits_is_left_out(tmp_path):
    lines = ["u,y", *(f"{k % 3},{30 + k / 2 + 0.125}" for k in range(100))]
    assert len(read_logs(written(tmp_path, [*lines, "1,8"], end=""), "u", "y")) == 100
    assert len(read_logs(written(tmp_path, [*lines, "1,80"], end=""), "u", "y")) == 101


def test_words_in_the_first_rows_do_not_hide_the_header(tmp_path):
    lines = [f"{k},{k % 7},{k % 5},{'BURNOUT' if k < 60 else 21.5}" for k in range(400)]
    result = inspect(written(tmp_path, ["time,u,y,spare", *lines]))
    assert result.rows == 400
    assert {column.name: column.missing for column in result.columns} == {
        "time": 0,
        "u": 0,
        "y": 0,
        "spare": 60,
    }


def test_rows_without_a_time_are_not_dropped_in_silence(tmp_path):
    lines = ["time,u,y", *(f"{k if k < 100 else ''},{k % 7},{k % 5}" for k in range(400))]
    with pytest.raises(InputError, match=r"row 102: column 'time' has no time.*300 rows would be lost"):
        read_logs(written(tmp_path, lines), "u", "y")


def test_a_comma_before_three_digits_between_tabs_needs_the_decimal_mark(tmp_path):
    path = written(tmp_path, ["time\tu\ty", *(f"{k}\t1,83{k}\t2,00{k}" for k in range(9))])
    with pytest.raises(InputError, match="--decimal"):
        read_logs(path, "u", "y")
    assert read_logs(path, "u", "y", decimal=",").u[1, 0] == 1.831
    assert read_logs(path, "u", "y", decimal=".").u[1, 0] == 1831


def test_notes_name_no_folder_and_quote_no_measurement(tmp_path):
    lines = ["time,u,y,z", *rows(300), "300,1234.5", *rows(300, 301), "Total,987654,987654,0"]
    record = read_logs(written(tmp_path, lines), "u", "y")
    said = f"{record.notes} {record.origin}"
    assert len(record.notes) > 2 and not re.search(rf"{re.escape(tmp_path.name)}|1234|9876|\.25", said)


def test_a_second_table_is_not_read_as_more_samples(tmp_path):
    rows = "".join(f"{k % 7},{k % 9}\n" for k in range(100))
    (tmp_path / "log.csv").write_text(f"u,y\n{rows}\nSpectrum\nfrequency,magnitude\n{rows}")
    with pytest.raises(InputError, match="row 104: a new header"):
        read_logs(tmp_path / "log.csv", "u", "y")
