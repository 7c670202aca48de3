"""The real graph: one time step of a model, in engineering units.

A family states its step with these operations and knows nothing of what is done with them.
Nodes are numbered by position, and each refers only to earlier ones.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntFlag

import numpy as np

from plant2c.data.record import Floats
from plant2c.data.signals import Signal, Span, symbols
from plant2c.graph.layers import Layer

Node = int

MAX_AXES = 10
MAX_RULES = 64


class Status(IntFlag):
    """What a step reports. The values are part of the C interface and never change."""

    INPUT_OUTSIDE_TRAINING = 0x01
    OUTPUT_OUTSIDE_TRAINING = 0x02
    INPUT_CLAMPED = 0x04
    OUTPUT_SATURATED = 0x08
    MEASUREMENT_CLAMPED = 0x10
    STATE_SATURATED = 0x20
    SAMPLE_REJECTED = 0x40
    RULES_FULL = 0x80
    BREACH_PREDICTED = 0x100
    RATE_OVERRIDDEN = 0x200
    SETPOINT_CLAMPED = 0x400


LIMITED = Status.INPUT_CLAMPED | Status.OUTPUT_SATURATED | Status.MEASUREMENT_CLAMPED | Status.STATE_SATURATED


@dataclass(frozen=True)
class Input:
    """u(k), clamped to the signal's limits."""

    channel: int


@dataclass(frozen=True)
class Past:
    """What entered a delay line `lag` steps ago; `lag` is at least 1."""

    line: int
    lag: int


@dataclass(frozen=True)
class Polynomial:
    """The sum over terms of coefficient * product of (operand - origin).

    A term lists positions in `operands`, in ascending order and repeated for powers.
    The coefficients of trainable nodes, in node order, are the graph's parameters.
    """

    operands: tuple[Node, ...]
    origins: tuple[float, ...]
    terms: tuple[tuple[int, ...], ...]
    coefficients: tuple[float, ...]
    trainable: bool = False


@dataclass(frozen=True, eq=False)
class Table:
    """Multilinear interpolation between the cells of an even grid. Beyond an axis, its end holds.

    `cells` has one dimension for each operand. Those of a trainable table are parameters, in C order.
    """

    name: str
    operands: tuple[Node, ...]
    axes: tuple[Span, ...]
    cells: Floats
    trainable: bool = False

    def __post_init__(self) -> None:
        assert 1 <= len(self.operands) == len(self.axes) == self.cells.ndim <= MAX_AXES
        assert min(self.cells.shape) >= 2


@dataclass(frozen=True)
class Blend:
    """The mean of `values`, each weighted by exp(-sum of ((premise - centre) / width)**2) for its rule.

    Weights count from the nearest rule's, so that far from all of them the nearest one takes over.
    """

    premises: tuple[Node, ...]
    centres: tuple[tuple[float, ...], ...]
    widths: tuple[tuple[float, ...], ...]
    values: tuple[Node, ...]

    def __post_init__(self) -> None:
        assert 1 <= len(self.values) == len(self.centres) == len(self.widths) <= MAX_RULES and self.premises


@dataclass(frozen=True)
class Network:
    """Convolutions over the operands. It has no value of its own: Element nodes read its outputs."""

    operands: tuple[Node, ...]
    layers: tuple[Layer[float], ...]


@dataclass(frozen=True)
class Element:
    network: Node
    index: int


@dataclass(frozen=True)
class Output:
    """y(k): the value, clamped to the signal's limits."""

    channel: int
    value: Node


@dataclass(frozen=True)
class Feedback:
    """The output to advance on: the model's own in free run, the clamped measurement when observing."""

    output: Node


@dataclass(frozen=True)
class Clamp:
    """The value, held within limits so that it can be kept as state."""

    name: str
    value: Node
    limits: Span


Op = Input | Past | Polynomial | Table | Blend | Network | Element | Output | Feedback | Clamp


@dataclass(frozen=True)
class DelayLine:
    source: Node
    """What enters each step: an Input, a Feedback or a Clamp, so that the line's range is known."""
    depth: int
    rest: Node
    """What fills the line when the plant rests. It depends on Input and Feedback nodes alone."""


