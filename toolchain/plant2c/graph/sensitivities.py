"""How a run's derivatives by the parameters pass through one step.

A node's sensitivity is its row of derivatives, one for each parameter. Rows are long, so few nodes get one.
Between those, the chain rule is worked backwards on single numbers, as further nodes of the graph. What is
left for the machine is to add up weighted rows.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from plant2c.graph import ops
from plant2c.graph.derivatives import depending_on, differentiable
from plant2c.graph.expressions import Step
from plant2c.graph.folding import folded
from plant2c.graph.ops import Graph, Node
from plant2c.graph.partials import cell_partials, partials
from plant2c.graph.rewriting import Rewrite

_PRODUCTS_PER_ROW = 32  # a row of its own costs a node about as much as this many multiplications


@dataclass
class Row:
    """The sensitivity of a node, as a sum. Each weight is a node."""

    node: Node
    rows: list[tuple[Node, Node]] = field(default_factory=list)
    """An earlier node that has a row, and its weight."""
    parameters: list[tuple[Node, Node]] = field(default_factory=list)
    """A Parameter, and the derivative by it."""
    cells: list[tuple[Node, Node, int, Node]] = field(default_factory=list)
    """A Table, the node and the offset whose sum is a cell's index, and the derivative by that cell."""

    @property
    def reads(self) -> list[Node]:
        weights = [weight for _, weight in self.rows + self.parameters]
        return weights + [node for _, first, _, weight in self.cells for node in (first, weight)]


def sensitivities(graph: Graph) -> tuple[Graph, list[Row]]:
    """The graph with its weights added, and the rows in the order in which to compute them."""
    step = Rewrite(graph, _with_parameter_nodes)
    lines = [(step.moved[line.source], step.moved[line.rest]) for line in graph.lines]
    # An input's past does not depend on the parameters.
    remembered = [
        node
        for node, op in enumerate(step.nodes)
        if isinstance(op, ops.Past) and not isinstance(step.nodes[lines[op.line][0]], ops.Input)
    ]
    varying = depending_on(
        step, remembered + [node for node, op in enumerate(step.nodes) if ops.is_trainable(op)]
    )
    kept = {rest for _, rest in lines}
    for node, op in enumerate(step.nodes):
        if isinstance(op, ops.Output | ops.Feedback | ops.Clamp):
            # Within its limits a clamp shares its operand's row, at no cost.
            kept.update((node, *ops.operands_of(op)))
    rows = _eliminated(step, varying, kept)
    return step.graph(extras=()), rows


def _eliminated(step: Step, varying: set[Node], kept: set[Node]) -> list[Row]:
    one = step.constant(1)
    rows: dict[Node, Row] = {}
    # For each node, and each row that it feeds: the products whose sum is that row's derivative by it.
    waiting: defaultdict[Node, dict[Node, list[tuple[Node, Node]]]] = defaultdict(dict)

    def total(products: Sequence[tuple[Node, Node]]) -> Node:
        if len(products) == 1 and one in products[0]:
            first, second = products[0]
            return second if first == one else first
        return folded(step, ops.Dot(*zip(*products, strict=True)))

    for node in sorted(varying, reverse=True):
        op = step.nodes[node]
        adjoints = {fed: total(products) for fed, products in waiting[node].items()}
        if isinstance(op, ops.Past):
            for fed, adjoint in adjoints.items():
                rows[fed].rows.append((node, adjoint))
            continue
        if isinstance(op, ops.Parameter):
            for fed, adjoint in adjoints.items():
                rows[fed].parameters.append((node, adjoint))
            if node in kept:
                rows[node] = Row(node, parameters=[(node, one)])
            continue
        if not adjoints and node not in kept:
            continue

        by_operand = partials(step, node, varying)
        is_costly = len(adjoints) > 1 and len(adjoints) * len(by_operand) > _PRODUCTS_PER_ROW
        is_shared_table = len(adjoints) > 1 and isinstance(op, ops.Table)
        if node in kept or is_costly or is_shared_table:
            for fed, adjoint in adjoints.items():
                rows[fed].rows.append((node, adjoint))
            rows[node] = Row(node)
            adjoints = {node: one}
        for fed, adjoint in adjoints.items():
            for operand, partial in by_operand:
                waiting[operand].setdefault(fed, []).append((adjoint, partial))
            if isinstance(op, ops.Table) and op.trainable:
                first, corners = cell_partials(step, op)
                rows[fed].cells += [(node, first, at, total([(adjoint, share)])) for at, share in corners]
    return list(reversed(rows.values()))


def _with_parameter_nodes(step: Step, op: ops.Op) -> Sequence[Node]:
    """A trainable polynomial becomes the dot product of parameters and monomials."""
    if not (isinstance(op, ops.Polynomial) and op.trainable):
        return differentiable(step, op)
    monomials: dict[tuple[int, ...], Node] = {(): step.constant(1)}
    for place, (operand, origin) in enumerate(zip(op.operands, op.origins, strict=True)):
        if origin:
            operand = step.add(ops.Polynomial((operand,), (origin,), ((0,),), (1.0,)))
        monomials[place,] = operand
    for term in op.terms:
        for degree in range(2, len(term) + 1):
            if term[:degree] not in monomials:
                product = ops.Dot((monomials[term[: degree - 1]],), (monomials[term[degree - 1],],))
                monomials[term[:degree]] = step.add(product)
    coefficients = tuple(step.add(ops.Parameter("", value)) for value in op.coefficients)
    return [step.add(ops.Dot(coefficients, tuple(monomials[term] for term in op.terms)))]
