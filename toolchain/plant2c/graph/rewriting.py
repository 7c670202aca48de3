"""Transforms that give a graph with the same meaning, in fewer kinds of operation."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from plant2c.data.record import Floats
from plant2c.graph import ops
from plant2c.graph.composites import as_polynomial, expansion
from plant2c.graph.expressions import Step, Value
from plant2c.graph.folding import folded
from plant2c.graph.ops import DelayLine, Graph, Node


class Rewrite(Step):
    """A copy of a graph, to which more can be added."""

    def __init__(self, graph: Graph, rule: Callable[[Step, ops.Op], Sequence[Node]]) -> None:
        """The rule gives the new node for each operation, whose operands are new nodes already.

        For an operation with several results it may give a node for each.
        """
        super().__init__(graph.inputs, graph.outputs)
        self._graph = graph
        self.moved: list[Node] = []
        """For each old node, the new one."""
        elements: dict[Node, Sequence[Node]] = {}
        for node, op in enumerate(graph.nodes):
            if isinstance(op, ops.Element) and op.network in elements:
                self.moved.append(elements[op.network][op.index])
                continue
            results = rule(self, ops.remapped(op, self.moved.__getitem__))
            self.moved.append(results[0])
            if not isinstance(self.nodes[results[0]], ops.Network | ops.MatrixProduct):
                elements[node] = results

    def state_nodes(self) -> list[Node]:
        """A Past node for each element of the state, whether or not the step reads it."""
        lines = enumerate(self._graph.lines)
        return [self.add(ops.Past(number, lag)) for number, line in lines for lag in range(1, line.depth + 1)]

    def graph(self, extras: Sequence[Node] | None = None) -> Graph:
        """Its nodes are numbered as they are here. `extras` replace the old graph's."""
        old = self._graph
        moved = self.moved
        return replace(
            old,
            nodes=tuple(self.nodes),
            lines=tuple(DelayLine(moved[line.source], line.depth, moved[line.rest]) for line in old.lines),
            extras=tuple(moved[node] for node in old.extras) if extras is None else tuple(extras),
        )


def in_primitives(step: Step, op: ops.Op) -> Sequence[Node]:
    """The rule that expands every composite."""
    if isinstance(op, ops.Composite):
        return expansion(step, op)
    return [step.add(op)]


def expanded(graph: Graph, keep: Collection[type] = ()) -> Graph:
    """For a back end: with parameters as constants, and without what can be said in other operations.

    That is Blend, Network, MatrixProduct, Dot, and Apply of a function with a definition, except for the
    kinds in `keep`. A graph that has none of these comes back as it is.
    """

    def is_replaced(op: ops.Op) -> bool:
        has_definition = isinstance(op, ops.Apply) and op.function.definition is not None
        return type(op) not in keep and (has_definition or isinstance(op, ops.Composite | ops.Dot))

    def rule(step: Step, op: ops.Op) -> Sequence[Node]:
        if is_replaced(op):
            if isinstance(op, ops.Dot):
                return [step.add(as_polynomial(op))]
            if isinstance(op, ops.Apply) and op.function.definition:
                return op.function.definition(Value(step, [op.operand])).nodes
            return in_primitives(step, op)
        return [step.add(op)]

    if any(isinstance(op, ops.Parameter) for op in graph.nodes):
        graph = frozen(graph)
    while any(map(is_replaced, graph.nodes)):  # a composite expands to dot products
        graph = Rewrite(graph, rule).graph().pruned()
    return graph


def frozen(graph: Graph, parameters: Floats | None = None) -> Graph:
    """With nothing left to train, and the constants folded. `parameters` are a Simulator's."""
    taken = 0

    def numbers(op: ops.Op) -> Floats:
        nonlocal taken
        own = ops.parameters_of(op)
        taken += len(own)
        return np.array(own if parameters is None else parameters[taken - len(own) : taken], float)

    def rule(step: Step, op: ops.Op) -> Sequence[Node]:
        match op:
            case ops.Parameter():
                op = ops.constant(numbers(op).item())
            case ops.Polynomial(trainable=True):
                op = replace(op, coefficients=tuple(numbers(op).tolist()), trainable=False)
            case ops.Table(trainable=True):
                cells = op.cells if parameters is None else numbers(op).reshape(op.cells.shape)
                op = replace(op, cells=cells, trainable=False)
        return [folded(step, op)]

    return Rewrite(graph, rule).graph().pruned()
