"""Operators that leave no arithmetic in the step: those on constants, and those that only move numbers.

ONNX's reference implementation evaluates them, so each version of each means what the standard says. One
that moves numbers is run on their positions, which shows where each goes.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator

from plant2c.graph.expressions import Value
from plant2c.interop.networks.call import Call
from plant2c.interop.networks.sheet import MAX_ELEMENTS, Tensor, TooLargeError

MOVERS = frozenset(
    """ArrayFeatureExtractor Concat DepthToSpace Expand Flatten Gather GatherElements GatherND Identity Pad
    Reshape Slice SpaceToDepth Split Squeeze Tile Transpose Unsqueeze""".split()  # noqa: SIM905
)
MEASURES = frozenset(("Shape", "Size"))
OF_CONSTANTS = frozenset(
    "And Ceil Constant ConstantOfShape Equal Floor Mod Not Or Range ReduceProd".split()  # noqa: SIM905
)
"""Exporters compute shapes with these. They are read only where every input is a constant."""

_PAD_VALUE = 2  # its place among the inputs
_LONGEST_SHAPE = 64  # a longer tensor is data, which shape inference does not read


def evaluated(call: Call, arrays: Sequence[NDArray[Any] | None]) -> list[Tensor]:
    """The node's outputs for these inputs."""
    node = onnx.NodeProto()
    node.CopyFrom(call.node)
    # One tensor may be two of the inputs, and here they can differ.
    node.input[:] = ["" if array is None else f"input {place}" for place, array in enumerate(arrays)]
    feeds = {name: array for name, array in zip(node.input, arrays, strict=True) if array is not None}
    _require_small_outputs(node, feeds, call.opsets)
    with np.errstate(all="ignore"):
        return [np.asarray(each) for each in ReferenceEvaluator(node, opsets=call.opsets).run(None, feeds)]


def _require_small_outputs(node: onnx.NodeProto, feeds: dict[str, Any], opsets: dict[str, int]) -> None:
    """Before they are made: a few bytes of a file can ask for any amount of memory."""
    schema = onnx.defs.get_schema(node.op_type, opsets[node.domain], node.domain)
    types = {
        name: onnx.helper.make_tensor_type_proto(
            onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
        )
        for name, array in feeds.items()
    }
    data = {
        name: onnx.numpy_helper.from_array(array, name)
        for name, array in feeds.items()
        if array.size <= _LONGEST_SHAPE
    }
    for output in onnx.shape_inference.infer_node_outputs(schema, node, types, data).values():
        if math.prod(max(dim.dim_value, 1) for dim in output.tensor_type.shape.dim) > MAX_ELEMENTS:
            raise TooLargeError


def measured(call: Call) -> list[Tensor]:
    return evaluated(call, [np.zeros(call.value().shape, np.float32)])


def data_places(node: onnx.NodeProto) -> range:
    """Which of a mover's inputs it moves."""
    return range(len(node.input) if node.op_type == "Concat" else 1)


def moved(call: Call) -> list[Tensor]:
    filling = 0.0
    operands = list(call.operands)
    if call.node.op_type == "Pad":
        if call.attribute("value"):
            raise ValueError("it pads with a value other than 0: export it with a later opset")
        if call.has(_PAD_VALUE):
            filling = float(call.constant(_PAD_VALUE).item())
            operands[_PAD_VALUE] = None

    nodes = [call.sheet.step.constant(filling)]  # at position 0, which is what padding writes
    arrays: list[NDArray[Any] | None] = []
    for place, operand in enumerate(operands):
        if place in data_places(call.node):
            value = call.value(place)
            arrays.append(len(nodes) + np.arange(len(value.nodes), dtype=float).reshape(value.shape))
            nodes += value.nodes
        elif isinstance(operand, Value):
            raise ValueError(f"its input {place + 1} must not depend on the signals")
        else:
            arrays.append(operand)
    at_position = np.array(nodes)
    return [call.sheet.of_nodes(at_position[np.asarray(each, np.intp)]) for each in evaluated(call, arrays)]
