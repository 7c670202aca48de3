"""How a network becomes one time step: which way it runs, and which of its results are outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from plant2c.errors import InputError
from plant2c.fit.lags import Factor
from plant2c.fit.settings import whole_number
from plant2c.graph.expressions import Value
from plant2c.graph.ops import Node
from plant2c.interop.networks.convolutions import CONVOLUTIONS
from plant2c.interop.networks.ports import Port, find_ports, input_shapes, recurrent_states, state_pairs
from plant2c.interop.networks.recurrent import RECURRENT
from plant2c.interop.networks.sheet import Sheet, TooLargeError
from plant2c.interop.networks.tracing import Tracer
from plant2c.models.imported.network import MAX_WINDOW, Network

# A time axis of open length is traced at one of these. The step must need under half of it.
_OPEN_LENGTH = 4
_OPEN_LENGTH_FOR_CONVOLUTIONS = 256

Element = tuple[str, tuple[int, ...]]
"""An output tensor, and an index into it."""

_Ages = tuple[int, int]
"""The least and the greatest lag that a node depends on."""


@dataclass(frozen=True)
class _Inputs:
    ports: Sequence[Port]
    states: dict[str, tuple[int, ...]]
    """The shape of each input that is a state."""
    pairs: dict[str, str]
    """For those that no recurrent layer takes, the output that follows it."""


class Layout:
    """A network, traced for one step."""

    def __init__(self, model: onnx.ModelProto, inputs: _Inputs, streams: bool, open_length: int) -> None:
        self.ports = inputs.ports
        self.streams = streams
        """Its recurrent layers keep their state from one sample to the next."""
        sheet = self._sheet = Sheet()
        self._reads: dict[Node, tuple[int, int]] = {}
        """The feature and the lag of each unknown that is a signal."""
        self.features = 0
        """How many signals it takes at each time."""
        tensors = {port.name: self._signals(port, open_length) for port in self.ports}
        self.states = {name: sheet.unknowns(*shape) for name, shape in inputs.states.items()}
        tracer = Tracer(model, sheet, tensors | self.states)
        outputs = tracer.outputs(streams)
        self._layers = tracer.layers
        for before, after in inputs.pairs.items():
            self._connect(before, self.states[before], outputs[after])

        self._elements = {
            int(node): (name, index)
            for name, value in outputs.items()
            for index, node in np.ndenumerate(value.array)
        }
        self._ages = self._find_ages()
        self.results: dict[Element, Node] = {}
        self.gives_sequences = False
        length = max(port.length or open_length for port in self.ports)
        for name in self._signal_outputs(outputs, inputs.pairs):
            self._add_results(name, outputs[name], length)

    @property
    def oldest(self) -> int:
        """The greatest lag that the step reads."""
        return max(self._ages.get(node, (0, 0))[1] for node in (*self.results.values(), *self._sheet.stores))

    def next_states(self) -> dict[str, list[Element]] | None:
        """Where the file's outputs give the next value of each number of its state, if they give them all."""
        successors = self._sheet.successors
        if not self.states or any(
            successors.get(node) not in self._elements
            for state in self.states.values()
            for node in state.nodes
        ):
            return None
        return {
            name: [self._elements[successors[node]] for node in state.nodes]
            for name, state in self.states.items()
        }

    def network(self, features: Sequence[Factor]) -> Network:
        """`features` says what each of the signals that it takes is, at its newest."""
        reads = {
            node: Factor(features[feature].kind, features[feature].channel, features[feature].lag + lag)
            for node, (feature, lag) in self._reads.items()
        }
        return self._sheet.as_form(reads, list(self.results.values()), list(dict.fromkeys(self._layers)))

    def _signals(self, port: Port, open_length: int) -> Value:
        """Every row of a batch gets the same unknowns."""
        lags, channels = port.layout(open_length)
        unknowns = self._sheet.unknowns(int(lags.max()) + 1, port.channels).array
        for (lag, channel), node in np.ndenumerate(unknowns):
            self._reads[int(node)] = self.features + channel, lag
        self.features += port.channels
        return self._sheet.of_nodes(unknowns[lags, channels])

    def _connect(self, name: str, before: Value, after: Value) -> None:
        if len(before.nodes) != len(after.nodes):
            raise InputError(
                f"the state {name!r} has the shape {before.shape}, and its next value {after.shape}"
            )
        cells = self._sheet.new_cells("x", [0.0] * len(before.nodes), None)
        self._sheet.recall(cells, 1, before)
        self._sheet.store(cells, after)
        self._sheet.successors.update(zip(before.nodes, after.nodes, strict=True))

    def _find_ages(self) -> dict[Node, _Ages]:
        sheet = self._sheet
        ages = {node: (lag, lag) for node, (_, lag) in self._reads.items()}
        ages |= {node: (recall.lag, recall.lag) for node, recall in sheet.recalls.items()}
        for node in range(len(sheet.step.nodes)):
            if found := _joined([ages.get(operand) for operand in sheet.operands(node)]):
                ages[node] = found
        return ages

    def _signal_outputs(self, outputs: dict[str, Value], pairs: dict[str, str]) -> list[str]:
        """Recurrent layers often hand out their state beside the result. That is no output of the plant."""
        last_states = self._sheet.last_states
        names = [name for name in outputs if name not in pairs.values()] or list(outputs)
        return [name for name in names if not set(outputs[name].nodes) <= last_states] or names[:1]

    def _add_results(self, name: str, output: Value, length: int) -> None:
        """Of a batch it takes the first row, and of a sequence the newest sample."""
        nodes = output.array
        if not nodes.size:
            raise InputError(f"its output {name!r} is empty")
        ranges: list[Sequence[int]] = [range(size) for size in nodes.shape]
        for axis in range(nodes.ndim):
            if (nodes == nodes.take([0], axis)).all():
                ranges[axis] = [0]
        time_axis = self._time_axis(
            nodes, [axis for axis, each in enumerate(ranges) if len(each) > 1], length
        )
        if time_axis is not None:
            ranges[time_axis] = [-1]
            self.gives_sequences = True
        for places in np.ndindex(*map(len, ranges)):
            index = tuple(each[place] for each, place in zip(ranges, places, strict=True))
            self.results[name, index] = int(nodes[index])

    def _time_axis(self, nodes: np.ndarray, axes: Sequence[int], length: int) -> int | None:
        """Along it, the results depend on ever newer samples."""
        if all(port.time_axis is None for port in self.ports):
            return None
        for axis in sorted(axes, key=lambda axis: -nodes.shape[axis]):
            first, last = (
                _joined([self._ages.get(node) for node in nodes.take(end, axis).ravel().tolist()])
                for end in (0, -1)
            )
            if first and last and first != last and first[0] >= last[0] and first[1] == length - 1:
                return axis
        # A layer that runs both ways makes every result depend on every sample.
        return next((axis for axis in axes if nodes.ndim >= 3 and nodes.shape[axis] == length), None)


