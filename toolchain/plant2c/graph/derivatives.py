"""Derivatives as a transform: from a graph to a graph that also computes them, forward or in reverse."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Literal

from plant2c.graph import ops
from plant2c.graph.composites import expansion
from plant2c.graph.expressions import Step
from plant2c.graph.folding import folded
from plant2c.graph.ops import Graph, Node
from plant2c.graph.partials import Partials, partials
from plant2c.graph.rewriting import Rewrite

Mode = Literal["forward", "reverse"]


def differentiable(step: Step, op: ops.Op) -> Sequence[Node]:
    """The rule that rewrites a graph so that each of its nodes has partial derivatives."""
    if isinstance(op, ops.Blend | ops.Network):
        return expansion(step, op)
    if isinstance(op, ops.Input):
        step.add(ops.RawInput(op.channel))  # so that it comes before the input that it is clamped to
    return [step.add(op)]


def _keeping_networks(step: Step, op: ops.Op) -> Sequence[Node]:
    return [step.add(op)] if isinstance(op, ops.Network) else differentiable(step, op)


def depending_on(step: Step, sources: Iterable[Node]) -> set[Node]:
    """The sources, and every node that is computed from one."""
    found = set(sources)
    raw_inputs = {op.channel for node in found if isinstance(op := step.nodes[node], ops.RawInput)}
    for node, op in enumerate(step.nodes):
        is_clamped_source = isinstance(op, ops.Input) and op.channel in raw_inputs
        if is_clamped_source or not found.isdisjoint(ops.operands_of(op)):
            found.add(node)
    return found


class Derivatives:
    """Adds to a step the derivatives of its present nodes by some of them."""

    def __init__(self, step: Step, by: Sequence[Node]) -> None:
        self._step = step
        self._by = by
        self._varying = depending_on(step, by)
        self._order = sorted(self._varying)
        self._partials: dict[Node, Partials] = {}
        self._zero = step.constant(0)

    def forward(self, direction: Mapping[Node, Node], of: Sequence[Node]) -> list[Node]:
        """J v: how fast the nodes `of` move, when each node in `direction` moves at the rate given."""
        tangents = dict(direction)
        for node in self._order:
            if node not in tangents:
                pairs = self._partials_of(node)
                products = [(partial, tangents[operand]) for operand, partial in pairs if operand in tangents]
                if (tangent := self._sum(products)) != self._zero:
                    tangents[node] = tangent
        return [tangents.get(node, self._zero) for node in of]

    def reverse(self, weights: Iterable[tuple[Node, Node]]) -> list[Node]:
        """w J: the gradient of the sum of each node times its weight, which counts as a constant."""
        one = self._step.constant(1)
        products: defaultdict[Node, list[tuple[Node, Node]]] = defaultdict(list)
        for node, weight in weights:
            products[node].append((one, weight))
        adjoints: dict[Node, Node] = {}
        elements: defaultdict[Node, dict[int, Node]] = defaultdict(dict)
        for node in reversed(self._order):
            op = self._step.nodes[node]
            if isinstance(op, ops.MatrixProduct):
                for operand, pair in self._through_product(op, elements[node], adjoints):
                    products[operand].append(pair)
            elif (adjoint := self._sum(products[node])) != self._zero:
                adjoints[node] = adjoint
                if isinstance(op, ops.Element) and isinstance(
                    self._step.nodes[op.network], ops.MatrixProduct
                ):
                    elements[op.network][op.index] = node
                    continue
                for operand, partial in self._partials_of(node):
                    products[operand].append((partial, adjoint))
        return [adjoints.get(node, self._zero) for node in self._by]

    def jacobian(self, of: Sequence[Node], mode: Mode | None = None) -> list[list[Node]]:
        """A row for each node. By default, in the mode that takes fewer passes."""
        one = self._step.constant(1)
        if mode == "reverse" or (mode is None and len(of) <= len(self._by)):
            return [self.reverse([(node, one)]) for node in of]
        columns = [self.forward({node: one}, of) for node in self._by]
        return [[column[row] for column in columns] for row in range(len(of))]

    def _partials_of(self, node: Node) -> Partials:
        if node not in self._partials:
            self._partials[node] = partials(self._step, node, self._varying)
        return self._partials[node]

    def _sum(self, products: Sequence[tuple[Node, Node]]) -> Node:
        return folded(self._step, ops.Dot(*zip(*products, strict=True))) if products else self._zero

    def _through_product(
        self, op: ops.MatrixProduct, elements: Mapping[int, Node], adjoints: Mapping[Node, Node]
    ) -> Iterable[tuple[Node, tuple[Node, Node]]]:
        """When every element has an adjoint, the sums over them are two more matrix products."""
        step = self._step
        width = len(op.columns)
        count = len(op.rows) * width
        if count == 1 or len(elements) < count:
            for element in elements.values():
                for operand, partial in self._partials_of(element):
                    yield operand, (partial, adjoints[element])
            return
        flat = [adjoints[elements[index]] for index in range(count)]
        by_row = tuple(tuple(flat[first : first + width]) for first in range(0, count, width))
        by_column = tuple(zip(*by_row, strict=True))
        one = step.constant(1)
        for side, weights, other in ((op.rows, by_row, op.columns), (op.columns, by_column, op.rows)):
            if not self._varying.isdisjoint(chain(*side)):
                product = step.add(ops.MatrixProduct(weights, tuple(zip(*other, strict=True))))
                for index, operand in enumerate(chain(*side)):
                    if operand in self._varying:
                        yield operand, (one, step.add(ops.Element(product, index)))


def step_jacobian(graph: Graph, mode: Mode | None = None, keep_networks: bool = False) -> Graph:
    """The same step, whose `extras` are d(y, next state) / d(state, u) in free run, row after row.

    It has no Blend. An entry that never changes is a constant node. A Network is expanded, unless
    `keep_networks` says that the back end computes its slopes, as network_slopes.py defines them.
    """
    step = Rewrite(graph, _keeping_networks if keep_networks else differentiable)
    state = step.state_nodes()
    inputs = [step.add(ops.RawInput(channel)) for channel in range(len(graph.inputs))]
    computed = [step.moved[node] for node in (*graph.results, *(line.source for line in graph.lines))]
    rows = Derivatives(step, [*state, *inputs]).jacobian(computed, mode)

    outputs = len(graph.outputs)
    entries = list(chain(*rows[:outputs]))
    zero = step.constant(0)
    one = step.constant(1)
    for line, first, entering in zip(graph.lines, graph.line_offsets, rows[outputs:], strict=True):
        entries += entering
        for newer in range(first, first + line.depth - 1):
            entries += [one if column == newer else zero for column in range(len(entering))]
    return step.graph(entries).pruned()
