"""The value of each real node, while it is lowered to float32.

A value is an exact polynomial in the float32 nodes so far, so that offsets cancel before anything is rounded.
It is computed when it has to be clamped, stored or multiplied, or when several nodes read it.
"""

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

from plant2c.fixed import algebra
from plant2c.fixed.algebra import Polynomial
from plant2c.floating import program
from plant2c.floating.builder import Builder, Frame, value_of
from plant2c.graph import ops


class Values:
    def __init__(self, graph: ops.Graph) -> None:
        self.graph = graph
        self.builder = Builder()
        self.of: list[Polynomial] = []
        self.kept: dict[ops.Node, tuple[int, Frame]] = {}
        """For a signal or a state, the node that holds it, and how."""
        self._readers = Counter(operand for op in graph.nodes for operand in set(ops.operands_of(op)))
        self._readers.update(set(graph.extras))

    def read(self, node: ops.Node) -> Polynomial:
        """The node's value. One that has several readers is computed once, apart from its constant."""
        value = self.of[node]
        if self._readers[node] > 1 and sum(map(len, value)) > 1:
            constant = value.get((), Fraction(0))
            shared = self.builder.compute(algebra.plus(value, -constant), "shared")
            self.of[node] = algebra.plus(value_of(shared), constant)
        return self.of[node]

    def compute(self, node: ops.Node, name: str, note: str = "") -> int:
        """A float32 node with the value of a real one."""
        return self.builder.compute(self.read(node), name, note)

    def added(self, op: program.Op) -> Polynomial:
        return value_of(self.builder.add(op))

    def element(self, vector: int, index: int) -> Polynomial:
        return self.added(program.Element(vector, index, name=f"{self.builder.name_of(vector)}{index}"))

    def name_of(self, node: ops.Node) -> str:
        if node in self.kept:
            return self.builder.name_of(self.kept[node][0])
        op = self.graph.nodes[node]
        return op.name if isinstance(op, ops.Table) else "argument"

    def expand(self, op: ops.Polynomial) -> Polynomial:
        factors = [
            algebra.plus(self.read(operand), -Fraction(origin))
            for operand, origin in zip(op.operands, op.origins, strict=True)
        ]
        varying_terms = ([place for place in term if _varies(factors[place])] for term in op.terms)
        for place in sorted({place for term in varying_terms if len(term) > 1 for place in term}):
            factors[place] = self._as_factor(factors[place], op.operands[place])
        return algebra.combined(
            part
            for term, coefficient in zip(op.terms, op.coefficients, strict=True)
            for part in algebra.product(Fraction(coefficient), (factors[place] for place in term)).items()
        )

    def _as_factor(self, value: Polynomial, node: ops.Node) -> Polynomial:
        """A sum is computed before it is multiplied, since multiplying it out would cost work and digits."""
        if list(map(len, value)) == [1]:
            return value
        scale = Fraction(self.kept[node][1].scale if node in self.kept else 1)
        factor = self.builder.compute(algebra.product(1 / scale, [value]), f"{self.name_of(node)}_factor")
        return {(factor,): scale}

    def select(self, op: ops.Select) -> Polynomial:
        _, (left, right) = self._from_one_origin((op.left, op.right), "compared")
        origin, (then, otherwise) = self._from_one_origin((op.if_less, op.otherwise), "branch")
        return algebra.plus(
            self.added(program.Select(left, "<", right, then, otherwise, name="chosen")), origin
        )

    def _from_one_origin(self, nodes: Sequence[ops.Node], name: str) -> tuple[Fraction, list[int]]:
        """Values whose constants are close count from one of those, so that an offset costs no digits."""
        values = list(map(self.read, nodes))
        constants = [value.get((), Fraction(0)) for value in values]
        is_near = all(abs(constant - constants[0]) < abs(constants[0]) / 2 for constant in constants)
        origin = Fraction(0)
        if is_near:
            varying = (constant for constant, value in zip(constants, values, strict=True) if _varies(value))
            origin = next(varying, constants[0])
        return origin, [self.builder.compute(algebra.plus(value, -origin), name) for value in values]


def _varies(value: Polynomial) -> bool:
    return any(monomial != () for monomial in value)
