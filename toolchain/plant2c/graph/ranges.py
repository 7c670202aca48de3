"""Interval analysis of one step: what each node can be, with signals and states within their limits.

A value that only one branch of a select reads matters only while that branch is taken. So in
`a / b if b > 0.1 else 0` the divisor is at least 0.1, whatever else b can be.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple, assert_never

import numpy as np

from plant2c.graph import ops
from plant2c.graph.functions import Function
from plant2c.graph.ops import Graph, Node

_SAMPLES = 1025  # of a function, between which its curvature leaves it little room
_FURTHEST = 1e300  # stands in for infinity, with room to subtract


class Interval(NamedTuple):
    """Closed. Its ends may be equal or infinite."""

    low: float
    high: float

    @property
    def width(self) -> float:
        return self.high - self.low

    @property
    def peak(self) -> float:
        return max(self.high, -self.low)

    def within(self, other: "Interval") -> "Interval":
        """The common part or, if there is none, the nearest end of the other."""
        return Interval(*(min(max(end, other.low), other.high) for end in self))

    def plus(self, other: "Interval") -> "Interval":
        low = self.low + other.low
        high = self.high + other.high
        return EVERYTHING if math.isnan(low) or math.isnan(high) else Interval(low, high)

    def times(self, other: "Interval") -> "Interval":
        corners = [a * b if a and b else 0.0 for a in self for b in other]  # 0 times infinity is 0 here
        return Interval(min(corners), max(corners))

    def power(self, exponent: int) -> "Interval":
        ends = [math.prod([end] * exponent) for end in self]
        if exponent % 2 == 0 and self.low < 0 < self.high:
            return Interval(0.0, max(ends))
        return Interval(min(ends), max(ends))

    def reciprocal(self) -> "Interval":
        """With 1 / 0 = 0, as a graph divides."""
        if self.low > 0 or self.high < 0:
            return Interval(1 / self.high, 1 / self.low)
        return Interval(-math.inf if self.low < 0 else 0.0, math.inf if self.high > 0 else 0.0)


EVERYTHING = Interval(-math.inf, math.inf)


def point(value: float) -> Interval:
    return Interval(value, value)


def hull(intervals: Iterable[Interval]) -> Interval:
    lows, highs = zip(*intervals, strict=True)
    return Interval(min(lows), max(highs))


def total(intervals: Iterable[Interval]) -> Interval:
    return reduce(Interval.plus, intervals, point(0.0))


def image(function: Function, argument: Interval) -> Interval:
    """What the function takes on the interval."""
    low, high = argument.within(Interval(*function.domain)).within(Interval(-_FURTHEST, _FURTHEST))
    if function.period and not function.drift and high - low >= function.period:
        low = 0.0
        high = function.period
    values = function(np.linspace(low, high, _SAMPLES))
    rises = np.diff(values)
    is_monotonic = (rises >= 0).all() or (rises <= 0).all()
    spacing = (high - low) / (_SAMPLES - 1)
    margin = 0.0 if is_monotonic else function.curvature(low, high) * spacing * spacing / 8
    return Interval(float(values.min()) - margin, float(values.max()) + margin)


class Comparison(NamedTuple):
    """That left < right is true, or that it is false."""

    left: Node
    right: Node
    is_less: bool


class Ranges:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.conditions = _conditions(graph)
        """For each node, the comparisons that hold whenever its value matters."""
        self._intervals: list[Interval] = []
        for node, op in enumerate(graph.nodes):
            self._intervals.append(self._interval(node, op))

    def __getitem__(self, node: Node) -> Interval:
        """Whenever the node's value matters."""
        return self._intervals[node]

    def of_operand(self, node: Node, operand: Node) -> Interval:
        """Whenever the value of the node that reads it matters."""
        return self._given(operand, self.conditions[node])

    def of_arguments(self, function: Function) -> Interval:
        """Wherever the graph applies the function."""
        return hull(
            self.of_operand(node, op.operand)
            for node, op in enumerate(self._graph.nodes)
            if isinstance(op, ops.Apply) and op.function is function
        )

    def _given(self, node: Node, comparisons: Iterable[Comparison]) -> Interval:
        interval = self[node]
        for left, right, is_less in comparisons:
            lesser = left if is_less else right
            greater = right if is_less else left
            if node == lesser:
                interval = interval.within(Interval(-math.inf, self._so_far(greater).high))
            elif node == greater:
                interval = interval.within(Interval(self._so_far(lesser).low, math.inf))
        return interval

    def _so_far(self, node: Node) -> Interval:
        """A comparison may be with a node that comes later. Then only a constant is known."""
        if node < len(self._intervals):
            return self[node]
        known = ops.constant_of(self._graph.nodes[node])
        return EVERYTHING if known is None else point(known)

    def _interval(self, node: Node, op: ops.Op) -> Interval:
        match op:
            case ops.Input() | ops.Past() | ops.Feedback() | ops.Output() | ops.Clamp():
                limits = self._graph.limits_of(node)
                assert limits
                return Interval(limits.low, limits.high)
            case ops.RawInput() | ops.Network() | ops.MatrixProduct():
                return EVERYTHING
            case ops.Parameter():
                return point(op.value)
            case ops.Polynomial():
                return self._polynomial(node, op)
            case ops.Dot():
                return self._dot(node, op.left, op.right)
            case ops.Divide():
                divisor = self.of_operand(node, op.divisor)
                return self.of_operand(node, op.dividend).times(divisor.reciprocal())
            case ops.Apply():
                return image(op.function, self.of_operand(node, op.operand))
            case ops.Select():
                return self._select(node, op)
            case ops.Table():
                return Interval(float(op.cells.min()), float(op.cells.max()))
            case ops.Blend():
                return hull(self[value] for value in op.values)
            case ops.Element():
                source = self._graph.nodes[op.network]
                if not isinstance(source, ops.MatrixProduct):
                    return EVERYTHING
                row, column = divmod(op.index, len(source.columns))
                return self._dot(node, source.rows[row], source.columns[column])
            case _:
                assert_never(op)

    def _polynomial(self, node: Node, op: ops.Polynomial) -> Interval:
        factors = [
            self.of_operand(node, operand).plus(point(-origin))
            for operand, origin in zip(op.operands, op.origins, strict=True)
        ]
        terms = []
        for term, coefficient in zip(op.terms, op.coefficients, strict=True):
            powers = [factors[place].power(exponent) for place, exponent in Counter(term).items()]
            terms.append(reduce(Interval.times, powers, point(coefficient)))
        return total(terms)

    def _dot(self, node: Node, left: Sequence[Node], right: Sequence[Node]) -> Interval:
        products = []
        for first, second in zip(left, right, strict=True):
            factor = self.of_operand(node, first)
            products.append(
                factor.power(2) if first == second else factor.times(self.of_operand(node, second))
            )
        return total(products)

    def _select(self, node: Node, op: ops.Select) -> Interval:
        always = self.conditions[node]
        branches = [
            self._given(op.if_less, [*always, Comparison(op.left, op.right, True)]),
            self._given(op.otherwise, [*always, Comparison(op.left, op.right, False)]),
        ]
        if self._is_absolute_value(op):
            return hull(branches).within(Interval(0.0, math.inf))
        return hull(branches)

    def _is_absolute_value(self, op: ops.Select) -> bool:
        """Whether it is the larger of x and -x."""
        negative = ops.Polynomial((op.left,), (0.0,), ((0,),), (-1.0,))
        is_maximum = (op.if_less, op.otherwise) == (op.right, op.left)
        return is_maximum and self._graph.nodes[op.right] == negative


def _conditions(graph: Graph) -> list[frozenset[Comparison]]:
    """Backwards from the results: a node has the conditions that all of its readers share."""
    always = frozenset[Comparison]()
    results = [node for node, op in enumerate(graph.nodes) if isinstance(op, ops.Output | ops.Clamp)]
    found = dict.fromkeys([*results, *graph.extras, *(line.rest for line in graph.lines)], always)
    for node, op in reversed(list(enumerate(graph.nodes))):
        own = found.setdefault(node, always)
        if isinstance(op, ops.Select):
            reads = [
                (op.left, own),
                (op.right, own),
                (op.if_less, own | {Comparison(op.left, op.right, True)}),
                (op.otherwise, own | {Comparison(op.left, op.right, False)}),
            ]
        else:
            reads = [(operand, own) for operand in ops.operands_of(op)]
        for operand, conditions in reads:
            found[operand] = found.get(operand, conditions) & conditions
    return [found[node] for node in range(len(graph.nodes))]
