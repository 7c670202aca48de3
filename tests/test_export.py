"""Word lengths, ranges, and the care taken of an export folder."""

import json
import os
import sys

import numpy as np
import plant2c
import pytest
from msgspec.structs import replace
from plant2c import CheckError, InputError, Narx, Status
from plant2c.data.record import Record
from plant2c.fixed.interpreter import Interpreter
from plant2c.fixed.program import decode, encode
from plant2c.models.fitted import Excerpt
from plants import first_order, n_rule, run, simulate, steps, workload_n

pytestmark = pytest.mark.usefixtures("_quick_exports")


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def integer_run(program, u, start=None):
    reference, words = Interpreter(program), encode(program.inputs, np.reshape(u, (-1, 1))).tolist()
    if start is not None:
        reference.init_at(words[0], encode(program.outputs, np.array([[start]]))[0].tolist())
    outputs, statuses = zip(*map(reference.step, words), strict=True)
    return decode(program.outputs, np.array(outputs))[:, 0], statuses


def lag(pole, size=0.0, scale=1.0, offset=0.0):
    u, y = first_order(2000, size=size, pole=pole)
    equation = f"y[k] = {pole}*y[k-1] + {1 - pole!r}*u[k-1]"
    return Narx(equation=equation).fit(u * scale + offset, y * scale + offset)


def resonance():
    a, b = 2 * 0.999 * np.cos(0.02), -(0.999**2)
    u = steps(6000, 300)
    y = simulate(lambda y, u, k: a * y[k - 1] + b * y[k - 2] + (1 - a - b) * u[k - 1], u)
    return Narx(equation=f"y[k] = {a:.17g}*y[k-1] + {b:.17g}*y[k-2] + {1 - a - b:.17g}*u[k-1]").fit(u, y)


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        (lambda: lag(0.7, size=0.05), {}, "16-bit direct form"),
        (lambda: lag(0.999, size=0.001), {}, "16-bit delta form"),
        (lambda: lag(0.7, size=0.05), {"bits": 32}, "32-bit high-word form"),
        (lambda: lag(0.7, size=0.05), {"target": "cortex-m4f"}, "32-bit high-word form"),
        (lambda: lag(0.999, size=0.001), {"tolerance": 5e-6}, "mixed 16- and 32-bit form"),
        (resonance, {"tolerance": 1e-7}, "32-bit delta form"),
    ],
)
def test_the_cheapest_arithmetic_that_is_near_enough_is_taken(tmp_path, model, options, expected):
    assert plant2c.export(model(), tmp_path, **options).manifest.arithmetic == expected


def test_the_tolerance_holds_on_fresh_inputs_and_at_rest(n_model, tmp_path):
    program, tolerance = plant2c.export(n_model, tmp_path).program, 2e-4 * workload_n(4000)[1].std()
    u = np.r_[np.zeros(5), steps(2000, 50, -0.9, 0.9, seed=7), np.full(600, 0.4)]
    errors = integer_run(program, u, start=0.0)[0][200:] - simulate(n_rule, u)[200:]
    assert np.sqrt(np.mean(errors**2)) < tolerance
    assert abs(errors[-1]) < tolerance


def test_the_mixed_form_meets_a_tight_tolerance_on_fresh_inputs_with_mostly_short_products(n_model, tmp_path):
    program = plant2c.export(n_model, tmp_path, tolerance=1e-5).program
    u = np.r_[np.zeros(5), steps(2000, 50, -0.9, 0.9, seed=7)]
    errors = integer_run(program, u, start=0.0)[0][200:] - simulate(n_rule, u)[200:]
    assert np.sqrt(np.mean(errors**2)) < 1e-5
    source = (tmp_path / "src/model.c").read_text()
    assert 0 < source.count("p2c_mul_wide(") < source.count("p2c_mul(") + source.count("p2c_scale(")


