"""What a folder remembers, what it never leaks, and how it survives a failed export."""

import errno
import json
import os
import shutil
import signal
import zipfile
from contextlib import suppress
from itertools import count
from pathlib import Path

import plant2c
import pytest
from msgspec.structs import replace
from plant2c import CheckError, InputError
from plant2c.control.request import ControlOptions
from plant2c.data.signals import Span
from plant2c.parts.folder import ExportFolder, digest
from plant2c.paths import flag_without_folders, without_folders
from plant2c.workflow.destination import Destination

pytestmark = pytest.mark.usefixtures("_quick_exports")

SAVED = Path(__file__).with_name("saved")


def contents(folder):
    paths = folder.rglob("*")
    return {path.relative_to(folder).as_posix(): path.is_file() and path.read_bytes() for path in paths}


def edit(path):
    path.write_bytes(path.read_bytes() + b"\n")


# Options


def test_a_controller_keeps_its_limits_until_they_are_reset(cli, n_model):
    n_model.save("m.json")
    command = ["mpc", "m.json", "-o", "out", "--target", "host", "--horizon", 4]
    assert "--u-min" in cli(*command, status=2).output
    cli(
        *command,
        "--u-min",
        -0.5,
        "--u-max",
        0.5,
        "--rate",
        0.1,
        "--y-min",
        "-inf",
        "--y-max",
        0.6,
        "--no-data",
    )
    before = contents(Path("out"))
    output = cli(*command).output
    assert "keeps --no-data --u-min -0.5 --u-max 0.5 --rate 0.1 --y-min -inf --y-max 0.6 from" in output
    assert contents(Path("out")) == before
    assert "exported with --rate" in cli(*command, "--check", "--reset-options", status=1).output

    changed = Destination.with_kept_options("out", {"rate": 0.2}, controls=True)
    assert (changed.control.rate, changed.control.y_max, changed.options.data) == (0.2, [0.6], False)
    reset = Destination.with_kept_options(
        "out", {"u_min": 0, "u_max": 1, "reset_options": True}, controls=True
    )
    assert (reset.control, reset.options.data, reset.notes) == (ControlOptions(u_min=0, u_max=1), True, [])


def test_pinned_ranges_stay_and_an_error_names_them(n_model, tmp_path):
    plant2c.export(n_model, tmp_path, target="host", u_range=[(-3, 3)], bits=16, tolerance=0.5)
    again = plant2c.export(n_model, tmp_path, new_interface=True)
    assert (again.manifest.inputs[0].range, again.manifest.signal_type) == (Span(-3, 3), "int16_t")
    with pytest.raises(InputError, match=r"(?s)32-bit.*keeps --target host --bits 16 .*--reset-options"):
        plant2c.export(n_model, tmp_path, jacobians=True)


@pytest.mark.parametrize(
    ("disturbance", "expected"), [("air flow 2", ["air flow", "2"]), ("air flow,u", "air flow,u")]
)
def test_the_first_manifests_options_count_too(tmp_path, disturbance, expected):
    folder = shutil.copytree(SAVED / "version_1_complete", tmp_path / "out")
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["inputs"][0]["name"] = "air flow"
    manifest["recipe"]["options"]["disturbance"] = disturbance
    (folder / "manifest.json").write_text(json.dumps(manifest))
    destination = Destination.with_kept_options(folder, {}, controls=True)
    options = destination.options
    assert (options.data, options.u_range, options.onnx, options.jacobians) == (False, [-2, 2], True, True)
    assert destination.control == ControlOptions(
        u_min=[-0.5],
        u_max=[0.5],
        rate=[0.1],
        y_min=[-float("inf")],
        y_max=[0.6],
        horizon=8,
        disturbance=expected,
    )


def test_a_folder_cannot_choose_the_compiler_or_allow_a_new_interface(n_folder):
    manifest = json.loads((n_folder / "manifest.json").read_text())
    manifest["recipe"]["options"] |= {"cc": "no-such-compiler", "new_interface": True}
    (n_folder / "manifest.json").write_text(json.dumps(manifest))
    options = Destination.with_kept_options(n_folder, {}).options
    assert (options.cc, options.new_interface) == ((), False)


