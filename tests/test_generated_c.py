"""What a firmware engineer would check in the C."""

import re
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np
import plant2c
import pytest
from elftools.elf.elffile import ELFFile
from plant2c.emit.text import comment
from plant2c.fixed import arithmetic
from plant2c.parts.integer import IntegerModel
from plant2c.parts.selftest import selftest_files
from plant2c.targets.cores import CORES
from plant2c.verification.compiled import drafted
from plants import STRICT, first_order, noise, run, simulate, steps
from random_graphs import lowered

pytestmark = pytest.mark.usefixtures("_quick_exports")

EXPECTED = Path(__file__).with_name("expected")
SAVED_DCFS = Path(__file__).with_name("saved") / "version_1_dcfs" / "model.json"
MIXED = arithmetic.DELTA_16.refined(50)
each_arithmetic = pytest.mark.parametrize("kind", [*arithmetic.ALL, MIXED], ids=lambda kind: kind.name)


def files_of(model, kind, name="model"):
    part = IntegerModel(name, lowered(model.fitted_.graph(), kind))
    return part.sources(CORES["cortex-m0"]) | selftest_files([part], model.fitted_.record(), synthetic=True)


def many_terms(count):
    factors = [f"u[k-{lag}]" for lag in range(18)]
    products = [*(term for degree in (1, 2, 3) for term in combinations_with_replacement(factors, degree))][
        : count - 1
    ]
    weights = noise(count, 0.01).tolist()
    equation = "y[k] = 0.5*y[k-1]" + "".join(
        f" + {w!r}*{'*'.join(term)}" for w, term in zip(weights, products, strict=False)
    )
    u = steps(300)
    return plant2c.Narx(equation=equation).fit(u, 3 * steps(300, seed=4))


@pytest.mark.parametrize(
    ("kind", "file"), [(arithmetic.DELTA_16, "delta_16"), (arithmetic.HIGH_WORD_32, "high_word_32")]
)
def test_the_c_is_as_last_reviewed(n_model, request, kind, file):
    files = files_of(n_model, kind)
    for ending in (".c", ".h"):
        if request.config.getoption("--update-expected"):
            (EXPECTED / f"{file}{ending}").write_text(files[f"src/model{ending}"])
        assert files[f"src/model{ending}"] == (EXPECTED / f"{file}{ending}").read_text()


@pytest.mark.parametrize(
    "compiler", [pytest.param(name, marks=pytest.mark.program(name)) for name in ("g++", "clang++")]
)
def test_the_headers_serve_c_plus_plus(n_folder, compiler):
    (n_folder / "user.cpp").write_text(
        '#include "model_units.h"\n#include "model_selftest.h"\n'
        "int main() { model_state_t s; model_signal_t u = model_encode_u(0, 0.5), y; model_init(&s);\n"
        "return model_step(&s, &u, &y) != 0 || model_selftest() != 0; }\n"
    )
    run(compiler, "-xc", "-c", "-Isrc", "src/model.c", "test/model_selftest.c", cwd=n_folder)
    run(
        compiler,
        *STRICT,
        "-Isrc",
        "-Itest",
        "user.cpp",
        "model.o",
        "model_selftest.o",
        "-o",
        "user",
        cwd=n_folder,
    )
    assert run(n_folder / "user") == ""


@pytest.mark.program("gcc")
def test_the_export_readme_builds_and_its_self_test_can_fail(n_folder):
    usage, command = re.findall(r"```\w+\n(.*?)```", (n_folder / "README.md").read_text(), re.DOTALL)
    (n_folder / "usage.c").write_text(usage)
    run("gcc", "-std=c99", *STRICT, "-Isrc", "-c", "usage.c", cwd=n_folder)
    assert "every vector matches" in run("sh", "-c", command, cwd=n_folder)
    source = n_folder / "src/model.c"
    source.write_text(source.read_text().replace("y_sum -= y_k2", "y_sum -= y_k3"))
    assert "differs from the reference" in run("sh", "-c", f"! ({command})", cwd=n_folder)