def test_a_dead_band_is_found_from_any_start(tmp_path):
    u = steps(3000, 40, channels=2)
    y = simulate(lambda y, u, k: 0.995 * y[k - 1] + 0.004 * u[k - 1, 0] + 0.02 * u[k - 1, 1], u)
    model = Narx(equation="y[k] = 0.995*y[k-1] + 0.004*u1[k-1] + 0.02*u2[k-1]").fit(u, y)
    program = plant2c.export(model, tmp_path, tolerance=0.01).program
    for a, b, start in steps(12, 1, -0.2, 0.2, seed=3, channels=3):
        reference, words = Interpreter(program), encode(program.inputs, np.array([[a, b]]))[0].tolist()
        reference.init_at(words, encode(program.outputs, np.array([[4 * start]]))[0].tolist())
        last = [reference.step(words) for _ in range(2500)][-1][0]
        assert decode(program.outputs, np.array([last])) == pytest.approx(0.8 * a + 4 * b, abs=0.01)


@pytest.mark.parametrize(("scale", "offset"), [(1, 300), (1e-9, 0), (1e12, -4e13), (1e-3, 1e6)])
def test_a_plant_at_rest_starts_there_whatever_its_units(tmp_path, scale, offset):
    program = plant2c.export(lag(0.8, 0.01, scale, offset), tmp_path).program
    outputs, statuses = integer_run(program, [offset] * 3, start=offset)
    assert np.abs(outputs - offset).max() <= program.outputs[0].encoding.scale
    assert statuses == (0, 0, 0)


