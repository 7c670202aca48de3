"""From the real graph to the float32 graph.

A real node becomes an exact polynomial in the float32 nodes so far, so that offsets cancel before anything
is rounded. It is computed when it has to be clamped, stored or multiplied, or when several nodes read it.
Signals and states count from a centre, so that a large offset costs them no digits.
"""

import math
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from typing import assert_never

import msgspec

from plant2c.data.signals import Signal, Span, roundest, symbols
from plant2c.fixed import algebra
from plant2c.fixed.algebra import Polynomial
from plant2c.floating import program
from plant2c.floating.builder import Builder, Frame, single, single_span, singles
from plant2c.floating.delta import DeltaForm, Split
from plant2c.floating.functions import applied
from plant2c.floating.program import FloatProgram, Line, Port, Watch
from plant2c.graph import ops
from plant2c.graph.layers import Layer
from plant2c.graph.ops import Status
from plant2c.graph.rewriting import expanded

# A signal is rescaled if its highest power would pass 2 to this power, which is about half of float32's
# exponents. The other half is left for the coefficients.
_LARGEST_EXPONENT = 60

# Written out, a product takes 12 bytes of flash, and in a matrix 4. Beyond this many, the flash matters more
# than the loop's extra instructions.
_MOST_WRITTEN_OUT = 200


def lower(graph: ops.Graph, compensated: bool = False) -> FloatProgram:
    """`compensated` asks for the form of delta.py. Raises CheckError if float32 cannot hold the graph."""
    return _Lowering(expanded(graph, keep=(ops.Blend, ops.Network)), compensated).finish()


def _is_far_from_zero(span: Span) -> bool:
    """Then counting from the middle gains digits, and subtracting the middle loses none."""
    return min(abs(span.low), abs(span.high)) > span.width