@pytest.mark.program("gcc")
def test_two_models_link_and_their_instances_interleave(n_model):
    other = plant2c.Arx(y_lags=1, u_lags=1, delay=30).fit(*first_order())
    files = files_of(n_model, arithmetic.DELTA_16, "pump") | files_of(other, arithmetic.HIGH_WORD_32, "fan")
    files = {name: text for name, text in files.items() if name.startswith("src/")}
    files["src/main.c"] = """
        #include <stdio.h>
        #include "pump_units.h"
        #include "fan_units.h"
        int main(void) {
            pump_state_t pumps[3]; fan_state_t fans[3]; pump_signal_t p[3][99]; fan_signal_t f[3][99];
            for (int i = 0; i < 3; i++) { pump_init(&pumps[i]); fan_init(&fans[i]); }
            #define STEP(i, k, level) { \\
                pump_signal_t a = pump_encode_u(0, level); fan_signal_t b = fan_encode_u(0, level); \\
                pump_step(&pumps[i], &a, &p[i][k]); fan_step(&fans[i], &b, &f[i][k]); }
            for (int k = 0; k < 99; k++) STEP(0, k, 0.01 * k)
            for (int k = 0; k < 99; k++) { STEP(1, k, 0.01 * k) STEP(2, k, -0.7) }
            int same = 0;
            for (int k = 0; k < 99; k++) same += p[0][k] == p[1][k] && f[0][k] == f[1][k];
            printf("%d %d", same, p[1][98] != p[2][98] && f[1][98] != f[2][98]);
        }"""
    with drafted(files) as sources:
        run("gcc", "-std=c99", *STRICT, *sources, "-o", sources[0].with_name("both"))
        assert run(sources[0].with_name("both")) == "99 1"


@pytest.mark.program("arm-none-eabi-gcc")
@each_arithmetic
@pytest.mark.parametrize("level", ["-O0", "-Os", "-O3"])
def test_no_heap_no_floats_and_no_writable_globals(n_model, kind, level):
    for model in (n_model, many_terms(200), plant2c.load(SAVED_DCFS)):
        with drafted(files_of(model, kind)) as sources:
            target = sources[0].with_suffix(".o")
            run(
                "arm-none-eabi-gcc",
                "-mthumb",
                "-mcpu=cortex-m0",
                "-std=c99",
                level,
                *STRICT,
                "-c",
                sources[0],
                "-o",
                target,
            )
            symbols = [line.split()[-2:] for line in run("arm-none-eabi-nm", target).splitlines()]
        assert {name for kind, name in symbols if kind == "U"} <= {
            "memset",
            "memcpy",
            "__aeabi_lmul",
            "__aeabi_lasr",
        }
        assert {kind for kind, _ in symbols} <= set("UTtr")
        assert all(name.startswith("model_") for kind, name in symbols if kind == "T")


@pytest.mark.program("arm-none-eabi-gcc")
def test_the_reported_cost_is_the_compilers_own(n_folder):
    (result,) = plant2c.verify(n_folder, targets="cortex-m0", cc="arm-none-eabi-gcc").targets
    (n_folder / "size.c").write_text('#include "src/model.h"\nmodel_state_t state = {{1}, {1}};\n')
    flags = ["-mthumb", "-mcpu=cortex-m0", "-O2", "-ffunction-sections", "-fstack-usage", "-c"]
    run("arm-none-eabi-gcc", *flags, "src/model.c", "size.c", cwd=n_folder)

    def size(file):
        """Without the conversions, which the linker drops from firmware that does not call them."""
        with (n_folder / file).open("rb") as stream:
            loaded = [section for section in ELFFile(stream).iter_sections() if section["sh_flags"] & 2]
        return sum(section["sh_size"] for section in loaded if "_encode_" not in section.name)

    usage = re.findall(r":(\w+)[.\w]*\t(\d+)\t", (n_folder / "model.su").read_text())
    frames = {function: int(frame) for function, frame in usage}
    assert 0 <= result.cost.flash - size("model.o") <= 12  # padding between functions
    assert result.cost.ram == size("size.o")
    assert result.cost.stack == frames["model_observe"] + max(frames["model_step"], frames["p2c_screen"])


