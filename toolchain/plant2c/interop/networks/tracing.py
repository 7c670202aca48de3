"""Computing a file's nodes in turn, on a sheet."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import onnx

from plant2c.errors import InputError
from plant2c.graph.expressions import Value
from plant2c.interop.networks import convolutions, loops, plumbing, recurrent
from plant2c.interop.networks.call import Call
from plant2c.interop.networks.convolutions import CONVOLUTIONS
from plant2c.interop.networks.file import all_nodes, first_line
from plant2c.interop.networks.operators import OPERATORS, SILENT
from plant2c.interop.networks.recurrent import RECURRENT
from plant2c.interop.networks.sheet import MAX_ELEMENTS, Sheet, Tensor, TooLargeError

SUPPORTED = frozenset(
    (*OPERATORS, *CONVOLUTIONS, *RECURRENT, *plumbing.MOVERS, *plumbing.MEASURES, "Loop", "If")
)

_DOMAINS = ("", "ai.onnx.ml")
_OLDEST_OPSET = 7  # before it, broadcasting had other rules
_MOST_NAMED = 8
_MOST_CALLS = 50_000  # with those in every turn of a loop
_MOST_ELEMENTS_IN_ALL = 16 * MAX_ELEMENTS


def require_supported(model: onnx.ModelProto) -> None:
    known = SUPPORTED | plumbing.OF_CONSTANTS
    names = [
        f"{node.domain}.{node.op_type}" if node.domain not in _DOMAINS else str(node.op_type)
        for node in all_nodes(model.graph)
        if node.domain not in _DOMAINS or node.op_type not in known
    ]
    if unsupported := [repr(name[:60]) for name in dict.fromkeys(names)]:
        listed = ", ".join(unsupported[:_MOST_NAMED]) + (
            " and more" if len(unsupported) > _MOST_NAMED else ""
        )
        noun = "operator" if len(unsupported) == 1 else "operators"
        raise InputError(
            f"plant2c does not support the {noun} {listed}. "
            "It imports dense, 1-D convolution, GRU and LSTM networks"
        )
    if any(each.domain == "" and each.version < _OLDEST_OPSET for each in model.opset_import):
        raise InputError(f"its opset is older than {_OLDEST_OPSET}: export it again")


@contextmanager
def _blaming(what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # a malformed node can make numpy or ONNX's evaluator raise anything
        raise InputError(f"its {what} cannot be imported: {first_line(error)}") from error


class Tracer:
    def __init__(self, model: onnx.ModelProto, sheet: Sheet, inputs: Mapping[str, Tensor]) -> None:
        self.layers: list[str] = []
        """The operators that computed something from the signals."""
        self._graph = model.graph
        self._sheet = sheet
        self._opsets = {each.domain: each.version for each in model.opset_import}
        self._elements = 0
        self._calls_made = 0
        self._tensors = ChainMap(dict(inputs))
        """An inner graph has names of its own, and sees those of the graphs round it."""

    def first_sequence(self) -> Value | None:
        """The input of the first layer that runs along time, by batch, time and channel."""
        for call in self._calls(self._graph):
            with _blaming(_title(call.node)):
                if call.node.op_type in RECURRENT:
                    return recurrent.sequence_of(call)
                if call.node.op_type in CONVOLUTIONS:
                    return convolutions.sequence_of(call)
            self._compute(call, streams=False)
        return None

    def outputs(self, streams: bool) -> dict[str, Value]:
        """With `streams`, recurrent layers keep a state and take one step."""
        for call in self._calls(self._graph):
            self._compute(call, streams)
        with _blaming("outputs"):
            return {each.name: self._sheet.value(self._tensors[each.name]) for each in self._graph.output}

    def _run_inner(self, graph: onnx.GraphProto, inputs: Sequence[Tensor]) -> list[Tensor]:
        self._tensors = self._tensors.new_child(
            dict(zip((each.name for each in graph.input), inputs, strict=True))
        )
        self._count_call()
        for call in self._calls(graph):
            self._compute(call, streams=False)
        outputs = [self._tensors[each.name] for each in graph.output]
        self._tensors = self._tensors.parents
        return outputs

    def _count_call(self) -> None:
        self._calls_made += 1
        if self._calls_made > _MOST_CALLS:
            raise TooLargeError

    def _calls(self, graph: onnx.GraphProto) -> Iterator[Call]:
        for tensor in graph.initializer:
            with _blaming(f"weights {tensor.name[:60]!r}"):
                self._tensors[tensor.name] = onnx.numpy_helper.to_array(tensor)
        for node in graph.node:
            self._count_call()
            with _blaming(_title(node)):
                operands = [self._tensors[name] if name else None for name in node.input]
            yield Call(self._sheet, node, operands, self._opsets)

    def _compute(self, call: Call, streams: bool) -> None:
        with _blaming(_title(call.node)):
            results = self._results(call, streams)
        self._tensors.update(zip(call.node.output, results, strict=False))  # some outputs are optional
        self._sheet.require_room()
        self._elements += sum(np.prod(result.shape, dtype=int) for result in results)
        if self._elements > _MOST_ELEMENTS_IN_ALL:
            raise TooLargeError

    def _results(self, call: Call, streams: bool) -> list[Tensor]:
        name = call.node.op_type
        if name == "Loop":
            return loops.loop(call, self._run_inner, streams)
        if name == "If":
            return loops.branch(call, self._run_inner)
        if name not in RECURRENT and not any(isinstance(operand, Value) for operand in call.operands):
            return plumbing.evaluated(call, call.operands)  # type: ignore[arg-type]
        if name in plumbing.MEASURES:
            return plumbing.measured(call)
        if name in plumbing.MOVERS:
            return plumbing.moved(call)
        if name == "CastLike" and isinstance(call.operands[0], np.ndarray):
            return [call.operands[0].astype(np.float32)]
        if name not in SUPPORTED:
            raise ValueError("this operator is supported only on constants")
        if name not in SILENT:
            self.layers.append(name)
        if name in RECURRENT:
            return recurrent.recurrent_layer(call, streams)
        return [(OPERATORS | CONVOLUTIONS)[name](call)]


def _title(node: onnx.NodeProto) -> str:
    return f"{node.op_type} node {node.name[:60]!r}" if node.name else f"{node.op_type} node"
