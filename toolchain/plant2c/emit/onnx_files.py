"""An export's two ONNX files."""

import msgspec

from plant2c.emit.vectors import Ports
from plant2c.fixed.program import Program
from plant2c.floating.program import FloatProgram
from plant2c.graph.ops import Graph
from plant2c.models.fitted import Fitted


def onnx_names(name: str) -> tuple[str, str]:
    return f"{name}.onnx", f"{name}_int.onnx"


def exported_graph(fitted: Fitted, program: Ports) -> Graph:
    """The float model, within the export's ranges."""
    inputs, outputs = (
        [
            msgspec.structs.replace(signal, limits=port.limits)
            for signal, port in zip(signals, ports, strict=True)
        ]
        for signals, ports in ((fitted.inputs, program.inputs), (fitted.outputs, program.outputs))
    )
    return fitted.form.graph(inputs, outputs)


def float_onnx(fitted: Fitted, program: Program | FloatProgram, name: str) -> bytes:
    from plant2c.emit.onnx_float import float_model

    return float_model(exported_graph(fitted, program), name, _facts(program)).SerializeToString()


def onnx_models(fitted: Fitted, program: Program, name: str) -> tuple[bytes, bytes]:
    """The float model and the integer one."""
    from plant2c.emit.onnx_integer import integer_model

    return float_onnx(fitted, program, name), integer_model(
        program, name, _facts(program)
    ).SerializeToString()


def _facts(program: Program | FloatProgram) -> dict[str, object]:
    """For the files' metadata."""
    facts: dict[str, object] = {"sample_time": program.sample_time}
    for side, ports in (("input", program.inputs), ("output", program.outputs)):
        facts[f"{side}_names"] = [port.name for port in ports]
        facts[f"{side}_units"] = [port.unit for port in ports]
        facts[f"{side}_offsets"] = [port.encoding.offset for port in ports]
        facts[f"{side}_scales"] = [port.encoding.scale for port in ports]
    return facts