@pytest.mark.program("avr-gcc")
@pytest.mark.program("simavr")
@each_arithmetic
@pytest.mark.parametrize("form", ["straight", "loops", "tables"])
def test_the_bits_are_the_same_where_int_has_16(n_model, kind, form):
    if form == "tables":
        files = files_of(plant2c.load(SAVED_DCFS), kind.with_tables()[-1 if kind.spare_bits else 0])
    else:
        files = files_of(many_terms(200) if form == "loops" else n_model, kind)
    files["test/model_selftest_main.c"] = """
        #include <avr/io.h>
        #include <avr/sleep.h>
        #include "model_selftest.h"
        int main(void) {
            UCSR0B = 1 << TXEN0;
            for (const char *c = model_selftest() ? "FAILED\\n" : "passed\\n"; *c; c++) {
                while (!(UCSR0A & (1 << UDRE0))) {}
                UDR0 = (uint8_t)*c;
            }
            sleep_mode();
        }"""
    with drafted(files) as sources:
        image = sources[0].with_suffix(".elf")
        run(
            "avr-gcc",
            "-mmcu=atmega1284p",
            "-std=gnu99",
            "-Os",
            *STRICT,
            f"-I{image.parent}",
            *sources,
            "-o",
            image,
        )
        assert "passed" in run("sh", "-c", f"simavr -m atmega1284p -f 16000000 {image} 2>&1")


@pytest.mark.parametrize("count", [1, 255, 256, 1000])
def test_large_models_go_into_tables_and_verify(tmp_path, count):
    result = plant2c.export(many_terms(count), tmp_path, tolerance=1e-4, accept_poor_fit=True)
    source = (tmp_path / "src/model.c").read_text()
    assert source.count(";") < 200
    assert ("_weights[" in source) == (count > 1)
    assert result.manifest.differences[0].measured[0] <= 1e-4


@pytest.mark.parametrize(
    "equation", ["y[k] = 0.25", "y[k] = 0", "y[k] = u[k]", "y[k] = 0.3*u[k]**2", "y[k] = y[k-1]"]
)
@pytest.mark.program("gcc")
def test_degenerate_models(tmp_path, equation):
    u = steps(100)
    model = plant2c.Narx(equation=equation).fit(u, u + noise(100, 0.1))
    result = plant2c.export(model, tmp_path, accept_poor_fit=True)
    assert result.scores[0].integer_rmse == pytest.approx(result.scores[0].evaluation.rmse, rel=0.01)
    run("gcc", "-std=c99", *STRICT, "-Isrc", "-c", "src/model.c", "test/model_selftest.c", cwd=tmp_path)


def test_a_long_dead_time_costs_no_copying(tmp_path):
    u = steps(3000, 5)
    y = simulate(lambda y, u, k: 0.8 * y[k - 1] + 0.2 * u[k - 200], u)
    model = plant2c.Narx(equation="y[k] = 0.8*y[k-1] + 0.2*u[k-200]").fit(u, y)
    assert plant2c.export(model, tmp_path).manifest.cost.instructions < 100


@pytest.mark.program("gcc")
def test_conversions_saturate_and_counts_need_only_a_shift(tmp_path):
    u = np.round(steps(400, 5, 300, 3800))
    y = np.round(simulate(lambda y, u, k: 0.5 * y[k - 1] + 0.25 * u[k - 1], u, start=900))
    plant2c.export(plant2c.Arx(y_lags=1, u_lags=1, delay=1).fit(u, y), tmp_path, u_range=(0, 4095))
    (tmp_path / "main.c").write_text("""
        #include <math.h>
        #include <stdio.h>
        #include "src/model_units.h"
        int main(void) {
            int wrong = 0;
            for (int count = 0; count < 4096; count++)
                wrong += model_encode_u(0, count)
                    != (count - (int)MODEL_U0_OFFSET) * (1 << MODEL_U0_FRACTION_BITS);
            model_state_t s; model_signal_t u = model_encode_u(0, NAN), y;
            model_init(&s);
            printf("%d %d %d %d", wrong,
                model_encode_u(0, INFINITY), model_encode_u(0, -1e300), model_step(&s, &u, &y));
        }""")
    run(
        "gcc",
        "-fsanitize=undefined,float-cast-overflow",
        "-fno-sanitize-recover=all",
        "main.c",
        "src/model.c",
        "-o",
        "main",
        cwd=tmp_path,
    )
    assert run(tmp_path / "main") == f"0 32767 -32767 {plant2c.Status.SIGNAL_MISSING}"


@pytest.mark.parametrize("text", ["*/ x", "/* x", "*\\\n/", "??/", "/*/", "a\u202eb"])
def test_text_cannot_leave_a_comment(text):
    assert not re.search(r"\*/|/\*|\?\?|\\|[^ -~]", comment(text))