def test_saturation_is_not_blamed_on_the_tolerance(n_model, tmp_path):
    (output,) = n_model.fitted_.outputs
    narrow = output.training.widened(0.3)
    fitted = replace(n_model.fitted_, outputs=(replace(output, training=narrow, limits=narrow),))
    with pytest.raises(CheckError, match=r"(?s)without saturating.*--y-range") as refusal:
        plant2c.export(fitted, tmp_path, bits=16)
    assert "tolerance" not in str(refusal.value)


# Leaks


def test_no_measurement_and_no_path_is_left_by_an_export_without_data(n_model, n_folder, tmp_path):
    measurement = repr(n_model.fitted_.excerpt.y[0][1000]).encode()
    assert measurement in (n_folder / "model.json").read_bytes()
    shutil.copy(n_folder / "model.json", n_folder / "model.json.edited")
    shutil.copy(n_folder / "model.json", n_folder / f".plant2c-{'0' * 32}")
    edit(n_folder / "model.json")
    result = plant2c.export(n_model, n_folder, data=False, target="host", fmu=True, onnx=True)
    assert "model.json.edited2, without its measurements" in result.notes[0]
    assert plant2c.load(n_folder / "model.json.edited2").equation_ == n_model.equation_

    files = contents(n_folder)
    with zipfile.ZipFile(n_folder / "model.fmu") as unit:
        files |= {name: unit.read(name) for name in unit.namelist()}
    secrets = [
        measurement,
        b"/plant2c-",
        os.fsencode(tmp_path.parent),
        os.fsencode(Path(plant2c.__file__).parent),
    ]
    assert [
        file for file, content in files.items() for secret in secrets if content and secret in content
    ] == []


@pytest.mark.parametrize("file", ["report.html", "test/model_vectors.h", "report.html.edited2"])
def test_an_edit_that_cannot_be_cleaned_is_neither_kept_nor_lost(n_model, n_folder, file):
    with (n_folder / file).open("a") as edited:
        edited.write("mine")
    before = contents(n_folder)
    with pytest.raises(InputError, match=f"{file} has your edits"):
        plant2c.export(n_model, n_folder, data=False)
    assert contents(n_folder) == before


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/J Smith/a.csv is like /b/c.csv.", "a.csv is like c.csv."),
        (r"C:\Users\J Smith\a.csv, column 'm/s', is 1 / 2", "a.csv, column 'm/s', is 1 / 2"),
        (r"\\server\share\a.xlsx:Run 1 was resampled", "a.xlsx:Run 1 was resampled"),
        ("/a.csv has 1 /s and logs/b.csv", "a.csv has 1 /s and logs/b.csv"),
        ("/x/model.c:3: error: /* a */ socket://host:1/", "model.c:3: error: /* a */ socket://host:1/"),
    ],
)
def test_paths_are_cut_down_to_their_names(text, expected):
    assert without_folders(text) == expected


def test_a_compilers_flags_lose_their_folders():
    flags = [
        "-I/home/j s/inc/",
        "--sysroot=/opt/sdk",
        "/opt/inc",
        "-Wl,-T,/a/b.ld",
        r"-IC:\a\b",
        "-Iinc/x",
        "-Os",
    ]
    expected = ["-Iinc/", "--sysroot=sdk", "inc", "-Wl,-T,b.ld", "-Ib", "-Iinc/x", "-Os"]
    assert list(map(flag_without_folders, flags)) == expected


def test_junit_is_written_when_the_port_cannot_be_opened(cli, n_folder, tmp_path):
    cli("verify", n_folder, "--port", tmp_path / "no-port", "--junit", "results.xml", status=2)
    results = Path("results.xml").read_text()
    assert 'errors="1"' in results and "cannot open the port" in results and str(tmp_path) not in results


# Failures


