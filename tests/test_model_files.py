"""Saved files open, now and in every later release."""

import json
import shutil
from pathlib import Path
from typing import ClassVar

import numpy as np
import plant2c
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from plant2c import InputError
from plant2c.files import Document
from plants import steps

pytestmark = pytest.mark.usefixtures("_quick_exports")

SAVED = sorted(Path(__file__).with_name("saved").iterdir())


@pytest.mark.parametrize("saved", SAVED, ids=lambda path: path.name)
def test_folders_saved_in_each_format_version_still_work(tmp_path, saved):
    """They are never regenerated."""
    folder = shutil.copytree(saved, tmp_path / "out")
    assert plant2c.verify(folder, targets="host")
    model, (u, y) = plant2c.load(folder / "model.json"), np.loadtxt(folder / "prediction.txt", unpack=True)
    np.testing.assert_allclose(model.predict(u)[:, 0], y, atol=1e-9)
    if learns := (folder / "state.bin").exists():
        plant2c.Learner(folder).restore((folder / "state.bin").read_bytes())
    if (folder / "controller.json").exists():
        again = plant2c.mpc(model, folder, u_min=-0.5, u_max=0.5, target="host")
    else:
        again = plant2c.export(model, folder, learn=learns, target="host")
    assert [note for note in again.notes if "The range of" in note] == []


def test_a_model_reads_back_whole(n_model, tmp_path):
    n_model.save(tmp_path / "model.json")
    loaded = plant2c.load(tmp_path / "model.json")
    assert (loaded.fitted_, loaded.get_params()) == (n_model.fitted_, n_model.get_params())


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "model.json").write_text('{"format": "plant2c model", "version": 99}')
    with pytest.raises(InputError, match="upgrade plant2c"):
        plant2c.load(tmp_path / "model.json")


def test_a_document_passes_through_each_migration_in_turn(tmp_path):
    class Note(Document, frozen=True):
        FORMAT: ClassVar = "note"
        VERSION: ClassVar = 3
        MIGRATIONS: ClassVar = {
            1: lambda fields: fields.update(metres=fields["millimetres"] / 1000),
            2: lambda fields: fields.update(lengths=[fields["metres"]]),
        }
        lengths: list[float]

    def read(**fields):
        (tmp_path / "note.json").write_text(json.dumps({"format": "note"} | fields))
        return Note.read(tmp_path / "note.json").lengths

    assert read(version=1, millimetres=250) == read(version=2, metres=0.25) == [0.25]
    for damaged in ({"version": 1}, {"version": 1, "millimetres": "x"}, {"version": 0}):
        with pytest.raises(InputError, match="not a valid note file"):
            read(**damaged)


@settings(max_examples=250)
@given(st.data())
def test_a_damaged_model_file_is_refused_or_runs(tmp_path_factory, data):
    document = json.loads((data.draw(st.sampled_from(SAVED)) / "model.json").read_text())
    holder, key = document, data.draw(st.sampled_from(sorted(document)))
    while isinstance(holder[key], dict | list) and holder[key] and data.draw(st.integers(0, 5)):
        holder = holder[key]
        key = data.draw(
            st.sampled_from(sorted(holder)) if isinstance(holder, dict) else st.integers(0, len(holder) - 1)
        )
    holder[key] = data.draw(st.sampled_from([None, -1, 0, 3, 10**6, 1e300, "x", [], {}]))
    path = tmp_path_factory.mktemp("damaged") / "model.json"
    path.write_text(json.dumps(document))
    try:
        assert plant2c.load(path).predict(steps(20)).shape == (20, 1)
    except InputError as error:
        assert len(str(error)) < 400