@dataclass(frozen=True)
class Graph:
    inputs: tuple[Signal, ...]
    outputs: tuple[Signal, ...]
    nodes: tuple[Op, ...]
    lines: tuple[DelayLine, ...]
    memory: int
    """How many measured samples it takes to set the state."""

    def __post_init__(self) -> None:
        channels = sorted(op.channel for op in self.nodes if isinstance(op, Output))
        assert channels == list(range(len(self.outputs))), "each output needs one Output node"
        assert all(isinstance(self.nodes[line.source], Input | Feedback | Clamp) for line in self.lines)

    @property
    def table_cells(self) -> int:
        return sum(op.cells.size for op in self.nodes if isinstance(op, Table))

    @property
    def weights(self) -> int:
        return sum(len(layer.weights) for op in self.nodes if isinstance(op, Network) for layer in op.layers)

    @property
    def results(self) -> list[Node]:
        """Each output's node."""
        return [
            node
            for _, node in sorted(
                (op.channel, node) for node, op in enumerate(self.nodes) if isinstance(op, Output)
            )
        ]

    @property
    def means(self) -> tuple[Floats, Floats]:
        return np.array([s.mean for s in self.inputs]), np.array([s.mean for s in self.outputs])

    def limits_of(self, node: Node) -> Span | None:
        """For a signal or a state, now or in the past."""
        match op := self.nodes[node]:
            case Input(channel) | Output(channel):
                return (self.inputs if isinstance(op, Input) else self.outputs)[channel].limits
            case Past(line):
                return self.limits_of(self.lines[line].source)
            case Feedback(output):
                return self.limits_of(output)
        return op.limits if isinstance(op, Clamp) else None

    def sizes_of(self, nodes: Sequence[Node]) -> list[float]:
        """Powers of two to divide factors by, or their products could leave float32's range."""
        return [
            2.0 ** round(math.log2(span.width)) if (span := self.limits_of(node)) else 1.0 for node in nodes
        ]

    def familiar(self, signal: Signal) -> Span:
        """Beyond this the status flags extrapolation.

        A polynomial is good a little further; a table stops dead.
        """
        return signal.training if self.table_cells else signal.training.widened(1.1)

    def channel_of(self, feedback: Feedback) -> int:
        output = self.nodes[feedback.output]
        assert isinstance(output, Output)
        return output.channel

    def symbol_of(self, node: Node) -> str:
        """A plain word for a signal or a state."""
        inputs, outputs = symbols(self.inputs, self.outputs)
        match self.nodes[node]:
            case Input(channel):
                return inputs[channel]
            case Output(channel):
                return outputs[channel]
            case Feedback(output):
                return self.symbol_of(output)
            case Clamp(name) | Table(name):
                return name
            case other:
                raise AssertionError(f"{other} has no name")


@dataclass
class GraphBuilder:
    """Collects nodes. A delay line is known by any key, may be read before it is fed, and sizes itself."""

    inputs: Sequence[Signal]
    outputs: Sequence[Signal]
    _nodes: list[Op] = field(default_factory=list)
    _shared: dict[Op, Node] = field(default_factory=dict)
    _depths: dict[object, int] = field(default_factory=dict)
    _feeds: dict[object, tuple[Node, Node]] = field(default_factory=dict)

    def add(self, op: Op) -> Node:
        """The op's node. Equal ops share one, unless each has parameters of its own."""
        fresh = len(self._nodes)
        node = fresh if isinstance(op, Polynomial) and op.trainable else self._shared.setdefault(op, fresh)
        if node == fresh:
            self._nodes.append(op)
        return node

    def past(self, line: object, lag: int) -> Node:
        self._depths[line] = max(lag, self._depths.get(line, 0))
        return self.add(Past(list(self._depths).index(line), lag))

    def is_read(self, line: object) -> bool:
        return line in self._depths

    def feed(self, line: object, source: Node, rest: Node | None = None) -> None:
        self._feeds[line] = source, source if rest is None else rest

    def source(self, line: object) -> Node:
        return self._feeds[line][0]

    def finish(self, memory: int) -> Graph:
        lines = [
            DelayLine(self._feeds[line][0], depth, self._feeds[line][1])
            for line, depth in self._depths.items()
        ]
        return Graph(tuple(self.inputs), tuple(self.outputs), tuple(self._nodes), tuple(lines), memory)
