"""A model's free run as a function of a state and of loads, which a larger step can hold several times."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import msgspec

from plant2c.data.signals import Span, symbols
from plant2c.graph import ops
from plant2c.graph.derivatives import differentiable
from plant2c.graph.expressions import State, Step, Value
from plant2c.graph.folding import folded
from plant2c.graph.ops import Graph, Node

_CORRECTED_LAGS = 24  # in all lines together. A filter's cost grows with the square of this


class Load(msgspec.Struct, frozen=True):
    """An unknown amount that is added to one of the model's inputs or outputs."""

    side: Literal["input", "output"]
    channel: int


@dataclass(frozen=True)
class Slot:
    """One number of the state that an estimator corrects."""

    name: str
    limits: Span
    line: int
    lag: int


@dataclass(frozen=True)
class Transition:
    """One step of the plant."""

    y: list[Value]
    following: list[Value]
    """For each slot. They are not clamped yet."""
    drives: list[Value]
    """Each sample of an input that the model read, with its load."""


@dataclass(frozen=True)
class Plant:
    graph: Graph
    """It is frozen."""
    loads: tuple[Load, ...] = ()

    @cached_property
    def _corrected_depths(self) -> dict[int, int]:
        """By line. Past inputs are known, and the oldest samples of a long line are taken as they come."""
        graph = self.graph
        depths = {
            number: line.depth
            for number, line in enumerate(graph.lines)
            if not isinstance(graph.nodes[line.source], ops.Input)
        }
        most = _CORRECTED_LAGS
        while most > 1 and sum(min(depth, most) for depth in depths.values()) > _CORRECTED_LAGS:
            most -= 1
        return {number: min(depth, most) for number, depth in depths.items()}

    @cached_property
    def slots(self) -> list[Slot]:
        graph = self.graph
        slots = []
        for number, depth in self._corrected_depths.items():
            source = graph.lines[number].source
            limits = graph.limits_of(source)
            assert limits
            stem = graph.symbol_of(source)
            for lag in range(1, depth + 1):
                slots.append(Slot(f"{stem}_{lag}" if depth > 1 else stem, limits, number, lag))
        return slots

    def output_of(self, slot: Slot) -> int | None:
        """The output that enters the slot, if one does."""
        nodes = self.graph.nodes
        (entering,) = ops.operands_of(nodes[self.graph.lines[slot.line].source])
        op = nodes[entering]
        return op.channel if isinstance(op, ops.Output) and slot.lag == 1 else None

    def load_name(self, load: Load) -> str:
        inputs, outputs = symbols(self.graph.inputs, self.graph.outputs)
        return f"{(inputs if load.side == 'input' else outputs)[load.channel]}_load"

    def load_limits(self, load: Load) -> Span:
        signals = self.graph.inputs if load.side == "input" else self.graph.outputs
        width = signals[load.channel].training.width
        return Span(-width, width)


class PlantCopy:
    """The plant with a state of its own, in a step whose first inputs are the plant's."""

    def __init__(self, step: Step, plant: Plant, first: Sequence[float], prefix: str = "") -> None:
        self._step = step
        self._plant = plant
        self._prefix = prefix
        self._states = [
            new_state(step, prefix + slot.name, slot.limits, start)
            for slot, start in zip(plant.slots, first, strict=True)
        ]
        self._places = {(slot.line, slot.lag): place for place, slot in enumerate(plant.slots)}
        self._first = first
        self._tails: dict[int, State] = {}
        self.x = [state.value for state in self._states]

    def transition(self, loads: Sequence[Value] = (), to_differentiate: bool = False) -> Transition:
        """`loads` are none, or one for each of the plant's.

        For differentiating, outputs are not clamped: a saturated one would show no way back.
        """
        step = self._step
        plant = self._plant
        graph = plant.graph
        acting = dict(zip(plant.loads, loads, strict=False))
        moved: dict[Node, Node] = {}
        elements: dict[Node, Sequence[Node]] = {}
        drives = []

        def driven(channel: int, lag: int) -> Node:
            u = step.input(channel, lag)
            if (load := acting.get(Load("input", channel))) is not None:
                # The present load acts on past inputs too, so that no dead time has to be estimated.
                signal = graph.inputs[channel]
                room = signal.limits.joined(signal.training.widened(2))
                u = (u + load).clip(room.low, room.high)
            drives.append(u)
            return u.node

        ends = [graph.lines[slot.line].source for slot in plant.slots]
        for node in ops.needed_for(graph.nodes, [*graph.results, *ends]):
            old = graph.nodes[node]
            if isinstance(old, ops.Element) and old.network in elements:
                moved[node] = elements[old.network][old.index]
                continue
            match op := ops.remapped(old, moved.__getitem__):
                case ops.Input(channel) | ops.RawInput(channel):
                    moved[node] = driven(channel, 0)
                case ops.Past(line, lag):
                    source = graph.nodes[graph.lines[line].source]
                    if isinstance(source, ops.Input):
                        moved[node] = driven(source.channel, lag)
                    else:
                        moved[node] = self._past(line, lag).node
                case ops.Output(channel, value):
                    name = f"{self._prefix}{graph.symbol_of(node)}_model"
                    clamp = ops.Clamp(name, value, graph.outputs[channel].limits)
                    moved[node] = value if to_differentiate else step.add(clamp)
                case ops.Feedback(output):
                    moved[node] = output
                case ops.Blend() | ops.Network() if to_differentiate:
                    elements[node] = differentiable(step, op)
                    moved[node] = elements[node][0]
                case _:
                    moved[node] = folded(step, op)

        y = [Value(step, [moved[node]]) for node in graph.results]
        for load, amount in acting.items():
            if load.side == "output":
                y[load.channel] += amount
        following = []
        for slot, source_node in zip(plant.slots, ends, strict=True):
            entering = graph.nodes[source_node]
            if slot.lag > 1:
                following.append(self._past(slot.line, slot.lag - 1))
            else:
                unclamped = entering.value if isinstance(entering, ops.Clamp) else source_node
                following.append(Value(step, [moved[unclamped]]))
        return Transition(y, following, drives)

    def advance(self, following: Sequence[Value]) -> list[Value]:
        """Returns them, clamped."""
        return [state.advance(value) for state, value in zip(self._states, following, strict=True)]

    def _past(self, line: int, lag: int) -> Value:
        if (line, lag) in self._places:
            return self.x[self._places[line, lag]]
        depth = max(each for number, each in self._places if number == line)
        oldest = self._places[line, depth]
        if line not in self._tails:
            state = self._states[oldest]
            tail = new_state(self._step, f"{state.name}_older", state.limits[0], self._first[oldest])
            tail.advance(self.x[oldest])
            self._tails[line] = tail
        return self._tails[line].past(lag - depth)


def new_state(step: Step, name: str, limits: Span, first: "float | Value") -> State:
    """A single number. A model's own states may have any name, so this one is made unique."""
    while step.is_read((name, 0)):
        name += "_"
    if not isinstance(first, Value):
        first = min(max(float(first), limits.low), limits.high)
    state = step.state(name, limits, first)
    state.past(1)  # which takes the name
    return state
