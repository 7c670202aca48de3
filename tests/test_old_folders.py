"""Folders of earlier releases: what `verify` finds in them, with no old reference kept."""

import json
import shutil
from pathlib import Path

import numpy as np
import plant2c
import pytest
from plant2c import InputError
from plant2c.parts.folder import digest

SAVED = Path(__file__).with_name("saved")


@pytest.fixture
def complete(tmp_path):
    """It has a controller, ONNX files, Jacobians and test/."""
    return shutil.copytree(SAVED / "version_1_complete", tmp_path / "out")


def test_every_part_and_file_of_an_old_folder_is_checked(complete):
    result = plant2c.verify(complete, targets=["host", "rv32imc"])
    assert result.faults == []
    assert [(target.target, target.part) for target in result.targets if target.matched] == [
        ("host", "model"),
        ("rv32imc", "model"),
        ("host", "controller"),
        ("rv32imc", "controller"),
        ("float ONNX", "model"),
        ("integer ONNX", "model"),
    ]
    assert "self-test on the stored vectors" in [check.name for check in result.checks]
    plant2c.check_export(complete / "model.json", complete, rate=0.1, data=False)


@pytest.mark.parametrize("saved", sorted(SAVED.glob("version_1*")), ids=lambda path: path.name)
def test_an_edit_to_any_old_source_fails(tmp_path, saved):
    folder = shutil.copytree(saved, tmp_path / "out")
    for source in sorted((folder / "src").iterdir()):
        original = source.read_bytes()
        source.write_bytes(original + b"#define EDITED 1\n")
        (fault,) = plant2c.verify(folder).faults
        assert f"src/{source.name} has been edited" in fault
        source.write_bytes(original)


def test_the_stored_answers_find_an_edit_that_the_manifest_hides(complete):
    source = complete / "src/model.c"
    source.write_text(source.read_text().replace("-879072431", "-770000000"))
    manifest = json.loads((complete / "manifest.json").read_text())
    assert manifest["files"]["src/model.c"] != digest(source.read_bytes())
    manifest["files"]["src/model.c"] = digest(source.read_bytes())
    (complete / "manifest.json").write_text(json.dumps(manifest))
    result = plant2c.verify(complete, targets="host")
    assert not result and [check.passed for check in result.checks] == [False, False]


def test_old_c_is_never_given_a_nan_that_it_would_take_for_a_value():
    with plant2c.HostBuild(SAVED / "version_1") as c:
        assert np.isfinite(c.observe(0.1, 0.1)[0]).all()
        with pytest.raises(InputError, match="export it again"):
            c.observe(0.1, np.nan)


def test_an_old_models_notes_lose_their_paths(tmp_path):
    document = json.loads((SAVED / "version_1/model.json").read_text())
    document["notes"] = ["/home/J Smith/logs/run.csv has its newest row first, and is read backwards."]
    (tmp_path / "model.json").write_text(json.dumps(document))
    assert plant2c.load(tmp_path / "model.json").fitted_.notes[0].startswith("run.csv has")
