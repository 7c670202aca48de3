"""From the real graph to the float32 graph."""

from functools import cached_property
from typing import assert_never

from plant2c.fixed.algebra import Polynomial
from plant2c.floating import program
from plant2c.floating.arrays import lower_blend, lower_network, lower_product, lower_table
from plant2c.floating.functions import applied
from plant2c.floating.program import FloatProgram
from plant2c.floating.signals import Signals
from plant2c.floating.values import Values
from plant2c.graph import ops
from plant2c.graph.ranges import Ranges
from plant2c.graph.rewriting import expanded

_KEPT_COMPOSITES = ops.Blend, ops.Network, ops.MatrixProduct


def lower(graph: ops.Graph, compensated: bool = False) -> FloatProgram:
    """`compensated` asks for the form of delta.py. Raises CheckError if float32 cannot hold the graph."""
    return _Lowering(expanded(graph, keep=_KEPT_COMPOSITES), compensated).run()


class _Lowering:
    def __init__(self, graph: ops.Graph, compensated: bool) -> None:
        self._graph = graph
        self._values = Values(graph)
        self._signals = Signals(self._values, compensated)
        self._elements: dict[ops.Node, list[Polynomial]] = {}

    @cached_property
    def _ranges(self) -> Ranges:
        return Ranges(self._graph)

    def run(self) -> FloatProgram:
        graph = self._graph
        values = self._values
        signals = self._signals
        for node, op in enumerate(graph.nodes):
            values.of.append(self._lowered(node, op))
        results = tuple(map(signals.result, graph.results))
        extras = tuple(values.compute(node, "extra") for node in graph.extras)
        lines = signals.lines()
        nodes = tuple(values.builder.nodes)
        return FloatProgram(signals.inputs, signals.outputs, graph.memory, nodes, lines, results, extras)

    def _lowered(self, node: ops.Node, op: ops.Op) -> Polynomial:
        values = self._values
        match op:
            case ops.Input():
                return self._signals.input(node, op)
            case ops.RawInput():
                return self._signals.raw_input(op)
            case ops.Past():
                return self._signals.past(node, op)
            case ops.Output():
                return self._signals.output(node, op)
            case ops.Feedback():
                return self._signals.feedback(node, op)
            case ops.Clamp():
                return self._signals.clamp(node, op)
            case ops.Polynomial():
                return values.expand(op)
            case ops.Divide():
                dividend = values.compute(op.dividend, "dividend")
                divisor = values.compute(op.divisor, "divisor")
                return values.added(program.Divide(dividend, divisor, name="quotient"))
            case ops.Apply():
                reach = self._ranges.of_operand(node, op.operand)
                return applied(values.builder, op.function, values.compute(op.operand, "argument"), reach)
            case ops.Select():
                return values.select(op)
            case ops.Table():
                return lower_table(values, op)
            case ops.Blend():
                return lower_blend(values, op)
            case ops.Network():
                self._elements[node] = lower_network(values, node, op)
                return {}
            case ops.MatrixProduct():
                self._elements[node] = lower_product(values, op)
                return {}
            case ops.Element():
                return self._elements[op.network][op.index]
            case ops.Parameter() | ops.Dot():
                raise AssertionError(f"{op} should have been expanded")
            case _:
                assert_never(op)
