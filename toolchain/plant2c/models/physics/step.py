"""One time step of a physics file, as a graph."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import msgspec

from plant2c.data.record import MAX_MAGNITUDE, Floats
from plant2c.data.signals import Signal, Span
from plant2c.graph.curves import piecewise_linear
from plant2c.graph.expressions import Step, Value
from plant2c.graph.ops import Graph
from plant2c.models.physics.declarations import State, Table
from plant2c.models.physics.formulas import Formulas, Lookup
from plant2c.models.physics.source import SAMPLE_TIME, Source
from plant2c.transforms.integration import Method, integrate

ANYTHING = Span(-MAX_MAGNITUDE, MAX_MAGNITUDE)

_MARGIN = 1.25
_MOST_DECLARED_ROOM = 64  # a min or max that is further off than this would leave a word few digits
_NEAR_A_STOP = 0.05  # of a state's range: between samples it may have gone that much further


def stage_name(state: State) -> str:
    """Of its values within a sample."""
    return f"{state.name}_stage"


class StateRange(msgspec.Struct, frozen=True):
    limits: Span
    stops_low: bool = False
    stops_high: bool = False
    """Whether the plant itself stops at the state's min or max, so that being there raises no flag."""

    @classmethod
    def as_declared(cls, state: State) -> "StateRange":
        return cls(ANYTHING, math.isfinite(state.low), math.isfinite(state.high))

    @classmethod
    def of(cls, state: State, seen: Span, reached: Span) -> "StateRange":
        """For a state that the log took over `seen`, and other inputs take over `reached`."""
        wanted = seen.widened(2).joined(reached.widened(_MARGIN))
        furthest = wanted.widened(_MOST_DECLARED_ROOM)
        low = state.low if state.low >= furthest.low else wanted.low
        high = state.high if state.high <= furthest.high else wanted.high
        near = _NEAR_A_STOP * seen.width
        return cls(Span(low, high), seen.low <= state.low + near, seen.high >= state.high - near)


@dataclass(frozen=True)
class Plant:
    """The equations, with numbers for their unknowns and a way to integrate them."""

    source: Source
    numbers: Floats
    sample_time: float | None
    method: Method


