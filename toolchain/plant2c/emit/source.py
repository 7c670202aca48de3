"""An integer graph as the files of src/."""

from collections.abc import Sequence
from typing import Any

from plant2c.emit.counts import CountEncoder
from plant2c.emit.scope import FileScope
from plant2c.emit.state import fields_of, public_states
from plant2c.emit.step import Body, only_stores_measurements
from plant2c.emit.sums import HornerTables
from plant2c.emit.text import check_name, render, runtime_files
from plant2c.fixed.program import Network, Program
from plant2c.fixed.proof import prove
from plant2c.fixed.screening import gates_of
from plant2c.graph.ops import Status
from plant2c.targets.cores import Core

MEANINGS = {
    Status.INPUT_OUTSIDE_TRAINING: "an input is outside the training data",
    Status.OUTPUT_OUTSIDE_TRAINING: "likewise an output, predicted or measured",
    Status.INPUT_CLAMPED: "an input was beyond its range, and the limit was used",
    Status.OUTPUT_SATURATED: "an output stopped at the end of its range",
    Status.MEASUREMENT_CLAMPED: "a measurement was beyond its range, and the limit was used",
    Status.STATE_SATURATED: "an inner state or value stopped at the end of its range",
    Status.SIGNAL_MISSING: "a signal was missing or unbelievable, and was not used",
}


def model_context(program: Any, name: str, description: Sequence[str]) -> dict[str, Any]:
    """What the templates of every kind of model need: integer, float32 or learning."""
    return {
        "name": name,
        "NAME": name.upper(),
        "program": program,
        "sides": (("u", program.inputs), ("y", program.outputs)),
        "description": description,
    }


def source_files(program: Program, name: str, core: Core, description: Sequence[str] = ()) -> dict[str, str]:
    """By path within an export. The C's types come from the proof, so no C is written without one."""
    check_name(name)
    fields = fields_of(program)
    file = FileScope(program, prove(program), name, core)
    tables = HornerTables(file)
    context = model_context(program, name, description) | {
        "flags": MEANINGS,
        "gates": gates_of(program),
        "count_encoder": CountEncoder.of,
        "fields": fields,
        "states": public_states(
            fields, [(line.public_name, line.offset, 2.0**line.exponent) for line in program.lines]
        ),
        "has_ring": any(field.is_ring for field in fields),
        "step": Body(
            file, fields, tables, resting=False, observes_afterwards=only_stores_measurements(program)
        ),
        "rest": Body(file, fields, tables, resting=True),
    }
    declared = declarations(file, tables, "screen")
    files = {
        f"src/{name}{ending}": render(f"src/NAME{ending}", **declared, **context)
        for ending in (".h", ".c", "_units.h")
    }
    return files | runtime_files(*declared["headers"])


def declarations(file: FileScope, tables: HornerTables, *headers: str) -> dict[str, Any]:
    """For templates/declarations.jinja, once the file's functions are written. It includes `headers` too."""
    networks = [op for op in file.program.nodes if isinstance(op, Network)]
    complex_taps = [layer.taps // 2 for op in networks for layer in op.layers if layer.is_complex]
    return {
        "headers": ["fixed", *headers, *sorted(file.headers)],
        "constants": file.constants.values(),
        "tables": tables.by_reader,
        "network_bits": networks[0].bits if networks else 0,
        "complex_taps": max(complex_taps, default=0),
    }
