"""Adding an operation to a graph in its simplest form, with its constant operands folded in."""

from collections.abc import Iterable

from plant2c.graph.builder import GraphBuilder
from plant2c.graph.ops import (
    Apply,
    Divide,
    Dot,
    Node,
    Op,
    Polynomial,
    Select,
    constant_of,
)


def folded(build: GraphBuilder, op: Op) -> Node:
    """A node with the operation's value. It may be an earlier one."""
    nodes = build.nodes
    match op:
        case Dot(left, right):
            return _dot(build, left, right)
        case Polynomial(operands, trainable=False):
            if any(constant_of(nodes[operand]) is not None for operand in operands):
                return build.add(_without_constants(build, op))
        case Select(left, right, if_less, otherwise):
            if if_less == otherwise:
                return if_less
            first = constant_of(nodes[left])
            second = constant_of(nodes[right])
            if first is not None and second is not None:
                return if_less if first < second else otherwise
        case Divide(dividend, divisor):
            if (known := constant_of(nodes[divisor])) is not None:
                return weighted_sum(build, [(1 / known if known else 0.0, dividend)])
            if constant_of(nodes[dividend]) == 0:
                return dividend
        case Apply(function, operand):
            if (known := constant_of(nodes[operand])) is not None:
                return build.constant(function(known))
    return build.add(op)


def weighted_sum(build: GraphBuilder, parts: Iterable[tuple[float, Node]], offset: float = 0.0) -> Node:
    """The offset, plus each weight times its node."""
    weights: dict[Node, float] = {}
    for weight, node in parts:
        if (known := constant_of(build.nodes[node])) is not None:
            offset += weight * known
        elif weight:
            weights[node] = weights.get(node, 0.0) + weight
    if not weights:
        return build.constant(offset)
    operands = tuple(weights)
    coefficients = tuple(weights.values())
    origins = (0.0,) * len(operands)
    terms = tuple((place,) for place in range(len(operands)))
    if not offset:
        if coefficients == (1,):
            return operands[0]
        return build.add(Polynomial(operands, origins, terms, coefficients))
    if coefficients == (1,):
        # As an origin, the offset is taken off before any later product, which keeps a float's digits.
        return build.add(Polynomial(operands, (-offset,), terms, coefficients))
    return build.add(Polynomial(operands, origins, ((), *terms), (offset, *coefficients)))


def _dot(build: GraphBuilder, left: tuple[Node, ...], right: tuple[Node, ...]) -> Node:
    linear: list[tuple[float, Node]] = []
    products: list[tuple[Node, Node]] = []
    for first, second in zip(left, right, strict=True):
        if (known := constant_of(build.nodes[first])) is not None:
            linear.append((known, second))
        elif (known := constant_of(build.nodes[second])) is not None:
            linear.append((known, first))
        else:
            products.append((first, second))
    if products:
        total = build.add(Dot(*zip(*products, strict=True)))
        if not linear:
            return total
        linear.append((1.0, total))
    return weighted_sum(build, linear)


def _without_constants(build: GraphBuilder, op: Polynomial) -> Polynomial:
    known = [constant_of(build.nodes[operand]) for operand in op.operands]
    kept = [place for place, value in enumerate(known) if value is None]
    terms: dict[tuple[int, ...], float] = {}
    for term, coefficient in zip(op.terms, op.coefficients, strict=True):
        for place in term:
            if (value := known[place]) is not None:
                coefficient *= value - op.origins[place]
        rest = tuple(kept.index(place) for place in term if known[place] is None)
        terms[rest] = terms.get(rest, 0.0) + coefficient
    return Polynomial(
        tuple(op.operands[place] for place in kept),
        tuple(op.origins[place] for place in kept),
        tuple(terms),
        tuple(terms.values()),
    )
