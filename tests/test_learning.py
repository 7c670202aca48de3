"""C that goes on learning, and its Python twin."""

import zlib
from contextlib import contextmanager

import numpy as np
import plant2c
import pytest
import scipy.signal
from plant2c import Arx, CheckError, InputError, Learner, Narx, Observer, Status, Tsk
from plant2c.data.record import Record
from plant2c.fixed.program import decode
from plant2c.learning.twin import Twin
from plant2c.models.learner import for_device
from plant2c.parts.folder import ExportFolder
from plant2c.targets.compilers import bundled_compiler
from plant2c.targets.cores import HOST
from plant2c.verification.compiled import compiled
from plants import STRICT, noise, run, steps

pytestmark = pytest.mark.usefixtures("_quick_exports")

LAGS = {"y_lags": 2, "u_lags": 2, "delay": 1}
MODELS = {
    "arx": Arx(ahead=1, **LAGS),
    "narx": Narx(equation="y[k] = a*y[k-1] + b*y[k-2] + c*u[k-1] + d*u[k-2] + e*u[k-1]**3"),
    "tsk": Tsk(rules=4, clustering="c-means", **LAGS),
    "observer": Observer(width=0.7, threshold=0.001, **LAGS),
}


def response(u, gain=1.0):
    return gain * scipy.signal.lfilter([0, 0.13, 0.07], [1, -1.5, 0.7], u - 0.2 * u**3)


def log(rows, seed, gain=1.0, size=0.02):
    u = steps(rows, 7, seed=seed)
    return u, response(u, gain) + noise(rows, size, seed + 100)


@pytest.fixture(scope="module")
def exported(tmp_path_factory, _quick_exports):
    made = {}

    def folder(kind, **options):
        if (key := (kind, *options.items())) not in made:
            model = MODELS[kind] if hasattr(MODELS[kind], "fitted_") else MODELS[kind].fit(*log(2400, 0))
            made[key] = plant2c.export(
                model, tmp_path_factory.mktemp(kind), learn=True, name=kind, target="host", **options
            ).folder
        return made[key]

    return folder


@contextmanager
def on_the_host(folder):
    """A function from u and y to the C's answers while it learns, and to the model that it is left with."""
    part = ExportFolder(folder).open().model
    with compiled(part, [folder / f"src/{part.name}.c"], HOST, bundled_compiler()) as c:

        def learn(u, y):
            record = Record(u[:, None], y[:, None], np.array([0]), ("u",), ("y",))
            answers, learner = c.run(part.played(record, "", observing=True)), Learner(folder)
            learner.restore(answers.saved)
            return decode(part.outputs, answers.y)[:, 0], answers.status, learner

        yield learn


def errors(model, gain=1.0):
    u, y = log(4000, 50, gain)
    return np.array(
        [np.sqrt(np.nanmean((model.predict(u, y, ahead=ahead)[:, 0] - y) ** 2)) for ahead in (1, None)]
    )


@pytest.mark.parametrize("kind", MODELS)
def test_a_learners_life(exported, kind):
    folder = exported(kind)
    before = errors(Learner(folder).model())
    np.testing.assert_allclose(before, errors(MODELS[kind]), rtol=1e-3)
    with on_the_host(folder) as learn:
        assert (errors(learn(*log(100_000, 1))[2].model()) < 1.1 * before).all()

        u, y = log(12_000, 2, gain=1.4)
        _, _, learner = learn(u, y)
        stale = errors(MODELS[kind], 1.4)
        assert (errors(learner.model(), 1.4) < np.minimum(stale, 1.7 * before)).all()

        # A NaN, a huge value and a spike within the range.
        spoilt_u, spoilt_y = u.copy(), y.copy()
        spoilt_u[11_000], spoilt_y[[11_200, 11_400, 11_600]] = (
            np.inf,
            [np.nan, 1e20, y[11_600] - np.sign(y[11_600])],
        )
        predicted, status, hurt = learn(spoilt_u, spoilt_y)
        assert np.isfinite(predicted).all()
        assert np.flatnonzero(status & Status.SAMPLE_REJECTED).tolist() == [11_000, 11_200, 11_400]
        assert (errors(hurt.model(), 1.4) < 1.1 * errors(learner.model(), 1.4)).all()


@pytest.mark.parametrize("kind", ["arx", "narx", "observer"])
def test_always_adapting_it_survives_a_million_idle_steps_of_each_kind(exported, kind):
    folder, idle = exported(kind, dead_zone=0), np.arange(1_000_000)
    u = np.concatenate([0 * idle, 0 * idle + 0.6, np.sin(idle / 2000), log(20_000, 3)[0]])
    y = response(u)
    y[-20_000:] = log(20_000, 3, gain=1.4)[1]
    with on_the_host(folder) as learn:
        predicted, _, learner = learn(u, y)
    assert np.abs(predicted - y)[100:-20_000].std() < 0.01
    assert (errors(learner.model(), 1.4) < 1.7 * errors(MODELS[kind])).all()