class _Lowering:
    def __init__(self, graph: ops.Graph, compensated: bool) -> None:
        self._graph = graph
        self._builder = Builder()
        self._delta = DeltaForm(self._builder, len(graph.lines)) if compensated else None
        self._degree = max(
            (len(term) for op in graph.nodes if isinstance(op, ops.Polynomial) for term in op.terms),
            default=1,
        )
        self._inputs = tuple(map(self._port, graph.inputs))
        self._outputs = tuple(map(self._port, graph.outputs))
        self._readers = Counter(operand for op in graph.nodes for operand in set(ops.operands_of(op)))
        self._readers.update(set(graph.extras))
        self._line_fed_by = {line.source: number for number, line in enumerate(graph.lines)}
        self._values: list[Polynomial] = []
        self._kept: dict[ops.Node, int] = {}
        """For a signal or a state, the node that holds it in its frame."""
        self._splits: dict[ops.Node, Split] = {}
        self._vectors: dict[ops.Node, int] = {}
        for node, op in enumerate(graph.nodes):
            self._values.append(self._lower(node, op))

    def finish(self) -> FloatProgram:
        graph = self._graph
        results = tuple(map(self._result, graph.results))
        extras = tuple(self._compute(node, "extra") for node in graph.extras)
        lines = list(map(self._line, graph.lines))
        for number, error in self._delta.errors.items() if self._delta else ():
            line = lines[number]
            zero = self._builder.compute({}, "zero")
            lines.append(Line(f"{line.name}_errors", line.depth, error, zero, 0.0, line.scale))
        nodes = tuple(self._builder.nodes)
        return FloatProgram(self._inputs, self._outputs, graph.memory, nodes, tuple(lines), results, extras)

    def _compute(self, node: ops.Node, name: str, note: str = "") -> int:
        """A float32 node with the value of a real one."""
        return self._builder.compute(self._read(node), name, note)

    def _lower(self, node: ops.Node, op: ops.Op) -> Polynomial:
        match op:
            case ops.Input(channel):
                name = f"{self._graph.symbol_of(node)}_k"
                return self._keep(node, self._builder.add(program.Input(channel, name=name)))
            case ops.RawInput(channel):
                name = f"{symbols(self._graph.inputs, self._graph.outputs)[0][channel]}_given"
                return self._added(program.RawInput(channel, name=name))
            case ops.Past():
                return self._past(node, op)
            case ops.Output():
                return self._output(node, op)
            case ops.Feedback():
                return self._feedback(node, op)
            case ops.Clamp():
                return self._clamp(node, op)
            case ops.Polynomial():
                return self._expand(op)
            case ops.Divide(dividend, divisor):
                parts = self._compute(dividend, "dividend"), self._compute(divisor, "divisor")
                return self._added(program.Divide(*parts, name="quotient"))
            case ops.Apply(function, operand):
                return applied(self._builder, function, self._compute(operand, "argument"), None)
            case ops.Select():
                return self._select(op)
            case ops.Table():
                return self._look_up(op)
            case ops.Blend():
                return self._blend(op)
            case ops.Network():
                self._vectors[node] = self._network(op)
                return {}
            case ops.Element(network, index):
                return self._element(self._vectors[network], index)
            case ops.Parameter() | ops.Dot() | ops.MatrixProduct():
                raise AssertionError(f"{op} should have been expanded")
            case _:
                assert_never(op)

    # Signals and states

    def _scale_for(self, span: Span) -> float:
        exponent = round(math.log2(span.width))
        return 2.0**exponent if abs(exponent) * max(self._degree, 1) > _LARGEST_EXPONENT else 1.0

    def _port(self, signal: Signal) -> Port:
        # The ends are rounded as a caller's signals are, so that a signal at its limit raises no flag.
        limits = single_span(single(signal.limits.low), single(signal.limits.high))
        wanted = self._graph.familiar(signal)
        familiar = single_span(max(single(wanted.low), limits.low), min(single(wanted.high), limits.high))
        mean = min(max(single(signal.mean), limits.low), limits.high)
        centre = single(signal.centre)
        return Port(signal.name, signal.unit, limits, familiar, mean, centre, self._scale_for(limits))

    def _frame(self, node: ops.Node) -> Frame:
        match op := self._graph.nodes[node]:
            case ops.Input(channel):
                return Frame(self._inputs[channel].centre, self._inputs[channel].scale)
            case ops.Output(channel):
                return Frame(self._outputs[channel].centre, self._outputs[channel].scale)
            case ops.Feedback(output):
                return self._frame(output)
            case ops.Past(line):
                return self._frame(self._graph.lines[line].source)
        assert isinstance(op, ops.Clamp)
        centre = roundest(op.limits.widened(0.5), whole=False) if _is_far_from_zero(op.limits) else 0.0
        return Frame(single(centre), self._scale_for(op.limits))

    def _keep(self, node: ops.Node, kept: int) -> Polynomial:
        self._kept[node] = kept
        return self._frame(node).value_of(kept)

    def _past(self, node: ops.Node, op: ops.Past) -> Polynomial:
        source = self._graph.lines[op.line].source
        past = self._builder.add(
            program.Past(op.line, op.lag, name=f"{self._graph.symbol_of(source)}_k{op.lag}")
        )
        if self._delta and not isinstance(self._graph.nodes[source], ops.Input):
            self._delta.note_sample(past, op.line, op.lag)
        return self._keep(node, past)

    def _output(self, node: ops.Node, op: ops.Output) -> Polynomial:
        port = self._outputs[op.channel]
        frame = self._frame(node)
        limits = Watch(frame.kept_span(port.limits), Status.OUTPUT_SATURATED.value)
        familiar = Watch(frame.kept_span(port.familiar), Status.OUTPUT_OUTSIDE_TRAINING.value)
        feedbacks = (
            source for source in self._line_fed_by if self._graph.nodes[source] == ops.Feedback(node)
        )
        total = self._sum(node, op.value, next(feedbacks, None))
        return self._limit(node, total, port.limits, limits, familiar)

    def _result(self, output: ops.Node) -> int:
        symbol = self._graph.symbol_of(output)
        return self._compute(output, f"{symbol}_value", f"{symbol}[k] in its own unit")

    def _feedback(self, node: ops.Node, op: ops.Feedback) -> Polynomial:
        name = f"{self._graph.symbol_of(node)}_fed"
        channel = self._graph.channel_of(op)
        fed = self._builder.add(
            program.Feedback(channel, self._kept[op.output], self._result(op.output), name=name)
        )
        value = self._keep(node, fed)
        self._enter(node)
        return value

    def _clamp(self, node: ops.Node, op: ops.Clamp) -> Polynomial:
        limits = Watch(self._frame(node).kept_span(op.limits), Status.STATE_SATURATED.value)
        value = self._limit(node, self._sum(node, op.value, node), op.limits, limits)
        self._enter(node)
        return value

    def _sum(self, node: ops.Node, value: ops.Node, source: ops.Node | None) -> int:
        """The value in the node's frame. Through `source` it may go on into a delay line."""
        symbol = self._graph.symbol_of(node)
        kept = self._with_innovations(self._frame(node).kept(self._read(value)))
        if self._delta:
            if source in self._line_fed_by and (
                split := self._delta.split(kept, self._line_fed_by[source], symbol)
            ):
                self._splits[source] = split
                return split.total
            kept = self._delta.with_differences(kept)
        return self._builder.compute(kept, f"{symbol}_sum", f"{symbol}[k]")

    def _with_innovations(self, value: Polynomial) -> Polynomial:
        """gain * measured - gain * predicted as one product, which in free run is exactly zero."""
        value = dict(value)
        for monomial, gain in list(value.items()):
            op = self._builder.nodes[monomial[0]] if len(monomial) == 1 else None
            if isinstance(op, program.Feedback) and value.get((op.own,)) == -gain:
                del value[monomial], value[op.own,]
                name = f"{op.name.removesuffix('_fed')}_innovation"
                value[self._builder.total(name, (1, monomial[0]), (-1, op.own)),] = gain
        return value

    def _limit(
        self, node: ops.Node, total: int, span: Span, limits: Watch, familiar: Watch | None = None
    ) -> Polynomial:
        symbol = self._graph.symbol_of(node)
        clamp = program.Clamp(
            total, limits, familiar, name=f"{symbol}_k", note=f"{symbol}[k], clamped to {span}"
        )
        return self._keep(node, self._builder.add(clamp))

    def _enter(self, source: ops.Node) -> None:
        """Tell the delta form of a node that enters a delay line."""
        if self._delta and source in self._line_fed_by:
            line = self._line_fed_by[source]
            self._delta.note_sample(self._kept[source], line, 0)
            if source in self._splits:
                self._delta.carry(
                    self._splits[source], line, self._kept[source], self._graph.symbol_of(source)
                )

    def _line(self, line: ops.DelayLine) -> Line:
        symbol = self._graph.symbol_of(line.source)
        frame = self._frame(line.source)
        source = self._kept[line.source]
        rest = source
        if line.rest != line.source:
            limits = self._graph.limits_of(line.source)
            assert limits is not None
            total = self._builder.compute(
                frame.kept(self._read(line.rest)), f"{symbol}_sum", f"{symbol} at rest"
            )
            rest = self._builder.add(
                program.Clamp(total, Watch(frame.kept_span(limits), 0), name=f"{symbol}_rest")
            )
        return Line(f"{symbol}_past", line.depth, source, rest, frame.centre, frame.scale)

    # Arithmetic

    def _read(self, node: ops.Node) -> Polynomial:
        """The node's value. One that has several readers is computed once, apart from its constant."""
        value = self._values[node]
        if self._readers[node] > 1 and sum(map(len, value)) > 1:
            constant = value.get((), Fraction(0))
            shared = self._builder.compute(algebra.plus(value, -constant), "shared")
            self._values[node] = algebra.plus({(shared,): Fraction(1)}, constant)
        return self._values[node]

    def _expand(self, op: ops.Polynomial) -> Polynomial:
        multiplied = {position for term in op.terms if len(term) > 1 for position in term}
        factors = []
        for position, (operand, origin) in enumerate(zip(op.operands, op.origins, strict=True)):
            factor = algebra.plus(self._read(operand), -Fraction(origin))
            factors.append(self._as_factor(factor, operand) if position in multiplied else factor)
        return algebra.combined(
            part
            for term, coefficient in zip(op.terms, op.coefficients, strict=True)
            for part in algebra.product(Fraction(coefficient), (factors[i] for i in term)).items()
        )

    def _as_factor(self, value: Polynomial, node: ops.Node) -> Polynomial:
        """A sum is computed before it is multiplied, since multiplying it out would cost work and digits."""
        if len(value) <= 1 and sum(map(len, value)) <= 1:
            return value
        scale = Fraction(self._frame(node).scale if node in self._kept else 1)
        factor = self._builder.compute(algebra.product(1 / scale, [value]), f"{self._name_of(node)}_factor")
        return {(factor,): scale}

    def _name_of(self, node: ops.Node) -> str:
        if node in self._kept:
            return self._builder.name_of(self._kept[node])
        op = self._graph.nodes[node]
        return op.name if isinstance(op, ops.Table) else "argument"

    def _added(self, op: program.Op) -> Polynomial:
        return {(self._builder.add(op),): Fraction(1)}

    def _select(self, op: ops.Select) -> Polynomial:
        """Each pair counts from the constant of a side that varies, so that an offset costs no digits."""

        def from_origin(nodes: Sequence[ops.Node], name: str) -> tuple[Fraction, list[int]]:
            values = list(map(self._read, nodes))
            origin = next((value.get((), Fraction(0)) for value in values if any(value)), Fraction(0))
            if not all(any(value) or abs(value.get((), 0) - origin) < abs(origin) / 2 for value in values):
                origin = Fraction(0)  # a constant that is far from it would lose digits instead
            return origin, [self._builder.compute(algebra.plus(value, -origin), name) for value in values]

        _, (left, right) = from_origin((op.left, op.right), "compared")
        origin, branches = from_origin((op.if_less, op.otherwise), "branch")
        return algebra.plus(self._added(program.Select(left, "<", right, *branches, name="chosen")), origin)

    def _element(self, vector: int, index: int) -> Polynomial:
        name = f"{self._builder.name_of(vector)}{index}"
        return self._added(program.Element(vector, index, name=name))

    def _look_up(self, op: ops.Table) -> Polynomial:
        places = tuple(map(self._place, op.operands, op.axes, op.cells.shape))
        low, high = float(op.cells.min()), float(op.cells.max())
        offset = (low + high) / 2 if low < high and _is_far_from_zero(Span(low, high)) else 0.0
        note = f"{op.name}({', '.join(map(self._name_of, op.operands))})"
        if offset:
            note += f", less {offset:.7g}"
        lookup = program.Lookup(places, singles(op.cells.ravel() - offset), name=op.name, note=note)
        return Frame(offset).value_of(self._builder.add(lookup))

    def _place(self, operand: ops.Node, axis: Span, knots: int) -> int:
        name = self._name_of(operand)
        gain = (knots - 1) / (Fraction(axis.high) - Fraction(axis.low))
        in_knots = algebra.product(gain, [algebra.plus(self._read(operand), -Fraction(axis.low))])
        position = self._builder.compute(in_knots, f"{name}_knots")
        return self._builder.add(program.Place(position, knots, name=f"{name}_place"))

    def _blend(self, op: ops.Blend) -> Polynomial:
        """The first rule's value, plus each other rule's share of its difference from that.

        So all that the rules have in common, such as an offset or a slow pole, passes by the rounded shares.
        """
        first, *others = (self._values[value] for value in op.values)
        if not others:
            return first
        negated = algebra.product(Fraction(-1), [first])
        differences = self._each([algebra.combined([*value.items(), *negated.items()]) for value in others])
        shares = self._shares(op)
        terms = list(first.items())
        for rule, difference in enumerate(differences, start=1):
            terms += algebra.product(Fraction(1), [self._element(shares, rule), difference]).items()
        return algebra.combined(terms)

    def _shares(self, op: ops.Blend) -> int:
        premises = []
        frames = []
        for node in op.premises:
            value = self._read(node)
            frames.append(self._frame(node) if node in self._kept else Frame(float(value.get((), 0))))
            premises.append(self._builder.compute(frames[-1].kept(value), "premise"))
        centres = [
            (centre - frame.centre) / frame.scale
            for row in op.centres
            for centre, frame in zip(row, frames, strict=True)
        ]
        gains = [frame.scale / width for row in op.widths for width, frame in zip(row, frames, strict=True)]
        note = f"The share of each of {len(op.values)} rules"
        return self._builder.add(
            program.Shares(tuple(premises), singles(centres), singles(gains), name="shares", note=note)
        )

    def _each(self, differences: Sequence[Polynomial]) -> list[Polynomial]:
        """Each rule's difference from the first, computed: written out, or as one matrix product."""
        builder = self._builder
        if sum(map(len, differences)) <= _MOST_WRITTEN_OUT:
            return [
                {(builder.compute(value, f"rule{number}", f"Rule {number}, less rule 1"),): Fraction(1)}
                for number, value in enumerate(differences, start=2)
            ]
        monomials = sorted({monomial for value in differences for monomial in value if monomial})
        columns = tuple(builder.compute({monomial: Fraction(1)}, "product") for monomial in monomials)
        weights = singles(float(value.get(monomial, 0)) for value in differences for monomial in monomials)
        biases = singles(float(value.get((), 0)) for value in differences)
        matrix = Layer(kernel=1, padding=(0, 0), is_complex=False, pooled=0, weights=weights, biases=biases)
        rules = builder.add(
            program.Network(columns, (matrix,), name="rules", note="Each later rule, less rule 1")
        )
        return [self._element(rules, row) for row in range(len(differences))]

    def _network(self, op: ops.Network) -> int:
        inputs = tuple(self._compute(node, f"input{place}") for place, node in enumerate(op.operands))
        layers = tuple(
            msgspec.structs.replace(layer, weights=singles(layer.weights), biases=singles(layer.biases))
            for layer in op.layers
        )
        return self._builder.add(program.Network(inputs, layers, name="network", note="The network"))
