"""From a model's real graph to its Jacobians, through the derivative transform and the ordinary lowerings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import msgspec

from plant2c.data.signals import Signal, Span, symbols
from plant2c.errors import InputError
from plant2c.fixed import program as fixed
from plant2c.fixed.arithmetic import DELTA_32
from plant2c.fixed.encoding import Encoding, scale_exponent
from plant2c.fixed.lower import lower as lower_to_integers
from plant2c.fixed.proof import Range
from plant2c.floating.lower import lower as lower_to_floats
from plant2c.graph import ops
from plant2c.graph.derivatives import step_jacobian
from plant2c.graph.expressions import Step
from plant2c.graph.ranges import Ranges
from plant2c.graph.rewriting import frozen
from plant2c.jacobians.program import (
    MOST_ENTRIES,
    MOST_FRACTION_BITS,
    SLOPE_FRACTION_BITS,
    Entry,
    FloatJacobian,
    IntegerJacobian,
    Jacobians,
)

# The widest there is. With no state to keep, it needs no spare bits.
_ARITHMETIC = replace(DELTA_32, spare_bits=0, cell_bits=32, network_bits=32)


@dataclass(frozen=True)
class _Slope:
    """An entry of the Jacobian that is not always zero."""

    row: int
    column: int
    node: ops.Node


def jacobians_of(graph: ops.Graph, model: fixed.Program | None = None) -> Jacobians:
    """With the integer `model` that was made from the graph, they are in its words too."""
    if not graph.inputs:
        raise InputError("a model without inputs has no moves to take slopes by: leave out --jacobians")
    derivative = step_jacobian(frozen(graph), keep_networks=True)
    slopes = _nonzero(derivative)
    if not 0 < len(slopes) <= MOST_ENTRIES:
        raise InputError(
            f"this model's Jacobian has {len(slopes):,} entries that are not zero, "
            f"and --jacobians takes 1 to {MOST_ENTRIES:,}"
        )
    return Jacobians(
        _in_floats(derivative, slopes), _in_integers(derivative, slopes, model) if model else None
    )


def dropped_bits(line: fixed.Line) -> int:
    """The state vector's words have 32 bits, so a wider line loses its lowest."""
    return max(Range(line.low, line.high).bits - 32, 0)


def state_encodings(model: fixed.Program) -> list[Encoding]:
    """For each entry of the state vector."""
    return [
        Encoding(32, line.exponent + dropped_bits(line), line.offset)
        for line in model.lines
        for _ in range(line.depth)
    ]


def _nonzero(derivative: ops.Graph) -> list[_Slope]:
    states = derivative.state_size
    outputs = len(derivative.outputs)
    slopes = []
    for place, node in enumerate(derivative.extras):
        row, column = divmod(place, states + len(derivative.inputs))
        if ops.constant_of(derivative.nodes[node]) != 0:
            # The transform puts the outputs' rows first, and the C puts them last.
            slopes.append(_Slope(states + row if row < outputs else row - outputs, column, node))
    return slopes


def _in_floats(derivative: ops.Graph, slopes: Sequence[_Slope]) -> FloatJacobian:
    places: dict[ops.Node, int] = {}
    entries = [Entry(slope.row, slope.column, places.setdefault(slope.node, len(places))) for slope in slopes]
    return FloatJacobian(lower_to_floats(replace(derivative, extras=tuple(places))), tuple(entries))


def _in_integers(derivative: ops.Graph, slopes: Sequence[_Slope], model: fixed.Program) -> IntegerJacobian:
    states = state_encodings(model)
    columns = [*states, *(port.encoding for port in model.inputs)]
    rows = [*states, *(port.encoding for port in model.outputs)]
    ranges = Ranges(derivative)

    places: dict[tuple[ops.Node, int], int] = {}
    entries = []
    for slope in slopes:
        one_word_per_word = rows[slope.row].exponent - columns[slope.column].exponent
        peak = ranges[slope.node].peak
        fraction_bits = SLOPE_FRACTION_BITS
        if 0 < peak < math.inf:
            fitting = one_word_per_word - scale_exponent(Fraction(peak), 32)
            fraction_bits = min(max(fitting, SLOPE_FRACTION_BITS), MOST_FRACTION_BITS)
        value = places.setdefault((slope.node, one_word_per_word - fraction_bits), len(places))
        entries.append(Entry(slope.row, slope.column, value, fraction_bits))

    values = [Encoding(32, exponent, 0.0) for _, exponent in places]
    graph = _stateless(derivative, states, [node for node, _ in places], values)
    program = lower_to_integers(graph, _ARITHMETIC, columns, values)
    nodes = tuple(map(_without_flags, program.nodes))
    return IntegerJacobian(program.inputs, program.outputs, nodes, program.results, tuple(entries))


def _stateless(
    derivative: ops.Graph, states: Sequence[Encoding], wanted: Sequence[ops.Node], values: Sequence[Encoding]
) -> ops.Graph:
    """A graph whose inputs are the state and the inputs, with the wanted nodes of a free run as outputs."""
    outputs = [_signal(f"slope{number}", encoding.reach, 0.0) for number, encoding in enumerate(values)]
    step = Step([*_state_signals(derivative, states), *_input_signals(derivative)], outputs)
    moved: dict[ops.Node, ops.Node] = {}
    for node in ops.needed_for(derivative.nodes, wanted):
        match op := ops.remapped(derivative.nodes[node], moved.__getitem__):
            case ops.Past():
                moved[node] = step.add(ops.Input(derivative.state_index(op)))
            case ops.Input() | ops.RawInput():
                moved[node] = step.add(replace(op, channel=len(states) + op.channel))
            case ops.Output(channel, value):
                limits = derivative.outputs[channel].limits
                moved[node] = step.add(ops.Clamp(derivative.symbol_of(node), value, limits))
            case ops.Feedback(output):
                moved[node] = output
            case _:
                moved[node] = step.add(op)
    for channel, node in enumerate(wanted):
        step.add(ops.Output(channel, moved[node]))
    return step.finish(memory=0)


def _signal(name: str, limits: Span, centre: float) -> Signal:
    return Signal(name, limits, limits, mean=centre, deviation=limits.width, centre=centre, whole=False)


def _state_signals(graph: ops.Graph, encodings: Sequence[Encoding]) -> list[Signal]:
    signals = []
    for line, first in zip(graph.lines, graph.line_offsets, strict=True):
        limits = graph.limits_of(line.source)
        assert limits is not None
        for lag in range(1, line.depth + 1):
            signals.append(_signal(f"{graph.symbol_of(line.source)}_{lag}", limits, encodings[first].offset))
    return signals


def _input_signals(graph: ops.Graph) -> list[Signal]:
    names, _ = symbols(graph.inputs, graph.outputs)
    return [
        msgspec.structs.replace(signal, name=name) for signal, name in zip(graph.inputs, names, strict=True)
    ]


def _without_flags(op: fixed.Op) -> fixed.Op:
    """The Jacobians report no status: that is the step's."""
    if not isinstance(op, fixed.Clamp):
        return op
    return msgspec.structs.replace(op, limits=msgspec.structs.replace(op.limits, flag=0), familiar=None)
