"""From the real graph to the integer graph.

A real node becomes an exact polynomial in the integer nodes so far. Nothing is computed, and so nothing is
rounded, until a value has to be clamped, stored or multiplied.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal, assert_never

import numpy as np

from plant2c.data.signals import Signal, Span, roundest
from plant2c.errors import CheckError
from plant2c.fixed import algebra, program
from plant2c.fixed.algebra import Polynomial
from plant2c.fixed.arithmetic import Arithmetic
from plant2c.fixed.builder import TWO, Builder, Grid, Variable
from plant2c.fixed.cells import Cells, knot_spacing, most_fraction_bits
from plant2c.fixed.encoding import Encoding, floor_log2, scale_exponent
from plant2c.fixed.networks import quantised
from plant2c.fixed.program import CELL_FORMATS, Line, Port, Program, Watch
from plant2c.fixed.proof import Range, prove
from plant2c.fixed.sums import compute, convert
from plant2c.graph import ops
from plant2c.graph.ops import Status


def lower(
    graph: ops.Graph, arithmetic: Arithmetic, inputs: Sequence[Encoding], outputs: Sequence[Encoding]
) -> Program:
    """A program that has been proved. Raises CheckError if this arithmetic cannot hold the graph."""
    lowered = _Lowering(graph, arithmetic, inputs, outputs).run()
    prove(lowered)
    return lowered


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
        return cls(
            Grid(Fraction(centre), TWO ** scale_exponent(peak, bits)).with_spare_bits(spare_bits), low, high
        )

    @property
    def words(self) -> Range:
        return Range(math.floor(self.grid.counts(self.low)), math.ceil(self.grid.counts(self.high)))


def _grid(encoding: Encoding) -> Grid:
    return Grid(Fraction(encoding.offset), TWO**encoding.exponent)


def _port(signal: Signal, encoding: Encoding, words: Range | None = None) -> Port:
    low, high = words or (int(encoding.encode(end)) for end in (signal.limits.low, signal.limits.high))
    return Port(signal.name, signal.unit, encoding, low, high, int(encoding.encode(signal.mean)))


class _Lowering:
    def __init__(
        self,
        graph: ops.Graph,
        arithmetic: Arithmetic,
        inputs: Sequence[Encoding],
        outputs: Sequence[Encoding],
    ) -> None:
        self._graph, self._arithmetic = graph, arithmetic
        self._builder = Builder(outputs[0].bits, arithmetic)
        self._inputs = list(map(_port, graph.inputs, inputs))
        self._outputs = list(map(_port, graph.outputs, outputs))
        self._storage = {
            node: self._storage_for(op)
            for node, op in enumerate(graph.nodes)
            if isinstance(op, ops.Input | ops.Output | ops.Feedback | ops.Clamp)
        }
        self._builder.line_ranges = [self._storage[line.source].words for line in graph.lines]
        self._values: list[Polynomial] = []
        self._stored: dict[ops.Node, Variable] = {}
        self._results: dict[int, int] = {}
        self._network_outputs: dict[ops.Node, list[Polynomial]] = {}
        self._placed: dict[tuple[ops.Node, Grid], Variable] = {}
        self._arguments: dict[ops.Node, str] = {}
        self._axes: dict[tuple[ops.Node, Span, int], program.Axis] = {}

    def run(self) -> Program:
        graph = self._graph
        for node, op in enumerate(graph.nodes):
            if isinstance(op, ops.Polynomial):
                self._values.append(self._expand(op))
            elif isinstance(op, ops.Blend):
                self._values.append(self._blend(op))
            elif isinstance(op, ops.Network):
                self._values.append({})
                self._network_outputs[node] = self._network(op)
            elif isinstance(op, ops.Element):
                self._values.append(self._network_outputs[op.network][op.index])
            elif isinstance(op, ops.Table):
                self._values.append(self._look_up(node, op))
            else:
                self._stored[node] = self._lower(node, op)
                self._values.append(self._stored[node].value)
        lines = tuple(map(self._line, graph.lines))
        results = tuple(node for _, node in sorted(self._results.items()))
        return Program(
            tuple(self._inputs),
            tuple(self._outputs),
            graph.memory,
            tuple(self._builder.nodes),
            lines,
            results,
        )

    def _storage_for(self, op: ops.Input | ops.Output | ops.Feedback | ops.Clamp) -> _Storage:
        bits, spare_bits = self._arithmetic.operand_bits, self._arithmetic.spare_bits
        if isinstance(op, ops.Clamp):
            centre = roundest(op.limits.widened(0.5), whole=False)
            return _Storage.of(centre, Fraction(op.limits.low), Fraction(op.limits.high), bits, spare_bits)
        if isinstance(op, ops.Input):
            signal, port, spare_bits = self._graph.inputs[op.channel], self._inputs[op.channel], 0
        else:
            channel = op.channel if isinstance(op, ops.Output) else self._graph.channel_of(op)
            signal, port = self._graph.outputs[channel], self._outputs[channel]
        grid = _grid(port.encoding)
        low, high = (grid.centre + word * grid.scale for word in (port.low, port.high))
        return _Storage.of(signal.centre, low, high, bits, spare_bits)

    def _lower(
        self, node: ops.Node, op: ops.Input | ops.Past | ops.Output | ops.Feedback | ops.Clamp
    ) -> Variable:
        graph, builder = self._graph, self._builder
        if isinstance(op, ops.Past):
            source = graph.lines[op.line].source
            symbol = graph.symbol_of(source)
            past = builder.add(program.Past(op.line, op.lag, name=f"{symbol}_k{op.lag}"))
            return builder.define(past, self._storage[source].grid, f"{symbol}[k-{op.lag}]")

        storage, symbol = self._storage[node], graph.symbol_of(node)
        match op:
            case ops.Input(channel):
                return self._read("u", channel, storage, symbol)
            case ops.Output(channel, value):
                signal, encoding = graph.outputs[channel], self._outputs[channel].encoding
                familiar = graph.familiar(signal), Status.OUTPUT_OUTSIDE_TRAINING
                held = self._hold(self._values[value], storage, symbol, Status.OUTPUT_SATURATED, familiar)
                word = self._results[channel] = convert(builder, held, _grid(encoding), f"{symbol}_word").node
                self._outputs[channel] = _port(signal, encoding, builder.ranges[word])
                return builder.define(held.node, held.grid, held.label)
            case ops.Feedback(output):
                measured = self._read("y_measured", graph.channel_of(op), storage, symbol)
                chosen = builder.add(
                    program.Feedback(self._stored[output].node, measured.node, name=f"{symbol}_fed")
                )
                return builder.define(chosen, storage.grid, f"{symbol}[k] as fed back")
            case ops.Clamp(_, value):
                return self._hold(self._values[value], storage, symbol, Status.STATE_SATURATED)
            case _:
                assert_never(op)

    def _read(
        self, source: Literal["u", "y_measured"], channel: int, storage: _Storage, symbol: str
    ) -> Variable:
        if source == "u":
            signal, port, name = self._graph.inputs[channel], self._inputs[channel], f"{symbol}_k"
            outside, clamped = Status.INPUT_OUTSIDE_TRAINING, Status.INPUT_CLAMPED
        else:
            signal, port, name = self._graph.outputs[channel], self._outputs[channel], f"{symbol}_seen"
            outside, clamped = Status.OUTPUT_OUTSIDE_TRAINING, Status.MEASUREMENT_CLAMPED
        word = Variable(
            self._builder.add(program.Read(source, channel)), _grid(port.encoding), f"{symbol}[k]"
        )
        held = self._clamp(
            word, Watch(port.low, port.high, clamped), (self._graph.familiar(signal), outside), name
        )
        return convert(self._builder, held, storage.grid, f"{name}_scaled")

    def _hold(
        self,
        value: Polynomial,
        storage: _Storage,
        symbol: str,
        flag: int,
        familiar: tuple[Span, Status] | None = None,
    ) -> Variable:
        """Compute a value, clamp it, and put it on its grid."""
        node, grid = compute(self._builder, self._arithmetic, value, storage.grid, f"{symbol}_sum")
        limits = Watch(math.ceil(grid.counts(storage.low)), math.floor(grid.counts(storage.high)), flag)
        if limits.low >= limits.high:
            raise CheckError(f"the terms of {symbol} are too large beside its range: no digits would be left")
        held = self._clamp(Variable(node, grid, f"{symbol}[k]"), limits, familiar, f"{symbol}_k")
        return convert(self._builder, held, storage.grid, f"{symbol}_k_scaled")

    def _clamp(
        self, value: Variable, limits: Watch, familiar: tuple[Span, Status] | None, name: str
    ) -> Variable:
        grid, watch = value.grid, None
        if familiar:
            ends = math.floor(grid.counts(familiar[0].low)), math.ceil(grid.counts(familiar[0].high))
            low, high = (min(max(end, limits.low), limits.high) for end in ends)
            watch = Watch(low, high, familiar[1])
        span = Span(
            *(float(grid.centre + (word - grid.zero) * grid.scale) for word in (limits.low, limits.high))
        )
        note = f"{value.label}, held within {span}"
        return Variable(
            self._builder.add(program.Clamp(value.node, limits, watch, name=name, note=note)),
            grid,
            value.label,
        )

    def _expand(self, op: ops.Polynomial) -> Polynomial:
        multiplied = {position for term in op.terms if len(term) > 1 for position in term}
        factors = []
        for position, (operand, origin) in enumerate(zip(op.operands, op.origins, strict=True)):
            value = self._as_factor(operand) if position in multiplied else self._values[operand]
            factors.append(algebra.plus(value, -Fraction(origin)))
        return algebra.combined(
            part
            for term, coefficient in zip(op.terms, op.coefficients, strict=True)
            for part in algebra.product(
                Fraction(coefficient), (factors[position] for position in term)
            ).items()
        )

    def _as_factor(self, node: ops.Node) -> Polynomial:
        """A sum is computed before it is multiplied, since multiplying it out would cost more."""
        if sum(map(len, self._values[node])) > 1:
            self._values[node] = self._as_word(node, self._arithmetic.operand_bits, f"factor{node}").value
        return self._values[node]

    def _look_up(self, node: ops.Node, op: ops.Table) -> Polynomial:
        cell_bits = self._arithmetic.cell_bits or 16
        cells = Cells.of(self._graph, node, op, CELL_FORMATS[cell_bits])
        keys = list(zip(op.operands, op.axes, op.cells.shape, strict=True))
        for key in keys:
            if key not in self._axes:
                self._axes[key] = self._axis(*key, CELL_FORMATS[cell_bits].fraction_bits)
        note = f"{op.name}({', '.join(self._described(operand)[1] for operand in op.operands)})"
        lookup = program.Lookup(
            tuple(self._axes[key] for key in keys), cell_bits, cells.words, name=op.name, note=note
        )
        variable = self._builder.define(
            self._builder.add(lookup), Grid(Fraction(0), TWO**cells.exponent), op.name
        )
        self._stored[node] = variable
        return {(): cells.offset, (variable.node,): cells.unit}

    def _axis(self, operand: ops.Node, span: Span, knots: int, fraction_bits: int) -> program.Axis:
        builder, (name, label) = self._builder, self._described(operand)
        if isinstance(self._graph.nodes[operand], ops.Table):  # its words are positions already
            fraction_bits = max(-floor_log2(self._stored[operand].grid.scale), 1)
        fraction_bits = min(fraction_bits, most_fraction_bits(knots))
        value = algebra.product(
            1 / knot_spacing(span, knots), [algebra.plus(self._values[operand], -Fraction(span.low))]
        )
        grid = Grid(Fraction(0), TWO**-fraction_bits)
        plain = replace(self._arithmetic, spare_bits=0)
        node, found = compute(builder, plain, value, grid, f"{name}_sum")
        position = Variable(node, found, f"{label} in knots")
        # Short of the last knot, so that there is always a next one.
        inside = Watch(0, math.ceil(found.counts(knots - 1)) - 1, flag=0)
        if inside.high < 1:
            raise CheckError(f"the range of {label} is too large beside its table: no digits would be left")
        if not Range(inside.low, inside.high).covers(builder.ranges[node]):
            position = self._clamp(position, inside, None, f"{name}_knots")
        return program.Axis(
            convert(builder, position, grid, f"{name}_knots_scaled").node, fraction_bits, knots
        )

    def _blend(self, op: ops.Blend) -> Polynomial:
        builder = self._builder
        premises = [
            self._as_word(premise, 29, self._described(premise)[0] + "_premise") for premise in op.premises
        ]
        centres, gains = [], []
        for centre_row, width_row in zip(op.centres, op.widths, strict=True):
            for premise, centre, width in zip(premises, centre_row, width_row, strict=True):
                centres.append(round(premise.grid.counts(centre)))
                gains.append(
                    round(premise.grid.scale * 2**48 * Fraction(math.sqrt(math.log2(math.e)) / width))
                )
        if max(map(abs, centres)) >= 1 << 30 or max(gains) >= 1 << 31:
            raise CheckError("a rule is too narrow, or too far away, beside its signal's range")
        grid = self._grid_for(op.values, 31)
        values = tuple(
            self._on_grid(value, grid, f"rule{number}").node
            for number, value in enumerate(op.values, start=1)
        )
        mean = program.Mean(
            tuple(p.node for p in premises), tuple(centres), tuple(gains), values, name="blend"
        )
        return builder.define(builder.add(mean), grid, "the rules' blend").value

    def _network(self, op: ops.Network) -> list[Polynomial]:
        builder, bits = self._builder, self._arithmetic.network_bits or 16
        grid = self._grid_for(op.operands, bits, Fraction(0))
        words = tuple(
            self._on_grid(node, grid, f"input{place}").node for place, node in enumerate(op.operands)
        )
        low, high = np.array([builder.ranges[word] for word in words], dtype=object).T
        if Range(low.min(), high.max()).bits > bits:
            raise CheckError(
                "the terms of a network's input are too large beside its range: no digits would be left"
            )
        layers, exponents = quantised(op.layers, (low, high), float(grid.scale), bits)
        network = builder.add(program.Network(words, layers, bits, name="network"))
        elements = (
            builder.add(program.Element(network, index, name=f"network{index}"))
            for index in range(len(exponents))
        )
        return [
            builder.define(element, Grid(Fraction(0), TWO**exponent), "the network").value
            for element, exponent in zip(elements, exponents, strict=True)
        ]

    def _grid_for(self, nodes: Sequence[ops.Node], bits: int, centre: Fraction | None = None) -> Grid:
        """One on which a word of this width holds any of these values."""
        builder = self._builder
        centre = self._values[nodes[0]].get((), Fraction(0)) if centre is None else centre

        def reach(monomial: algebra.Monomial) -> Fraction | int:
            return math.prod(builder.ranges[n].peak * builder.variables[n].grid.scale for n in monomial)

        shifted = (algebra.plus(self._values[node], -centre) for node in nodes)
        peak = max(
            sum(abs(coefficient) * reach(monomial) for monomial, coefficient in value.items())
            for value in shifted
        )
        return Grid(centre, TWO ** scale_exponent(Fraction(peak) or Fraction(1, 1 << 100), bits))

    def _on_grid(self, node: ops.Node, grid: Grid, name: str) -> Variable:
        if (node, grid) not in self._placed:
            word, found = compute(self._builder, self._arithmetic, self._values[node], grid, name)
            self._placed[node, grid] = convert(
                self._builder, Variable(word, found, name), grid, f"{name}_scaled"
            )
        return self._placed[node, grid]

    def _as_word(self, node: ops.Node, bits: int, name: str) -> Variable:
        return self._on_grid(node, self._grid_for([node], bits), name)

    def _described(self, node: ops.Node) -> tuple[str, str]:
        """A name for the C, and one for its notes."""
        if variable := self._stored.get(node):
            return self._builder.nodes[variable.node].name, variable.label
        name = self._arguments.setdefault(node, f"argument{len(self._arguments) + 1}")
        return name, name

    def _line(self, line: ops.DelayLine) -> Line:
        storage, symbol = self._storage[line.source], self._graph.symbol_of(line.source)
        words, source, value = storage.words, self._stored[line.source].node, self._values[line.rest]
        if line.rest == line.source:
            rest = source
        elif not any(value):
            word = min(max(round(storage.grid.counts(value.get((), 0))), words.low), words.high)
            rest = self._builder.add(
                program.Sum(word, (), 0, 32 if words.bits <= 32 else 64, name=f"{symbol}_rest")
            )
        else:
            rest = self._hold(value, storage, symbol, flag=0).node
        grid = storage.grid
        bits: Literal[16, 32, 64] = 16 if words.bits <= 16 else 32 if words.bits <= 32 else 64
        return Line(
            f"{symbol}_past",
            line.depth,
            bits,
            words.low,
            words.high,
            source,
            rest,
            float(grid.centre - grid.zero * grid.scale),
            floor_log2(grid.scale),
        )
