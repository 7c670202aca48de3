"""What an export's headers must say. Firmware that reads a wrong scale is as wrong as a wrong step."""

from collections.abc import Sequence

from plant2c.control.program import Controller, Loop
from plant2c.emit.controller_source import FLAGS
from plant2c.emit.parts import Subject
from plant2c.fixed.program import Port
from plant2c.learning.program import FloatPort


def interface_facts(program: Subject, name: str) -> dict[str, float]:
    """C expressions, and their values."""
    upper = name.upper()
    if isinstance(program, Loop):
        return interface_facts(program.plant, name) | _controller_facts(program.controller, upper)
    facts: dict[str, float] = {
        f"{upper}_N_INPUTS": len(program.inputs),
        f"{upper}_N_OUTPUTS": len(program.outputs),
        f"{upper}_MEMORY": program.memory,
        f"sizeof({name}_signal_t)": program.signal_bits // 8,
    }
    if program.sample_time:
        facts[f"{upper}_SAMPLE_TIME"] = program.sample_time
    sides: dict[str, Sequence[Port | FloatPort]] = {"u": program.inputs, "y": program.outputs}
    for letter, ports in sides.items():
        for channel, port in enumerate(ports):
            prefix = f"{upper}_{letter.upper()}{channel}"
            if isinstance(port, FloatPort):
                facts[f"{prefix}_MIN"], facts[f"{prefix}_MAX"] = port.limits.low, port.limits.high
                facts[f"{name}_decode_{letter}({channel}u, {name}_encode_{letter}({channel}u, 1.5))"] = 1.5
                continue
            encoding = port.encoding
            facts[f"{prefix}_OFFSET"], facts[f"{prefix}_SCALE"] = encoding.offset, encoding.scale
            facts[f"{prefix}_FRACTION_BITS"] = -encoding.exponent
            facts[f"{prefix}_MIN"], facts[f"{prefix}_MAX"] = port.low, port.high
            facts[f"{name}_decode_{letter}({channel}u, {port.high})"] = float(encoding.decode(port.high))
            for counts in (port.low, -1.75, -1.5, -0.25, 0.5, 2.25, port.high, -(2.0**40), 2.0**40):
                value = encoding.offset + counts * encoding.scale
                facts[f"{name}_encode_{letter}({channel}u, {value!r})"] = int(encoding.encode(value))
    return facts


def _controller_facts(controller: Controller, upper: str) -> dict[str, float]:
    facts: dict[str, float] = {f"{upper}_{flag.name}": flag.value for flag in FLAGS}
    facts[f"{upper}_MPC_HORIZON"] = controller.horizon
    for each in controller.inputs:
        prefix = f"{upper}_MPC_U{each.channel}"
        facts[f"{prefix}_MIN"], facts[f"{prefix}_MAX"] = each.low, each.high
        if each.is_paced:
            facts[f"{prefix}_RATE"] = each.rate
    return facts
