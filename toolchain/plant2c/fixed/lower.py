"""From the real graph to the integer graph, in four passes: simplify, lower each node, close, prove."""

from collections.abc import Sequence
from typing import assert_never

from plant2c.fixed.algebra import Polynomial
from plant2c.fixed.arithmetic import Arithmetic
from plant2c.fixed.blends import lower_blend
from plant2c.fixed.builder import Variable
from plant2c.fixed.convolutions import lower_network
from plant2c.fixed.encoding import Encoding
from plant2c.fixed.functions import Functions
from plant2c.fixed.matrices import Matrices, constant_side
from plant2c.fixed.program import Program
from plant2c.fixed.proof import prove
from plant2c.fixed.quotients import lower_quotient
from plant2c.fixed.selects import Selects
from plant2c.fixed.signals import Signals
from plant2c.fixed.tables import Tables
from plant2c.fixed.values import Values
from plant2c.graph import ops
from plant2c.graph.expressions import Step
from plant2c.graph.rewriting import Rewrite, expanded, in_primitives

_KEPT_COMPOSITES = ops.Blend, ops.Network, ops.MatrixProduct


def lower(
    graph: ops.Graph, arithmetic: Arithmetic, inputs: Sequence[Encoding], outputs: Sequence[Encoding]
) -> Program:
    """A program that has been proved. Raises CheckError if this arithmetic cannot hold the graph."""
    lowering = _Lowering(_simplified(graph), arithmetic, inputs, outputs)
    lowering.lower_nodes()
    program = lowering.close()
    prove(program)
    return program


def _simplified(graph: ops.Graph) -> ops.Graph:
    """Without parameters and dot products, and with only those matrix products that suit a loop."""

    def rule(step: Step, op: ops.Op) -> Sequence[ops.Node]:
        if isinstance(op, ops.MatrixProduct) and constant_side(step.nodes, op) is None:
            return in_primitives(step, op)
        return [step.add(op)]

    graph = expanded(graph, keep=_KEPT_COMPOSITES)
    if any(isinstance(op, ops.MatrixProduct) for op in graph.nodes):
        graph = expanded(Rewrite(graph, rule).graph().pruned(), keep=_KEPT_COMPOSITES)
    return graph


class _Lowering:
    def __init__(
        self,
        graph: ops.Graph,
        arithmetic: Arithmetic,
        inputs: Sequence[Encoding],
        outputs: Sequence[Encoding],
    ) -> None:
        self._graph = graph
        self._values = Values(graph, arithmetic, outputs[0].bits)
        self._signals = Signals(self._values, inputs, outputs)
        self._tables = Tables(self._values)
        self._selects = Selects(self._values)
        self._functions = Functions(self._values, self._selects)
        self._matrices = Matrices(self._values)
        self._network_outputs: dict[ops.Node, list[Polynomial]] = {}

    def lower_nodes(self) -> None:
        values = self._values
        for node, op in enumerate(self._graph.nodes):
            if node in values.of:  # a matrix product has computed it
                continue
            lowered = self._lowered(node, op)
            if isinstance(lowered, Variable):
                values.variables[node] = lowered
                values.of[node] = lowered.value
            else:
                values.of[node] = lowered
                values.share(node)

    def _lowered(self, node: ops.Node, op: ops.Op) -> Variable | Polynomial:
        match op:
            case ops.Input():
                return self._signals.input(node, op)
            case ops.RawInput():
                return self._signals.raw_input(op)
            case ops.Past():
                return self._signals.past(op)
            case ops.Output():
                return self._signals.output(node, op)
            case ops.Feedback():
                return self._signals.feedback(node, op)
            case ops.Clamp():
                return self._signals.clamp(node, op)
            case ops.Polynomial():
                return self._values.expand(op)
            case ops.Divide():
                return lower_quotient(self._values, self._selects, node, op)
            case ops.Apply():
                return self._functions.lower(node, op)
            case ops.Select():
                return self._selects.lower(node, op)
            case ops.Table():
                return self._tables.lower(node, op)
            case ops.Blend():
                return lower_blend(self._values, op)
            case ops.Network():
                self._network_outputs[node] = lower_network(self._values, node, op)
                return {}
            case ops.MatrixProduct():
                self._values.of |= self._matrices.lower(node, op)
                return {}
            case ops.Element():
                return self._network_outputs[op.network][op.index]
            case ops.Parameter() | ops.Dot():
                raise AssertionError(f"{op} should have been simplified away")
            case _:
                assert_never(op)

    def close(self) -> Program:
        """Add what needs every node: the flags of guards in branches, and the delay lines."""
        signals = self._signals
        self._selects.raise_conditional_flags()
        lines = tuple(map(signals.line, self._graph.lines))
        return Program(
            tuple(signals.inputs),
            tuple(signals.outputs),
            self._graph.memory,
            tuple(self._values.builder.nodes),
            lines,
            tuple(signals.results[channel] for channel in range(len(signals.outputs))),
        )
