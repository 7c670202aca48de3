"""An estimator as NAME_estimator.h and NAME_estimator.c."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from plant2c.emit.floats import step as floats
from plant2c.emit.floats.arithmetic import Constants
from plant2c.emit.floats.source import headers_for, histories_of
from plant2c.emit.scope import FileScope
from plant2c.emit.source import declarations
from plant2c.emit.state import History, advance, fields_of
from plant2c.emit.step import Body
from plant2c.emit.sums import HornerTables
from plant2c.emit.text import Statement, render, runtime_files, single_literal
from plant2c.estimation.program import Estimator
from plant2c.fixed.program import Program
from plant2c.fixed.proof import prove
from plant2c.floating.program import FloatProgram, Past
from plant2c.graph.ops import Status
from plant2c.targets.cores import Core

FLAGS = {
    Status.SENSOR_STUCK: "a measurement stands still where it should move, and is not used",
    Status.ALARM: "the plant no longer behaves like the model",
}

# What the template names itself, after NAME_estimator.
_OWN_NAMES = ("init", "band", "prediction", "start", "advance", "take", "gates", "lowest", "highest", "means")


@dataclass(frozen=True)
class _Array:
    """One of the state's delay lines."""

    history: History
    type: str
    first: str
    """What it is filled with at the start."""


def estimator_files(
    estimator: Estimator, name: str, core: Core, description: Sequence[str]
) -> dict[str, str]:
    """By path within an export."""
    ports = estimator.program.outputs[: estimator.outputs]
    if estimator.integers:
        context = _integer_context(estimator.integers, name, core)
        spelt: Any = str
        limits = [(port.low, port.high) for port in ports]
    else:
        context = _float_context(estimator.program, name)
        spelt = single_literal
        limits = [(port.limits.low, port.limits.high) for port in ports]
    context |= {
        "name": name,
        "NAME": name.upper(),
        "estimator": estimator,
        "description": description,
        "flags": FLAGS,
        "lowest": [spelt(low) for low, _ in limits],
        "highest": [spelt(high) for _, high in limits],
        "means": [spelt(port.mean) for port in (*estimator.program.inputs, *ports)],
        "has_ring": any(array.history.is_ring for array in context["lines"]),
    }
    files = {
        f"src/{name}_estimator{ending}": render(f"estimator/NAME_estimator{ending}", **context)
        for ending in (".h", ".c")
    }
    return files | runtime_files(*context["headers"], "screen")


def _integer_context(program: Program, name: str, core: Core) -> dict[str, Any]:
    file = FileScope(program, prove(program), name, core, prefix=f"{name}_estimator")
    for own in _OWN_NAMES:
        file.identifiers.claim(f"{file.prefix}_{own}")
    fields = fields_of(program)
    tables = HornerTables(file)
    step = Body(file, fields, tables, resting=False, inputs="u")
    rest = Body(file, fields, tables, resting=True, inputs="u")
    lines = [_Array(field, field.type, rest.stored(field.line.rest, field.line.bits)) for field in fields]
    return {
        "step": [*step.paragraphs, *step.ending()],
        "rest": rest.paragraphs,
        "lines": sorted(lines, key=lambda array: array.type, reverse=True),
        **declarations(file, tables, "screen"),
    }


def _float_context(program: FloatProgram, name: str) -> dict[str, Any]:
    histories = histories_of(program)
    constants = Constants(f"{name}_estimator", _OWN_NAMES, export=name)

    def past(op: Past) -> str:
        return histories[op.line].word(op.lag)

    sources = [line.source for line in program.lines]
    rests = [line.rest for line in program.lines]
    step = floats.Body(program, constants, floats.Access("step", "u", past), [*program.results, *sources])
    rest = floats.Body(program, constants, floats.Access("rest", "u", past), rests)
    stores = advance(histories, [step.texts[node] for node in sources])
    results = [Statement(f"y[{place}] = {step.texts[node]};") for place, node in enumerate(program.results)]
    return {
        "step": [*step.paragraphs, stores, results],
        "rest": rest.paragraphs,
        "lines": [
            _Array(each, "float", rest.texts[node]) for each, node in zip(histories, rests, strict=True)
        ],
        "headers": headers_for(program),
        "arrays": constants.arrays.values(),
    }
