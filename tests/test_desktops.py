"""Windows, macOS and locked-down computers, as far as Linux can show them. See also .ci/windows."""

import ctypes
import faulthandler
import io
import os
import re
import shutil
import sys
import tempfile
import zipfile
from importlib.util import find_spec
from pathlib import Path

import plant2c
import pytest
from plant2c import progress
from plant2c.graph import assembler
from plant2c.targets import emulator, zig_cache
from plant2c.targets.compilers import bundled_compiler, split_command, user_compiler
from plant2c.targets.desktops import WINDOWS
from plants import run

pytestmark = pytest.mark.usefixtures("_quick_exports")

PACKAGE = Path(plant2c.__file__).parent
FMI_HEADER = Path(find_spec("fmpy").origin).with_name("c-code") / "fmi2Functions.h"


def test_the_packages_own_c_links_for_windows_without_building_a_c_runtime(tmp_path, monkeypatch):
    monkeypatch.setenv("ZIG_GLOBAL_CACHE_DIR", str(tmp_path / "cache"))
    sources = [source for source in PACKAGE.rglob("*.c") if source.name != "windows_runtime.c"]
    monkeypatch.setattr(assembler, "Library", lambda _compiler, _sources, _declaration, flags: flags)
    machine_flags = assembler.library.__wrapped__("machine.c", "", "double", 1)
    for source in sources:
        flags = machine_flags if source.parent.name == "graph" else ["-O3", "-lm"]
        bundled_compiler().library_for(WINDOWS, [source], tmp_path / "library.dll", flags)
        assert b"ucrtbase.dll" in (tmp_path / "library.dll").read_bytes()
    compiled = {path.stem for path in (tmp_path / "cache").rglob("*.obj")}
    assert compiled == {source.stem for source in sources} | {"windows_runtime"}


@pytest.fixture(scope="module")
def fmu(n_model, tmp_path_factory):
    folder = plant2c.export(n_model, tmp_path_factory.mktemp("fmu"), fmu=True, target="host").folder
    with zipfile.ZipFile(folder / "model.fmu") as archive:
        archive.extractall(folder / "unpacked")
    return folder / "unpacked"


def standard_functions():
    """Those of co-simulation, from the standard's own header."""
    common, rest = FMI_HEADER.read_text().split("Functions for FMI2 for Model Exchange", 1)
    simulation = rest.split("Functions for FMI2 for Co-Simulation")[1]
    names = set(re.findall(r"fmi2FullName\((fmi2\w+)\)", common + simulation))
    assert len(names) == 34
    return names


@pytest.mark.program("llvm-readobj")
def test_an_fmu_has_the_standards_functions_for_every_desktop(fmu):
    names = standard_functions()
    linux = ctypes.CDLL(str(fmu / "binaries/linux64/model.so"))
    assert all(hasattr(linux, name) for name in names)

    windows = run("llvm-readobj", "--coff-exports", "--coff-imports", fmu / "binaries/win64/model.dll")
    assert set(re.findall(r"Name: (\S+)", windows)) == names | {"ucrtbase.dll"}

    for processor in ("x86_64", "arm64"):
        macos = run("llvm-nm", f"--arch={processor}", fmu / "binaries/darwin64/model.dylib")
        assert set(re.findall(r" T _(\w+)", macos)) == names
    needed = run("llvm-readobj", "--needed-libs", fmu / "binaries/darwin64/model.dylib")
    assert needed.count("/usr/lib/libSystem.B.dylib") == 2


@pytest.mark.program("gcc")
def test_an_fmus_sources_take_a_prefix_and_it_declares_its_use_of_malloc(fmu, tmp_path):
    run("gcc", "-c", "-DFMI2_FUNCTION_PREFIX=tank_", fmu / "sources/model_fmu.c", "-o", tmp_path / "unit.o")
    defined = set(re.findall(r" T (\w+)", run("nm", tmp_path / "unit.o")))
    assert defined == {f"tank_{name}" for name in standard_functions()}
    assert 'canNotUseMemoryManagementFunctions="true"' in (fmu / "modelDescription.xml").read_text()


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (r'"C:\Program Files\Arm\gcc.exe" -Os', [r"C:\Program Files\Arm\gcc.exe", "-Os"]),
        (r'gcc.exe -I"C:\My Code" -IC:\O\'Hara#2', ["gcc.exe", r"-IC:\My Code", r"-IC:\O\'Hara#2"]),
        (r'\\server\tools\gcc.exe -I"C:\My Code\"', [r"\\server\tools\gcc.exe", "-IC:\\My Code\\"]),
    ],
)
def test_a_windows_compiler_command_keeps_its_spaces_and_backslashes(command, words):
    assert split_command(command, is_windows=True) == words


@pytest.mark.program("gcc")
@pytest.mark.parametrize("quote", ["", '"'])
def test_a_compiler_in_a_folder_with_spaces_takes_flags(tmp_path, quote):
    program = tmp_path / "Program Files" / "gcc"
    program.parent.mkdir()
    program.symlink_to(shutil.which("gcc"))
    compiler = user_compiler(f'{quote}{program}{quote} -Os -I"my code"')
    assert compiler.command == (str(program),)
    assert compiler.own_flags == ("-Os", "-Imy code")


@pytest.fixture
def _no_writable_home(tmp_path, monkeypatch):
    """The home is a file, since root may write to any folder."""
    (tmp_path / "home").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("XDG_CACHE_HOME", "ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    zig_cache._temporary_folder.cache_clear()
    yield
    zig_cache._temporary_folder.cache_clear()


@pytest.mark.usefixtures("_no_writable_home")
def test_zig_compiles_without_a_writable_home(tmp_path):
    (tmp_path / "one.c").write_text("int one(void) { return 1; }\n")
    bundled_compiler().shared_library([tmp_path / "one.c"], tmp_path / "one.so", ["-nostdlib"])
    assert ctypes.CDLL(str(tmp_path / "one.so")).one() == 1
    assert list(tmp_path.glob("plant2c-zig-*/o/*/one.o"))


@pytest.mark.usefixtures("_no_writable_home")
def test_a_cache_that_others_may_write_to_is_not_used(tmp_path):
    planted = tmp_path / f"plant2c-zig-{os.getuid()}"
    planted.mkdir()
    planted.chmod(0o777)
    assert zig_cache.zig_environment()["ZIG_GLOBAL_CACHE_DIR"] != str(planted)


def test_the_fault_handler_rests_while_unicorn_runs_on_windows(monkeypatch):
    states = []
    monkeypatch.setattr(faulthandler, "is_enabled", lambda: True)
    monkeypatch.setattr(faulthandler, "disable", lambda: states.append("off"))
    monkeypatch.setattr(faulthandler, "enable", lambda _file: states.append("on"))
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(KeyError), emulator._no_false_crash_reports():
        states.append("running")
        raise KeyError
    assert states == ["off", "running", "on"]


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("stream", [Terminal, io.StringIO])
def test_progress_is_drawn_on_a_terminal_and_nowhere_else(monkeypatch, stream):
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", stream())
    with plant2c.show_progress():
        assert list(progress.track(range(3), "counting")) == [0, 1, 2]
        with progress.waiting("compiling"):
            pass
    drawn = sys.stderr.getvalue()
    if stream is Terminal:
        assert "counting" in drawn and "compiling" in drawn
    else:
        assert drawn == ""
