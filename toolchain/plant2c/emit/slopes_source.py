"""Jacobians and rollouts as files of src/."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from plant2c.emit.floats import step as floats
from plant2c.emit.floats.arithmetic import Constants
from plant2c.emit.floats.source import headers_for, histories_of
from plant2c.emit.scope import FileScope
from plant2c.emit.source import declarations
from plant2c.emit.state import History, fields_of
from plant2c.emit.step import Body
from plant2c.emit.sums import HornerTables
from plant2c.emit.text import Statement, render, runtime_files, single_literal
from plant2c.fixed.program import Program
from plant2c.fixed.proof import prove
from plant2c.floating.program import FloatProgram, Past
from plant2c.jacobians.lower import dropped_bits, state_encodings
from plant2c.jacobians.program import FloatJacobian, IntegerJacobian, Jacobians
from plant2c.targets.cores import Core

# A pass over the horizon carries several columns of a rollout's slopes, which then share each sample's
# Jacobian. Their tangents lie on the stack, so they are limited to about this many numbers.
_TANGENT_NUMBERS = 64
_MOST_COLUMNS_IN_A_PASS = 8

# What the templates name themselves, after a file's prefix.
_OWN_NAMES = (
    "entries",
    "jacobian",
    "differentiate",
    "inputs_or_means",
    "values_at",
    "state_vector",
    "state",
    "step",
    "jacobians",
    "rollout",
)


@dataclass(frozen=True)
class _Stretch:
    """A delay line as a part of the state vector."""

    first: int
    history: History
    word: str
    """Sample i as an int32_t, if the model is in integers."""
    value: str
    """Sample i in its own unit."""


def slopes_files(
    jacobians: Jacobians, model: Program | FloatProgram, name: str, core: Core
) -> dict[str, str]:
    """By path within an export."""
    step = jacobians.floats.step
    states = jacobians.floats.states
    inputs = len(step.inputs)
    context = {
        "name": name,
        "NAME": name.upper(),
        "states": states,
        "inputs": inputs,
        "outputs": len(step.outputs),
        "stretches": _stretches(model, len(step.lines)),
        "columns_in_a_pass": min(max(_TANGENT_NUMBERS // (states + inputs), 1), _MOST_COLUMNS_IN_A_PASS),
    }
    files = _float_files(jacobians.floats, name, context)
    encodings = None
    if jacobians.integers and isinstance(model, Program):
        files |= _integer_files(jacobians.integers, name, core, context)
        encodings = state_encodings(model)
    files[f"src/{name}_slopes.h"] = render("slopes/NAME_slopes.h", encodings=encodings, **context)
    return files


def _stretches(model: Program | FloatProgram, count: int) -> list[_Stretch]:
    """The first lines are the real graph's."""
    firsts = list(accumulate((line.depth for line in model.lines), initial=0))
    stretches = []
    if isinstance(model, FloatProgram):
        for first, history, line in zip(firsts[:count], histories_of(model), model.lines, strict=False):
            value = _in_own_unit(history.indexed("i"), line.centre, line.scale)
            stretches.append(_Stretch(first, history, "", value))
        return stretches
    for first, field in zip(firsts, fields_of(model), strict=False):
        dropped = dropped_bits(field.line)
        word = f"(int32_t)({field.indexed('i')} >> {dropped})" if dropped else field.indexed("i")
        if field.line.bits > 32 and not dropped:
            word = f"(int32_t){word}"
        value = _in_own_unit(f"(float){word}", field.line.offset, 2.0 ** (field.line.exponent + dropped))
        stretches.append(_Stretch(first, field, word, value))
    return stretches


def _in_own_unit(kept: str, centre: float, scale: float) -> str:
    scaled = kept if scale == 1 else f"p2c_multiply({kept}, {single_literal(scale)})"
    return f"{single_literal(centre)} + {scaled}" if centre else scaled


def _integer_files(
    jacobian: IntegerJacobian, name: str, core: Core, context: dict[str, Any]
) -> dict[str, str]:
    program = jacobian.program
    prefix = f"{name}_slopes"
    file = FileScope(program, prove(program), prefix, core)
    for own in _OWN_NAMES:
        file.identifiers.claim(f"{prefix}_{own}")
    tables = HornerTables(file)
    body = Body(file, [], tables, resting=False, inputs="u")
    stores = [
        Statement(f"y[{place}] = {body.stored(node, 32)};") for place, node in enumerate(program.results)
    ]
    declared = declarations(file, tables, "chain")
    source = render(
        "slopes/NAME_slopes.c",
        prefix=prefix,
        entries=jacobian.entries,
        value_count=len(program.results),
        body=[*body.paragraphs, stores],
        **declared,
        **context,
    )
    return {f"src/{name}_slopes.c": source} | runtime_files(*declared["headers"])


def _float_files(jacobian: FloatJacobian, name: str, context: dict[str, Any]) -> dict[str, str]:
    program = jacobian.step
    firsts = list(accumulate((line.depth for line in program.lines), initial=0))
    prefix = f"{name}_float"
    constants = Constants(prefix, _OWN_NAMES)

    def past(op: Past) -> str:
        line = program.lines[op.line]
        value = f"x[{firsts[op.line] + op.lag - 1}]"
        if line.centre:
            value += f" {'-' if line.centre > 0 else '+'} {single_literal(abs(line.centre))}"
        return value if line.scale == 1 else f"p2c_multiply({value}, {single_literal(1 / line.scale)})"

    def body(wanted: Sequence[int]) -> floats.Body:
        return floats.Body(program, constants, floats.Access("free run", "given", past), wanted)

    slopes = body(program.extras)
    values = [
        Statement(f"values[{place}] = {slopes.texts[node]};") for place, node in enumerate(program.extras)
    ]
    step = body([*program.results, *(line.source for line in program.lines)])
    stores = []
    for first, line in zip(firsts, program.lines, strict=False):
        # From the oldest, so that next_x may be x itself.
        stores += [f"next_x[{older}] = x[{older - 1}];" for older in range(first + line.depth - 1, first, -1)]
        stores.append(f"next_x[{first}] = {_in_own_unit(step.texts[line.source], line.centre, line.scale)};")
    stores += [f"y[{channel}] = {step.texts[node]};" for channel, node in enumerate(program.results)]

    headers = [*headers_for(program), "chain"]
    source = render(
        "slopes/NAME_float.c",
        prefix=prefix,
        entries=jacobian.entries,
        value_count=len(program.extras),
        means=[port.mean for port in program.inputs],
        body=[*slopes.paragraphs, values],
        step=[*step.paragraphs, list(map(Statement, stores))],
        arrays=constants.arrays.values(),
        headers=headers,
        **context,
    )
    return {f"src/{name}_float.c": source} | runtime_files(*headers)
