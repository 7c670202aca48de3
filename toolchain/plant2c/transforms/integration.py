"""From rates to the next state, as further nodes of a step.

The rates are split as A x + N(x), where A holds no signal. The exponential Runge-Kutta methods take A x
exactly, so a linear model is exact in one step however stiff it is, and they are the classical methods
where A is 0. Stiffness within N needs substeps, or the Rosenbrock method.
"""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Literal, NamedTuple

import msgspec
import numpy as np

from plant2c.graph import ops
from plant2c.graph.derivatives import Derivatives
from plant2c.graph.expressions import Step, Value
from plant2c.graph.folding import folded
from plant2c.graph.ops import Node

MAX_SUBSTEPS = 64

Scheme = Literal["euler", "heun", "rk4", "rosenbrock"]

_TITLES = {
    "euler": "the exponential Euler method",
    "heun": "an exponential Runge-Kutta method of order 2",
    "rk4": "an exponential Runge-Kutta method of order 4",
    "rosenbrock": "a Rosenbrock method of order 2",
}
# Rosenbrock's two evaluations come with a derivative and with divisions, which are dear on a small core.
_COSTS = {"euler": 1, "heun": 2, "rk4": 4, "rosenbrock": 8}

_SERIES_DEGREE = 7
_SERIES_RADIUS = 0.5  # within this, that series of exp is good to 1e-7
_SPARE_DOUBLINGS = 2  # for a matrix of parameters, which training may enlarge
_MOST_DOUBLINGS = 60

_GAMMA = 1 + math.sqrt(0.5)
"""Of the two that make the Rosenbrock method L-stable, this one never overshoots in its first stage."""

VectorFunction = Callable[[Value], Value]


class Method(msgspec.Struct, frozen=True):
    scheme: Scheme = "euler"
    substeps: Annotated[int, msgspec.Meta(ge=1, le=MAX_SUBSTEPS)] = 1

    @property
    def cost(self) -> int:
        """In evaluations of the rates."""
        return _COSTS[self.scheme] * self.substeps

    def __str__(self) -> str:
        steps = "one step" if self.substeps == 1 else f"{self.substeps} steps"
        return f"{_TITLES[self.scheme]}, in {steps} for each sample"


def integrate(
    step: Step, rates: VectorFunction, x: Value, duration: float, method: Method, bounded: VectorFunction
) -> Value:
    """The vector x after `duration`. Each of its elements must be a node of its own, and not a sum.

    `bounded` clamps a state on the way, before `rates` reads it. The result is left to the caller to clamp.
    """
    length = duration / method.substeps
    if method.scheme == "rosenbrock":
        advance: VectorFunction = _Rosenbrock(step, rates, bounded, length).advance
    else:
        exponential = _Exponential(step, rates, bounded, length, x)
        advance = {"euler": exponential.euler, "heun": exponential.heun, "rk4": exponential.rk4}[
            method.scheme
        ]
    x = advance(x)
    for _ in range(method.substeps - 1):
        x = advance(bounded(x))
    return x


def _times(matrix: Value, vector: Value) -> Value:
    """A row at a time, so that zeros and constants fold away."""
    return Value.of(matrix.build, [row @ vector for row in matrix])


def _product(left: Value, right: Value) -> Value:
    return Value.of(left.build, [_times(right.T, row) for row in left])


class _Phi(NamedTuple):
    """exp(Z) and the next three of the functions phi_k(Z) = sum of Z**j / (j + k)!."""

    exp: Value
    first: Value
    second: Value
    third: Value

    @classmethod
    def by_series(cls, z: Value) -> "_Phi":
        identity = np.eye(len(z))
        terms = [Value.of(z.build, identity / math.factorial(_SERIES_DEGREE))]
        for order in reversed(range(_SERIES_DEGREE)):
            terms.append(_product(z, terms[-1]) + identity / math.factorial(order))
        return cls(*reversed(terms[-4:]))

    def doubled(self) -> "_Phi":
        """Those of 2 Z."""
        exp, first, second, third = self
        return _Phi(
            _product(exp, exp),
            (_product(exp, first) + first) / 2,
            (_product(exp, second) + first + second) / 4,
            (_product(exp, third) + first / 2 + second + third) / 8,
        )