@pytest.mark.parametrize("trouble", ["none", "drift", "stuck sensor"])
def test_spare_lags_do_not_wander_into_instability(tmp_path_factory, trouble):
    def plant(u, gain=1.0):
        return scipy.signal.lfilter([0, 0, 0.03], [1, -1.6, 0.63], gain * u) + noise(len(u), 0.02, len(u))

    folder, u = tmp_path_factory.mktemp("spare"), steps(300_000, 20)
    model = Arx(y_lags=4, u_lags=4, delay=1).fit(u[:1500], plant(u[:1500]))
    plant2c.export(model, folder, learn=True, dead_zone=0 if trouble == "none" else 1.25, target="host")
    y = plant(u, 1 + 0.2 * (trouble == "drift") * np.sin(np.arange(len(u)) * np.pi / 50_000))
    y[: 20_000 * (trouble == "stuck sensor")] = 0.2
    with on_the_host(folder) as learn:
        predicted = learn(u, y)[2].model().predict(u[:3000])[:, 0]
    assert (predicted - plant(u[:3000]))[200:].std() < 0.03


def test_a_model_without_its_own_data_gets_the_same_dead_zone(exported, tmp_path):
    def calm(model, name):
        return plant2c.export(model, tmp_path / name, learn=True, target="host").program.dead_zone[0]

    with on_the_host(exported("narx")) as learn:
        learnt = learn(*log(12_000, 2, gain=1.4))[2].model()
    usual = ExportFolder(exported("narx")).open().model.program.dead_zone[0]
    found = calm(exported("narx", data=False) / "model.json", "no data"), calm(learnt, "learnt")
    assert found == pytest.approx((usual, usual), rel=0.3)


@pytest.mark.parametrize("option", ["learn", "onnx"])
def test_an_offset_that_float32_cannot_resolve_is_named(tmp_path, option):
    u, y = log(600, 0)
    with pytest.raises(InputError, match="cannot resolve 'y'"):
        plant2c.export(Arx(**LAGS).fit(u, y + 1e7), tmp_path, target="host", **{option: True})


def test_the_twin_has_the_bits_of_the_c_for_100_000_steps(exported):
    folder = exported("observer", dead_zone=0)
    u, y = log(100_000, 4)
    u[50_000:] *= 1.8  # where there are no rules yet
    y[50_000:] = response(u)[50_000:] + 0.5
    part = ExportFolder(folder).open().model
    vectors = part.played(Record.from_arrays(u, y), "", observing=True)
    with compiled(part, [folder / "src/observer.c"], HOST, bundled_compiler()) as c:
        got, expected = c.run(vectors), part.answers(vectors)
    assert (
        (got.y == expected.y).all() and (got.status == expected.status).all() and got.saved == expected.saved
    )
    assert int.from_bytes(got.saved[12:16], "little") > len(part.program.rules)


def test_a_full_rule_table_is_flagged(tmp_path):
    model = Observer(rules=2, width=0.25, threshold=0.001, **LAGS).fit(*log(2400, 0))
    plant2c.export(model, tmp_path, learn=True, dead_zone=0, target="host")
    with on_the_host(tmp_path) as learn:
        _, status, learner = learn(*log(500, 1))
    assert (status & Status.RULES_FULL).any() and len(learner.model().fitted_.form.rules) == 2


def test_the_update_is_textbook_least_squares():
    fitted = MODELS["arx"].fit(*log(2400, 0)).fitted_
    program = for_device(fitted.form, (fitted.inputs, fitted.outputs), fitted.record(), False, 200, 0)
    twin, size = Twin(program), len(program.terms)
    upper = np.zeros((size, size))
    upper.T[np.tril_indices(size)] = program.rules[0].covariance
    unit = upper - np.diag(np.diag(upper)) + np.eye(size)
    covariance, parameters = unit @ np.diag(np.diag(upper)) @ unit.T, np.array(program.rules[0].parameters[0])
    for k, (u, y) in enumerate(zip(*log(300, 1, gain=1.5), strict=True)):
        history = twin.state["measured"].astype(float)
        twin.advance([u], [y], learn=True)
        if k >= program.memory:
            taps = [(history[tap.at] - tap.origin) * tap.scale for tap in program.taps] + [1]
            regressor = np.array([taps[term[0]] for term in program.terms])
            gain = covariance @ regressor / (0.995 + regressor @ covariance @ regressor)
            parameters += gain * (twin.state["measured"][1] - parameters @ regressor)
            covariance = (covariance - np.outer(gain, regressor @ covariance)) / 0.995
    assert np.abs(parameters - program.rules[0].parameters[0]).max() > 0.01
    np.testing.assert_allclose(twin.state["rule"]["parameters"][0, 0], parameters, atol=1e-3)


