"""Exports of frozen models in float32."""

import shutil
import subprocess
from pathlib import Path

import fmpy
import numpy as np
import plant2c
import pytest
import scipy.signal
from plant2c import CheckError, InputError
from plant2c.data.record import Record
from plant2c.data.schedule import Action, Schedule
from plant2c.data.signals import Signal
from plant2c.emit.vectors import Vectors
from plant2c.fixed.program import decode
from plant2c.floating.lower import lower
from plant2c.graph.expressions import Step
from plant2c.graph.ops import Status
from plant2c.parts.float32 import Float32Model
from plant2c.targets.cores import HOST
from plant2c.verification.compiled import on_host
from plants import first_order, simulate, steps, workload_n

SAVED = Path(__file__).with_name("saved")

pytestmark = pytest.mark.usefixtures("_quick_exports")


@pytest.fixture(scope="module")
def float_folder(n_model, tmp_path_factory, _quick_exports):
    folder = tmp_path_factory.mktemp("float32")
    return plant2c.export(n_model, folder, float32=True, target="cortex-m4f", fmu=True, onnx=True).folder


@pytest.mark.parametrize("kind", ["_dcfs", "_wm", "_tsk", "_observer", "_cvcnn", "_state-space"])
def test_every_family_is_verified_and_far_within_the_tolerance(kind, tmp_path):
    manifest = plant2c.export(
        SAVED / f"version_1{kind}/model.json", tmp_path, float32=True, target="host"
    ).manifest
    assert (manifest.signal_type, manifest.arithmetic) == ("float", "float32 direct form")
    assert all(each.measured[0] < each.allowed[0] / 50 for each in manifest.differences)


def test_the_c_follows_the_plant_and_passes_verify_until_one_bit_changes(float_folder, tmp_path):
    u, y = workload_n(200, seed=3)
    with plant2c.HostBuild(float_folder) as c:
        c.init_at(0, 0)
        np.testing.assert_allclose([c.step(value)[0][0] for value in u], y, atol=2e-5)
    assert plant2c.verify(float_folder, max_instructions=400)

    edited = shutil.copytree(float_folder, tmp_path / "edited")
    source = edited / "src/model.c"
    source.write_text(source.read_text().replace("1.7826f", "1.7826002f"))
    assert "first mismatch" in plant2c.verify(edited, targets="host").faults[0]


def test_a_bad_sensor_and_wild_inputs_give_the_flags_of_the_integer_export(float_folder, n_folder):
    u, y = workload_n(60, seed=3)
    u[[10, 11, 30, 31, 40]] = np.nan, np.nan, 1e6, np.nan, 1.2
    y[[5, 20, 21, 22]] = np.nan, -127, -127, -127
    runs = []
    for folder in (float_folder, n_folder):
        with plant2c.HostBuild(folder) as c:
            c.init_at(np.nan, -127)
            replies = [c.observe(*sample) for sample in zip(u, y, strict=True)]
        runs.append(([reply[0][0] for reply in replies], [reply[1] for reply in replies]))
    (float_y, float_flags), (integer_y, integer_flags) = runs
    assert float_flags == integer_flags
    assert np.flatnonzero(np.array(float_flags) & Status.SIGNAL_MISSING).tolist() == [
        5,
        10,
        11,
        20,
        21,
        22,
        31,
    ]
    np.testing.assert_allclose(float_y, integer_y, atol=2e-3)


def test_the_fmu_and_the_onnx_file(float_folder, n_model):
    assert sorted(path.name for path in float_folder.glob("*.onnx")) == ["model.onnx"]
    result = fmpy.simulate_fmu(str(float_folder / "model.fmu"), stop_time=300, start_values={"u": 0.5})
    assert result["y"][-1] == pytest.approx(n_model.predict(np.full(300, 0.5))[-1, 0], abs=1e-4)


@pytest.mark.parametrize("poles", [[0.99997], [0.9995, 0.999], [0.998, 0.997, 0.995]])
def test_the_compensated_form_keeps_slow_poles_about_a_large_offset(poles):
    denominator = np.poly(poles)
    u = steps(300_000, 100_000, seed=2).astype(np.float32).astype(float)
    y = 1000 + scipy.signal.lfilter([denominator.sum()], denominator, u)
    step = Step([Signal.describe("u", u)], [Signal.describe("y", y)])
    history = step.stack([step.fed_back(0, lag) - 1000 for lag in range(1, len(denominator))])
    step.output(0, 1000 + denominator.sum() * step.input(0) - history @ denominator[1:])
    graph = step.finish(memory=0)
    record = Record.from_arrays(u, np.full_like(y, 1000))
    schedule = Schedule.of(record, 0)
    schedule.actions[0] = Action.REST

    errors = []
    for compensated in (False, True):
        part = Float32Model("model", lower(graph, compensated))
        with on_host(part, part.sources(HOST)) as c:
            words = c.run(Vectors.of(part, record, schedule)).y
        errors.append(np.abs(decode(part.outputs, words)[:, 0] - y).max())
    one_rounding = np.spacing(np.float32(1000))
    assert errors[1] < 2 * one_rounding and errors[0] > 5 * one_rounding


def test_the_export_takes_the_compensated_form_when_it_must(tmp_path):
    u = steps(3000, 500)
    y = simulate(lambda y, u, k: 1.996 * y[k - 1] - 0.996004 * y[k - 2] + 4e-6 * u[k - 1], u)
    model = plant2c.Narx(equation="y[k] = 1.996*y[k-1] - 0.996004*y[k-2] + 4e-6*u[k-1]").fit(u, y)
    manifest = plant2c.export(model, tmp_path, float32=True, target="host").manifest
    assert manifest.arithmetic == "float32 compensated form"


def test_an_offset_that_float32_cannot_resolve_is_refused(tmp_path):
    u, y = first_order()
    model = plant2c.Arx(y_lags=1, u_lags=1).fit(u, y + 1e7)
    with pytest.raises(InputError, match="Subtract that offset"):
        plant2c.export(model, tmp_path / "out", float32=True)
    assert not (tmp_path / "out").exists()


def test_a_folder_stays_in_float32_and_conflicts_are_named(float_folder, n_folder, n_model, cli):
    cli("export", float_folder / "model.json", "--float32", "--check", "-o", float_folder)
    cli("export", n_folder / "model.json", "--float32", "--check", "-o", n_folder, status=1)
    with pytest.raises(CheckError, match="signal type from int"):
        plant2c.export(n_model, n_folder, float32=True)
    with pytest.raises(CheckError, match="signal type from float"):
        plant2c.export(n_model, float_folder, reset_options=True)
    with pytest.raises(InputError, match=r"(?s)--bits.*keeps --.*float32"):
        plant2c.export(n_model, float_folder, bits=16)
    with pytest.raises(InputError, match="a controller runs on an integer model"):
        plant2c.mpc(n_model, float_folder, u_min=-0.5, u_max=0.5)


@pytest.mark.program("gcc")
def test_fast_math_is_refused(float_folder):
    command = ["gcc", "-ffast-math", "-fsyntax-only", float_folder / "src/model.c"]
    assert "without -ffast-math" in subprocess.run(command, capture_output=True, text=True).stderr
