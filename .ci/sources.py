"""Writes the C of every family and runtime file into a folder, unverified, for cppcheck."""

import sys
from pathlib import Path

import msgspec
from plant2c.control.program import Loop
from plant2c.files import write_files
from plant2c.parts.controller import PredictiveController
from plant2c.parts.folder import ExportFolder
from plant2c.parts.link import link_files
from plant2c.parts.selftest import selftest_files
from plant2c.targets.cores import CORES

CORE = CORES["cortex-m0"]


def write(folder, files):
    write_files({Path(sys.argv[1], folder, file): text.encode() for file, text in files.items()})


for saved in sorted((Path(__file__).parents[1] / "tests/saved").iterdir()):
    export = ExportFolder(saved).open()
    files = link_files(export.parts, export.manifest.fingerprint)
    for part in export.parts:
        files |= part.sources(CORE)
    files |= selftest_files(export.parts, export.fitted.record(), synthetic=True)
    files["src/headers.c"] = '#include "model_link.h"\n#include "model_units.h"\n'
    if PredictiveController.KIND in export.manifest.parts:
        files |= export.model.jacobian_sources(export.fitted)
        loop = export.parts[1].program
        in_floats = Loop(loop.plant, msgspec.structs.replace(loop.controller, is_float=True))
        write("float", files | PredictiveController("model", in_floats).sources(CORE))
    write(saved.name, files)
