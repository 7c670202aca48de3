"""Lowering what has declared limits to float32: inputs, outputs, states and their delay lines.

They count from a centre, so that a large offset costs them no digits.
"""

import math

from plant2c.data.signals import Signal, Span, roundest, symbols
from plant2c.fixed.algebra import Polynomial
from plant2c.floating import program
from plant2c.floating.builder import Frame, is_far_from_zero, single, single_span
from plant2c.floating.delta import DeltaForm, Split
from plant2c.floating.program import Line, Port, Watch
from plant2c.floating.values import Values
from plant2c.graph import ops
from plant2c.graph.ops import Status

# A signal is rescaled if its highest power would pass 2 to this power, which is about half of float32's
# exponents. The other half is left for the coefficients.
_LARGEST_EXPONENT = 60


class Signals:
    def __init__(self, values: Values, compensated: bool) -> None:
        graph = values.graph
        self._values = values
        self._graph = graph
        self._builder = values.builder
        self._delta = DeltaForm(self._builder, len(graph.lines)) if compensated else None
        degrees = [len(term) for op in graph.nodes if isinstance(op, ops.Polynomial) for term in op.terms]
        self._degree = max([1, *degrees])
        self._line_fed_by = {line.source: number for number, line in enumerate(graph.lines)}
        self._splits: dict[ops.Node, Split] = {}
        self.inputs = tuple(map(self._port, graph.inputs))
        self.outputs = tuple(map(self._port, graph.outputs))

    def input(self, node: ops.Node, op: ops.Input) -> Polynomial:
        return self._keep(node, program.Input(op.channel, name=f"{self._graph.symbol_of(node)}_k"))

    def raw_input(self, op: ops.RawInput) -> Polynomial:
        names, _ = symbols(self._graph.inputs, self._graph.outputs)
        return self._values.added(program.RawInput(op.channel, name=f"{names[op.channel]}_given"))

    def past(self, node: ops.Node, op: ops.Past) -> Polynomial:
        source = self._graph.lines[op.line].source
        value = self._keep(
            node, program.Past(op.line, op.lag, name=f"{self._graph.symbol_of(source)}_k{op.lag}")
        )
        if self._delta and not isinstance(self._graph.nodes[source], ops.Input):
            self._delta.note_sample(self._node_of(node), op.line, op.lag)
        return value

    def output(self, node: ops.Node, op: ops.Output) -> Polynomial:
        port = self.outputs[op.channel]
        frame = self._frame(node)
        limits = Watch(frame.kept_span(port.limits), Status.OUTPUT_SATURATED.value)
        familiar = Watch(frame.kept_span(port.familiar), Status.OUTPUT_OUTSIDE_TRAINING.value)
        feedbacks = (
            source for source in self._line_fed_by if self._graph.nodes[source] == ops.Feedback(node)
        )
        total = self._sum(node, op.value, next(feedbacks, None))
        return self._limit(node, total, port.limits, limits, familiar)

    def result(self, output: ops.Node) -> int:
        symbol = self._graph.symbol_of(output)
        return self._values.compute(output, f"{symbol}_value", f"{symbol}[k] in its own unit")

    def feedback(self, node: ops.Node, op: ops.Feedback) -> Polynomial:
        channel = self._graph.channel_of(op)
        name = f"{self._graph.symbol_of(node)}_fed"
        value = self._keep(
            node, program.Feedback(channel, self._node_of(op.output), self.result(op.output), name=name)
        )
        self._enter(node)
        return value

    def clamp(self, node: ops.Node, op: ops.Clamp) -> Polynomial:
        limits = Watch(self._frame(node).kept_span(_rounded(op.limits)), Status.STATE_SATURATED.value)
        value = self._limit(node, self._sum(node, op.value, node), op.limits, limits)
        self._enter(node)
        return value

    def lines(self) -> tuple[Line, ...]:
        """The graph's own, and then those of the rounding errors."""
        lines = list(map(self._line, self._graph.lines))
        errors = self._delta.errors if self._delta else {}
        for number, error in errors.items():
            line = lines[number]
            zero = self._builder.compute({}, "zero")
            lines.append(Line(f"{line.name}_errors", line.depth, error, zero, 0.0, line.scale))
        return tuple(lines)

    def _scale_for(self, span: Span) -> float:
        exponent = round(math.log2(span.width))
        return 2.0**exponent if abs(exponent) * self._degree > _LARGEST_EXPONENT else 1.0

    def _port(self, signal: Signal) -> Port:
        limits = _rounded(signal.limits)
        wanted = self._graph.familiar(signal)
        familiar = _rounded(Span(max(wanted.low, signal.limits.low), min(wanted.high, signal.limits.high)))
        mean = min(max(single(signal.mean), limits.low), limits.high)
        return Port(
            signal.name, signal.unit, limits, familiar, mean, single(signal.centre), self._scale_for(limits)
        )

    def _frame(self, node: ops.Node) -> Frame:
        match op := self._graph.nodes[node]:
            case ops.Input(channel):
                return Frame(self.inputs[channel].centre, self.inputs[channel].scale)
            case ops.Output(channel):
                return Frame(self.outputs[channel].centre, self.outputs[channel].scale)
            case ops.Feedback(output):
                return self._frame(output)
            case ops.Past(line):
                return self._frame(self._graph.lines[line].source)
        assert isinstance(op, ops.Clamp)
        centre = roundest(op.limits.widened(0.5), whole=False) if is_far_from_zero(op.limits) else 0.0
        return Frame(single(centre), self._scale_for(op.limits))

    def _keep(self, node: ops.Node, op: program.Op) -> Polynomial:
        """The op holds the node in its frame."""
        kept = self._builder.add(op)
        frame = self._frame(node)
        self._values.kept[node] = kept, frame
        return frame.value_of(kept)

    def _node_of(self, node: ops.Node) -> int:
        return self._values.kept[node][0]

    def _sum(self, node: ops.Node, value: ops.Node, source: ops.Node | None) -> int:
        """The value in the node's frame. Through `source` it may go on into a delay line."""
        symbol = self._graph.symbol_of(node)
        kept = self._with_innovations(self._frame(node).kept(self._values.read(value)))
        if not self._delta:
            return self._builder.compute(kept, f"{symbol}_sum", f"{symbol}[k]")
        if source in self._line_fed_by and (
            split := self._delta.split(kept, self._line_fed_by[source], symbol)
        ):
            self._splits[source] = split
            return split.total
        return self._builder.compute(self._delta.with_differences(kept), f"{symbol}_sum", f"{symbol}[k]")

    def _with_innovations(self, value: Polynomial) -> Polynomial:
        """gain * measured - gain * predicted as one product, which in free run is exactly zero."""
        joined = dict(value)
        for monomial, gain in value.items():
            op = self._builder.nodes[monomial[0]] if len(monomial) == 1 else None
            if isinstance(op, program.Feedback) and value.get((op.own,)) == -gain:
                name = f"{op.name.removesuffix('_fed')}_innovation"
                innovation = self._builder.total(name, (1, monomial[0]), (-1, op.own))
                del joined[monomial]
                del joined[(op.own,)]
                joined[(innovation,)] = gain
        return joined

    def _limit(
        self, node: ops.Node, total: int, span: Span, limits: Watch, familiar: Watch | None = None
    ) -> Polynomial:
        symbol = self._graph.symbol_of(node)
        note = f"{symbol}[k], clamped to {span}"
        return self._keep(node, program.Clamp(total, limits, familiar, name=f"{symbol}_k", note=note))

    def _enter(self, source: ops.Node) -> None:
        """Tell the delta form of a node that enters a delay line."""
        if self._delta and source in self._line_fed_by:
            line = self._line_fed_by[source]
            self._delta.note_sample(self._node_of(source), line, 0)
            if source in self._splits:
                self._delta.carry(
                    self._splits[source], line, self._node_of(source), self._graph.symbol_of(source)
                )

    def _line(self, line: ops.DelayLine) -> Line:
        symbol = self._graph.symbol_of(line.source)
        source, frame = self._values.kept[line.source]
        rest = source
        if line.rest != line.source:
            limits = self._graph.limits_of(line.source)
            assert limits is not None
            at_rest = frame.kept(self._values.read(line.rest))
            total = self._builder.compute(at_rest, f"{symbol}_sum", f"{symbol} at rest")
            watch = Watch(frame.kept_span(_rounded(limits)), flag=0)
            rest = self._builder.add(program.Clamp(total, watch, name=f"{symbol}_rest"))
        public_name = self._graph.public_name_of(line)
        return Line(f"{symbol}_past", line.depth, source, rest, frame.centre, frame.scale, public_name)


def _rounded(span: Span) -> Span:
    """The ends are rounded as a caller's signals are, so that a signal at its limit raises no flag."""
    return single_span(single(span.low), single(span.high))