def _joined(ages: Sequence[_Ages | None]) -> _Ages | None:
    known = [each for each in ages if each]
    return (min(each[0] for each in known), max(each[1] for each in known)) if known else None


def _inputs(model: onnx.ModelProto, window: int | None, state: Sequence[str]) -> _Inputs:
    shapes = input_shapes(model)
    of_layers = recurrent_states(model)
    others = [name for name in shapes if name not in of_layers]
    stated = [pair for pair in state if pair.rpartition(":")[0] not in of_layers]
    is_settled = bool(state or of_layers & set(shapes))
    pairs = state_pairs(model, others, stated) if stated or not is_settled else {}
    signals = [name for name in others if name not in pairs]
    if not signals:
        raise InputError("it has no input other than its state")
    ports = find_ports(model, shapes, signals)
    if window is not None:
        whole_number("window", window, 1, MAX_WINDOW)
        timed = [port for port in ports if port.time_axis is not None] or ports[:1]
        ports = [port.with_window(window) if port in timed else port for port in ports]
    states = {name: tuple(size or 1 for size in shapes[name]) for name in shapes if name not in signals}
    return _Inputs(ports, states, pairs)


def laid_out(model: onnx.ModelProto, window: int | None, stream: bool, state: Sequence[str]) -> Layout:
    inputs = _inputs(model, window, state)
    layers = [node for node in model.graph.node if node.op_type in (*RECURRENT, "Loop")]
    convolves = any(node.op_type in CONVOLUTIONS for node in model.graph.node)
    takes_state = len(inputs.states) > len(inputs.pairs)
    runs_backwards = any(
        each.name == "direction" and each.s != b"forward" for node in layers for each in node.attribute
    )
    if stream and (not layers or runs_backwards or window is not None):
        raise InputError("--stream is for recurrent layers that run forwards, and excludes --window")
    if takes_state and (runs_backwards or window is not None):
        raise InputError("it takes its state as an input, so it must run forwards, and has no --window")

    is_open = any(port.length is None for port in inputs.ports)
    open_length = _OPEN_LENGTH_FOR_CONVOLUTIONS if convolves else _OPEN_LENGTH
    has_no_window = is_open or all(port.length == 1 for port in inputs.ports)
    can_stream = bool(layers) and not runs_backwards and window is None
    must_stream = can_stream and (stream or takes_state or has_no_window)
    layout = None
    if must_stream or (can_stream and not convolves):
        layout = Layout(model, inputs, True, open_length)
    if layout is None or not (must_stream or layout.gives_sequences):
        try:
            layout = Layout(model, inputs, False, open_length)
            layout.network([Factor("u", 0, 0)] * layout.features)
        except TooLargeError as error:
            if not can_stream:
                raise
            raise InputError(
                f"{error}. With --stream it takes one step per sample, not a whole window"
            ) from error

    if is_open and layout.oldest >= open_length // 2:
        raise InputError("the length of its window is not in the file: give it with --window")
    if layout.oldest >= MAX_WINDOW:
        raise InputError(f"its window has {layout.oldest + 1} samples, and the limit is {MAX_WINDOW}")
    return layout
