"""Writes the C of every family and runtime file into a folder, unverified, for cppcheck."""

import sys
from pathlib import Path

import msgspec
from plant2c.control.program import Loop
from plant2c.emit.controller_source import controller_files
from plant2c.emit.folder import ExportFolder
from plant2c.emit.learner_source import learner_files
from plant2c.emit.project import link_files
from plant2c.emit.selftest import selftest_files
from plant2c.emit.slopes_source import slopes_files
from plant2c.emit.source import source_files
from plant2c.files import write_files
from plant2c.fixed.program import Program
from plant2c.targets.cores import CORES

for saved in sorted((Path(__file__).parents[1] / "tests/saved").iterdir()):
    manifest, parts, fitted = ExportFolder(saved).parts()
    program = parts[0].subject
    files = (
        source_files(program, "model", CORES["cortex-m0"])
        if isinstance(program, Program)
        else learner_files(program, "model")
    )
    if isinstance(loop := parts[-1].subject, Loop):
        files |= controller_files(loop, "model") | slopes_files(program, fitted.graph(), "model")
    files |= link_files(parts, manifest.fingerprint)
    files |= selftest_files(parts[-1].subject, "model", fitted.record(), True)
    files["src/headers.c"] = '#include "model_link.h"\n#include "model_units.h"\n'
    write_files({Path(sys.argv[1], saved.name, file): text.encode() for file, text in files.items()})
    if isinstance(loop, Loop):
        files |= controller_files(
            Loop(program, msgspec.structs.replace(loop.controller, is_float=True)), "model"
        )
        write_files({Path(sys.argv[1], "float", file): text.encode() for file, text in files.items()})
