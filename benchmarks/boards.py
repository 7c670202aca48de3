"""Workload N on the AVR, and over the link to emulated boards.

Each function yields a header and then rows.
"""

import sys
import tempfile
import time
from pathlib import Path

import plant2c
from code_cost import workload_n_model

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from qemu_boards import CORES, qemu


def avr(_data):
    yield "Arithmetic", "Compiler", "Mean cycles", "Most seen", "Flash", "RAM with stack"
    with tempfile.TemporaryDirectory() as folder:
        manifest = plant2c.export(workload_n_model(), folder, target="atmega328p").manifest
    cost = manifest.cost
    yield (
        manifest.arithmetic,
        cost.compiler,
        cost.instructions,
        cost.most_instructions,
        cost.flash,
        cost.ram + cost.stack,
    )


def link(_data):
    yield "Board under QEMU", "Line", "Samples a second, for all of `verify --port`"
    with tempfile.TemporaryDirectory() as folder:
        plant2c.export(workload_n_model(), folder)
        for board in CORES:
            for line in ("pty", "loopback"):
                with qemu(board, folder, over_tcp=line == "loopback") as (port, _):
                    started = time.perf_counter()
                    (result,) = plant2c.verify(folder, port=port).targets
                    assert result.fault is None, result.fault
                    yield board, line, f"{result.matched / (time.perf_counter() - started):.0f}"