class StepWriter:
    """Writes the outputs at once. The caller then says how states begin, and how measurements move them."""

    def __init__(
        self,
        plant: Plant,
        inputs: Sequence[Signal],
        outputs: Sequence[Signal],
        ranges: Sequence[StateRange],
        symbolic: bool,
    ) -> None:
        """If `symbolic`, the unknowns are the graph's first parameters, in the source's order."""
        self.step = step = Step(inputs, outputs)
        self._plant = plant
        self._source = source = plant.source
        self._ranges = ranges

        unknowns = [
            step.parameter(each.name, number, each.low, each.high, abs(number) or 1, frozen=not symbolic)
            for each, number in zip(source.unknowns, plant.numbers.tolist(), strict=True)
        ]
        self._fixed = {each.name: value for each, value in zip(source.parameters, unknowns, strict=False)}
        if SAMPLE_TIME not in source.definitions and plant.sample_time:
            self._fixed.setdefault(SAMPLE_TIME, step.stack(plant.sample_time))
        self._table_values = {table.name: self._values_of(table, unknowns) for table in source.tables}
        self._looked_up: dict[tuple[str, int], Value] = {}

        self._lines = {
            state.name: replace(step.state(state.name, each.limits, first=None), is_public=True)
            for state, each in zip(source.states, ranges, strict=True)
        }
        self.states = [line.value for line in self._lines.values()]
        """As the step finds them."""
        formulas = self._formulas(partial(self._in_step, self._by_name(self.states)))
        self.predicted = [
            step.output(channel, formulas.value(source.definitions[name]))
            if name in source.definitions
            else step.output(channel, self._lines[name].value)
            for channel, name in enumerate(source.outputs)
        ]
        self.measured = [step.fed_back(channel) for channel in range(len(outputs))]
        """In free run, these are the predictions."""

    def declared_start(self, state: State) -> Value:
        assert state.start
        return self._formulas(self._at_start).value(state.start)

    def with_measurements(self) -> list[Value]:
        """The states, with each one that is an output replaced by its measurement."""
        states = list(self.states)
        for place, state in enumerate(self._source.states):
            if state.name in self._source.outputs:
                measured = self.measured[self._source.outputs.index(state.name)]
                states[place] = measured
                if math.isfinite(state.low) or math.isfinite(state.high):
                    states[place] = self.corrected(place, measured)
        return states

    def corrected(self, place: int, value: Value) -> Value:
        """A state that a measurement has moved. Noise may push it past a limit, which is no fault."""
        state = self._source.states[place]
        limits = self._ranges[place].limits
        inside = value.clip(max(limits.low, state.low), min(limits.high, state.high))
        return inside.clamp(f"{state.name}_now", limits)

    def finish(
        self, states: Sequence[Value], firsts: Sequence[Value], memory: int, extras: Sequence[Value] = ()
    ) -> Graph:
        """Advance from `states`. After `init_at`, the states are `firsts`."""
        source = self._source
        formulas = self._formulas(partial(self._in_step, self._by_name(states)))
        following = self._integrated(states)
        for place, state in enumerate(source.states):
            value = following[place] if state.is_continuous else formulas.value(state.change)
            limits = self._ranges[place].limits
            first = firsts[place].clip(max(limits.low, state.low), min(limits.high, state.high))
            self._lines[state.name].advance(self._stopped(place, value), first)
        return self.step.finish(memory, [value.node for value in extras])

    def _integrated(self, states: Sequence[Value]) -> dict[int, Value]:
        """The continuous states after one sample, by their places. Everything else is held meanwhile."""
        step = self.step
        declared = self._source.states
        places = [place for place, state in enumerate(declared) if state.is_continuous]
        if not places:
            return {}
        held = self._by_name(states)

        def rates(x: Value) -> Value:
            moving = {declared[place].name: value for place, value in zip(places, x, strict=True)}
            formulas = self._formulas(partial(self._in_step, held | moving))
            return step.stack([formulas.value(declared[place].change) for place in places])

        def bounded(x: Value) -> Value:
            clamped = [
                self._stopped(place, value).clamp(stage_name(declared[place]), self._ranges[place].limits)
                for place, value in zip(places, x, strict=True)
            ]
            return step.stack(clamped)

        assert self._plant.sample_time
        start = step.stack([states[place] for place in places])
        end = integrate(step, rates, start, self._plant.sample_time, self._plant.method, bounded)
        return dict(zip(places, end, strict=True))

    def _stopped(self, place: int, value: Value) -> Value:
        state = self._source.states[place]
        if self._ranges[place].stops_low:
            value = value.maximum(state.low)
        if self._ranges[place].stops_high:
            value = value.minimum(state.high)
        return value

    def _by_name(self, states: Sequence[Value]) -> dict[str, Value]:
        return dict(zip(self._lines, states, strict=True))

    def _formulas(self, lookup: Lookup) -> Formulas:
        tables = {table.name: partial(self._look_up, table) for table in self._source.tables}
        return Formulas(self.step, self._source.definitions, lookup, tables, is_checked=True)

    def _in_step(self, states: Mapping[str, Value], name: str, lag: int) -> Value | None:
        source = self._source
        if name in source.inputs:
            return self.step.input(source.inputs[name], lag)
        if name in source.outputs and lag:
            return self.step.fed_back(source.outputs.index(name), lag)
        if name in states:
            return self._lines[name].past(lag + 1) if lag else states[name]
        return self._fixed.get(name)

    def _at_start(self, name: str, lag: int) -> Value | None:
        if name in self._source.outputs:
            return self.measured[self._source.outputs.index(name)]
        return self._in_step({}, name, 0)

    def _values_of(self, table: Table, unknowns: Sequence[Value]) -> Value:
        if not table.is_fitted:
            return self.step.stack(table.start)
        numbers = self.step.stack(unknowns[self._source.places[table.name]])
        if not table.direction:
            return numbers
        values = [numbers[0]]
        for rise in numbers[1:]:
            values.append(values[-1] + rise)
        if math.isfinite(table.low) or math.isfinite(table.high):
            return self.step.stack(values).clip(max(table.low, ANYTHING.low), min(table.high, ANYTHING.high))
        return self.step.stack(values)

    def _look_up(self, table: Table, argument: Value) -> Value:
        key = table.name, argument.node
        if key not in self._looked_up:
            values = self._table_values[table.name]
            self._looked_up[key] = piecewise_linear(self.step, table.name, argument, table.knots, values)
        return self._looked_up[key]
