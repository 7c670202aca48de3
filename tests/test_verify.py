import json
import re

import plant2c
import pytest
from plant2c import InputError


def edit(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text(), count=1)
    assert count
    path.write_text(text)


def test_an_export_matches_on_every_core_and_on_a_log(cli, n_folder, n_log):
    plain = json.loads(cli("verify", n_folder, "--json").stdout)
    result = json.loads(cli("verify", n_folder, "--target", "all", "--log", n_log, "--json").stdout)
    assert [target["target"] for target in plain["targets"]] == ["host", "cortex-m0"]
    assert [target["matched"] for target in result["targets"]] == [
        plain["targets"][0]["matched"] + 2 * 4000
    ] * 6
    assert result["passed"] and result["edited"] == []


def test_an_edited_constant_is_found_with_its_sample_channel_and_values(cli, n_folder):
    edit(n_folder / "src/model.c", r"p2c_scale\((-?\d+)", lambda match: f"p2c_scale({int(match[1]) + 1}")
    output = cli("verify", n_folder, status=1).output
    found = re.findall(
        r"first mismatch at sample (\d+) .*channel 0 \('y'\): the C gives (-?\d+) and the reference (-?\d+)",
        output,
    )
    assert len(found) == 2 and found[0] == found[1] and found[0][1] != found[0][2]
    assert "Edited since the export: src/model.c" in output


@pytest.mark.parametrize(
    ("file", "pattern", "replacement", "fault"),
    [
        ("model.c", r"u_k > (\d+)", lambda match: f"u_k > {int(match[1]) + 1}", "in the status"),
        ("model.c", r"mean_outputs\[1\] = \{", "mean_outputs[1] = {1 + ", "first mismatch"),
        ("model.c", r"i < 4u", "i < 3u", "first mismatch"),
        ("model.c", r"    return status;", "    y[3] = 0;\n    return status;", "wrote outside"),
        ("model.c", r"    return status;", "    return *(volatile model_status_t *)8;", "the C failed"),
        ("model.c", r"    return status;", "    return nonsense;", "could not build"),
        ("model.h", r"U0_SCALE \S+", "U0_SCALE 0.5", "MODEL_U0_SCALE is 0.5"),
        ("model_units.h", r"counts \+ 0.5", "counts", "model_encode_u"),
    ],
)
def test_other_edits_are_found(n_folder, file, pattern, replacement, fault):
    edit(n_folder / "src" / file, pattern, replacement)
    result = plant2c.verify(n_folder)
    assert not result and fault in result.targets[0].fault


def test_the_program_is_proved_again(cli, n_folder):
    edit(n_folder / "program.json", r'"bits": 32,\n\s*"low"', '"bits": 16, "low"')
    assert "overflow proof failed" in cli("verify", n_folder, status=1).output


@pytest.mark.program("gcc")
@pytest.mark.program("arm-none-eabi-gcc")
@pytest.mark.parametrize("bits", [16, 32])
def test_the_users_compilers_take_the_cores_that_they_build_for(n_model, tmp_path, bits):
    plant2c.export(n_model, tmp_path, bits=bits)
    result = plant2c.verify(tmp_path, targets="all", cc=["gcc", "arm-none-eabi-gcc -Os"])
    assert result.passed
    assert [target.compiler.split()[0] for target in result.targets] == [
        "gcc",
        *["arm-none-eabi-gcc"] * 4,
        "zig",
    ]


@pytest.mark.parametrize(
    ("spoil", "options", "cause"),
    [
        ("manifest.json", {}, "not an export folder"),
        ("src/model.c", {}, "is missing"),
        ("program.json", {}, "cannot read"),
        ("README.md", {"cc": "no-such-compiler"}, "was not found"),
    ],
)
def test_what_cannot_be_verified_is_refused(n_folder, spoil, options, cause):
    (n_folder / spoil).unlink()
    with pytest.raises(InputError, match=cause):
        plant2c.verify(n_folder, **options)