class _Exponential:
    def __init__(
        self, step: Step, rates: VectorFunction, bounded: VectorFunction, length: float, x: Value
    ) -> None:
        self._rates = rates
        self._bounded = bounded
        self._length = length
        self._splitter = _Splitter(step)
        z = self._splitter.split(rates(x), x)[0] * length

        numbers = np.reshape([self._splitter.number(node) for node in z.nodes], z.shape)
        radius = np.abs(np.linalg.eigvals(np.nan_to_num(numbers))).max()
        doublings = math.ceil(min(math.log2(max(radius / _SERIES_RADIUS, 2)), _MOST_DOUBLINGS))
        if any(ops.constant_of(step.nodes[node]) is None for node in z.nodes):
            doublings += _SPARE_DOUBLINGS
        self._half = _Phi.by_series(z / 2.0**doublings)
        for _ in range(doublings - 1):
            self._half = self._half.doubled()
        self._whole = self._half.doubled()

    def _push(self, x: Value) -> Value:
        """N(x), times the length of a step."""
        return self._splitter.split(self._rates(x), x)[1] * self._length

    def euler(self, x: Value) -> Value:
        return _times(self._whole.exp, x) + _times(self._whole.first, self._push(x))

    def heun(self, x: Value) -> Value:
        end = self.euler(x)
        return end + _times(self._whole.second, self._push(self._bounded(end)) - self._push(x))

    def rk4(self, x: Value) -> Value:
        """Krogstad's method."""
        half = self._half
        whole = self._whole
        push = self._push(x)
        middle = _times(half.exp, x) + _times(half.first, push) / 2
        end = self.euler(x)
        first_change = self._push(self._bounded(middle)) - push
        second_change = self._push(self._bounded(middle + _times(half.second, first_change))) - push
        last_change = self._push(self._bounded(end + 2 * _times(whole.second, second_change))) - push
        return (
            end
            + _times(2 * whole.second - 4 * whole.third, first_change + second_change)
            + _times(4 * whole.third - whole.second, last_change)
        )


class _Rosenbrock:
    """ROS2, which keeps its order with any matrix in place of the Jacobian. Here that is the diagonal."""

    def __init__(self, step: Step, rates: VectorFunction, bounded: VectorFunction, length: float) -> None:
        self._step = step
        self._rates = rates
        self._bounded = bounded
        self._length = length

    def advance(self, x: Value) -> Value:
        step = self._step
        rates = self._rates(x)
        derivatives = Derivatives(step, x.nodes)
        still = dict.fromkeys(x.nodes, step.constant(0))
        diagonal = [
            derivatives.forward(still | {node: step.constant(1)}, [rate])[0]
            for node, rate in zip(x.nodes, rates.nodes, strict=True)
        ]
        divisor = (1 - _GAMMA * self._length * Value(step, diagonal, x.shape)).maximum(1)
        first = self._length * rates / divisor
        second = (self._length * self._rates(self._bounded(x + first)) - 2 * first) / divisor
        return x + 1.5 * first + 0.5 * second


class _Parts(NamedTuple):
    """A number as the sum of weight * state, and a remainder."""

    weights: dict[Node, Value]
    remainder: Value


class _Splitter:
    """Finds the terms that are a state times constants and parameters."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._scratch = Step((), ())
        self._numbers: dict[Node, float | None] = {}

    def number(self, node: Node) -> float | None:
        """Its value at the parameters' present values, or None if it depends on more than those."""
        if node not in self._numbers:
            self._numbers[node] = self._number(self._step.nodes[node])
        return self._numbers[node]

    def _number(self, op: ops.Op) -> float | None:
        if isinstance(op, ops.Parameter):
            return op.value
        if not isinstance(op, ops.Polynomial | ops.Dot | ops.Divide | ops.Apply | ops.Select):
            return None
        constants = {}
        for operand in ops.operands_of(op):
            if (number := self.number(operand)) is None:
                return None
            constants[operand] = self._scratch.constant(number)
        result = folded(self._scratch, ops.remapped(op, constants.__getitem__))
        return ops.constant_of(self._scratch.nodes[result])

    def split(self, rates: Value, x: Value) -> tuple[Value, Value]:
        """A and N."""
        step = self._step
        zero = step.stack(0)
        known = {node: _Parts({node: step.stack(1)}, zero) for node in x.nodes}
        rows = [self._parts(node, known) for node in rates.nodes]
        matrix = step.stack([[row.weights.get(node, zero) for node in x.nodes] for row in rows])
        return matrix, step.stack([row.remainder for row in rows])

    def _parts(self, node: Node, known: dict[Node, _Parts]) -> _Parts:
        if node not in known:
            weights: dict[Node, Value] = {}
            remainder, terms = self._terms(self._step.nodes[node])
            for factor, operand in terms:
                inner = self._parts(operand, known)
                remainder += factor * inner.remainder
                for state, weight in inner.weights.items():
                    weights[state] = factor * weight + weights.get(state, 0)
            known[node] = _Parts(weights, remainder if weights else Value(self._step, [node]))
        return known[node]

    def _terms(self, op: ops.Op) -> tuple[Value, Sequence[tuple[Value, Node]]]:
        """The operation as an offset plus the sum of factor * node. It has no terms if it is not linear."""
        step = self._step
        offset = 0.0
        terms: list[tuple[Value, Node]] = []
        match op:
            case ops.Polynomial() if all(len(term) <= 1 for term in op.terms):
                for term, coefficient in zip(op.terms, op.coefficients, strict=True):
                    if term:
                        terms.append((step.stack(coefficient), op.operands[term[0]]))
                        offset -= coefficient * op.origins[term[0]]
                    else:
                        offset += coefficient
            case ops.Dot((left,), (right,)) if self.number(left) is not None:
                terms.append((Value(step, [left]), right))
            case ops.Dot((left,), (right,)) if self.number(right) is not None:
                terms.append((Value(step, [right]), left))
            case ops.Divide(dividend, divisor) if self.number(divisor) is not None:
                terms.append((1 / Value(step, [divisor]), dividend))
        return step.stack(offset), terms