def test_the_status_tells_extrapolation_from_clamping(tmp_path):
    program = plant2c.export(lag(0.5, 0.01), tmp_path, y_range=(-1.5, 1.5)).program
    outside = Status.INPUT_OUTSIDE_TRAINING
    assert [integer_run(program, [u])[1][0] for u in (0.9, 1.5, 9)] == [
        0,
        outside,
        outside | Status.INPUT_CLAMPED,
    ]
    outputs, statuses = integer_run(program, [1.9] * 30)
    assert (outputs[-1], statuses[-1]) == (
        1.5,
        outside | Status.OUTPUT_OUTSIDE_TRAINING | Status.OUTPUT_SATURATED,
    )


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"bits": 16, "tolerance": 1e-6}, CheckError, "no 16-bit arithmetic stays within"),
        ({"tolerance": 1e-15}, CheckError, "no arithmetic stays within"),
        ({"y_range": (0, 0.5)}, InputError, "would saturate on the training data"),
        ({"u_range": (1, -1)}, InputError, "not a range"),
        ({"u_range": (1, 2, 3)}, InputError, "LOW:HIGH"),
        ({"tolerance": float("nan")}, InputError, "above zero"),
        ({"name": "a-b"}, InputError, "cannot name C code"),
        ({"name": "Aux"}, InputError, "Windows keeps the name"),
        ({"name": "com1"}, InputError, "Windows keeps the name"),
        ({"name": "stdint"}, InputError, "is taken"),
        ({"target": "z80"}, InputError, "unknown target"),
    ],
)
def test_a_refused_export_writes_nothing(n_model, tmp_path, options, error, cause):
    with pytest.raises(error, match=cause):
        plant2c.export(n_model, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("_whole_exports")
def test_the_same_model_file_gives_the_same_bytes(n_folder, tmp_path):
    run(
        sys.executable,
        "-m",
        "plant2c",
        "export",
        n_folder / "model.json",
        "-o",
        tmp_path / "again",
        env=os.environ | {"PYTHONHASHSEED": "7"},
    )
    assert contents(tmp_path / "again") == contents(n_folder)


def test_retraining_keeps_the_interface_or_names_the_change(tmp_path):
    first = plant2c.export(lag(0.8, 0.01), tmp_path, name="tank")
    second = plant2c.export(lag(0.7, 0.01, scale=0.4, offset=0.5), tmp_path)
    assert [port.encoding for port in second.program.outputs] == [
        port.encoding for port in first.program.outputs
    ]
    assert second.manifest.name == "tank" and "The range of 'u' is now" in second.notes[0]

    before = contents(tmp_path)
    renamed = plant2c.Arx(y_lags=1, u_lags=1).fit(None, first_order()[1])
    for model, options, change in [
        (lag(0.8, 0.01, scale=50), {}, "scale or offset of 'u'"),
        (lag(0.8, 0.01), {"bits": 32}, "from int16_t to int32_t"),
        (lag(0.8, 0.01), {"name": "pump"}, "name from tank to pump"),
        (renamed, {"accept_poor_fit": True}, "change the inputs"),
    ]:
        with pytest.raises(CheckError, match=change):
            plant2c.export(model, tmp_path, **options)
        assert contents(tmp_path) == before
    plant2c.export(lag(0.8, 0.01, scale=50), tmp_path, name="pump", new_interface=True)
    assert not [file for file in contents(tmp_path) if "tank" in file]


def test_pinned_ranges_alone_decide_the_encoding(tmp_path):
    ranges = {"u_range": (-3, 9), "y_range": (-3, 9), "bits": 16}
    exports = [
        plant2c.export(lag(0.7, 0.05, offset=at), tmp_path / str(at), **ranges).manifest for at in (0, 6)
    ]
    assert exports[0].inputs == exports[1].inputs and exports[0].outputs == exports[1].outputs


@pytest.mark.parametrize("file", ["src/model.c", "manifest.json", "report.html"])
def test_somebody_elses_file_is_never_replaced(n_model, tmp_path, file):
    (tmp_path / "src").mkdir()
    (tmp_path / file).write_text("mine")
    with pytest.raises(InputError, match="will not be replaced"):
        plant2c.export(n_model, tmp_path)
    assert contents(tmp_path) == {file: b"mine"}


def test_edits_and_other_files_survive_an_export(n_model, n_folder):
    (n_folder / "src/mine.c").write_text("mine")
    (n_folder / "src/model.c").write_text("edited")
    header = n_folder / "src/model.h"
    header.write_bytes(header.read_bytes().replace(b"\n", b"\r\n"))
    result = plant2c.export(n_model, n_folder)
    assert result.notes == ("src/model.c had been edited: that version is now src/model.c.edited.",)
    assert [(n_folder / "src" / file).read_text() for file in ("mine.c", "model.c.edited")] == [
        "mine",
        "edited",
    ]
    assert plant2c.verify(n_folder)


def test_a_full_disk_leaves_the_last_export_whole(n_folder, n_model, monkeypatch):
    before, write = contents(n_folder), type(n_folder).write_bytes

    def failing(path, data):
        if b'"plant2c export"' in data:
            raise OSError(28, "No space left on device")
        return write(path, data)

    monkeypatch.setattr(type(n_folder), "write_bytes", failing)
    with pytest.raises(InputError, match="No space left"):
        plant2c.export(n_model, n_folder, tolerance=1)
    assert contents(n_folder) == before


def test_a_manifest_cannot_name_a_file_outside_its_folder(n_model, n_folder):
    manifest = json.loads((n_folder / "manifest.json").read_text())
    manifest["files"]["../precious"] = "0"
    (n_folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="not a valid"):
        plant2c.export(n_model, n_folder)


@pytest.mark.usefixtures("_whole_exports")
def test_only_the_files_that_are_named_carry_the_log(n_model, tmp_path):
    """Another excerpt changes those files and no others. With no data it changes only measured figures."""
    other = replace(n_model.fitted_, excerpt=Excerpt.of(Record.from_arrays(*workload_n(4000, seed=3))))
    for data in (True, False):
        ours, theirs = (
            plant2c.export(m, tmp_path / f"{data}{i}", data=data, bits=32)
            for i, m in enumerate((n_model, other))
        )
        differing = {
            file
            for file, content in contents(ours.folder).items()
            if content != contents(theirs.folder)[file]
        }
        assert differing == {"manifest.json", "report.html", *ours.manifest.data_files}
    assert ours.manifest.data_files == () and plant2c.verify(ours.folder)
    pages = [(export.folder / "report.html").read_text() for export in (ours, theirs)]
    assert len({page[page.index("<figure>") : page.rindex("</figure>")] for page in pages}) == 1


def test_leaving_the_data_out_never_replaces_the_model_file(n_folder):
    with pytest.raises(InputError, match="another folder"):
        plant2c.export(n_folder / "model.json", n_folder, data=False)
