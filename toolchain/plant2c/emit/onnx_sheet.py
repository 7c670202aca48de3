"""Writing an ONNX graph of one step: what the float and the integer model share."""

import json
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Tensor = str

_OPSET = 17
_IR_VERSION = 8  # the one that came with that opset, so that older runtimes open the file


class Sheet:
    """Every tensor has the batch as its first axis, and a graph's node is one column."""

    def __init__(self, working: type, depths: Sequence[int]) -> None:
        self._working = working
        self._depths = depths
        self._firsts = np.cumsum([0, *depths]).tolist()
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[object, onnx.TensorProto] = {}
        self.is_observing = self.op("Unsqueeze", "use_measured", self.whole([1]))
        self.zero = self.op("Where", self.is_observing, [0], [0])

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Tensor:
        """An input that is not a tensor becomes a constant of the working type."""
        names = [
            given if isinstance(given, str) else self._constant(np.asarray(given, self._working))
            for given in inputs
        ]
        name = f"{kind.lower()}{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def whole(self, values: Any) -> Tensor:
        return self._constant(np.asarray(values, np.int64))

    def indices(self, values: Any) -> Tensor:
        """For Gather, which ONNX lets take int32. TensorFlow Lite Micro takes nothing else."""
        return self._constant(np.asarray(values, np.int32))

    def _constant(self, values: np.ndarray) -> Tensor:
        key = values.dtype, values.shape, values.tobytes()
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(values, f"constant{len(self._constants)}")
        return self._constants[key].name

    def cast(self, tensor: Tensor, kind: type) -> Tensor:
        return self.op("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(kind)))

    def joined(self, columns: Sequence[Tensor], axis: int = 1) -> Tensor:
        return columns[0] if len(columns) == 1 else self.op("Concat", *columns, axis=axis)

    def sliced(self, tensor: Tensor, start: int, stop: int, axis: int = 1, step: int = 1) -> Tensor:
        return self.op("Slice", tensor, *(self.whole([value]) for value in (start, stop, axis, step)))

    def column(self, tensor: Tensor, index: int) -> Tensor:
        return self.sliced(tensor, index, index + 1)

    def picked(self, tensor: Tensor, places: Any) -> Tensor:
        return self.op("Gather", tensor, self.indices(places), axis=1)

    def shaped(self, tensor: Tensor, *shape: int) -> Tensor:
        return self.op("Reshape", tensor, self.whole([0, *shape]))

    def past(self, state: Tensor, line: int, lag: int) -> Tensor:
        return self.column(state, self._firsts[line] + lag - 1)

    def advanced(self, state: Tensor, entering: Sequence[Tensor]) -> Tensor:
        parts = []
        for newest, first, depth in zip(entering, self._firsts, self._depths, strict=False):
            parts += [newest, *([self.sliced(state, first, first + depth - 1)] if depth > 1 else [])]
        return self.joined(parts) if parts else state

    def model(
        self,
        name: str,
        y: Tensor,
        state: Tensor,
        sizes: tuple[int, int],
        signal: type,
        initial: np.ndarray,
        facts: Mapping[str, Any],
    ) -> onnx.ModelProto:
        """`sizes` are the numbers of inputs and outputs, and `initial` gives the state its type."""

        def declared(name: str, kind: Any, *shape: int) -> onnx.ValueInfoProto:
            return helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(np.dtype(kind)), ["batch", *shape]
            )

        inputs = [declared("u", signal, sizes[0]), declared("state", initial.dtype, len(initial))]
        inputs += [declared("y_measured", signal, sizes[1]), declared("use_measured", bool)]
        outputs = [declared("y", signal, sizes[1]), declared("next_state", initial.dtype, len(initial))]
        # Leave out what no output needs.
        nodes = [
            helper.make_node("Identity", [y], ["y"]),
            helper.make_node("Identity", [state], ["next_state"]),
        ]
        needed = {y, state}
        for node in reversed(self._nodes):
            if node.name in needed:
                needed.update(node.input)
                nodes.append(node)
        constants = [constant for constant in self._constants.values() if constant.name in needed]
        model = helper.make_model(
            helper.make_graph(nodes[::-1], name, inputs, outputs, constants),
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid("", _OPSET)],
            producer_name="plant2c",
            producer_version=version("plant2c"),
        )
        helper.set_model_props(
            model,
            {key: json.dumps(value) for key, value in {**facts, "initial_state": initial.tolist()}.items()},
        )
        return model