def test_every_core_has_the_twins_bits(exported):
    assert plant2c.verify(exported("observer", dead_zone=0), targets="all")


@pytest.mark.program("arm-none-eabi-gcc")
@pytest.mark.parametrize("flags", ["-O3", "-Os -DP2C_PORTABLE"])
def test_a_compiler_that_would_fuse_does_not(exported, flags):
    cc = f"arm-none-eabi-gcc -std=gnu11 -ffp-contract=fast {flags}"
    assert plant2c.verify(exported("narx", dead_zone=0), targets="cortex-m4f", cc=cc)


@pytest.mark.program("gcc")
def test_fast_math_is_refused(exported):
    (result,) = plant2c.verify(exported("arx"), targets="host", cc="gcc -ffast-math").targets
    assert "without -ffast-math" in result.fault


@pytest.mark.program("clang")
def test_clangs_unsafe_arithmetic_leaves_the_bits_alone(exported):
    assert plant2c.verify(exported("observer"), targets="host", cc="clang -funsafe-math-optimizations")


TWO_LEARNERS = """
#include <string.h>
#include "observer.h"
#include "observer_selftest.h"
#include "tsk.h"
#include "tsk_selftest.h"

int main(void)
{
    static observer_state_t state, revived;
    static tsk_state_t other;
    static uint8_t block[OBSERVER_SAVED_SIZE + TSK_SAVED_SIZE];
    float u = 0.5f, y = 0.25f, predicted, low, high;
    observer_init(&state);
    for (int k = 0; k < 50; k++) {
        (void)observer_learn(&state, &u, &y, &predicted);
    }
    observer_interval(&state, &low, &high);
    observer_save(&state, block);
    int is_right = low < predicted && predicted < high && !tsk_restore(&other, block, sizeof block);
    is_right &= !observer_restore(&revived, block, OBSERVER_SAVED_SIZE - 1u);
    for (size_t i = 0u; i < OBSERVER_SAVED_SIZE; i += 7u) {
        block[i] ^= 4u;
        is_right &= !observer_restore(&revived, block, sizeof block);
        block[i] ^= 4u;
    }
    is_right &= revived.rules == 0u && observer_restore(&revived, block, sizeof block);
    static uint8_t again[OBSERVER_SAVED_SIZE];
    observer_save(&revived, again);
    return !(is_right && !memcmp(block, again, sizeof again) && !observer_selftest() && !tsk_selftest());
}
"""


@pytest.mark.parametrize(
    "compiler", [pytest.param(name, marks=pytest.mark.program(name)) for name in ("gcc", "clang")]
)
def test_two_learners_link_and_take_only_their_own_sound_blocks(exported, tmp_path, compiler):
    (tmp_path / "main.c").write_text(TWO_LEARNERS)
    parts = [
        part
        for kind in ("observer", "tsk")
        for folder in [exported(kind)]
        for part in (
            f"-I{folder}/src",
            f"-I{folder}/test",
            folder / f"src/{kind}.c",
            folder / f"test/{kind}_selftest.c",
        )
    ]
    checks = [
        "-std=c99",
        *STRICT,
        "-Wdouble-promotion",
        "-O1",
        "-fsanitize=address,undefined",
        "-fno-sanitize-recover=all",
    ]
    run(compiler, *checks, tmp_path / "main.c", *parts, "-o", tmp_path / "both")
    assert run(tmp_path / "both", env={"ASAN_OPTIONS": "detect_leaks=0"}) == ""


def test_python_rejects_a_damaged_or_foreign_block(exported):
    learner = Learner(exported("arx"))
    block = learner.save()
    no_rules = block[:12] + bytes(4) + block[16:-4]
    for bad, message in (
        (b"", "not a learner's"),
        (block[:-1], "damaged"),
        (block[:40] + b"x" + block[41:], "damaged"),
        (no_rules + zlib.crc32(no_rules).to_bytes(4, "little"), "number of rules"),
        (Learner(exported("narx")).save(), "another learner"),
    ):
        with pytest.raises(InputError, match=message):
            learner.restore(bad)


def test_a_folder_keeps_its_signal_type(exported, n_folder, n_model):
    with pytest.raises(CheckError, match="from int16_t to float"):
        plant2c.export(n_model, n_folder, learn=True)
    with pytest.raises(CheckError, match="from float to an integer"):
        plant2c.export(MODELS["arx"], exported("arx"), reset_options=True)


def test_what_cannot_learn_is_refused_before_the_fit(cli, n_log):
    assert (
        "cannot learn"
        in cli("build", n_log, "-u", "u", "-y", "y", "--model", "wm", "--learn", "-o", "out", status=2).output
    )
