"""Lowering what has declared limits: inputs, outputs, states and their delay lines."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from plant2c.data.signals import Signal, Span, roundest, symbols
from plant2c.errors import CheckError
from plant2c.fixed import algebra, program
from plant2c.fixed.algebra import Polynomial
from plant2c.fixed.builder import TWO, Grid, Variable
from plant2c.fixed.encoding import Encoding, floor_log2, scale_exponent
from plant2c.fixed.program import Line, Port, Watch
from plant2c.fixed.proof import Range
from plant2c.fixed.sums import compute, convert
from plant2c.fixed.values import Values
from plant2c.graph import ops
from plant2c.graph.ops import Status

_Limited = ops.Input | ops.Output | ops.Feedback | ops.Clamp


@dataclass(frozen=True)
class _Storage:
    """How a signal or a state is kept."""

    grid: Grid
    low: Fraction
    high: Fraction

    @classmethod
    def of(cls, centre: float, low: Fraction, high: Fraction, bits: int, spare_bits: int) -> "_Storage":
        if low >= high:
            raise CheckError("a signal's range is narrower than one count of its word")
        peak = max(high - Fraction(centre), Fraction(centre) - low)
        grid = Grid(Fraction(centre), TWO ** scale_exponent(peak, bits))
        return cls(grid.with_spare_bits(spare_bits), low, high)

    @property
    def words(self) -> Range:
        return Range(math.floor(self.grid.counts(self.low)), math.ceil(self.grid.counts(self.high)))


def _grid(encoding: Encoding) -> Grid:
    return Grid(Fraction(encoding.offset), TWO**encoding.exponent)


def _port(signal: Signal, encoding: Encoding, words: Range | None = None) -> Port:
    low, high = words or (int(encoding.encode(end)) for end in (signal.limits.low, signal.limits.high))
    return Port(signal.name, signal.unit, encoding, low, high, int(encoding.encode(signal.mean)))


def _familiar_watch(grid: Grid, limits: Watch, familiar: Span, flag: Status) -> Watch:
    ends = math.floor(grid.counts(familiar.low)), math.ceil(grid.counts(familiar.high))
    low, high = (min(max(end, limits.low), limits.high) for end in ends)
    return Watch(low, high, flag)


class Signals:
    def __init__(self, values: Values, inputs: Sequence[Encoding], outputs: Sequence[Encoding]) -> None:
        graph = values.graph
        self._values = values
        self._graph = graph
        self._builder = values.builder
        self.inputs = list(map(_port, graph.inputs, inputs))
        self.outputs = list(map(_port, graph.outputs, outputs))
        self.results: dict[int, int] = {}
        """By channel, the integer node of each output's word."""
        self._storage = {
            node: self._storage_for(op) for node, op in enumerate(graph.nodes) if isinstance(op, _Limited)
        }
        self._builder.line_ranges = [self._storage[line.source].words for line in graph.lines]
        self._builder.input_lines = {
            index for index, line in enumerate(graph.lines) if isinstance(graph.nodes[line.source], ops.Input)
        }

    def _storage_for(self, op: _Limited) -> _Storage:
        bits = self._values.arithmetic.operand_bits
        spare_bits = self._values.arithmetic.spare_bits
        if isinstance(op, ops.Clamp):
            centre = roundest(op.limits.widened(0.5), whole=False)
            return _Storage.of(centre, Fraction(op.limits.low), Fraction(op.limits.high), bits, spare_bits)
        if isinstance(op, ops.Input):
            signal = self._graph.inputs[op.channel]
            port = self.inputs[op.channel]
            if self._values.arithmetic.refinement == 1 or port.encoding.bits == 16:
                spare_bits = 0
        else:
            channel = op.channel if isinstance(op, ops.Output) else self._graph.channel_of(op)
            signal = self._graph.outputs[channel]
            port = self.outputs[channel]
        grid = _grid(port.encoding)
        return _Storage.of(signal.centre, grid.value_of(port.low), grid.value_of(port.high), bits, spare_bits)

    def raw_input(self, op: ops.RawInput) -> Variable:
        symbol = symbols(self._graph.inputs, self._graph.outputs)[0][op.channel]
        read = self._builder.add(program.Read("u", op.channel))
        return self._builder.define(read, _grid(self.inputs[op.channel].encoding), f"{symbol}[k] as given")

    def input(self, node: ops.Node, op: ops.Input) -> Variable:
        return self._read("u", op.channel, node)

    def past(self, op: ops.Past) -> Variable:
        source = self._graph.lines[op.line].source
        symbol = self._graph.symbol_of(source)
        past = self._builder.add(program.Past(op.line, op.lag, name=f"{symbol}_k{op.lag}"))
        return self._builder.define(past, self._storage[source].grid, f"{symbol}[k-{op.lag}]")

    def output(self, node: ops.Node, op: ops.Output) -> Variable:
        signal = self._graph.outputs[op.channel]
        encoding = self.outputs[op.channel].encoding
        flag = Status.OUTPUT_SATURATED if self._can_pass_limits(node, op) else 0
        clamped = self._saturated(self._values.of[op.value], node, flag, self._graph.familiar(signal))
        word = convert(self._builder, clamped, _grid(encoding), f"{self._graph.symbol_of(node)}_word").node
        self.results[op.channel] = word
        self.outputs[op.channel] = _port(signal, encoding, self._builder.ranges[word])
        return self._builder.define(clamped.node, clamped.grid, clamped.label)

    def feedback(self, node: ops.Node, op: ops.Feedback) -> Variable:
        symbol = self._graph.symbol_of(node)
        own = self._values.variables[op.output]
        measured = self._read("y_measured", self._graph.channel_of(op), node)
        chosen = self._builder.add(program.Feedback(own.node, measured.node, name=f"{symbol}_fed"))
        return self._builder.define(chosen, self._storage[node].grid, f"{symbol}[k] as fed back")

    def clamp(self, node: ops.Node, op: ops.Clamp) -> Variable:
        flag = Status.STATE_SATURATED if self._can_pass_limits(node, op) else 0
        return self._saturated(self._values.of[op.value], node, flag)

    def _can_pass_limits(self, node: ops.Node, op: ops.Output | ops.Clamp) -> bool:
        """A value that the model itself keeps within them passes them only by rounding, which is no fault."""
        value = self._values.ranges[op.value]
        return value.within(self._values.ranges[node]) != value

    def line(self, line: ops.DelayLine) -> Line:
        storage = self._storage[line.source]
        symbol = self._graph.symbol_of(line.source)
        words = storage.words
        source = self._values.variables[line.source].node
        at_rest = self._values.of[line.rest]
        if line.rest == line.source:
            rest = source
        elif (known := algebra.constant_of(at_rest)) is not None:
            rest = self._builder.constant(min(max(round(storage.grid.counts(known)), words.low), words.high))
        else:
            rest = self._saturated(at_rest, line.source, flag=0).node
        bits: Literal[16, 32, 64] = 16 if words.bits <= 16 else 32 if words.bits <= 32 else 64
        return Line(
            f"{symbol}_past",
            line.depth,
            bits,
            words.low,
            words.high,
            source,
            rest,
            float(storage.grid.value_of(0)),
            floor_log2(storage.grid.scale),
            self._graph.public_name_of(line),
        )

    def _read(self, source: Literal["u", "y_measured"], channel: int, node: ops.Node) -> Variable:
        symbol = self._graph.symbol_of(node)
        if source == "u":
            signal = self._graph.inputs[channel]
            port = self.inputs[channel]
            name = f"{symbol}_k"
            limits = Watch(port.low, port.high, Status.INPUT_CLAMPED)
            unfamiliar = Status.INPUT_OUTSIDE_TRAINING
        else:
            signal = self._graph.outputs[channel]
            port = self.outputs[channel]
            name = f"{symbol}_seen"
            limits = Watch(port.low, port.high, Status.MEASUREMENT_CLAMPED)
            unfamiliar = Status.OUTPUT_OUTSIDE_TRAINING
        grid = _grid(port.encoding)
        word = Variable(self._builder.add(program.Read(source, channel)), grid, f"{symbol}[k]")
        familiar = _familiar_watch(grid, limits, self._graph.familiar(signal), unfamiliar)
        clamped = self._values.clamp(word, limits, name, familiar)
        return convert(self._builder, clamped, self._storage[node].grid, f"{name}_scaled")

    def _saturated(
        self, value: Polynomial, node: ops.Node, flag: int, familiar: Span | None = None
    ) -> Variable:
        """Compute a value, clamp it to this node's limits, and put it on this node's grid."""
        storage = self._storage[node]
        symbol = self._graph.symbol_of(node)
        total, grid = compute(self._builder, self._values.arithmetic, value, storage.grid, f"{symbol}_sum")
        limits = Watch(math.ceil(grid.counts(storage.low)), math.floor(grid.counts(storage.high)), flag)
        watch = _familiar_watch(grid, limits, familiar, Status.OUTPUT_OUTSIDE_TRAINING) if familiar else None
        clamped = self._values.clamp(Variable(total, grid, f"{symbol}[k]"), limits, f"{symbol}_k", watch)
        return convert(self._builder, clamped, storage.grid, f"{symbol}_k_scaled")
