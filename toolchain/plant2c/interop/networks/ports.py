"""What each input tensor of a network is: signals at one time, a window of them, or a state."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx

from plant2c.data.record import MAX_CHANNELS, Integers
from plant2c.errors import InputError
from plant2c.interop.networks import plumbing
from plant2c.interop.networks.operators import FLOAT_TYPES
from plant2c.interop.networks.recurrent import INITIAL_STATES, RECURRENT
from plant2c.interop.networks.sheet import MAX_ELEMENTS, Sheet, TooLargeError
from plant2c.interop.networks.tracing import Tracer

Shape = tuple[int | None, ...]
"""None is a size that the file leaves open."""

NO_STATE = "none"

_PROBE_SIZE = 8
_PROBED_TIMES = 32
_BEFORE_OR_AFTER = "new|next|prev|old|init|initial|in|out"
_STATE_AFFIXES = rf"^(?:{_BEFORE_OR_AFTER})[_.]|[_.](?:{_BEFORE_OR_AFTER}|0|n)$|(?<=^[hc])[0n]$"


def shape_of(tensor: onnx.ValueInfoProto) -> Shape:
    return tuple(dim.dim_value if dim.dim_value > 0 else None for dim in tensor.type.tensor_type.shape.dim)


def input_shapes(model: onnx.ModelProto) -> dict[str, Shape]:
    weights = {tensor.name for tensor in model.graph.initializer}
    shapes = {}
    for tensor in model.graph.input:
        if tensor.name in weights:
            continue
        if tensor.type.tensor_type.elem_type not in FLOAT_TYPES:
            raise InputError(f"its input {tensor.name!r} is not a tensor of floats or doubles")
        shapes[tensor.name] = shape_of(tensor)
        if math.prod(size or _PROBE_SIZE for size in shapes[tensor.name]) > MAX_ELEMENTS:
            raise TooLargeError
    return shapes


def recurrent_states(model: onnx.ModelProto) -> set[str]:
    """The tensors that are moved into the first state of a recurrent layer."""
    names = set()
    for node in reversed(model.graph.node):
        if node.op_type in RECURRENT:
            names |= {node.input[place] for place in INITIAL_STATES if place < len(node.input)}
        elif node.op_type in plumbing.MOVERS and names & set(node.output):
            names |= {node.input[place] for place in plumbing.data_places(node)}
    return names - {""}


def state_pairs(model: onnx.ModelProto, inputs: Sequence[str], stated: Sequence[str]) -> dict[str, str]:
    """For each of these inputs that is a state, the output that gives its next value."""
    shapes = {tensor.name: shape_of(tensor) for tensor in (*model.graph.input, *model.graph.output)}
    outputs = [tensor.name for tensor in model.graph.output]
    if stated:
        known = {f"{before}:{after}": (before, after) for before in inputs for after in outputs}
        for pair in stated:
            if pair != NO_STATE and pair not in known:
                raise InputError(
                    f"--state {pair} is not INPUT:OUTPUT, "
                    f"among the inputs {list(inputs)} and the outputs {outputs}"
                )
        return dict(known[pair] for pair in stated if pair != NO_STATE)

    def stem(name: str) -> str:
        return re.sub(_STATE_AFFIXES, "", name.lower())

    def is_alike(before: str, after: str) -> bool:
        return [size or 1 for size in shapes[before]] == [size or 1 for size in shapes[after]]

    if min(len(inputs), len(outputs)) < 2:
        return {}
    alike = [(before, after) for before in inputs for after in outputs if is_alike(before, after)]
    pairs = {before: after for before, after in alike if stem(before) == stem(after)}
    for before, after in alike:
        is_free = before not in pairs and after not in pairs.values()
        if is_free and before != inputs[0] and after != outputs[0]:
            raise InputError(
                f"its output {after!r} may be the next value of its input {before!r}. "
                f"If so, give --state {before}:{after}, and if not, --state {NO_STATE}"
            )
    return pairs


@dataclass(frozen=True)
class Port:
    """An input tensor that holds signals."""

    name: str
    shape: Shape
    batch_axis: int | None
    time_axis: int | None
    folded: int = 1
    """Without a time axis, it may still hold this many samples, one after another."""

    @property
    def channels(self) -> int:
        axes = set(range(len(self.shape))) - {self.batch_axis, self.time_axis}
        return math.prod(self.shape[axis] or 1 for axis in axes) // self.folded

    @property
    def length(self) -> int | None:
        return self.folded if self.time_axis is None else self.shape[self.time_axis]

    def layout(self, open_length: int) -> tuple[Integers, Integers]:
        """The lag and the channel of each element. The oldest sample comes first."""
        length = self.length or open_length
        sizes = [length if axis == self.time_axis else size or 1 for axis, size in enumerate(self.shape)]
        leading = [axis for axis in (self.batch_axis, self.time_axis) if axis is not None]
        order = leading + [axis for axis in range(len(sizes)) if axis not in leading]
        places = np.resize(np.arange(length * self.channels), [sizes[axis] for axis in order])
        times, channels = np.divmod(places.transpose(np.argsort(order).tolist()), self.channels)
        return length - 1 - times, channels

    def with_window(self, window: int) -> "Port":
        if self.time_axis is None:
            if self.channels % window:
                raise InputError(
                    f"its input {self.name!r} has {self.channels} numbers: not {window} whole samples"
                )
            return replace(self, folded=window)
        if self.length not in (None, window):
            raise InputError(f"its input {self.name!r} has {self.length} samples, and not {window}")
        shape = list(self.shape)
        shape[self.time_axis] = window
        return replace(self, shape=tuple(shape))


def find_ports(model: onnx.ModelProto, shapes: dict[str, Shape], signals: Sequence[str]) -> list[Port]:
    """The time axis is the one along which the first convolution or recurrent layer runs."""
    sheet = Sheet()
    probes = {
        name: sheet.unknowns(*(size or _PROBE_SIZE for size in shape)) for name, shape in shapes.items()
    }
    sequence = None
    if any(node.op_type in RECURRENT or node.op_type.endswith(("Conv", "Pool")) for node in model.graph.node):
        sequence = Tracer(model, sheet, probes).first_sequence()
    reads = [] if sequence is None else [sheet.needed_for(x.nodes) for x in sequence[0, -_PROBED_TIMES:]]

    ports = []
    for name in signals:
        shape = shapes[name]
        masks = [np.isin(probes[name].array, list(nodes)) for nodes in reads]
        indices = [np.argwhere(mask) for mask in masks if mask.any()]
        mixed = {axis for each in indices for axis in range(len(shape)) if np.ptp(each[:, axis])}
        moving = [axis for axis in range(len(shape)) if len({each[0, axis] for each in indices}) > 1]
        time_axis = next((axis for axis in moving if axis not in mixed), None)
        is_one_sample = sequence is not None and sequence.shape[1] == 1 and bool(indices)
        if time_axis is None and len(shape) >= 3 and not is_one_sample:
            time_axis = 1  # as in Keras
        others = [axis for axis in range(len(shape) - 1) if axis != time_axis and axis not in mixed]
        batch_axis = others[0] if others else None
        ports.append(Port(name, shape, batch_axis, time_axis))
        if ports[-1].channels > MAX_CHANNELS * MAX_CHANNELS:
            raise TooLargeError
    return ports