@pytest.fixture
def update(tmp_path):
    """A folder with a user's file and an edit, and an export that changes, adds and removes files."""
    folder = ExportFolder(shutil.copytree(SAVED / "version_1", tmp_path / "out"))
    (folder.path / "src/mine.c").write_text("mine")
    edit(folder.path / "src/model.h")
    files = {
        "src/model.c": b"new",
        "src/model.h": b"new",
        "model.json": b"new",
        "test/model_vectors.h": b"new",
    }
    manifest = replace(folder.manifest(), files={file: digest(content) for file, content in files.items()})
    return folder, lambda: folder.write(files, manifest, {})


def on_nth_change(patch, nth, act):
    """Acts instead of the nth rename, write or deletion."""
    calls = count()

    def guarded(function):
        def call(*arguments, **keywords):
            if next(calls) == nth:
                act()
            return function(*arguments, **keywords)

        return call

    for name in ("replace", "unlink", "write_bytes"):
        patch.setattr(Path, name, guarded(getattr(Path, name)))


def fail():
    raise OSError(errno.EIO, "Input/output error")


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("act", [fail, interrupt])
def test_a_failure_at_any_step_leaves_the_old_folder(update, act):
    folder, write = update
    before = contents(folder.path)
    for nth in count():
        with pytest.MonkeyPatch.context() as patch, suppress(InputError, KeyboardInterrupt):
            on_nth_change(patch, nth, act)
            write()
        if (folder.path / ".plant2c-committed").exists():
            break
        assert contents(folder.path) == before
    assert nth > 20
    folder.manifest()
    assert sorted(contents(folder.path)) == NEW_FILES


NEW_FILES = [
    "manifest.json",
    "model.json",
    "prediction.txt",
    "src",
    "src/mine.c",
    "src/model.c",
    "src/model.h",
    "src/model.h.edited",
    "test",
    "test/model_vectors.h",
]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it kills a forked process")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_after_a_kill_at_any_step_the_next_command_finds_a_whole_folder(update):
    folder, write = update
    before = contents(folder.path)
    for nth in count():
        if (child := os.fork()) == 0:
            try:
                on_nth_change(pytest.MonkeyPatch(), nth, lambda: os.kill(os.getpid(), signal.SIGKILL))
                write()
            finally:
                os._exit(0)
        assert os.WIFSIGNALED(os.waitpid(child, 0)[1])
        killed = contents(folder.path)
        code = [(killed[file], before[file]) for file in ("src/model.c", "src/model.h")]
        assert not (any(now == old for now, old in code) and any(now == b"new" for now, _ in code))
        folder.manifest()
        if contents(folder.path) != before:
            break
    assert nth > 20
    assert sorted(contents(folder.path)) == NEW_FILES
    assert (folder.path / "src/model.h.edited").read_bytes() == before["src/model.h"]


def test_a_file_that_cannot_be_replaced_is_named_and_nothing_changes(update, monkeypatch):
    folder, write = update
    before = contents(folder.path)
    rename = Path.replace
    monkeypatch.setattr(
        Path, "replace", lambda old, new: fail() if new.name == "model.json" else rename(old, new)
    )
    with pytest.raises(InputError, match=r"cannot write .*model\.json"):
        write()
    assert contents(folder.path) == before


@pytest.mark.parametrize("command", ["fit", "build"])
def test_an_output_that_cannot_be_written_is_refused_before_the_fit(cli, n_log, monkeypatch, command):
    monkeypatch.setattr(plant2c.Arx, "fit_record", lambda *_: pytest.fail("it was fitted"))
    arguments = [command, n_log, "-u", "u", "-y", "y", "--model", "arx", "-o"]
    cli(*arguments, n_log / "out", status=2)

    def denied(**_):
        raise OSError(errno.EACCES, "Permission denied")

    monkeypatch.setattr("tempfile.TemporaryFile", denied)  # since nothing is denied to root
    assert "Permission denied" in cli(*arguments, "out", status=2).output
